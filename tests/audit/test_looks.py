"""Looks between audits, on a synthetic log of about 100 rows a day with yearly windows."""

import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest
from scipy.special import expit, logit

from monitor import audit_frame
from monitor.audit.decide import updates
from monitor.audit.history.rhythm import Rhythm
from monitor.config.schedule import ScheduleSettings
from monitor.core.words import ACTIONS
from monitor.jobs.loading import load_config
from monitor.jobs.recording import Scheduled, run_and_store
from monitor.prepare.reader import Reader
from monitor.store import Store, incidents, reading
from tests.logs import after, log, project, settings, sicker

YEARLY = {"window": "year", "subgroups": None, "categorical": None, "updates": {"max_fits": 6}}
HEALTHY = log(5, rows=9000).drop(columns=["mrn", "ward", "sex"])
FAULTS = {
    "lab": lambda df: df.assign(lab=np.nan),
    "age": lambda df: df.assign(age=df["age"] * 12),
    "score": lambda df: df.assign(score=0.1),
}


def changed(change, start="2021-02-01", end="2030-01-01", frame=HEALTHY):
    return frame.mask(after(frame, start) & ~after(frame, end), change(frame), axis=0)


def as_of(frame, day, **keys):
    return audit_frame(frame, as_of=day, **settings(**YEARLY | keys)).state


class Hospital:
    """A nightly export, and the service's runs at six each morning."""

    def __init__(self, folder, frame, **keys):
        self.frame, self.file = frame, folder / "log.parquet"
        self.config = load_config(project(folder, source="log.parquet", **YEARLY | keys))
        self.store = Store(self.config.store_url, folder)

    def run(self, day, due="look", export=True):
        if export:
            self.frame[~after(self.frame, day)].to_parquet(self.file)
        moment = datetime.fromisoformat(day).replace(hour=6, tzinfo=UTC)
        scheduled = Scheduled("attempt", lambda: due)
        return run_and_store(self.store, self.config.model("m"), scheduled=scheduled, clock=lambda: moment).state

    @property
    def events(self):
        return [
            (incident.kind, event.event)
            for incident in incidents.list_incidents(self.store)
            for event in incident.events
        ]


@pytest.mark.parametrize("column", FAULTS)
def test_a_broken_feed_pages_the_next_day_and_is_withdrawn_once_mended(tmp_path, column):
    hospital = Hospital(tmp_path, changed(FAULTS[column], end="2021-02-10"))
    assert not hospital.run("2021-02-01", "audit").pages
    broken = hospital.run("2021-02-02")
    assert (broken.action, broken.provisional, broken.alerts[0].finding.subject) == ("investigate", True, column)
    assert hospital.run("2021-02-10").pages
    assert [hospital.run(day).pages for day in ("2021-02-11", "2021-02-20")] == [False, False]
    assert hospital.events == [("model", "opened"), ("model", "resolved")]
    assert "withdrawn" in incidents.list_incidents(hospital.store)[0].events[-1].note


def test_a_page_is_not_withdrawn_for_want_of_rows(tmp_path):
    hospital = Hospital(tmp_path, changed(FAULTS["lab"]))
    hospital.run("2021-02-05", "audit")
    assert hospital.run("2021-02-08", export=False).action == "investigate"
    hospital.frame = hospital.frame[~after(hospital.frame, "2021-01-20")]
    assert hospital.run("2021-02-09").action == "investigate"
    assert hospital.events == [("model", "opened")]


def test_fail_on_and_the_json_count_the_open_window(cli, tmp_path):
    frame = changed(FAULTS["lab"])[~after(HEALTHY, "2021-03-01")]
    options = "--as-of=2021-02-04", "--json", "--fail-on=alert"
    ran = cli("audit", project(tmp_path, frame, **YEARLY), *options)
    document = json.loads(ran.out)
    assert (ran.status, document["audits"], document["models"][0]["interim"]["through"]) == (3, [], "2021-02-03")
    ran = cli("audit", project(tmp_path, interim=False, **YEARLY), *options)
    assert (ran.status, ran.json["models"][0]["interim"]) == (0, None)


