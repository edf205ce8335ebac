"""The audit command, its configuration and its store."""

import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from monitor.store import Store, tables
from tests.logs import after, log, model_table, project, sicker
from tests.programs import COMMAND, program


def stored(url, folder, table=tables.audits):
    store = Store(url, folder)
    with store.connect() as connection:
        rows = connection.execute(sa.select(table).order_by(*table.primary_key)).all()
    store.close()
    return rows


def revisions(document):
    return [audit["revision"] for audit in document["audits"]]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"treshold": 0.2}, "models.m.treshold is not a known key. Did you mean 'threshold'?"),
        ({"label_delay": None}, 'label_delay is missing. Add, for example, label_delay = "30d"'),
        ({"label_delay": 30}, 'such as "30d"'),
        ({"window": "fortnight"}, "'year', 'quarter', 'month', 'week' or 'day'"),
        ({"numeric": "age"}, "must be a list"),
        ({"numeric": ["agee"]}, "has no column 'agee'. Did you mean 'age'?"),
        ({"numeric": ["label"]}, "uses its label column"),
        ({"schedule": "every day"}, "standard cron"),
        ({"timezone": "Europe/Londn"}, "Europe/London"),
        ({"time": ""}, "has an empty time"),
        ({"threshold": 20}, "between 0 and 1"),
        ({"limits": {"recal": {"min": 0.8}}}, "Did you mean 'recall'?"),
        ({"training": {"start": "2019-01-01", "end": "2020-01-01"}}, "overlaps training"),
        ({"reference": {"start": "2010-01-01", "end": "2010-12-31"}}, "has no rows"),
        ({"source": "absent.csv"}, "No file matches"),
    ],
)
def test_a_mistake_is_named_with_its_fix(cli, tmp_path, changes, said):
    ran = cli("audit", project(tmp_path, log(1, rows=50), **changes))
    assert (ran.status, said in ran.err) == (2, True), ran.err


def test_the_table_goes_to_stdout_and_progress_to_stderr(cli, tmp_path):
    ran = cli("audit", project(tmp_path, log(2, change=sicker)))
    assert ran.status == 0
    assert all(words in ran.text for words in ("2021 Q1", "AUROC (95% CI)", "Recalibrate."))
    assert "m: reading" in ran.err
    assert all(words in ran.text for words in ("! Link between score and outcome: Change-point test", "! Performance"))


def test_a_long_table_counts_the_windows_and_alerts_that_it_leaves_out(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("monitor.cli.audit._MAX_WINDOWS", 1)
    text = cli("audit", project(tmp_path, log(3, change=sicker, since="2021-04-01"))).text
    assert "Earlier windows, which --json prints: 2, with alerts in 1." in text
    assert [f"2021 Q{quarter}" in text for quarter in (1, 2, 3)] == [False, False, True]


def test_fail_on_uses_the_current_state(cli, tmp_path):
    config = project(tmp_path, log(2, change=sicker, since="2021-04-01"))
    assert [cli("audit", config, "--fail-on=alert", "--as-of", day).status for day in ("2021-04-01", "2021-07-01")] == [
        0,
        3,
    ]
    assert not list(tmp_path.glob("*.db"))


def test_one_models_failure_does_not_stop_the_others(cli, tmp_path):
    ran = cli("audit", project(tmp_path, log(1), model_table("healthy"), source="absent.csv"))
    assert (ran.status, "Keep." in ran.out, "Error in m" in ran.err) == (2, True, True)


def test_a_second_run_adds_nothing(cli, tmp_path, store_url):
    config = project(tmp_path, log(2, change=sicker))
    first, rows = cli("audit", config, "--json").json, stored(store_url, tmp_path)
    assert cli("audit", config, "--json").json == first
    assert stored(store_url, tmp_path) == rows


def test_late_labels_make_a_revision_and_the_old_one_stays(cli, tmp_path, store_url):
    frame = log(2)
    early = frame.assign(label=frame["label"].mask(after(frame, "2021-06-20")))
    assert revisions(cli("audit", project(tmp_path, early), "--json").json) == [1, 1]
    assert revisions(cli("audit", project(tmp_path, frame), "--json").json) == [1, 2]
    assert len(stored(store_url, tmp_path)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("source", ["log.csv", "log.parquet"])
def test_window_by_window_equals_all_at_once(cli, tmp_path, source):
    frame = log(5, rows=400, change=sicker, since="2021-05-01").assign(
        mrn=lambda df: df.index // 40 * 100 + df.index % 20
    )
    config = project(tmp_path, source=source, patient="mrn")
    for end in ("2021-04-01", "2021-10-01", "2022-01-01", "2022-04-01"):
        part = frame[~after(frame, end)]
        part.to_csv(tmp_path / source) if source.endswith("csv") else part.to_parquet(tmp_path / source)
        stepwise = cli("audit", config, "--json").json["audits"]
    assert [audit | {"revision": None} for audit in stepwise] == cli(
        "audit", config, "--json", "--as-of=2023-01-01"
    ).json["audits"]


def test_a_new_version_starts_afresh_and_history_stays(cli, tmp_path):
    frame = log(4, change=sicker)
    before = cli("audit", project(tmp_path, frame, patient="mrn"), "--json").json["audits"]
    version = """[[models.m.versions]]
since = 2021-07-01
recalibration = { intercept = 0.8 }
reference = { start = 2021-01-01, end = 2021-06-30 }
"""
    document = cli("audit", project(tmp_path, extra=version, patient="mrn"), "--json").json
    assert document["audits"][:2] == before[:2]
    assert [(a["version"], a["recommendation"]["action"]) for a in document["audits"][2:]] == [(2, "keep")] * 2
    assert document["models"][0]["alerts"] == []


def test_the_migrations_build_the_tables(tmp_path, store_url):
    with Store(store_url, tmp_path).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "driftrounds_version"})
        assert compare_metadata(context, tables.metadata) == []


