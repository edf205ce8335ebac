"""Alerts and `keep` from the monthly evidence, on synthetic hospitals and on real histories."""

import re
import shutil

import numpy as np
import pytest
from scipy.special import expit, logit

from benchmarks import evidence
from tests.audit.test_hospitals import SCORES, relabelled
from tests.hospitals import Hospital
from tests.logs import actions, after, audits, finding, log, project

SEEDS = [(0, seed) for seed in range(8)]


@pytest.mark.slow
def test_a_change_is_found_within_months_and_ends_keep_sooner():
    runs = [evidence.delay(seed, 1000) for seed in SEEDS]
    assert np.mean([months for months, _ in runs]) < 2.6
    assert [advice[1] for _, advice in runs].count("keep") <= 2


def test_a_change_that_began_in_the_reference_is_found():
    assert sum(evidence.in_the_reference(seed, 1000) for seed in SEEDS) >= 6


def test_one_new_interaction_is_found_among_many_terms():
    assert sum(evidence.interaction(seed, 2000) for seed in SEEDS) >= 6


@pytest.mark.slow
def test_a_slow_decay_does_not_hold_keep():
    assert sum(evidence.slow_decay(seed, 300, years=2) for seed in SEEDS[:4]) <= 1


@pytest.mark.slow
def test_hourly_rows_without_a_patient_raise_no_alert():
    assert not any(month.alerts for seed in SEEDS[:2] for month in evidence.hourly_year(seed, 100))


def test_an_alert_under_a_design_effect_says_first_to_name_the_patient():
    frame = log(1, rows=1500, change=lambda log_odds, a, b: log_odds + 1.2)
    (audit,) = audits(
        frame.loc[frame.index.repeat(4)].assign(age=lambda rows: np.arange(len(rows)) % 50),
        **SCORES | {"numeric": ["age"]},
    )
    said = [audit.recommendation.reason, finding(audit, "performance", "calibration_intercept").message]
    assert [(text.startswith("Set `patient`"), text.count("Set `patient`")) for text in said] == [(True, 1)] * 2


def test_keep_and_a_groups_ok_say_which_days_they_cover():
    audit = audits(log(2, rows=3000))[-1]
    for text in (audit.recommendation.reason, finding(audit, "subgroup", "sex=F").message):
        assert re.search(r"The outcomes from 2021-0[14]-01 to 2021-06-30 rule out", text)


@pytest.mark.parametrize("window", ["month", "quarter"])
def test_a_season_that_the_reference_had_is_told_and_raises_no_alert(cli, tmp_path, window):
    frame = log(4, rows=3000)
    frame = relabelled(frame, logit(frame["score"]) + 0.9 * np.cos(2 * np.pi * (frame["time"].dt.month - 1) / 12))
    records = audits(frame, window=window, **SCORES)
    assert not any(audit.pages for audit in records)
    (note,) = [note for note in records[-1].recommendation.plain.notes if "season" in note]
    assert re.search("around (December|January|February) than around (June|July|August)", note)
    assert note in cli("check", project(tmp_path, frame, window=window, **SCORES)).text


@pytest.mark.parametrize("odds", [1, 1.6])
def test_the_level_is_judged_apart_from_a_known_season(odds):
    frame = Hospital(3, rows=2000, windows=10).frame
    season, rise = 0.6 * np.cos(2 * np.pi * frame["time"].dt.day_of_year / 365), after(frame, "2021-04-15")
    frame = relabelled(frame.dropna(), (logit(frame["score"]) + season + np.log(odds) * rise).dropna())
    advice = actions(
        Hospital(windows=10).audit(frame, site=None, subgroups=None, numeric=None, categorical=None).audits
    )
    assert advice.count("keep") >= 8 if odds == 1 else "keep" not in advice[6:]


def test_a_recovery_is_not_called_harmful():
    frame = log(4, rows=12_000)
    shift = np.select([after(frame, "2021-07-01"), after(frame)], [0.35, 1.0], 0.0)
    last = audits(relabelled(frame, logit(frame["score"]) + shift), **SCORES)[-1]
    change = finding(last, "concept", "sequential")
    assert (last.pages, "recovery" in change.message, "for the worse" in change.message) == (True, True, False)


@pytest.mark.parametrize("seed", range(4))
def test_the_labels_needed_never_rise_while_there_is_no_verdict(seed):
    hospital = Hospital(seed, rows=120, windows=14)
    frame = hospital.frame.assign(score=lambda rows: expit(logit(rows["score"]) + 0.2))
    records = hospital.audit(frame, site=None, subgroups=None).audits
    needed = [audit.recommendation.labels_needed for audit in records]
    waiting = [action == "insufficient_evidence" for action in actions(records)]
    assert waiting[:3] == [True] * 3
    assert all(needed[i + 1] <= needed[i] for i in range(13) if waiting[i] and waiting[i + 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "model"),
    [
        ("histories", "mortality"),
        ("histories", "colorectal"),
        ("more_histories", "stillbirth"),
        ("more_histories", "rsv"),
    ],
)
def test_a_stable_history_has_no_alert_on_outcomes(cli, data, tmp_path, folder, model):
    config = shutil.copytree(data / folder, tmp_path / "copy", copy_function=shutil.copyfile) / "driftrounds.toml"
    config.parent.chmod(0o700)
    records = cli("audit", config, "--model", model, "--json").json["audits"]
    alerts = [(a["window"]["start"], f) for a in records for f in a["findings"] if f["status"] == "alert"]
    assert [f["subject"] for _, f in alerts if f["kind"] in ("concept", "performance", "subgroup")] == []
    if model == "rsv":
        assert {day for day, f in alerts if f["kind"] == "quality"} == {"2014-02-01"}
        assert "ignores a season" in " ".join(records[-1]["recommendation"]["plain"]["notes"])