def test_a_healthy_open_window_is_never_told_keep():
    state = as_of(HEALTHY, "2021-09-01")
    assert (state.pages, state.action, state.interim.recommendation.action) == (False, None, "insufficient_evidence")
    assert state.interim.rows == (after(HEALTHY) & ~after(HEALTHY, "2021-09-01")).sum()


def test_drift_of_an_input_pages_within_ten_days():
    state = as_of(changed(lambda df: df.assign(lab=df["lab"] + 0.5)), "2021-02-11")
    assert [(alert.finding.kind, alert.finding.subject, alert.interim) for alert in state.alerts] == [
        ("feature", "lab", True)
    ]


def test_scores_at_chance_page_within_two_weeks_of_their_labels():
    frame = changed(lambda df: df.assign(label=np.random.default_rng(0).permutation(df["label"])), "2021-06-01")
    assert [as_of(frame, day, label_delay="30d").action for day in ("2021-07-01", "2021-07-15")] == [
        None,
        "investigate",
    ]


def test_updates_are_tried_once_harm_has_lasted_and_then_monthly(tmp_path, monkeypatch):
    tried, for_degradation = [], updates._for_degradation
    monkeypatch.setattr(
        updates, "_for_degradation", lambda *args, **keys: tried.append(1) or for_degradation(*args, **keys)
    )
    hospital = Hospital(tmp_path, log(3, rows=9000, change=sicker, since="2021-02-01"), numeric=None)
    hospital.run("2021-02-01", "audit")
    seen = [(hospital.run(day).action, len(tried)) for day in ("2021-03-15", "2021-06-25", "2021-07-10", "2021-08-01")]
    assert seen == [("investigate", 0), ("recalibrate", 1), ("recalibrate", 1), ("recalibrate", 2)]
    assert reading.current_audits(hospital.store, "m") == []


def test_looks_leave_the_audit_as_it_would_have_been_and_wait_for_its_schedule(tmp_path):
    frame = changed(FAULTS["lab"], "2021-12-20")
    hospital = Hospital(tmp_path, frame)
    hospital.run("2021-06-01", "audit")
    assert [hospital.run(day).pages for day in ("2021-12-01", "2021-12-25", "2022-01-05")] == [False, True, True]
    assert reading.current_audits(hospital.store, "m") == []
    assert hospital.run("2022-01-06", "audit").action == "investigate"
    (alone,) = audit_frame(frame, as_of="2022-01-06", name="m", **settings(interim=False, **YEARLY)).audits
    (stored,) = reading.current_audits(hospital.store, "m")
    assert (stored.revision, stored.findings, stored.recommendation) == (1, alone.findings, alone.recommendation)


def test_a_healthy_open_window_clears_no_advice():
    frame = log(6, rows=2000)
    frame = frame.mask(~after(frame, "2022-01-01"), log(6, rows=2000, change=sicker), axis=0)
    state = as_of(frame, "2022-06-15", numeric=None)
    assert (state.action, state.provisional, state.window.end) == ("recalibrate", False, date(2021, 12, 31))


def test_the_figures_advance_in_steps_of_eleven_patients():
    frame = log(1, rows=270)
    states = [as_of(frame, date(2021, 2, 1) + timedelta(days), label_delay="3d", numeric=None) for days in range(14)]
    for counts in ([current.interim.rows for current in states], [current.interim.labelled for current in states]):
        assert len(set(counts)) > 2 and np.diff(sorted(set(counts))).min() >= 11


def test_a_look_at_an_unchanged_source_does_not_open_it(tmp_path, monkeypatch):
    hospital = Hospital(tmp_path, HEALTHY)
    before = hospital.run("2021-02-01", "audit")
    monkeypatch.delattr(Reader, "open")
    assert hospital.run("2021-02-02", export=False).interim == before.interim


