"""Risks that were rounded to 0 or 1 are taken as rounded. The data is synthetic."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss, recall_score, roc_auc_score

from monitor.prepare.parsing.precision import Precision
from tests.logs import after, audits, log

FRAME = log(1, 4000)
LATER = FRAME[after(FRAME)]


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_calibrated_model_logged_in_tenths_is_calibrated(mirrored):
    exact = FRAME.assign(score=1 - FRAME["score"], label=1 - FRAME["label"]) if mirrored else FRAME
    (audit,) = audits(exact.assign(score=exact["score"].round(1)))
    later = exact[after(exact)]
    assert audit.recommendation.action == "keep"
    assert audit.metrics["calibration_slope"].value == pytest.approx(1, abs=0.1)
    assert audit.metrics["log_loss"].value == pytest.approx(log_loss(later["label"], later["score"]), abs=0.01)
    assert audit.metrics["auroc"].value == pytest.approx(roc_auc_score(later["label"], later["score"].round(1)))


def test_a_zero_is_not_flagged_by_a_low_threshold():
    (audit,) = audits(FRAME.assign(score=FRAME["score"].round(1)), threshold=0.02)
    assert audit.metrics["recall"].value == pytest.approx(recall_score(LATER["label"], LATER["score"].round(1) >= 0.02))


def test_classes_and_labels_are_taken_at_their_precision():
    frame = FRAME.assign(p=FRAME["score"].round(1), q=(1 - FRAME["score"].round(1)).round(1), well=1 - FRAME["label"])
    for keys in (
        {"task": "multiclass", "score": {"1": "p", "0": "q"}, "threshold": None},
        {"task": "multilabel", "score": {"a": "p", "b": "q"}, "label": {"a": "label", "b": "well"}},
    ):
        metrics = audits(frame, **keys)[0].metrics
        assert metrics["log_loss"].value == pytest.approx(log_loss(LATER["label"], LATER["score"]), abs=0.01)
        assert metrics["macro_auroc"].value == pytest.approx(roc_auc_score(LATER["label"], LATER["score"].round(1)))


def test_a_forests_zero_is_less_than_one_vote():
    forest = RandomForestClassifier(20, random_state=0).fit(FRAME[["age", "lab"]][:2000], FRAME["label"][:2000])
    risks = forest.predict_proba(LATER[["age", "lab"]])[:, 1]
    assert Precision.of(risks).inside(risks, 0.2).min() == pytest.approx(1 / 20 / 4)


def test_a_surge_of_zeros_is_left_for_the_feed_checks():
    risks = FRAME["score"].round(2).clip(0.01).to_numpy()
    assert Precision.of(risks).inside(np.where(FRAME.index % 5, risks, 0), 0.2).min() == 0
