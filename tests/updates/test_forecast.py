"""An update is advised only where it is forecast to pay, and only for those who need it. All data are synthetic."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression

from monitor.audit.history.ledger import Ledger
from monitor.audit.history.run import audit_model
from monitor.jobs.loading import load_model
from monitor.updates.levels import Link
from tests.hospitals import Hospital
from tests.logs import actions, after
from tests.updates.test_gates import rows_of

SCORES = {"numeric": None, "categorical": None, "subgroups": None, "site": None}
SITES = SCORES | {"site": "site"}
seeds = pytest.mark.parametrize("seed", [1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 7))])


def shifted(hospital, shift):
    """Its rows, with outcomes whose log-odds are those of the score plus what `shift` gives for them."""
    frame = hospital.frame.dropna(subset="score").reset_index(drop=True)
    risks = expit(logit(frame["score"].clip(1e-4, 1 - 1e-4)) + shift(frame))
    return frame.assign(label=(np.random.default_rng([hospital.seed, 9]).random(len(frame)) < risks) * 1.0)


def between(frame, start, end="2100-01-01"):
    return after(frame, start) & ~after(frame, end)


def updates(audits):
    return [audit for audit in audits if audit.recommendation.candidate]


def noise(frame, among, columns="score"):
    frame = frame.copy()
    frame.loc[among, columns] = np.random.default_rng(0).permutation(frame.loc[among, columns].to_numpy())
    return frame


def test_monthly_levels_equal_scikit_learns_intercepts():
    rng = np.random.default_rng(0)
    log_odds = rng.choice([-3.0, -1.0], 6000)
    rows = rows_of(expit(log_odds), (rng.random(6000) < expit(log_odds + 0.5)) * 1.0)
    january = rows[: 31 * 24]
    plain = LogisticRegression(C=np.inf).fit(np.zeros((len(january), 1)), january.labels).intercept_[0]
    levels = Link().monthly(replace(rows, scores=np.full(6000, 0.15)), np.full(6000, 0.15))
    assert levels.estimates[0, 0] == pytest.approx(plain - logit(0.15), abs=0.005)
    assert Link().overall(rows, rows.scores)[0] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("window", "windows"), [("week", 30), ("month", 12), ("quarter", 5)])
def test_a_season_that_the_reference_had_gets_no_update(window, windows):
    hospital = Hospital(1, rows=800, window=window, windows=windows)
    frame = shifted(hospital, lambda rows: np.cos(2 * np.pi * rows["time"].dt.day_of_year / 365) - 0.15)
    assert not updates(hospital.audit(frame, **SCORES).audits)


@seeds
def test_one_hard_winter_is_investigated_and_a_lasting_change_is_corrected(seed):
    hospital = Hospital(seed, rows=2000, windows=7)
    wave, step = (
        hospital.audit(
            shifted(hospital, lambda rows, end=end: 0.47 * between(rows, "2021-02-01", end)), **SCORES
        ).audits
        for end in ("2021-05-01", "2100-01-01")
    )
    assert ("investigate" in actions(wave), updates(wave)) == (True, [])
    assert step[-1].study.winning_trial.parameters == {"intercept": pytest.approx(0.47, abs=0.15), "slope": 1}


@seeds
def test_advice_never_points_against_the_latest_evidence(seed):
    hospital = Hospital(seed, rows=1500, windows=12)
    frame = shifted(hospital, lambda rows: 0.6 * after(rows) - 1.2 * after(rows, "2021-07-01"))
    advised = updates(hospital.audit(frame, **SCORES).audits)
    sides = [(audit.study.levels[""] > 0, audit.metrics["oe_ratio"].value > 1) for audit in advised]
    assert {(True, True)} <= set(sides) <= {(True, True), (False, False)}


def of_task(task, frame):
    rng, log_odds = np.random.default_rng(1), logit(frame["score"].clip(1e-4, 1 - 1e-4)).to_numpy()
    if task == "regression":
        frame = frame.assign(score=8 + log_odds, label=8 + log_odds + rng.normal(size=len(frame)))
        return frame, "score", {"task": task, "threshold": None}
    if task == "multiclass":
        risks = softmax(np.c_[log_odds + 2, 0 * log_odds, -log_odds - 2], axis=1)
        drawn = (rng.random(len(frame))[:, None] > risks.cumsum(axis=1)).sum(axis=1)
        frame = frame.assign(a=risks[:, 0], b=risks[:, 1], c=risks[:, 2], label=np.array([*"abc"])[drawn])
        return frame, [*"abc"], {"task": task, "threshold": None, "score": {name: name for name in "abc"}}
    return frame, "score", {}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
@seeds
def test_one_sites_noise_is_pinned_on_that_site_and_changes_nothing_for_the_rest(seed, task):
    hospital = Hospital(seed, (0.4, 0.3, 0.3), rows=2000, windows=6)
    frame, columns, keys = of_task(task, shifted(hospital, lambda rows: 0))
    broken = hospital.site_names[1]
    frame = noise(frame, after(frame) & (frame["site"] == broken), columns)
    audits = hospital.audit(frame, **keys, categorical=None).audits
    assert actions(audits)[1:] == ["investigate"] * 5
    for audit in audits[1:]:
        assert audit.recommendation.reason.startswith(f"Only site={broken} is off")
        assert [finding.subject for finding in audit.alerts if finding.kind == "subgroup"] == [f"site={broken}"]


@seeds
@pytest.mark.slow
def test_a_change_at_every_site_is_pinned_on_none(seed):
    hospital = Hospital(seed, (0.5, 0.3, 0.2), rows=2000, windows=6)
    audits = hospital.audit(shifted(hospital, lambda rows: 0.5 * after(rows)), categorical=None).audits
    assert audits[-1].recommendation.candidate == "recalibrate_intercept"


@pytest.mark.parametrize("fault", ["noise", "level"])
def test_one_label_gets_a_correction_of_its_own_but_none_for_a_loss_of_ranking(fault):
    hospital = Hospital(1, rows=1500, windows=6)
    frame = shifted(hospital, lambda rows: 0.7 * after(rows) * (fault == "level"))
    other = np.random.default_rng(2).beta(1, 5, len(frame))
    frame = frame.assign(other=other, has_other=(np.random.default_rng(3).random(len(frame)) < other) * 1)
    frame = noise(frame, after(frame)) if fault == "noise" else frame
    keys = {"task": "multilabel", "label": {"a": "label", "b": "has_other"}, "score": {"a": "score", "b": "other"}}
    last = hospital.audit(frame, **SCORES | keys).audits[-1]
    if fault == "noise":
        assert last.recommendation.action == "investigate"
    else:
        assert last.study.winning_trial.parameters["intercept"] == {"a": pytest.approx(0.7, abs=0.15)}


@pytest.mark.parametrize(("outcome", "share", "odds"), [(0, 0.3, 1), (1, 0.35, 1.6)])
@seeds
def test_advice_that_the_blanks_could_flip_is_withheld(seed, outcome, share, odds):
    hospital = Hospital(seed, rows=1500, windows=6)
    frame = shifted(hospital, lambda rows: np.log(odds) * after(rows))
    lost = after(frame) & (frame["label"] == outcome) & (np.random.default_rng(4).random(len(frame)) < share)
    audits = hospital.audit(frame.assign(label=frame["label"].mask(lost)), **SCORES).audits
    assert set(actions(audits)) <= {"investigate", "insufficient_evidence"}
    assert "lack a label" in audits[-1].recommendation.reason


@pytest.mark.parametrize("late", [True, False])
def test_a_fall_towards_the_exports_end_waits_for_a_later_export(tmp_path, late):
    hospital, ledger = Hospital(1, rows=1500, windows=15), Ledger()
    frame = shifted(
        hospital, lambda rows: 0 if late else -0.1 * ((rows["time"] - pd.Timestamp("2021-01-01")).dt.days / 30).clip(0)
    )
    known = frame["time"] + pd.to_timedelta(np.random.default_rng(5).uniform(0, 365 * late, len(frame)), "D")
    advice = []
    for day in (datetime(2022, 2, 1), datetime(2022, 3, 4)):
        frame.assign(label=frame["label"] * (known < day))[frame["time"] < day].to_parquet(tmp_path / "log.parquet")
        model = load_model("m", hospital.settings(**SCORES, source="log.parquet", label_delay="30d"), tmp_path)
        advice.append(audit_model(model, day.replace(tzinfo=UTC), ledger).state.recommendation)
    assert (advice[0].action, "label_delay" in advice[0].reason) == ("investigate", True)
    assert advice[1].action == ("investigate" if late else "recalibrate")


def test_a_recalibration_that_is_already_in_the_log_is_not_answered_by_another(cli, tmp_path):
    hospital = Hospital(1, rows=2500, window="quarter", windows=3)
    frame = shifted(hospital, lambda rows: 0.4)
    frame["score"] = frame["score"].mask(after(frame), expit(logit(frame["score"]) + 0.4))
    frame[["time", "label", "score"]].to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "c.toml").write_text(
        '[models.m]\nsource = "log.csv"\ntime = "time"\nlabel = "label"\nscore = "score"\nthreshold = 0.2\n'
        'window = "quarter"\nlabel_delay = "0d"\nreference = { start = 2020-01-01, end = 2020-06-30 }\n'
        "[[models.m.versions]]\nsince = 2021-01-01\nreference = { start = 2020-07-01, end = 2020-12-31 }\n"
        "recalibration = { intercept = 0.4 }\n"
    )
    audits = cli("audit", tmp_path / "c.toml", "--json").json["audits"]
    for advice in (audit["recommendation"] for audit in audits if audit["version"] == 2):
        assert advice["action"] == "keep" or (advice["action"], "update_in_log" in advice["reason"]) == (
            "investigate",
            True,
        )


def test_an_update_that_would_flag_nobody_is_not_advised():
    hospital = Hospital(1, rows=4000, windows=6)
    frame = shifted(hospital, lambda rows: -1.5 * after(rows))
    last = hospital.audit(frame, **SCORES, threshold=0.7).audits[-1]
    assert (last.recommendation.action, "flag nobody" in last.recommendation.reason) == ("investigate", True)


def test_no_surrogate_is_fitted_where_only_the_level_is_off():
    hospital = Hospital(1, rows=1500, windows=5)
    study = hospital.audit(shifted(hospital, lambda rows: 0.6 * after(rows)), site=None).audits[-1].study
    assert (study.winner, [t for t in study.trials if "stand-in" in t.description]) == ("recalibrate_intercept", [])
