"""Every figure of a verdict, counted again from the rows with pandas: at synthetic hospitals, and real ones."""

import os
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from monitor import audit_frame
from monitor.core.words import case_tables
from tests.audit.test_survival import registry
from tests.hospitals import Hospital
from tests.logs import after
from tests.updates.test_forecast import SCORES, noise, of_task, shifted


def rows_of(frame, evidence, keys):
    rows = frame[frame[keys["time"]].dt.date.between(evidence.start, evidence.end)]
    for part in evidence.segment.split(" & ") if evidence.segment else ():
        column, _, level = part.partition("=")
        rows = rows[rows[column].astype(str) == level]
    label, score = keys["label"], keys["score"]
    if isinstance(label, dict):
        label, score = label[evidence.outcome], score[evidence.outcome]
    if isinstance(score, dict):
        flags = rows[list(score.values())].idxmax(axis=1) == evidence.outcome
        return (rows[label] == evidence.outcome) * 1, rows[evidence.outcome], flags
    rows = rows.dropna(subset=[label, score])
    return rows[label], rows[score], rows[score] >= keys.get("threshold", 0)


def assert_cases(cases, labels, flags):
    counted = [1000 * part.mean() for part in (flags, (labels == 1) & ~flags, (labels == 0) & flags)]
    assert [cases.flagged, cases.missed, cases.false_flags] == pytest.approx(counted, abs=1)


def assert_true(frame, audit, keys):
    """Gives the number of sets of figures that it could check."""
    advice, checked = audit.recommendation, 0
    for evidence in [advice.evidence, *advice.affected]:
        if evidence is None or evidence.observed is None or (evidence.segment or "").endswith(("(other)", "(missing)")):
            continue
        labels, scores, flags = rows_of(frame, evidence, keys)
        total = np.mean if keys.get("task") == "regression" else np.sum
        assert (evidence.size, evidence.observed) == (len(labels), pytest.approx(total(labels), rel=1e-3))
        assert evidence.expected == pytest.approx(total(scores), rel=1e-3, abs=0.06)
        if evidence.cases:
            assert_cases(evidence.cases, labels, flags)
        if evidence.reference:
            days = evidence.model_copy(update=dict(audit.reference.period))
            assert_cases(evidence.reference, *rows_of(frame, days, keys)[::2])
        checked += 1
        if evidence is not advice.evidence:
            continue
        assert advice.impact is None or advice.impact.deployed == evidence.cases
        if said := re.search(r"ince (\d+ \w+ \d+), there have been (\d+)% (more|fewer)", advice.plain.change or ""):
            assert pd.Timestamp(said[1]).date() == evidence.start
            assert int(said[2]) * (1 if said[3] == "more" else -1) == pytest.approx(
                100 * (labels.sum() / scores.sum() - 1), abs=0.7
            )
        if (
            advice.candidate in ("recalibrate_intercept", "recalibrate_slope")
            and advice.impact
            and not evidence.outcome
        ):
            line = audit.study.winning_trial.parameters
            updated = expit(line["intercept"] + line["slope"] * logit(scores))
            assert_cases(advice.impact.same_threshold, labels, updated >= keys["threshold"])
    return checked


def hospital_of(seed, **fixed):
    hospital = Hospital(seed, (0.5, 0.3, 0.2), **{"rows": 1500, "windows": 6} | fixed)
    hospital.__dict__["site_names"] = np.array(["North", "South", "East"], object)
    return hospital


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression", "multiclass", "multilabel"])
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 5))])
def test_every_figure_is_true_of_the_rows_that_it_names(seed, task):
    window, windows = [("month", 6), ("quarter", 3), ("week", 20)][seed % 3]
    hospital = hospital_of(seed, window=window, windows=windows, visits=1 + seed % 2, season=0.3 * (seed % 2))
    frame = shifted(
        hospital, lambda rows: 0.8 * after(rows, "2021-01-20") * ((rows["site"] == "South") | (seed % 2 == 0))
    )
    if task == "multilabel":
        other = np.random.default_rng(2).beta(1, 5, len(frame))
        frame = frame.assign(b=other, has_b=(np.random.default_rng(3).random(len(frame)) < other) * 1)
        keys = {"task": task, "label": {"a": "label", "b": "has_b"}, "score": {"a": "score", "b": "b"}}
        keys |= {"site": None, "subgroups": None}
    else:
        frame, _, keys = of_task(task, frame)
    if task == "regression":
        frame["label"] += 0.6 * after(frame, "2021-01-20")
    elif task == "multiclass":
        frame["label"] = frame["label"].mask(after(frame) & (frame.index % 6 == 0), "b")
    keys |= {"numeric": None, "categorical": None}
    audits = hospital.audit(frame, **keys).audits
    assert audits[-1].pages and audits[-1].recommendation.evidence.observed
    assert sum(assert_true(frame, audit, hospital.settings(**keys)) for audit in audits) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["histories", "more_histories"])
def test_every_figure_is_true_on_the_real_histories(folder):
    if not (path := Path(os.environ.get("DRIFTROUNDS_TEST_DATA", "")) / folder).is_dir():
        pytest.skip("DRIFTROUNDS_TEST_DATA does not hold the histories")
    for name, keys in tomllib.loads((path / "driftrounds.toml").read_text())["models"].items():
        frame = pd.read_csv(path / keys.pop("source"), parse_dates=[keys["time"]])
        audits = audit_frame(frame, **keys | {"updates": {"max_fits": 6}, "interim": False}).audits
        whole = [audit for audit in audits if "broken_feed" not in audit.left_out]
        assert sum(assert_true(frame, audit, keys) for audit in whole), name


