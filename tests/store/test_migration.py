"""A store of format 0001 opens whole."""

import json

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from monitor.store import Store, incidents, reading, tables
from tests.service.states import follow, state
from tests.service.test_web import client_for
from tests.store.released import released_project, rows_of


def holds(new, old):
    """Whether `new` has all that `old` has; it may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.fixture
def released(tmp_path, store_url):
    return released_project(tmp_path, store_url)


def test_migration_keeps_every_row_and_gives_todays_tables(released, tmp_path, store_url):
    before, store = rows_of(tmp_path), Store(store_url, tmp_path)
    after = rows_of(tmp_path, store_url)
    assert [len(before[name]) for name in ("audits", "incidents", "incident_events", "outbox")] == [6, 2, 5, 3]
    del before["checksums"]  # Only a short cut.
    for window in before["windows"]:
        del window["checkpoint"]  # A migration may rewrite how to go on, but not what was found.
    assert holds(after, before)
    with store.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "driftrounds_version"})
        assert compare_metadata(context, tables.metadata) == []


def test_every_record_opens_through_the_api_and_the_pages(released, tmp_path):
    before, client = rows_of(tmp_path), client_for(released)
    for row in before["audits"]:
        path, record = f"/models/m/audits/{row['start']}", json.loads(row["record"])
        assert holds(client.get(f"/api/v1{path}/revisions/{row['revision']}").json(), record)
        page = client.get(path, params={"revision": row["revision"]})
        assert f'class="verdict {record["recommendation"]["action"]}"' in page.text
    assert [audit["revision"] for audit in client.get("/api/v1/audits").json()["audits"]] == [2, 2, 1, 1]
    assert holds(client.get("/api/v1/models/m").json()["state"], json.loads(before["models"][0]["state"]))
    listed = client.get("/api/v1/incidents").json()["incidents"][::-1]
    assert [(incident["acknowledged_by"], bool(incident["resolved_at"])) for incident in listed] == [
        ("on call", 1),
        ("on call", 0),
    ]
    events = [{key: row[key] for key in ("event", "level", "by", "note")} for row in before["incident_events"]]
    assert holds([event for incident in listed for event in incident["events"]], events)
    assert "Asked the laboratory about its feed." in client.get("/models/m").text
    assert {client.get(path).status_code for path in ("/", "/models/m/report.html", "/models/m/windows.csv")} == {200}
    assert 'driftrounds_open_incidents{acknowledged="true",model="m"} 1.0' in client.get("/metrics").text


def test_an_old_incident_needs_evidence_too(released, tmp_path, store_url):
    store = Store(store_url, tmp_path)
    follow(store, state(None, version=2, stopped=True))
    source, model = incidents.list_incidents(store, open_only=True)
    assert (source.id, model.id, model.level, model.acknowledged_by) == (3, 2, "awaiting evidence", "on call")
    assert reading.state(store, "m").awaiting.action == "recalibrate"
