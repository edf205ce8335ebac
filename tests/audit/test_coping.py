"""Drift pages while its effect is unknown, and no longer."""

import numpy as np
import pytest
from scipy.special import expit

from detectors import judge
from detectors.data.categorical import CategoricalDrift
from detectors.data.rate import RateDrift
from monitor import audit_frame
from monitor.audit.evidence.benign_drift import moves
from tests.logs import actions, after, finding, log, project, settings


def older(*shifts, rows=3000):
    """Age moves by these SDs in the quarters of 2021. The score follows, so the model stays right."""
    frame = log(quarters=len(shifts), rows=rows)
    frame["age"] += 10 * np.where(after(frame), np.array([*shifts, 0, 0, 0])[frame["time"].dt.quarter - 1], 0)
    frame["score"] = expit((frame["age"] - 60) / 10 - 0.8 * (frame["lab"] - 5) - 2)
    return frame.assign(label=(np.random.default_rng(1).random(len(frame)) < frame["score"]) * 1)


def test_drift_under_which_keep_was_earned_keeps_its_finding_and_pages_nobody():
    result = audit_frame(older(0.5, 0.5), as_of="2021-07-02", **settings())
    last = result.audits[-1]
    assert last.recommendation.action == "keep"
    assert finding(last, "feature", "age").status == "alert"
    assert not last.pages
    assert not result.state.pages
    assert "The drift in age" in result.to_html()


@pytest.mark.parametrize(("then", "pages"), [(0.55, False), (1.1, True), (-0.5, True)])
def test_before_its_labels_arrive_drift_pages_only_if_it_grew_or_turned(then, pages):
    result = audit_frame(older(0.5, 0.5, then), as_of="2021-10-02", **settings(label_delay="93d"))
    assert actions(result.audits)[1:] == ["keep", "insufficient_evidence"]
    assert (result.audits[-1].pages, result.state.pages) == (pages, pages)


def test_keep_from_before_the_drift_does_not_count():
    result = audit_frame(older(0, 0.5), as_of="2021-07-02", **settings(label_delay="60d"))
    assert result.state.action == "keep"
    assert "age" in [alert.finding.subject for alert in result.state.alerts]


def test_a_broken_feed_is_never_coped_with():
    frame = older(0.5, 0.5, 0.5)
    frame.loc[after(frame, "2021-07-01"), "lab"] = np.nan
    last = audit_frame(frame, **settings()).audits[-1]
    assert not last.coped
    assert ("quality", "lab") in [(alert.kind, alert.subject) for alert in last.alerts]


def test_fail_on_passes_once_the_model_has_coped(tmp_path, cli):
    config = project(tmp_path, older(0.5, 0.5), label_delay="93d")
    statuses = [cli("audit", config, "--fail-on=alert", "--as-of", day).status for day in ("2021-04-02", "2021-07-04")]
    assert statuses == [3, 0]


def test_moves_of_shares_are_cohens_h_in_material_units():
    (levels,) = judge([CategoricalDrift(["A", "B"] * 500).check(["A"] * 750 + ["B"] * 250)])
    assert moves(levels) == pytest.approx({"A up": np.pi / 6 / 0.2, "B down": np.pi / 6 / 0.2}, abs=0.01)
    (rate,) = judge([RateDrift(np.arange(2000) < 3).check(np.arange(2000) < 500)])
    assert moves(rate) == pytest.approx({"share up": np.pi / 3 / 0.2}, abs=0.01)
