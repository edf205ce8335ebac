"""Labels that follow the flags, or have yet to arrive. The logs are synthetic."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.logs import actions, after, audits, finding, log, project

BLANKS = pytest.mark.parametrize("blank", ["unknown", "negative"])


def verified(since="2020-01-01", others=0.1):
    frame = log(1, rows=2000)
    tested = (frame["score"] >= 0.2) | ~after(frame, since) | (np.random.default_rng(1).random(len(frame)) < others)
    return frame.assign(outcome=frame["label"], label=frame["label"].where(tested))


def exported_early(days):
    """Exported as the window closes. Events are recorded at any time within so many days, and non-events after them."""
    frame = log(1, rows=4000)
    wait = np.where(frame["label"], np.random.default_rng(1).random(len(frame)), 1) * days
    return frame.assign(label=frame["label"].where(frame["time"] + pd.to_timedelta(wait, "D") < "2021-04-01"))


@BLANKS
@pytest.mark.parametrize("since", ["2020-01-01", "2021-01-01"])
def test_labels_for_the_flagged_give_no_verdict(blank, since):
    frame = verified(since)
    (audit,) = audits(frame, blank_label=blank)
    assert audit.recommendation.action == "insufficient_evidence" and "review sample" in audit.recommendation.reason
    assert {name for name, metric in audit.metrics.items() if metric.value is not None} == {"precision", "flag_rate"}
    assert audit.metrics["flag_rate"].value == pytest.approx((frame["score"][after(frame)] >= 0.2).mean())
    assert audit.pages == (audit.reference.metrics["recall"].value is not None) == (since == "2021-01-01")


def test_a_column_of_events_alone_shows_that_the_unflagged_have_none():
    frame = verified(others=0)
    (audit,) = audits(frame.assign(label=frame["label"].replace(0, np.nan)), blank_label="negative")
    assert audit.recommendation.action == "insufficient_evidence" and audit.metrics["recall"].value is None


def test_a_biased_reference_judges_no_window():
    frame = verified()
    (audit,) = audits(frame.assign(label=frame["label"].mask(after(frame), frame["outcome"])))
    assert audit.recommendation.action == "insufficient_evidence" and "The reference" in audit.recommendation.reason
    assert audit.metrics["recall"].value is not None


def test_labels_for_high_predictions_of_a_quantity_give_no_verdict():
    frame, rng = log(1), np.random.default_rng(0)
    label = (frame["age"] + rng.normal(0, 3, len(frame))).where((frame["age"] > 66) | (rng.random(len(frame)) < 0.1))
    (audit,) = audits(frame.assign(score=frame["age"], label=label), task="regression", threshold=None)
    assert "highest predictions" in audit.recommendation.reason and audit.metrics["mae"].value is None


def test_reviews_of_the_unflagged_mend_it(cli, tmp_path):
    frame = verified(others=0)
    config = project(tmp_path, frame, id="mrn", reviews="reviews/*.csv")
    for day in ("2020-01-01", "2020-04-01", "2020-07-01", "2020-10-01", "2021-01-01"):
        out = tmp_path / "reviews" / f"{day}.csv"
        cli("review", "sample", config, "--model", "m", "--window", day, "--size", 300, "--out", out)
        sheet = pd.read_csv(out)
        sheet.assign(label=sheet["mrn"].map(frame.set_index("mrn")["outcome"])).to_csv(out, index=False)
    (audit,) = json.loads(cli("audit", config, "--json").out)["audits"]
    events, recall = frame[after(frame) & (frame["outcome"] == 1)], audit["metrics"]["recall"]
    assert recall["low"] < (events["score"] >= 0.2).mean() < recall["high"]
    assert "verification" not in json.dumps(audit)


@BLANKS
def test_a_short_delay_is_named(blank):
    (audit,) = audits(exported_early(16), blank_label=blank)
    assert audit.recommendation.action == "insufficient_evidence" and audit.metrics["oe_ratio"].value is None
    assert "label_delay looks too short" in audit.recommendation.reason
    assert finding(audit, "quality", "labels").status == "alert"


def test_a_short_delay_shows_in_a_column_of_events_alone():
    frame = exported_early(45)
    (audit,) = audits(frame.assign(label=frame["label"].replace(0, np.nan)), blank_label="negative", as_of="2021-04-01")
    assert "label_delay looks too short" in audit.recommendation.reason and not audit.pages


def test_healthy_gaps_are_no_news():
    frame = log(1, rows=4000)
    at_random = frame["label"].where(np.random.default_rng(1).random(len(frame)) < 0.6)
    assert actions(audits(frame.assign(label=at_random))) == ["keep"]
    events = frame.assign(label=frame["label"].replace(0, np.nan))
    assert actions(audits(events, blank_label="negative", as_of="2021-04-01")) == ["keep"]
