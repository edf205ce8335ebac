"""The API, the gauges and who may use them."""

import subprocess
from datetime import UTC, datetime

import pandas as pd
import pytest
from fastapi.testclient import TestClient

from monitor.jobs.loading import load_config
from monitor.jobs.recording import run_and_store
from monitor.service import gauges
from monitor.service.access import Access
from monitor.service.app import create_app
from monitor.service.overview import Overview
from monitor.store import Store
from tests.logs import log, model_table, project, sicker
from tests.programs import program

OPERATOR, VIEWER = "o" * 20, "v" * 20
NOTE = {"note": "Taken on.", "user": "on call"}


def client_for(path, host="127.0.0.1", **options):
    config = load_config(path)
    app = create_app(Overview(config, Store(config.store_url, config.folder), **options), Access(config.service, host))
    return TestClient(app, base_url="http://127.0.0.1")


def audited(folder, frame, **options):
    config = load_config(project(folder, frame, model_table("never audited"), label_delay="100d"))
    run_and_store(Store(config.store_url, folder), config.model("m"), **options)
    return config.path


@pytest.fixture
def config(tmp_path):
    return audited(tmp_path, log(1, rows=600, change=sicker))


def test_the_api_on_each_store(tmp_path, store_url):
    client = client_for(audited(tmp_path, log(1, rows=600, change=sicker)))
    paths = client.get("/api/v1/openapi.json").json()["paths"]
    for path in (path for path in paths if "get" in paths[path]):
        response = client.get(path.format(model="m", start="2021-01-01", revision=1, number=1, table="fairness"))
        assert response.status_code == 200, path
        if "{" in path:
            assert (
                client.get(
                    path.format(model="x", start="2021-01-01", revision=1, number=99, table="fairness")
                ).status_code
                == 404
            )
    assert client.post("/api/v1/models/m/audits").json()["runs"]["requested_at"]
    incident = client.post("/api/v1/incidents/1/acknowledge", json=NOTE).json()
    assert (incident["acknowledged_by"], incident["events"][-1]["note"]) == ("on call", "Taken on.")
    assert client.post("/api/v1/incidents/1/acknowledge", json={"note": "", "user": "x"}).status_code == 422


def test_gauges_are_clean_and_leave_out_the_unknown(tmp_path):
    config = audited(tmp_path, log(2, rows=600, change=sicker))
    text = client_for(config).get("/metrics", follow_redirects=False).text
    assert 'driftrounds_recommendation{action="recalibrate",model="m"} 1.0' in text
    assert {name for name in gauges.SERIES if f"driftrounds_{name}" not in text} == {
        "undelivered_messages",
        "unusable_destinations",
        "awaiting_evidence",
        "decision",
        "flags_acted_on_ratio",
        "aged_out_before_timestamp_seconds",
        "metrics_file_timestamp_seconds",
        *(name for name in gauges.SERIES if name.startswith("interim_")),
    }
    unknown = {line.partition("{")[0] for line in text.splitlines() if "never audited" in line}
    assert unknown == {
        f"driftrounds_{name}"
        for name in ("next_audit_timestamp_seconds", "audit_failures_total", "audit_failures_in_a_row")
    }
    assert client_for(config).get("/metrics").text.count("\n") == text.count("\n")
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_an_immature_window_does_not_clear_the_advice(tmp_path):
    path = audited(tmp_path, log(3, change=sicker), clock=lambda: datetime(2021, 10, 2, tzinfo=UTC))
    client = client_for(path)
    assert client.get("/api/v1/audits").json()["audits"][-1]["recommendation"]["action"] == "insufficient_evidence"
    assert 'action="recalibrate",model="m"} 1.0' in client.get("/metrics").text


def test_series_are_bounded_however_many_columns_and_levels(cli, tmp_path):
    frame = log(1, rows=600)
    wide = pd.DataFrame(
        {f"x{index}": frame["age"].sample(frac=1, random_state=index).to_numpy() for index in range(170)}
    )
    config = project(tmp_path, frame.assign(sex=frame.index % 45).join(wide), numeric=list(wide))
    cli("audit", config)
    text = client_for(config).get("/metrics").text
    assert text.count("\ndriftrounds_finding_status") == gauges.MAX_FINDINGS
    assert text.count("\n") < 1100


def test_another_address_needs_credentials(cli, config):
    ran = cli("serve", config, "--host", "192.0.2.1")  # Refused before any socket is opened.
    assert (ran.status, "needs credentials" in ran.err) == (2, True)


def test_viewers_read_and_operators_act(config, monkeypatch, tmp_path):
    (tmp_path / "operators").write_text(f"lead:{OPERATOR}\n")
    monkeypatch.setenv("DRIFTROUNDS_OPERATORS_FILE", str(tmp_path / "operators"))
    monkeypatch.setenv("DRIFTROUNDS_VIEWERS", f"prometheus:{VIEWER}")
    client, viewer = client_for(config), {"Authorization": f"Bearer {VIEWER}"}
    paths = ["/healthz", "/", "/metrics", "/api/v1/audits", "/models/m/windows.csv"]
    assert [client.get(path).status_code for path in paths] == [200, 401, 401, 401, 401]
    assert {client.get(path, headers=viewer).status_code for path in paths} == {200}
    assert client.get("/", auth=("lead", VIEWER)).status_code == 401
    assert "Acknowledge</button>" not in client.get("/models/m", headers=viewer).text
    acknowledge = "/api/v1/incidents/1/acknowledge"
    assert client.post(acknowledge, json=NOTE, headers=viewer).status_code == 403
    assert client.post(acknowledge, json=NOTE, auth=("lead", OPERATOR)).json()["acknowledged_by"] == "lead"


def test_other_sites_and_hosts_are_refused(config):
    client = client_for(config)
    for headers in ({"Origin": "https://elsewhere.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}):
        assert client.post("/incidents/1/acknowledge", data=NOTE, headers=headers).status_code == 403
    assert client.get("/", headers={"Host": "elsewhere.example"}).status_code == 400
    assert client.post("/incidents/1/acknowledge", data={"note": "x" * 70_000}).status_code == 413
    assert client.get("/api/v1/incidents/1").json()["acknowledged_by"] is None
