"""Several synthetic sites under one model. Site C has an eighth of the rows."""

import numpy as np
import pytest
from scipy.special import expit, logit

from monitor import audit_frame
from monitor.report.funnel import funnel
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
    return {own.subject for own in audit.alerts}


def test_sites_that_differ_as_they_always_have_page_nobody():
    records = audits(sited()[0], **KEYS)
    assert (actions(records), [alerts(own) for own in records]) == (["keep", "keep"], [set(), set()])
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
    assert state.action == "investigate" and "hospital=C: lab" in {own.finding.subject for own in state.alerts}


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
    assert [(own.hint[0], own.style) for own in plot.shapes if own.hint] == [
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
