"""A clock that was a year ahead, or goes back."""

from datetime import timedelta

import pytest

from monitor.alerts.delivery import Courier
from monitor.alerts.failures import report_failure
from monitor.config import read_config
from monitor.service.api import request_audit
from monitor.service.overview import Overview
from monitor.service.scheduler import Scheduler
from monitor.store import Store
from tests.logs import project
from tests.programs import eventually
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
