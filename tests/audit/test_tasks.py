"""Every kind of model goes through the whole audit."""

import importlib

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from benchmarks.tasks import FEATURES, log
from examples import icu
from monitor import audit_frame
from tests.logs import after, audits
from tests.logs import log as binary_log

PLANTED = {
    "mortality": ("performance", "calibration_intercept"),
    "decompensation": ("performance", "auroc"),
    "length_of_stay": ("performance", "calibration_intercept:from_4 or above"),
    "phenotyping": ("performance", "calibration_intercept:kidney_failure"),
    "diagnosis": ("feature", "lactate_count"),
    "embeddings": ("feature", "note"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANTED)
def test_an_example_finds_its_drift_and_its_twin_stays_quiet(cli, tmp_path, name):
    config = icu.write(importlib.import_module(f"examples.{name}").build, tmp_path)
    last = {}
    for audit in cli("audit", config, "--json").json["audits"]:
        alerts = {(f["kind"], f["subject"]) for f in audit["findings"] if f["status"] == "alert"}
        last[audit["model"]] = audit, alerts
        assert not alerts or (audit["model"].startswith("drifted") and audit["window"]["start"] >= "2023-07")
    assert PLANTED[name] in last["drifted"][1]
    for model, (audit, _) in last.items():
        assert (audit["recommendation"]["action"] == "keep") == model.startswith("stable")
        assert cli("report", config, "--model", model, "--out", tmp_path / "report.html").status == 0
    if name == "mortality":
        assert last["stable"][0]["comparisons"][-1]["candidate"] == "linear_baseline"


@pytest.mark.slow
@pytest.mark.parametrize("task", ["Ordinal, 10 classes", "Multiclass, 50", "Multilabel, 25", "Regression"])
def test_a_task_keeps_a_healthy_model_and_replaces_a_useless_one(task):
    frame, keys = log(0, task, 1, rows=250)
    keys |= {"window": "year", "updates": {"max_fits": 6}}
    assert audit_frame(frame, **keys).state.action == "keep"
    scores = list(keys["score"].values()) if isinstance(keys["score"], dict) else [keys["score"]]
    frame.loc[after(frame), scores] = np.random.default_rng(0).permutation(frame.loc[after(frame), scores].to_numpy())
    result = audit_frame(frame, **keys)
    (audit,) = result.audits
    assert audit.recommendation.action in ("refit", "retrain")
    assert "concept" in {finding.kind for finding in audit.alerts}
    assert all(comparison.accuracy for comparison in audit.comparisons)
    assert "McNemar" in result.to_html()
    assert set(FEATURES) < {finding.subject for finding in audit.findings}


def test_a_censored_stay_is_unknown_and_not_negative():
    frame, hour = binary_log(1), pd.Timedelta(hours=1)
    kind = frame.index % 4
    frame["died_at"] = (frame["time"] + np.where(kind == 0, 24, 25) * hour).where(kind < 2)
    frame["left_at"] = frame["time"] + np.where(kind == 2, 5, 30) * hour
    keys = {"event_time": "died_at", "horizon": "24h", "follow_up_end": "left_at", "stay": "mrn", "label_delay": "1d"}
    (audit,) = audits(frame, label=None, numeric=None, categorical=None, **keys)
    later = kind[after(frame)]
    assert audit.labelled == (later != 2).sum()
    assert audit.metrics["event_rate"].value == pytest.approx((later == 0).sum() / (later != 2).sum(), abs=0.002)


@pytest.mark.slow
def test_all_labels_together_show_a_small_shared_harm_in_a_large_window():
    frame, keys = log(0, "Multilabel, 25", 1, rows=400)
    scores = list(keys["score"].values())
    frame.loc[after(frame), scores] = expit(logit(frame.loc[after(frame), scores]) - 0.4)
    (audit,) = audit_frame(frame, **keys | {"window": "year", "numeric": []}).audits
    assert frame.loc[after(frame), list(keys["label"])].sum().sum() > 10_000
    (together,) = [alert for alert in audit.alerts if alert.subject == "calibration_intercept:all labels"]
    assert together.effect == pytest.approx(0.4, abs=0.07)
