"""Models that leave the configuration."""

import shutil

import pytest

from monitor.alerts.delivery import Courier
from monitor.alerts.retirement import follow_configuration
from monitor.config import read_config
from monitor.store import Store, incidents, reading
from tests.logs import model_table
from tests.programs import Receiver, serving
from tests.service.states import NOW, follow, state
from tests.service.test_web import client_for
from tests.store.released import released_project


def write(path, *names, **changes):
    path.write_text("".join(model_table(name, **changes) for name in names))
    return path


def start(path, *names):
    """What `audit` and `serve` do first. Returns the models that were retired."""
    config = read_config(write(path, *names))
    return follow_configuration(config, Store(config.store_url, config.folder), NOW)


def test_a_renamed_model_is_retired_with_its_history(cli, tmp_path, receiver):
    path = released_project(tmp_path)
    ran = cli("audit", write(path, "new"))
    assert (ran.status, "m is no longer in the configuration" in ran.err) == (0, True)
    (message,) = [message for message in receiver.messages if "incident 2 closed" in message["title"]]
    assert (message["type"], "resolved" in str(message).lower()) == ("warning", False)
    assert "model retired" in cli("incidents", path, "--all").text
    client = client_for(path)
    status = client.get("/api/v1/models").json()["models"][-1]
    assert (status["name"], status["retired"], status["next_audit"]) == ("m", True, None)
    assert len(client.get("/api/v1/models/m/audits").json()["audits"]) == 4
    assert client.get("/api/v1/incidents/2").json()["events"][-1]["event"] == "retired"
    for page in ("/models/m", "/models/m/report.html", "/models/m/audits/2021-01-01"):
        text = client.get(page).text
        assert ("<strong>Retired.</strong>" in text, 'class="retired"' in text, "Audit now" in text) == (1, 1, 0)
    assert "Closed, model retired" in client.get("/models/m").text
    assert "Retired models" in client.get("/").text
    assert client.get("/models/m/windows.csv").text.splitlines()[0].endswith(",retired")
    assert client.post("/api/v1/models/m/audits").status_code == 409
    assert 'model="m"' not in client.get("/metrics").text
    assert "no longer in the configuration" not in cli("audit", path).err


@pytest.mark.slow
def test_the_service_retires_at_its_start(tmp_path):
    with serving(write(released_project(tmp_path), "new")) as service:
        assert service.status()["retired"]


def test_auditing_one_model_retires_no_other(cli, tmp_path):
    path = write(released_project(tmp_path), "m", "other")
    assert cli("audit", path, "--model", "other").status == 0
    assert not client_for(path).get("/api/v1/incidents/2").json()["resolved_at"]


def test_a_model_that_returns_is_live_and_its_incidents_reopen(tmp_path, store_url):
    path, store = tmp_path / "a.toml", Store(store_url, tmp_path)
    start(path, "m", "other")
    follow(store, state("refit", stopped=True))
    assert (start(path, "other"), incidents.list_incidents(store, open_only=True)) == (["m"], [])
    assert start(path, "m", "other") == []
    assert [incident.level for incident in incidents.list_incidents(store, open_only=True)] == ["stopped", "refit"]
    assert reading.runs(store)["m"].retired_at is None


def test_files_that_share_a_store_retire_only_their_own(tmp_path, store_url):
    a, b = tmp_path / "a.toml", tmp_path / "b.toml"
    assert start(a, "a1", "a2", "both") + start(b, "b1", "both") + start(a, "a1", "a2", "both") == []
    assert start(a, "a1") == ["a2"]
    assert start(b, "b1") == ["both"]


def test_a_project_can_be_moved_and_its_file_renamed(tmp_path):
    (old := tmp_path / "old").mkdir()
    start(old / "a.toml", "m", "second", "third")
    new = shutil.move(old, tmp_path / "new")
    assert start(new / "a.toml", "m", "second") == ["third"]
    start((new / "a.toml").rename(new / "b.toml"), "m", "second")
    assert start(new / "b.toml", "m") == ["second"]


@pytest.mark.parametrize("neighbour", [model_table("m"), "[models.m"])
def test_an_old_stores_model_is_left_to_a_file_beside_it(tmp_path, neighbour):
    released_project(tmp_path).write_text(neighbour)
    assert start(tmp_path / "b.toml", "other") == []


def test_an_old_store_elsewhere_retires_only_what_this_file_has_listed(tmp_path, store_url):
    released_project(tmp_path, store_url).unlink()
    (tmp_path / "team").mkdir()
    path = tmp_path / "team/a.toml"
    assert [start(path, "other"), start(path, "m"), start(path, "other")] == [[], ["other"], ["m"]]


def test_those_who_heard_of_an_incident_hear_of_the_retirement(tmp_path, receiver, monkeypatch):
    path, store = tmp_path / "a.toml", Store("sqlite:///driftrounds.db", tmp_path)
    with Receiver() as team:
        monkeypatch.setenv("TEAM", f"json://127.0.0.1:{team.port}")
        start(path, "m")
        follow(store, state("refit"))
        Courier(read_config(write(path, "m", alert_urls_env=["TEAM"])), store).finish()
        start(path, "other")
        Courier(read_config(path), store).finish()
    assert (len(team.titles), receiver.titles) == (2, [])
