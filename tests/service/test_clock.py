"""The schedule on APScheduler, with a clock that is wrong or jumps."""

import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from monitor.alerts.delivery import Courier
from monitor.alerts.incidents import report_failure
from monitor.config import read_config
from monitor.service import scheduler as scheduling
from monitor.service.api import request_audit
from monitor.service.overview import Overview
from monitor.service.scheduler import Scheduler
from monitor.store import Store
from tests.logs import log, model_table, project
from tests.programs import eventually, program, serving
from tests.service.states import NOW, follow, state
from tests.service.test_web import client_for

AHEAD, MINUTE = NOW + timedelta(days=365), timedelta(minutes=1)


class Clock:
    now = AHEAD

    def __call__(self):
        return self.now


@pytest.fixture
def overview(tmp_path):
    config = read_config(project(tmp_path, schedule="@daily"))
    return Overview(config, Store(config.store_url, tmp_path), Clock())


def succeed(overview, action="keep"):
    follow(overview.store, state(action), settings=overview.config.model("m").digest, moment=overview.clock())


def fail(overview):
    report_failure(overview.store, overview.config.model("m"), "It broke.", overview.clock())


@pytest.mark.parametrize("run", [succeed, fail, lambda overview: request_audit(overview, "m")])
def test_the_schedule_and_audit_now_recover(overview, run):
    run(overview)
    overview.one("m")
    overview.clock.now = NOW
    assert overview.one("m").due(NOW)
    succeed(overview)
    assert overview.one("m").next_audit == NOW + timedelta(days=1)
    overview.clock.now += MINUTE
    request_audit(overview, "m")
    assert overview.one("m").due(NOW + MINUTE)


def test_a_failure_after_a_success_in_the_future_backs_off_as_usual(overview):
    succeed(overview)
    overview.clock.now = NOW
    fail(overview)
    assert overview.one("m").next_audit == NOW + MINUTE


def test_a_success_in_the_future_is_not_shown_as_one(overview):
    succeed(overview)
    client = client_for(overview.config.path, clock=overview.clock)
    assert "last_success" in client.get("/metrics").text
    overview.clock.now = NOW
    assert "last_success" not in client.get("/metrics").text
    assert client.get("/api/v1/models/m").json()["runs"]["last_success"] is None


@pytest.mark.slow
def test_the_running_scheduler_goes_on_and_retries_its_messages(overview, receiver):
    succeed(overview, "refit")
    receiver.dead = True
    Courier(overview.config, overview.store, clock=overview.clock).finish()
    receiver.dead, scheduler = False, Scheduler(overview)
    scheduler.start()
    try:
        overview.clock.now = NOW
        assert eventually(lambda: receiver.titles, 60)
        # The project has no log, so the audit that is now due fails.
        assert eventually(lambda: overview.one("m").runs.failures, 60)
        assert scheduler.alive
    finally:
        scheduler.stop()


@pytest.mark.slow
def test_no_audit_starts_and_the_service_is_unhealthy_unless_apscheduler_fires(overview, monkeypatch):
    overview.clock.now = NOW
    monkeypatch.setattr(scheduling, "_STALLED_SECONDS", 2)
    scheduler = Scheduler(overview)
    start = scheduler._apscheduler.start
    monkeypatch.setattr(scheduler._apscheduler, "start", lambda: start(paused=True))
    scheduler.start()
    try:
        assert eventually(lambda: scheduler._apscheduler.get_job("model/m"), 60).next_run_time == NOW
        assert eventually(lambda: not scheduler.alive, 60)
        assert not scheduler._running and not overview.one("m").runs.failures
        scheduler._apscheduler.resume()
        assert eventually(lambda: scheduler.alive and overview.one("m").runs.failures, 60)
    finally:
        scheduler.stop()


class WallClock:
    """The real wall clock of the processes that are started with `environment`."""

    def __init__(self, folder):
        self.file, asked = folder / "clock", [program("faketime"), "-m", "now", "printenv", "LD_PRELOAD"]
        self.environment = {
            "LD_PRELOAD": subprocess.run(asked, capture_output=True, text=True, check=True).stdout.strip(),
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def set(self, moment):
        offset = datetime.fromisoformat(f"{moment}Z") - datetime.now(UTC)
        self.file.with_name("new").write_text(f"{offset.total_seconds():+.0f}")
        self.file.with_name("new").replace(self.file)


@pytest.mark.slow
def test_audits_interim_checks_and_retries_follow_a_clock_that_really_jumps(tmp_path):
    config = project(tmp_path, log(2), '[service]\nretry_after = "1h"\n', schedule="0 6 1 * *")
    clock, source = WallClock(tmp_path), tmp_path / "log.csv"
    clock.set("2021-04-10T12:00")
    with serving(config, **clock.environment) as service:

        def recorded(moment, field):
            """Set the clock, and wait for a run in that hour."""
            clock.set(moment)
            eventually(lambda: (service.status()["runs"][field] or "").startswith(moment[:13]))
            return service.status()

        assert recorded("2021-04-10T12:00", "last_success")["next_audit"] == "2021-05-01T06:00:00Z"
        interim = recorded("2021-04-12T12:00", "last_look")
        assert interim["runs"]["last_success"].startswith("2021-04-10")
        # Two cron times and many interim checks are skipped.
        assert recorded("2021-06-10T12:00", "last_success")["next_audit"] == "2021-07-01T06:00:00Z"
        assert recorded("2021-05-31T12:00", "last_success")["next_audit"] == "2021-06-01T06:00:00Z"
        source.rename(tmp_path / "away")
        # Here the time comes by itself, after the jump.
        clock.set("2021-06-01T05:59:55")
        failed = eventually(lambda: service.status()["runs"]["last_failure"])
        assert failed.startswith("2021-06-01T06:0")
        (tmp_path / "away").rename(source)
        assert recorded("2021-06-01T08:00", "last_success")["runs"]["failures"] == 1
        assert service.get("/healthz").is_success
    assert len(service.events("audit started")) == 6


@pytest.mark.slow
def test_more_models_than_threads_each_run_once_and_one_at_a_time(tmp_path):
    others = "".join(model_table(f"m{number}") for number in range(5))
    with serving(project(tmp_path, None, others + '[service]\nworkers = 1\nretry_after = "1h"\n')) as service:
        eventually(lambda: len(service.events("audit failed")) == 6)  # The project has no log.
    entries = [json.loads(line) for line in service.log.read_text().splitlines()]
    events = [entry["event"] for entry in entries if entry["event"] not in ("serving", "stopped")]
    assert events == ["audit started", "audit failed"] * 6
