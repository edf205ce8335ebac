"""Several synthetic sites under one model. Site C has an eighth of the rows."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from monitor import audit_frame
from monitor.report.charts import funnel
from tests.hospitals import Hospital
from tests.logs import actions, after, audits, finding, log, project, settings

KEYS = {"site": "hospital", "subgroups": None, "categorical": None}


def sited(quarters=2, rows=6000):
    frame = log(quarters, rows=rows)
    frame["hospital"] = np.random.default_rng(1).choice(list("ABC"), len(frame), p=[0.5, 0.375, 0.125])
    frame["lab"] += 0.5 * (frame["hospital"] == "B")
    return frame, (frame["hospital"] == "C") & after(frame)


def with_odds(frame, where, odds):
    risks = expit(logit(frame["score"]) + np.log(odds))
    return frame.assign(label=frame["label"].mask(where, (np.random.default_rng(2).random(len(frame)) < risks) * 1))


def alerts(audit):
    return {alert.subject for alert in audit.alerts}


def test_sites_that_differ_as_they_always_have_page_nobody():
    records = audits(sited()[0], **KEYS)
    assert (actions(records), [alerts(record) for record in records]) == (["keep", "keep"], [set(), set()])
    assert finding(records[0], "feature", "hospital=B: lab").status == "ok"


@pytest.mark.parametrize(
    ("fault", "subject"),
    [
        (lambda frame, at: frame.assign(lab=frame["lab"].mask(at, frame["lab"] * 18)), "hospital=C: lab"),
        (lambda frame, at: frame[~at], "hospital=C: volume"),
        (lambda frame, at: frame.assign(label=frame["label"].mask(at)), "hospital=C: labels"),
    ],
)
def test_one_sites_broken_feed_is_named_and_leaves_the_others_judged(fault, subject):
    audit = audits(fault(*sited()), **KEYS)[-1]
    assert (audit.recommendation.action, alerts(audit)) == ("investigate", {subject})
    assert "hospital=C" in audit.recommendation.reason
    assert finding(audit, "performance", "calibration_intercept").status == "ok"


def test_a_look_finds_one_sites_broken_feed_within_days():
    frame, at = sited(rows=12_000)
    frame["lab"] = frame["lab"].mask(at & after(frame, "2021-02-01"))
    state = audit_frame(frame, as_of="2021-02-08", **settings(window="year", **KEYS)).state
    assert state.action == "investigate" and "hospital=C: lab" in {alert.finding.subject for alert in state.alerts}


def test_a_new_site_is_validated_and_then_has_its_own_reference():
    frame, at = sited(3)
    frame = frame[(frame["hospital"] != "C") | at]
    frame["lab"] = frame["lab"].mask(at, frame["lab"] * 18).mask(at & after(frame, "2021-07-01"))
    first, second, third = audits(frame, **KEYS)
    assert (alerts(first), finding(first, "feature", "hospital=C: new site").status) == (set(), "watch")
    assert (first.recommendation.action == "keep") == (finding(first, "subgroup", "hospital=C").status == "ok")
    assert (second.recommendation.action, finding(second, "feature", "hospital=C: lab").status) == ("keep", "ok")
    assert alerts(third) == {"hospital=C: lab"}


def test_one_site_that_is_off_is_recalibrated_alone_and_exported(cli, tmp_path):
    frame, at = sited()
    config = project(tmp_path, with_odds(frame, at, 2.5), **KEYS)
    audit = cli("audit", config, "--json").json["audits"][-1]
    assert (audit["recommendation"]["action"], audit["study"]["winner"]) == ("recalibrate", "recalibrate_site")
    (term,) = audit["study"]["trials"][1]["parameters"]["terms"]
    assert term == {"column": "hospital", "levels": {"C": pytest.approx(np.log(2.5), abs=0.25)}}
    assert cli("export", config, "--model=m", "--out", tmp_path / "update").status == 0


def test_the_report_shows_the_sites_in_a_funnel_plot():
    frame, at = sited(1)
    result = audit_frame(with_odds(frame, at, 3), **settings(**KEYS))
    plot = funnel(result.audits[0], "hospital")
    assert [(shape.hint[0], shape.style) for shape in plot.shapes if shape.hint] == [
        ("A", "dot"),
        ("B", "dot"),
        ("C", "marked"),
    ]
    assert plot.title in result.to_html()


def test_a_site_that_seems_to_have_no_rows_may_have_a_few():
    frame, at = sited(1, rows=2000)
    volume = finding(audits(frame[~at | (at.cumsum() <= 5)], **KEYS)[0], "quality", "hospital=C: volume")
    assert (volume.status, volume.p) == ("alert", None)
    assert volume.message.startswith("At hospital=C: Rows of fewer than 11 patients")


@pytest.mark.parametrize(("stops", "broken"), [("2021-01-01", True), ("2021-02-01", True), ("2022-01-01", False)])
def test_one_sites_events_stopping_is_a_broken_feed(tmp_path, stops, broken):
    frame, at = sited(1, rows=8000)
    events = frame[(frame["label"] == 1) & ~(at & after(frame, stops))]
    events.assign(type="died", at=events["time"] + np.timedelta64(5, "h")).to_parquet(tmp_path / "events.parquet")
    table = {"source": str(tmp_path / "events.parquet"), "type": "type", "time": "at"}
    keys = {"label": None, "event_time": "died", "horizon": "1d", "label_delay": "1d", "stay": "mrn", "events": table}
    (audit,) = audits(frame.drop(columns="label"), **KEYS | keys)
    assert alerts(audit) == ({"hospital=C: labels"} if broken else set())


def advice(cli, folder, hospital, frame=None, **keys):
    """The action and the alerts of each window, from the command line."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    keys = dict.fromkeys(settings()) | hospital.settings(**keys)
    config = project(folder, hospital.frame if frame is None else frame, **keys)
    return [
        (audit["recommendation"]["action"], {f["subject"] for f in audit["findings"] if f["status"] == "alert"})
        for audit in cli("audit", config, "--json").json["audits"]
    ]


