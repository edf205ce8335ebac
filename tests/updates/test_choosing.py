"""Updates that pay: what they learn from, when they are advised, and what they mean in patients."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from monitor import audit_frame
from monitor.jobs.backtest import run_backtest
from monitor.jobs.loading import load_config
from tests.logs import actions, after, audits, interacting, log, project, reweighted, settings, sicker

SCORES = {"numeric": None, "categorical": None, "subgroups": None}
UPDATES = {"recalibrate", "refit", "retrain"}


def doubled(log_odds, a, b):
    return log_odds + np.log(2)


@pytest.mark.parametrize("window", ["month", "quarter"])
def test_a_wave_pages_and_gets_no_update(window):
    frame = log(2, rows=9000, change=doubled)
    frame = frame.mask(after(frame, "2021-03-01"), log(2, rows=9000), axis=0)
    advice = actions(audits(frame, window=window, **SCORES))
    assert (advice[0], advice[-1], UPDATES & set(advice)) == ("investigate", "keep", set())


def test_a_change_that_lasts_gets_its_update_once_it_outlasts_a_season_and_keeps_it():
    advice = actions(audits(log(2, rows=6000, change=doubled), window="month", **SCORES))
    assert advice == ["investigate"] * 3 + ["recalibrate"] * 3


def test_a_revision_recovers_the_true_risks():
    frame = log(2, rows=8000, change=reweighted)
    audit = audits(frame, subgroups=None, updates={"max_fits": 6})[-1]
    revision, rows = audit.study.winning_trial.parameters, frame[after(frame)]
    log_odds = revision["intercept"] + revision["slope"] * logit(rows["score"])
    for term in revision["terms"]:
        values = rows[term["column"]]
        log_odds += np.interp(values, *np.transpose(term["points"])) if "points" in term else values.map(term["levels"])
    ideal = LogisticRegression().fit(rows[["age", "lab"]], rows["label"]).predict_proba(rows[["age", "lab"]])
    assert (audit.recommendation.action, audit.recommendation.candidate) == ("refit", "refit_revision")
    assert log_loss(rows["label"], expit(log_odds)) == pytest.approx(log_loss(rows["label"], ideal), abs=0.003)


def test_old_rows_help_when_only_the_data_are_scarce():
    frame = log(1, rows=1200, change=lambda log_odds, a, b: log_odds + 0.7 + 0.9 * b, since="2020-01-01")
    trials = {trial.candidate: trial for trial in audits(frame, subgroups=None)[0].study.trials}
    assert "from all rows" in trials["refit_revision"].description
    assert trials["refit_revision"].loss < trials["refit_recent"].loss


def cases(label, flags):
    counts = flags, label & ~flags, ~label & flags
    return pytest.approx([1000 * count.mean() for count in counts], abs=1.1)


def test_the_impact_is_that_of_the_rows_at_both_thresholds():
    frame = log(2, rows=3000, change=sicker)
    _, audit = audits(frame, **SCORES)
    impact, shift = audit.recommendation.impact, audit.study.winning_trial.parameters["intercept"]
    past, rows = frame[~after(frame)], frame[after(frame, str(audit.recommendation.evidence.start))]
    for counted, part, scores in (
        (impact.reference, past, past["score"]),
        (impact.deployed, rows, rows["score"]),
        (impact.advised, rows, expit(logit(rows["score"]) + shift)),
        (impact.same_flags, rows, rows["score"]),
    ):
        assert [counted.flagged, counted.missed, counted.false_flags] == cases(part["label"] == 1, scores >= 0.2)
    assert impact.same_flags.threshold == pytest.approx(expit(logit(0.2) + shift), abs=0.002)
    equal = audit.comparisons[0].at_equal_flags.recall
    assert (equal.baseline_only, equal.candidate_only) == (0, 0)


def test_keep_has_an_impact_too():
    impact = audits(log(1, rows=2000), **SCORES)[0].recommendation.impact
    assert impact.advised == impact.deployed and impact.reference.flagged > 0


def test_class_weighted_scores_keep_the_same_patients_flagged():
    frame = log(1, rows=3000)
    (audit,) = audits(frame.assign(score=expit(logit(frame["score"]) + 1.7)), threshold=0.5, **SCORES)
    advice = audit.recommendation
    assert advice.action == "recalibrate" and "The calibration has not drifted" in advice.reason
    assert advice.impact.advised.missed == pytest.approx(advice.impact.deployed.missed, abs=1)
    assert advice.impact.same_threshold.missed > 2 * advice.impact.deployed.missed


@pytest.mark.parametrize("score_type", ["probability", "points"])
def test_a_score_near_chance_is_not_answered_by_moving_it(score_type):
    frame = log(1, rows=4000, change=lambda log_odds, a, b: 0.08 * log_odds - 1.5)
    assert actions(audits(frame, score_type=score_type, **SCORES)) == ["investigate"]


def test_after_an_update_a_better_one_is_advised_without_new_harm():
    frame = log(2, rows=4000, change=lambda log_odds, a, b: log_odds + 0.45 * b * b - 0.5, since="2020-01-01")
    keys = settings(subgroups=None, harm={"odds_factor": 1.5, "slope": [0.5, 2.0]})
    later = [{"since": "2021-01-01", "reference": keys["reference"], "recalibration": {"intercept": 0.01}}]
    assert actions(audit_frame(frame, **keys).audits)[-1] == "keep"
    advice = audit_frame(frame, versions=later, **keys).audits[-1].recommendation
    assert advice.candidate == "refit_revision" and "No new degradation" in advice.reason


def test_a_backtest_uses_no_label_before_it_has_matured(tmp_path):
    def replay(frame):
        config = project(tmp_path, frame, label_delay="100d", **SCORES)
        return run_backtest("m", load_config(config).model("m").versions[0], datetime(2024, 1, 1), print).windows

    frame, today = log(6, rows=1500, change=sicker), pd.Timestamp("2022-01-01")
    # Until that day these labels were unknown, so they may change the losses of their own rows and nothing else.
    unknown = frame["time"] >= today - pd.Timedelta(days=100)
    judged = after(frame, "2021-10-01") & ~after(frame, today)
    scrambled = frame.assign(label=frame["label"].mask(unknown & ~judged, 1 - frame["label"]))
    true, other = replay(frame), replay(scrambled)
    assert true[3].losses["advice"] < true[3].losses["never"]
    assert (true[3], [trial.deployed for trial in true[:4]]) == (other[3], [trial.deployed for trial in other[:4]])


def test_a_candidate_that_did_not_win_can_be_exported_by_name(cli, tmp_path):
    config = project(tmp_path, log(1, rows=4000, change=lambda log_odds, a, b: 0.2 * log_odds - 1.3), **SCORES)
    options = "--model=m", "--out", tmp_path / "update"
    assert [cli("export", config, *options, *more).status for more in ([], ["--candidate=recalibrate_slope"])] == [2, 0]


@pytest.mark.slow
def test_a_search_on_threads_gives_the_study_of_one_without(monkeypatch):
    frame, studies = log(2, rows=1500, change=interacting), []
    for rows in (0, 10**9):
        monkeypatch.setattr("monitor.updates.selection._WORTH_THREADS", rows)
        studies.append([audit.study for audit in audits(frame)])
    assert studies[0] == studies[1] and studies[0][-1].winner.startswith("retrain")
