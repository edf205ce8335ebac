"""A store of format 0002 opens whole, and its models carry on."""

import json
from datetime import UTC, datetime

import pandas as pd
import pytest

from detectors.core.finding import Cause, Subject
from detectors.core.segment import Level, Segment
from monitor.jobs.loading import load_config
from monitor.jobs.recording import run_and_store
from monitor.store import Store, reading
from tests.service.test_web import client_for
from tests.store.released import released_project, rows_of
from tests.store.test_migration import holds

RECORD = ("audits", "decisions", "incidents", "incident_events", "outbox")


def site(name):
    return Segment.of(Level("hospital", name))


def test_the_record_stays_as_it_was_written_and_is_read_as_types(tmp_path, store_url):
    config = released_project(tmp_path, store_url, "0002")
    before, store = rows_of(tmp_path), Store(store_url, tmp_path)
    after, client = rows_of(tmp_path, store_url), client_for(config)
    assert [row.pop("standing") is not None for row in after["decisions"]] == [True]
    assert [(row.pop("ended_at"), row.pop("ending")) for row in after["decisions"]] == [(None, None)]
    assert [after[name] for name in RECORD] == [before[name] for name in RECORD]
    for row in before["audits"]:
        path = f"/models/{row['model']}/audits/{row['start']}"
        assert holds(client.get(f"/api/v1{path}/revisions/{row['revision']}").json(), json.loads(row["record"]))
        assert client.get(path).status_code == 200
    alerts = {alert.finding.about: alert.finding for alert in reading.state(store, "sites").alerts}
    assert alerts[Subject("quality", "assay", segment=site("C: East"))].cause == Cause.EMPTY
    assert alerts[Subject("subgroup", segment=site("A & B"))].measure == "calibration_intercept"


@pytest.mark.parametrize("first_day", ["2020-01-01", "2021-01-01"], ids=["whole", "without its reference"])
def test_its_models_carry_on_with_no_new_incident_and_none_resolved(tmp_path, first_day):
    config = load_config(released_project(tmp_path, format="0002"))
    frame, before = pd.read_csv(tmp_path / "log.csv"), rows_of(tmp_path)
    store = Store(config.store_url, tmp_path)
    for day in ("2022-02-02", "2022-04-01"):
        frame[frame["time"].between(first_day, day)].to_csv(tmp_path / "log.csv", index=False)
        moment = datetime.fromisoformat(f"{day}T06:00").replace(tzinfo=UTC)
        states = {
            name: run_and_store(store, m, clock=lambda now=moment: now).state for name, m in config.models.items()
        }
        assert [state.action for state in states.values()] == ["keep", "recalibrate", "recalibrate"]
        if day == "2022-02-02":  # April's audit finds the site's AUROC degraded too, which is news.
            assert states["sites"].decision
            assert rows_of(tmp_path)["outbox"] == before["outbox"]
    assert [row["resolved_at"] for row in rows_of(tmp_path)["incidents"] if row["model"] == "worse"] == [None]
    assert "m" not in {row["model"] for row in rows_of(tmp_path)["incidents"]}
    revised = {row["start"].isoformat() for row in rows_of(tmp_path)["audits"] if row not in before["audits"]}
    assert revised <= {"2021-10-01", "2022-01-01"}