@pytest.mark.slow
def test_more_sites_than_can_be_named_are_healthy(cli, tmp_path):
    hospital = Hospital(site_shares=(1 / 36,) * 36, rows=3000, windows=2)
    assert advice(cli, tmp_path, hospital) == [("keep", set())] * 2


def test_a_fault_at_the_small_sites_is_found_in_their_remainder(cli, tmp_path):
    shares, small = (0.02,) * 30 + (0.005,) * 80, tuple(range(30, 110))
    hospital = Hospital(site_shares=shares, rows=3000, windows=1, fault="unit", fault_sites=small)
    assert advice(cli, tmp_path, hospital) == [("investigate", {"site=(other): lab"})]


def test_a_small_site_with_ten_rows_is_not_taken_for_none_and_cannot_be_had_by_subtraction():
    hospital = Hospital(site_shares=(0.6, 0.39, 0.01), rows=2500, windows=1)
    small = (hospital.frame["site"] == hospital.site_names[2]) & after(hospital.frame)
    (audit,) = hospital.audit(hospital.frame[~small | (small.cumsum() <= 10)]).audits
    assert (audit.recommendation.action, audit.alerts) == ("keep", [])
    volumes = [f.message for f in audit.findings if f.measure == "volume" and f.segment.levels]
    counts = [int(found[1].replace(",", "")) for text in volumes if (found := re.search(r"([\d,]+) rows,", text))]
    assert (len(volumes), len(counts), sum(counts)) == (3, 2, audit.rows)


@pytest.mark.parametrize("name", ["A & B", "(other)", "x=y"])
def test_a_sites_name_does_not_change_its_advice(name):
    frame, at = sited()
    audit = audits(with_odds(frame, at, 2.5).replace({"hospital": {"C": name}}), **KEYS)[-1]
    assert audit.recommendation.candidate == "recalibrate_site"


def test_a_new_site_too_small_to_name_in_any_window_gets_its_own_reference():
    frame, at = sited(2, rows=500)
    frame = frame[(frame["hospital"] != "C") | at]
    frame["lab"] = frame["lab"].mask(at, frame["lab"] * 18)
    records = audits(frame, window="week", **KEYS)
    assert not any(audit.pages for audit in records)
    assert finding(records[-1], "quality", "hospital=C: volume").status == "ok"


def test_a_new_site_hides_neither_its_duplicates_nor_its_odd_inputs():
    frame, at = sited(1, rows=2000)
    frame = frame[(frame["hospital"] != "C") | at]
    (audit,) = audits(pd.concat([frame, frame[at[frame.index]]]), **KEYS)
    assert (audit.recommendation.action, alerts(audit)) == ("investigate", {"duplicates"})
    (audit,) = audits(frame.assign(lab=frame["lab"].mask(at, frame["lab"] * 18)), **KEYS)
    assert "change of unit" in finding(audit, "feature", "hospital=C: new site").message


def test_the_few_rows_of_a_site_that_has_stopped_cannot_be_had_by_subtraction():
    frame, at = sited(1, rows=2000)
    (audit,) = audits(frame[~at | (at.cumsum() <= 6)], **KEYS)
    assert (alerts(audit), sum(group.labelled for group in audit.subgroups)) == ({"hospital=C: volume"}, audit.rows)


def test_a_fault_in_a_windows_last_weeks_is_not_lost_on_the_day_after_it():
    frame, at = sited(1)
    frame["lab"] = frame["lab"].mask(at & after(frame, "2021-03-15"))
    for day in ("2021-03-31", "2021-04-01"):
        assert audit_frame(frame, as_of=day, **settings(**KEYS)).state.action == "investigate"