def test_two_groups_are_both_named_each_with_its_table():
    hospital = hospital_of(1, rows=3000)
    frame = shifted(hospital, lambda rows: 0.7 * after(rows) * rows["site"].map({"North": 0, "South": -1, "East": 1}))
    advice = hospital.audit(frame, **SCORES | {"site": "site"}).audits[-1].recommendation
    assert {each.segment for each in [advice.evidence, *advice.affected]} == {"site=South", "site=East"}
    assert [table.title[:8] for table in case_tables(advice)] == ["For site"] * 2


def test_the_likeliest_cause_has_its_level_and_direction():
    hospital = hospital_of(1, rows=3000, windows=3)
    frame = shifted(hospital, lambda rows: -1.2 * after(rows) * (rows["ward"] == "Surgery"))
    notes = hospital.audit(frame, site=None, subgroups=None).audits[-1].recommendation.plain.notes
    assert re.fullmatch(
        r"Among patients with ward Surgery, there have been \d+% fewer .*elsewhere it is as before\.", notes[0]
    )


def test_a_quantity_is_told_in_its_unit_and_a_threshold_on_the_scores_scale():
    hospital = hospital_of(1)
    frame, _, keys = of_task("regression", shifted(hospital, lambda rows: 0))
    frame["label"] += 1.6 * after(frame)
    named = {"outcome_name": "the stay", "outcome_unit": "days"}
    assert (
        "the stay has been 1.6 days higher than predicted"
        in hospital.audit(frame, **SCORES | keys | named).state.verdict
    )
    frame = shifted(hospital, lambda rows: 0.8 * after(rows)).assign(score=lambda rows: 100 * rows["score"])
    advice = hospital.audit(frame, **SCORES, score_type="percent", threshold=20).state.recommendation
    assert "Updated, same threshold (at 20)" in [name for name, *_ in case_tables(advice)[0].rows]


def test_hourly_scores_are_counted_by_the_stay():
    rng, stays = np.random.default_rng(0), 3000
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 729, stays), "D")
    septic, stay = rng.random(stays) < 0.1, np.arange(stays).repeat(20)
    frame = pd.DataFrame({"stay": stay, "time": start[stay] + pd.to_timedelta(np.tile(np.arange(20), stays), "h")})
    frame["onset"] = (start + pd.Timedelta(hours=20)).where(septic)[stay]
    near = frame["onset"] - frame["time"] <= pd.Timedelta(hours=6)
    frame["score"] = expit(rng.normal(-4, 1, len(frame)) + 1.2 * near)
    keys = {
        "time": "time",
        "stay": "stay",
        "event_time": "onset",
        "horizon": "6h",
        "label_delay": "1d",
        "score": "score",
    }
    period = {"reference": {"start": "2020-01-01", "end": "2020-12-31"}, "window": "year", "threshold": 0.2}
    advice = audit_frame(frame, **keys, **period).audits[0].recommendation
    counts = (frame["score"] >= 0.2) & (near | frame["onset"].isna())
    by_stay = frame.assign(event=near, flag=counts)[after(frame)].groupby("stay")[["event", "flag"]].any()
    assert (advice.evidence.unit, advice.evidence.observed) == ("stays", by_stay["event"].sum())
    assert_cases(advice.impact.deployed, by_stay["event"] * 1, by_stay["flag"])


def test_a_survival_verdict_claims_only_the_time_that_was_seen():
    frame, settings = registry(6, rows=600, window="year", interim=False)
    audit = audit_frame(frame, as_of="2019-01-01", **settings).audits[-1]
    advice = audit.recommendation
    assert advice.evidence.followed.to_horizon == 0 and advice.evidence.followed.days < 365
    assert "are extrapolated" in " ".join(advice.plain.notes)
    assert advice.action != "keep" or "over the follow-up so far" in advice.reason


def test_a_broken_feed_is_dated_and_a_new_site_leads_an_old_keep():
    hospital = hospital_of(1, windows=3)
    frame = shifted(hospital, lambda rows: 0)
    broken = hospital.audit(frame.assign(lab=frame["lab"].mask(after(frame, "2021-02-06")))).audits[-1]
    assert "since about 6 February 2021" in broken.recommendation.plain.change
    joined = frame.assign(site=frame["site"].mask(after(frame, "2021-02-01") & (frame.index % 12 == 0), "West"))
    state = hospital.audit(joined).state
    assert (state.action, "site=West is new" in state.recommendation.plain.change) == ("insufficient_evidence", True)


def test_a_sites_table_is_of_that_site_throughout():
    hospital = hospital_of(1)
    frame = shifted(hospital, lambda rows: 0)
    frame = noise(frame, after(frame) & (frame["site"] == "South"))
    audit = hospital.audit(frame, categorical=None).audits[-1]
    assert audit.recommendation.plain.change.startswith("For site=South") and assert_true(
        frame, audit, hospital.settings()
    )
    assert "hardly told patients apart" in audit.recommendation.plain.change
