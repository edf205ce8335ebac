"""Looks between audits in the gauges, the metrics file, the pages and the terminal, on a synthetic log."""

import re
import subprocess
from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient

from monitor.alerts import messages
from monitor.audit.history.run import Result
from monitor.cli.audit import show
from monitor.core.errors import InputError
from monitor.jobs.export import _advising_audit
from monitor.report.pages import committee_report
from monitor.service.access import Access
from monitor.service.app import create_app
from monitor.service.gauges import Gauges
from monitor.service.overview import Overview
from monitor.store import reading
from tests.audit.test_looks import FAULTS, HEALTHY, YEARLY, Hospital, changed
from tests.logs import after, log, project, sicker
from tests.programs import program


def shown(hospital):
    """The model's series, and its pages."""
    overview, audits = Overview(hospital.config, hospital.store), reading.current_audits(hospital.store, "m")
    lines = Gauges(overview).scrape().decode().replace("driftrounds_", "").replace('model="m"', "").splitlines()
    series = {line.rpartition(" ")[0]: float(line.split()[-1]) for line in lines if not line.startswith("#")}
    status, now = overview.one("m"), datetime.now(UTC)
    client = TestClient(create_app(overview, Access(hospital.config.service, "127.0.0.1")), "http://127.0.0.1")
    return series, {
        "overview": client.get("/").text,
        "model": client.get("/models/m").text,
        "report": committee_report(status.state, audits, now.date()),
    }


def test_a_provisional_page_shows_without_any_audit(tmp_path):
    hospital = Hospital(tmp_path, changed(FAULTS["lab"]))
    hospital.run("2021-02-04", "audit")  # To a first delivery, a new fault looks like days that are still filling.
    state = hospital.run("2021-02-05", "audit")
    series, pages = shown(hospital)
    assert series['recommendation{action="investigate",}'] == series["recommendation_provisional{}"] == 1
    assert series['interim_finding_status{kind="quality",,subject="lab"}'] == 2
    assert series["interim_rows{}"] == (after(HEALTHY) & ~after(HEALTHY, "2021-02-05")).sum()
    assert series["last_look_timestamp_seconds{}"] == datetime(2021, 2, 5, 6, tzinfo=UTC).timestamp()
    assert series["next_look_timestamp_seconds{}"] - series["last_look_timestamp_seconds{}"] == 86400
    assert series["source_stops_timestamp_seconds{}"] > series["last_row_timestamp_seconds{}"]
    assert not [name for name in series if name.startswith(("performance", "finding_status", "window_"))]
    for page in pages.values():
        assert ("provisional" in page.lower(), "4 February 2021" in page, "/audits/" in page) == (True, True, False)
    assert "provisional" in messages.about_state("investigate", state).headline


def test_last_years_keep_does_not_hide_a_new_alert(tmp_path, capsys):
    frame = changed(lambda df: df.assign(lab=df["lab"] + 0.7), "2021-07-01")
    hospital = Hospital(tmp_path, frame, window="quarter")
    state = hospital.run("2021-07-20", "audit")
    series, pages = shown(hospital)
    assert (state.action, series["interim_alerts{}"], series['open_alerts{kind="feature",}']) == ("keep", 1, 1)
    check = 'finding_status{kind="feature",,subject="lab"}'
    assert (series[check], series[f"interim_{check}"]) == (0, 2)
    for page in pages.values():
        assert "new alert" in page.lower()
        assert 'class="verdict keep"' not in page
    assert not re.search("badge keep", pages["overview"].partition("What the advice means")[0])
    assert "(feature, provisional)" in messages.about_state("drift", state).what_happened
    show(Result([], state))
    assert "no audit has judged yet" in capsys.readouterr().out


def test_a_provisional_update_shows_its_candidates_and_is_not_exported(tmp_path):
    hospital = Hospital(tmp_path, log(2, rows=9000, change=sicker, since="2021-02-01"), numeric=None)
    state = hospital.run("2021-06-28", "audit")
    assert (state.action, state.provisional) == ("recalibrate", True)
    assert "Would an update help?" in shown(hospital)[1]["report"]
    with pytest.raises(InputError, match=r"provisional.*Wait for the window's audit"):
        _advising_audit(Result([], state))


@pytest.fixture
def config(tmp_path):
    return project(tmp_path, log(1, rows=300), **YEARLY)


def test_the_metrics_file_is_written_whatever_the_audit_finds(cli, config, tmp_path):
    path = tmp_path / "driftrounds.prom"
    assert cli("audit", config, "--fail-on=alert", "--metrics-file", path).status == 3
    assert 'driftrounds_source_stopped{model="m"} 1.0' in path.read_text()
    first = path.stat().st_ino
    next(tmp_path.glob("log.*")).unlink()
    assert cli("audit", config, "--metrics-file", path).status == 2
    text = path.read_text()
    assert 'driftrounds_audit_failures_in_a_row{model="m"} 1.0' in text
    assert 'driftrounds_source_stopped{model="m"} 1.0' in text
    assert (path.stat().st_mode & 0o777, path.stat().st_ino != first) == (0o644, True)
    assert not list(tmp_path.glob(".driftrounds*"))
    assert all(re.fullmatch(r"#.*|\w+(\{.*\})? \S+", line) for line in text.splitlines()), "a sample has a timestamp"
    subprocess.run([program("promtool"), "check", "metrics"], input=text, text=True, check=True)


def test_the_metrics_file_replaces_no_other_file_and_holds_no_past_state(cli, config, tmp_path):
    before = config.read_text()
    ran = cli("audit", config, "--metrics-file", config)
    assert (ran.status, "not a metrics file" in ran.err, config.read_text()) == (2, True, before)
    ran = cli("audit", config, "--metrics-file", tmp_path / "missing/m.prom")
    assert (ran.status, "cannot be written" in ran.err) == (2, True)
    assert cli("audit", config, "--as-of=2021-06-01", "--metrics-file", tmp_path / "m.prom").status == 2
    assert not (tmp_path / "m.prom").exists()