def test_a_nightly_export_is_missed_within_days(tmp_path):
    hospital = Hospital(tmp_path, HEALTHY, numeric=None)
    hospital.run("2021-01-02", "audit")
    assert not any(hospital.run(f"2021-01-0{day}").pages for day in range(3, 9))
    stopped = [hospital.run(f"2021-01-{day:02}", export=False).source_stopped for day in (9, 10, 11)]
    assert (stopped, hospital.run("2021-01-12").source_stopped) == ([False, False, True], False)


def patience(deliveries, **keys):
    """The days that may pass after the last delivery. Each brings the rows up to the day before."""
    rhythm = Rhythm()
    for day in deliveries:
        rhythm = rhythm.seeing(day - timedelta(1), day)

    class Busy:
        closed_days = 0

        def quiet_for(self, day):
            return 1

    schedule = ScheduleSettings(window="year", **keys)
    return (rhythm.stops_after(rhythm.newest, schedule, Busy()) - deliveries[-1]).days


def test_a_source_is_judged_by_its_own_rhythm():
    days = [date(2021, 1, 1) + timedelta(offset) for offset in range(60)]
    assert patience(days) == patience(days[:20] + days[30:]) == 2
    assert 3 <= patience([day for day in days if day.weekday() < 5]) <= 5
    assert 7 <= patience(days[::7]) <= 10
    assert 92 < patience(days[:3]) < 150 and patience([date(2020, 1, 20), date(2021, 1, 20)]) > 365
    assert patience(days[:1], max_lag="3d") == 2


@pytest.mark.parametrize("live", [False, True])
def test_an_update_that_never_went_live_pages_before_its_window_closes(tmp_path, live):
    version = (
        "[[models.m.versions]]\nsince = 2021-07-01\nreference = { start = 2021-01-01, end = 2021-06-30 }\n"
        "recalibration = { intercept = 0.8 }\nupdate_in_log = true\n"
    )
    stale = log(4, rows=3000, change=sicker).drop(columns=["mrn", "ward", "sex"])

    def going_live(day):
        return changed(lambda df: df.assign(score=expit(logit(df["score"]) + 0.8).round(4)), day, frame=stale)

    hospital = Hospital(tmp_path, going_live("2021-07-01" if live else "2021-07-20"), extra=version)
    hospital.run("2021-07-02", "audit")
    state = hospital.run("2021-07-20")
    faults = [alert.finding.cause for alert in state.alerts if alert.finding.kind == "quality"]
    assert faults == ([] if live else ["not_live"])
    assert live or "has not gone live" in state.recommendation.reason
    assert hospital.run("2021-08-10").alerts == []


@pytest.mark.parametrize(
    "day, keys, stopped",
    [("2022-07-01", {}, True), ("2022-04-20", {}, False), ("2022-07-01", {"max_lag": "400d"}, False)],
    ids=["half a year", "a quarterly export", "max_lag"],
)
def test_daily_rows_that_have_stopped_are_noticed_on_the_first_run(day, keys, stopped):
    state = as_of(log(4, rows=3000), day, **keys)
    assert (state.action, state.source_stopped, state.pages) == ("keep", stopped, stopped)


def test_a_service_with_one_season_a_year_has_not_stopped_between_them():
    frame = log(4, rows=3000)
    assert not as_of(frame[frame["time"].dt.month.isin([9, 10])], "2022-08-15").source_stopped


def test_an_old_extract_still_shows_its_advice(cli, tmp_path):
    out = " ".join(cli("audit", project(tmp_path, log(4, rows=3000), **YEARLY)).out.split())
    assert out.index("no row since 2021-12-31") < out.index(f"{ACTIONS['keep'][0]}.") < out.index("set max_lag")
