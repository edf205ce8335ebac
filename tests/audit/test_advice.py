"""The decision table, and the findings behind each of its rows."""

import uuid
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from monitor import audit_frame
from tests.logs import actions, after, audits, finding, log, settings, sicker

FAULTS = {
    "empty": lambda lab: lab * np.nan,
    "constant": lambda lab: lab * 0 + 5,
    "unit": lambda lab: lab * 18,
    "placeholder": lambda lab: lab.mask(lab.index % 10 == 0, -999),
    "range": lambda lab: lab - 12,
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_broken_input_is_investigated_and_not_learnt_from(cause):
    frame = log(1, change=sicker)
    frame["lab"] = frame["lab"].mask(after(frame), FAULTS[cause](frame["lab"]))
    (audit,) = audits(frame)
    assert finding(audit, "quality", "lab").cause == cause
    assert (audit.recommendation.action, audit.study) == ("investigate", None)
    assert "Likely cause" in audit.recommendation.reason


def test_duplicated_rows_are_a_fault():
    frame = log(1)
    (audit,) = audits(pd.concat([frame, frame[after(frame)]]))
    assert (finding(audit, "quality", "duplicates").status, audit.recommendation.action) == ("alert", "investigate")


@pytest.mark.parametrize(("every", "action"), [(10, "investigate"), (4, "keep")])
def test_low_volume_alerts_and_a_collapse_is_a_fault(every, action):
    frame = log(1, rows=4000)
    (audit,) = audits(frame[~after(frame) | (frame.index % every == 0)])
    assert (finding(audit, "quality", "volume").status, audit.recommendation.action) == ("alert", action)
    assert "export" in audit.recommendation.reason


def test_labels_drying_up_is_insufficient_evidence():
    frame = log(1)
    (audit,) = audits(frame.assign(label=frame["label"].mask(after(frame) & (frame.index % 5 > 0))))
    assert finding(audit, "quality", "labels").status == "alert"
    assert (audit.recommendation.action, audit.recommendation.labels_needed > 500) == ("insufficient_evidence", True)


def test_case_mix_alone_is_keep():
    frame = log(2, rows=4000)
    last = audits(frame[~after(frame) | (frame["age"] > 58)])[-1]
    assert finding(last, "feature", "age").status == "alert"
    assert not [f for f in last.alerts if f.kind in ("concept", "performance")]
    assert last.recommendation.action == "keep"
    assert last.split["event_rate"].case_mix > 5 * abs(last.split["event_rate"].relationship)


def test_a_changed_correlation_is_seen_and_named():
    frame = log(1)
    later = frame.index[after(frame)]
    frame.loc[frame.loc[later, "age"].sort_values().index, "lab"] = np.sort(frame.loc[later, "lab"])
    (audit,) = audits(frame)
    alerts = [f for f in audit.findings if f.status == "alert"]
    assert [(f.kind, f.details["columns"]) for f in alerts] == [("multivariate", ["age", "lab"])]


def test_harm_is_dated_across_windows():
    records = audits(log(4, change=sicker, since="2021-05-15"))
    assert actions(records)[0] == "keep"
    assert actions(records)[2:] == ["recalibrate"] * 2
    assert abs((records[-1].onset - date(2021, 5, 15)).days) < 21


def test_a_change_for_the_better_is_only_watched():
    frame = log(1, rows=4000)
    frame["score"] = frame["score"].where(after(frame), expit(logit(frame["score"]) - 0.5))
    (audit,) = audits(frame)
    assert (finding(audit, "concept", "sequential").status, audit.recommendation.action) == ("watch", "keep")


def test_a_model_that_was_wrong_from_the_start_is_caught():
    (audit,) = audits(log(1, rows=2000, change=sicker, since="2020-01-01"))
    assert audit.recommendation.action == "recalibrate"
    assert not [f for f in audit.alerts if f.kind == "concept"]


def test_changed_effects_are_harm_even_when_auroc_holds():
    (audit,) = audits(log(1, rows=3000, change=lambda log_odds, a, b: 1.07 * log_odds + 0.45 * a + 0.5 * b))
    assert [f.subject for f in audit.alerts if f.kind == "performance"] == ["input_effects"]
    assert audit.recommendation.action == "refit"
    assert {driver.feature for driver in audit.drivers[:2]} == {"age", "lab"}


def test_a_small_site_gets_an_answer_as_evidence_pools():
    healthy = audits(log(6, rows=120))
    assert (actions(healthy)[0], actions(healthy)[-1]) == ("insufficient_evidence", "keep")
    assert healthy[0].recommendation.labels_needed > healthy[2].recommendation.labels_needed
    assert actions(audits(log(6, rows=120, change=sicker)))[-1] == "recalibrate"


def test_a_broken_limit_is_harm_that_a_threshold_can_mend():
    (audit,) = audits(log(1, rows=3000), limits={"recall": {"min": 0.85}})
    assert finding(audit, "performance", "recall").status == "alert"
    assert (audit.recommendation.action, audit.recommendation.candidate) == ("recalibrate", "threshold")
    assert audit.study.winning_trial.parameters["threshold"] < 0.2


def test_hard_predictions_get_a_concept_test():
    frame = log(3, rows=2000, change=lambda log_odds, a, b: 0.2 * log_odds - 1.2, since="2021-04-01")
    first, second, third = audits(frame.assign(score=(frame["score"] >= 0.2) * 1), numeric=None, categorical=None)
    assert (first.pages, first.metrics["auroc"].value) == (False, None)
    assert finding(second, "concept", "sequential").status == finding(second, "performance", "recall").status == "alert"
    assert "wave" in second.recommendation.reason and "maker" in third.recommendation.reason


def test_other_river_detectors_are_added_by_name_and_never_page():
    (audit,) = audits(log(1, change=sicker), river_detectors=["page_hinkley", "DDM"])
    assert {finding(audit, "concept", name).status for name in ("pagehinkley", "ddm")} <= {"ok", "watch"}


def test_before_labels_mature_inputs_are_audited_and_performance_is_expected():
    result = audit_frame(log(3, change=sicker), as_of="2021-10-01", **settings(label_delay="92d"))
    waiting = result.audits[-1]
    assert (waiting.labelled, finding(waiting, "feature", "age").status) == (0, "ok")
    assert waiting.expected["auroc"] == pytest.approx(0.79, abs=0.03)
    assert (waiting.recommendation.action, result.state.action) == ("insufficient_evidence", "recalibrate")


def test_slow_decay_shows_as_a_trend():
    frame, rng = log(8, rows=3000), np.random.default_rng(1)
    decay = (frame["time"] - pd.Timestamp("2021-01-01")).dt.days.clip(0) / 730
    frame["label"] = frame["label"].mask(rng.random(len(frame)) < 0.3 * decay, rng.permutation(frame["label"]))
    last = audits(frame, numeric=None, categorical=None)[-1]
    assert last.trend.low < -0.29 * 0.3 / 2 < last.trend.high < 0
    assert finding(last, "performance", "trend").status == "watch"


def test_a_notebook_result_shows_itself_and_converts():
    result = audit_frame(log(2, change=sicker), **settings())
    assert result.to_frame()["action"].tolist() == ["investigate", "recalibrate"]
    assert set(result.to_frame("subgroups")["level"]) == {"F", "M"}
    assert result._repr_html_().startswith("<iframe")
    assert "Recalibrate" in repr(result)


def test_patients_who_lose_their_score_are_a_fault():
    frame = log(1)
    (audit,) = audits(frame.assign(score=frame["score"].mask(after(frame) & (frame["score"] > 0.2))))
    assert (finding(audit, "quality", "score").status, audit.recommendation.action) == ("alert", "investigate")


def test_outcomes_that_turn_to_zeros_are_named_beside_the_standing_advice():
    frame = log(2)
    result = audit_frame(frame.assign(label=frame["label"].mask(after(frame, "2021-04-01"), 0)), **settings())
    assert finding(result.audits[-1], "quality", "labels").status == "alert"
    for text in (repr(result), result.to_html()):
        assert "as of 2021 Q1; 2021 Q2 could not be judged. Nearly every patient" in text


@pytest.mark.parametrize(
    ("keys", "said"), [({"positive": "0"}, "worse than chance"), ({"score_type": "points", "threshold": 50}, "nobody")]
)
def test_a_model_that_never_worked_as_configured_is_investigated(keys, said):
    advice = audits(log(1), **keys)[0].recommendation
    assert (advice.action, said in advice.reason) == ("investigate", True)


def test_bands_periods_and_uuids_in_a_frame():
    frame = log(1)
    odd = {"sex": pd.cut(frame["age"], [0, 60, 120]), "time": frame["time"].dt.to_period("D")}
    (audit,) = audits(frame.assign(**odd, mrn=[uuid.UUID(int=number) for number in frame.index]), patient="mrn")
    assert [group.level for group in audit.subgroups] == ["(0, 60]", "(60, 120]"]
