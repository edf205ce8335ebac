"""Incidents, their messages, and when audits are due."""

from datetime import UTC, datetime, timedelta

import pytest

from monitor.core.cron import next_fire, standard_cron
from monitor.jobs.loading import load_config
from monitor.service.overview import next_due
from monitor.store import Store, incidents
from monitor.store.reading import Runs
from tests.logs import after, log, project, reweighted, sicker


def about_the_model(receiver):
    """The logs end years ago, so the source has stopped as well."""
    return [title for title in receiver.titles if "source" not in title]


@pytest.mark.slow
def test_a_lasting_change_is_one_incident_that_escalates_and_resolves(cli, tmp_path, receiver, store_url):
    frame = log(10, change=sicker)
    for change, since in ((reweighted, "2022-07-01"), (None, "2023-01-01")):
        frame = frame.mask(after(frame, since), log(10, change=change), axis=0)
    for end in ["2021-04", "2021-10", "2022-07", "2023-01", "2023-07"]:
        assert cli("audit", project(tmp_path, frame[~after(frame, end)])).status == 0
    assert [title.replace("retrain", "refit") for title in about_the_model(receiver)] == [
        "driftrounds: m: investigate (incident 1 opened)",
        "driftrounds: m: recalibrate (incident 1 escalated)",
        "driftrounds: m: refit (incident 1 escalated)",
        "driftrounds: m: resolved (incident 1 resolved)",
    ]
    first = receiver.messages[0]["message"]
    assert all(part in first for part in ("Model: m", "What happened: ", "What to do: ", "/models/m/audits/2021-01-01"))
    assert len(incidents.list_incidents(Store(store_url, tmp_path))) == 2


def test_a_first_run_over_years_sends_only_the_current_state(cli, tmp_path, receiver):
    cli("audit", project(tmp_path, log(12, rows=400, change=sicker), numeric=None, categorical=None))
    assert len(about_the_model(receiver)) == 1


def test_as_of_notifies_nobody(cli, tmp_path, receiver):
    assert "Recalibrate" in cli("audit", project(tmp_path, log(2, change=sicker)), "--as-of=2021-08-01").out
    assert receiver.messages == []


def test_the_test_alert_says_whether_it_arrived(cli, tmp_path, receiver):
    assert (cli("test-alert", project(tmp_path)).status, receiver.titles) == (0, ["driftrounds: test alert"])
    receiver.dead = True
    ran = cli("test-alert", project(tmp_path))
    assert (ran.status, "NOT sent" in ran.out, "hook-secret" in ran.out + ran.err) == (1, True, False)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("cron", "zone", "start", "fires"),
    [
        ("0 6 * * 0", "UTC", "2025-01-01", ["2025-01-05 06:00"]),
        ("0 6 * * 7", "UTC", "2025-01-01", ["2025-01-05 06:00"]),
        ("@yearly", "Asia/Tokyo", "2025-06-01", ["2025-12-31 15:00"]),
        ("0 0 13 * 5", "UTC", "2025-01-09", ["2025-01-10", "2025-01-13", "2025-01-17"]),
        ("30 2 * * *", "Europe/Berlin", "2025-10-25 12:00", ["2025-10-26 00:30", "2025-10-27 01:30"]),
        ("30 2 * * *", "Europe/Berlin", "2025-03-29 12:00", ["2025-03-30 01:00", "2025-03-31 00:30"]),
    ],
)
def test_cron_is_standard(cron, zone, start, fires):
    moment = at(start)
    assert [moment := next_fire(standard_cron(cron), zone, moment) for _ in fires] == list(map(at, fires))


def test_by_default_a_window_is_audited_when_it_closes_and_when_it_matures(tmp_path):
    config = load_config(project(tmp_path, label_delay="30d"))
    model, moment, days = config.model("m"), at("2025-03-01"), []
    for _ in range(5):
        moment = next_due(config, model, Runs(settings=model.digest, last_success=moment), moment.date())
        days.append(f"{moment:%m-%d}")
    assert days == ["04-01", "04-02", "05-01", "05-02", "07-01"]


def test_failures_back_off(tmp_path):
    config, failed = load_config(project(tmp_path)), at("2025-03-01")
    model = config.model("m")
    runs = [Runs(settings=model.digest, last_failure=failed, failures_in_a_row=count) for count in (1, 3, 99)]
    assert [(next_due(config, model, attempt, None) - failed) / timedelta(minutes=1) for attempt in runs] == [1, 4, 64]