def test_a_store_from_a_newer_version_is_refused(cli, tmp_path, store_url):
    with Store(store_url, tmp_path).transaction() as connection:
        connection.exec_driver_sql("update driftrounds_version set version_num = '9999'")
    ran = cli("audit", project(tmp_path, log(1, rows=50)))
    assert (ran.status, "newer driftrounds" in ran.err) == (2, True)


def test_a_restored_backup_is_whole(cli, tmp_path, store_url, monkeypatch, request):
    config, backup = project(tmp_path, log(1, change=sicker)), tmp_path / "backup"
    cli("audit", config)
    assert cli("acknowledge", config, 1, "--by", "on call", "--note", "Seen.").status == 0
    if store_url.startswith("sqlite"):
        assert cli("backup", config, "--out", backup).status == 0
        restored = f"sqlite:///{backup}"
    else:
        restored = request.getfixturevalue("postgres").new_database()
        subprocess.run([program("pg_dump"), "--format=custom", f"--file={backup}", store_url], check=True)
        subprocess.run([program("pg_restore"), "--no-owner", f"--dbname={restored}", backup], check=True)
    for table in tables.metadata.sorted_tables:
        assert stored(restored, tmp_path, table) == stored(store_url, tmp_path, table)
    monkeypatch.setenv("DRIFTROUNDS_STORE_URL", restored)
    assert revisions(cli("audit", config, "--json").json) == [1]
    assert "on call" in cli("incidents", config).out


@pytest.mark.slow
def test_two_processes_never_audit_a_window_twice(tmp_path, store_url):
    config = project(tmp_path, log(2))
    # Every step is printed, so that it shows which process fitted the reference.
    code = "import monitor.cli, monitor.cli.terminal as t; t._SECONDS_BETWEEN_LINES = 0; monitor.cli.main()"
    both = [
        subprocess.Popen(
            [sys.executable, "-c", code, "audit", config], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        for _ in "ab"
    ]
    assert sorted(b"reference" in process.communicate()[1] for process in both) == [False, True]
    assert [process.returncode for process in both] == [0, 0]
    assert len(stored(store_url, tmp_path)) == 2


def test_help_imports_no_heavy_library():
    imports = subprocess.run([sys.executable, "-Ximporttime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    assert "audit" in imports.stdout
    assert not {"numpy", "pandas", "sqlalchemy"} & set(imports.stderr.split())


def test_a_version_with_a_later_reference_does_not_hide_a_stopped_source(cli, tmp_path):
    version = "[[models.m.versions]]\nsince = 2021-04-01\nreference = { start = 2021-04-01, end = 2021-12-31 }"
    (state,) = cli("audit", project(tmp_path, log(2), version), "--json", "--as-of=2022-04-15").json["models"]
    assert (state["version"], state["source_stopped"]) == (2, True)
