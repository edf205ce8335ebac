"""History is a record: what was audited stands when the source, the model file, the product or the clock changes."""

import zlib
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import skops.io
import sqlalchemy as sa
from sklearn.linear_model import LogisticRegression

from detectors import Finding
from monitor.alerts.delivery import Courier
from monitor.audit.decide import step
from monitor.audit.history import versions as history
from monitor.core.database import open_engine
from monitor.jobs.loading import load_config
from monitor.jobs.recording import run_and_store
from monitor.store import Store, incidents, tables
from tests.logs import after, log, project, sicker
from tests.programs import eventually, serving
from tests.store.released import released_project

SCORES_ONLY = {"numeric": None, "categorical": None}
HARMED = log(4, change=sicker, since="2021-07-01")
VERSION = """[[models.m.versions]]
since = 2022-01-01
reference = { start = 2021-07-01, end = 2021-12-31 }
"""


def audited(config, day="2022-01-02", **options):
    """One stored run on that day, with its alerts sent."""
    loaded = load_config(config)
    store, moment = Store(loaded.store_url, loaded.folder), datetime.fromisoformat(day).replace(tzinfo=UTC)
    result = run_and_store(store, loaded.model("m"), clock=lambda: moment, **options)
    Courier(loaded, store).finish()
    store.close()
    return result


def open_incidents(folder):
    with Store("sqlite:///driftrounds.db", folder).connect() as connection:
        return {incident.kind: incident for incident in incidents.select(connection, open_only=True)}


def resolved(receiver):
    return [title for title in receiver.titles if "resolved" in title]


def by_quarter(frame, folder):
    for start, part in frame.groupby(pd.Grouper(key="time", freq="QS")):
        part.to_parquet(folder / f"{start:%Y%m}.parquet")


CUTS = {
    "the last half year": lambda frame: frame[~after(frame, "2021-07-01")],
    "the last weeks": lambda frame: frame[~after(frame, "2021-12-10")],
    "every other row": lambda frame: frame[~after(frame, "2021-07-01") | (frame.index % 2 == 0)],
    "the labels": lambda frame: frame.assign(label=frame["label"].mask(after(frame, "2021-07-01"))),
    "the events": lambda frame: frame.assign(label=frame["label"].mask(after(frame, "2021-07-01"), 0)),
    "everything": lambda frame: frame[:0],
}


@pytest.mark.slow
@pytest.mark.parametrize("gone", CUTS)
def test_an_export_that_is_cut_short_clears_nothing(tmp_path, receiver, gone):
    before = audited(project(tmp_path, HARMED, **SCORES_ONLY))
    now = audited(project(tmp_path, CUTS[gone](HARMED), **SCORES_ONLY))
    assert (now.audits, now.state.action, resolved(receiver)) == (before.audits, "recalibrate", [])
    assert "2021 Q4" in open_incidents(tmp_path)["source"].summary
    assert audited(project(tmp_path, HARMED, **SCORES_ONLY)).audits == before.audits
    assert open_incidents(tmp_path)["model"].level == "recalibrate"


def test_a_missing_file_fails_the_command_until_it_is_restated(cli, tmp_path):
    by_quarter(HARMED, tmp_path)
    config = project(tmp_path, source="*.parquet", **SCORES_ONLY)
    before = cli("audit", config, "--json").json["audits"]
    for name in ("202107", "202110"):
        (tmp_path / f"{name}.parquet").unlink()
    ran = cli("audit", config, "--fail-on=alert")
    assert (ran.status, "Recalibrate." in ran.text, "--restate" in ran.text) == (3, True, True)
    assert cli("audit", config, "--json").json["audits"] == before
    restated = cli("audit", config, "--json", "--restate").json
    assert (restated["audits"], restated["models"][0]["vanished"]) == (before[:2], [])
    assert "model" not in open_incidents(tmp_path)
    with Store("sqlite:///driftrounds.db", tmp_path).connect() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(tables.audits)) == 4


@pytest.mark.slow
def test_the_running_service_keeps_its_advice_when_a_file_goes(tmp_path, receiver):
    by_quarter(HARMED, tmp_path)
    with serving(project(tmp_path, source="*.parquet", **SCORES_ONLY)) as service:
        service.audited()
        (tmp_path / "202110.parquet").unlink()
        assert service.post("/api/v1/models/m/audits").is_success
        eventually(lambda: service.status()["state"]["vanished"])
        assert 'driftrounds_recommendation{action="recalibrate",model="m"} 1.0' in service.get("/metrics").text
        assert eventually(lambda: [message for message in receiver.messages if "2021 Q4" in message["message"]])
    assert resolved(receiver) == []


def test_a_window_audited_while_a_file_was_missing_is_audited_again_when_it_returns(tmp_path):
    by_quarter(log(4, rows=300, change=sicker), tmp_path)
    config, aside = project(tmp_path, source="*.parquet", **SCORES_ONLY), tmp_path / "aside"
    audited(config, "2021-10-02")
    (tmp_path / "202107.parquet").rename(aside)
    assert audited(config).state.pages
    aside.rename(tmp_path / "202107.parquet")
    stepwise = [audit.model_copy(update={"revision": 1}) for audit in audited(config).audits]
    (tmp_path / "driftrounds.db").unlink()
    assert stepwise == audited(config).audits


def test_a_few_cancelled_rows_page_nobody_and_do_not_hold_up_late_labels(tmp_path):
    frame, keys = log(1, rows=3000), {"label_delay": "30d", **SCORES_ONLY}
    first = audited(project(tmp_path, frame, **keys), "2021-04-02")
    config = project(tmp_path, frame.drop(frame.index[-2000::500]), **keys)
    same = audited(config, "2021-04-02")
    assert (same.audits, same.state.pages) == (first.audits, False)
    (later,) = audited(config, "2021-05-02").audits
    assert (later.revision, later.labelled) == (2, first.audits[0].rows - 4)


@pytest.mark.slow
@pytest.mark.parametrize("months", [3, 12, 24])
def test_an_export_of_the_last_months_is_audited_on(tmp_path, months):
    frame = log(10, change=sicker, since="2023-01-01").assign(note=lambda df: "seen on " + df["ward"])
    keys, seen = {"patient": "mrn", "text": ["note"], **SCORES_ONLY}, []
    for end in pd.date_range("2021-04-01", "2023-07-01", freq="QS"):
        start = end - pd.DateOffset(months=months) if seen else frame["time"].min()
        result = audited(project(tmp_path, frame[after(frame, start) & ~after(frame, end)], **keys), f"{end:%F}")
        assert (result.audits[:-1], result.state.vanished) == (seen, [])
        seen = result.audits
    assert [audit.recommendation.action for audit in seen] == ["keep"] * 8 + ["investigate", "recalibrate"]
    assert [finding.status for finding in seen[-1].findings if finding.kind == "text"] == ["not_evaluable"]


def test_settings_can_change_after_the_reference_has_aged_out_unless_it_must_be_fitted_again(cli, tmp_path):
    frame = log(8)
    audited(project(tmp_path, frame, **SCORES_ONLY), "2023-01-02")
    config = project(tmp_path, frame[after(frame, "2022-01-01")], harm={"odds_factor": 1.4}, **SCORES_ONLY)
    assert [audit.revision for audit in audited(config, "2023-01-03").audits] == [1] * 4 + [2] * 4
    assert cli("check", config).status == cli("audit", config, "--restate").status == 0
    ran = cli("audit", project(tmp_path, threshold=0.3, **SCORES_ONLY))
    assert (ran.status, "[[models.m.versions]]" in ran.err) == (2, True)


def test_a_backfill_of_the_reference_revises_and_a_doubled_export_can_be_mended(tmp_path):
    frame = log(1)
    doubled = pd.concat([frame[after(frame, "2020-03-01")], frame[after(frame)]])
    assert audited(project(tmp_path, doubled), "2021-04-02").state.action == "investigate"
    mended = audited(project(tmp_path, frame), "2021-04-03")
    assert (mended.audits[0].reference.rows, mended.state.pages) == ((~after(frame)).sum(), False)


def save_model(folder, frame):
    skops.io.dump(LogisticRegression().fit(frame[["age", "lab"]], frame["label"]), folder / "m.skops")


def test_an_overwritten_model_file_is_refused_and_then_becomes_a_version(cli, tmp_path):
    keys = {"score": None, "artifact": "m.skops", "categorical": None, "updates": {"max_fits": 6}}
    save_model(tmp_path, HARMED[~after(HARMED)])
    before = cli("audit", config := project(tmp_path, HARMED, **keys), "--json").json["audits"]
    save_model(tmp_path, HARMED[after(HARMED, "2021-07-01")])
    ran = cli("audit", config)
    assert (ran.status, "[[models.m.versions]] as version 2" in ran.err) == (2, True)
    config = project(tmp_path, extra=VERSION, **keys)
    for options in ([], ["--restate"]):
        assert cli("audit", config, "--json", *options).json["audits"] == before
    rescored = cli("audit", project(tmp_path, **keys), "--json", "--restate").json["audits"]
    assert [audit["recommendation"]["action"] == "keep" for audit in rescored] == [False, False, True, True]


def test_a_new_version_awaits_evidence_and_the_old_ones_column_may_go(tmp_path, receiver):
    frame = log(5, change=sicker, since="2021-07-01")
    frame["better"] = 1 / (1 + np.exp(-0.8) * (1 - frame["score"]) / frame["score"])
    before = audited(project(tmp_path, frame, label_delay="10d", **SCORES_ONLY))
    config = project(
        tmp_path, frame.drop(columns="score"), VERSION + 'score = "better"', label_delay="10d", **SCORES_ONLY
    )
    waiting = audited(config, "2022-01-20")
    assert (waiting.audits, waiting.state.pages, resolved(receiver)) == (before.audits, True, [])
    assert open_incidents(tmp_path)["model"].level == "awaiting evidence"
    assert (audited(config, "2022-04-15").state.action, len(resolved(receiver))) == ("keep", 1)


def test_a_replaced_version_is_never_read_again(tmp_path, monkeypatch):
    audited(project(tmp_path, HARMED, **SCORES_ONLY))
    opened, reader = [], history.Reader.open
    monkeypatch.setattr(
        history.Reader, "open", lambda opening, *rest: opened.append(opening.number) or reader(opening, *rest)
    )
    audited(project(tmp_path, extra=VERSION, **SCORES_ONLY), "2022-02-01")
    assert opened == [2]


@pytest.mark.parametrize("command", ["audit", "check"])
@pytest.mark.parametrize("typo", ["start = 2062-07-01, end = 2062-12-31", "start = 2021-07-01, end = 2062-12-31"])
def test_a_reference_far_in_the_future_is_refused(cli, tmp_path, command, typo):
    version = VERSION.replace("start = 2021-07-01, end = 2021-12-31", typo)
    ran = cli(command, project(tmp_path, log(1, rows=50), version))
    assert (ran.status, "2062-12-31" in ran.err) == (2, True)


def test_an_upgrade_revises_at_most_the_latest_window(tmp_path, monkeypatch):
    config = project(tmp_path, HARMED, **SCORES_ONLY)
    audited(config)
    for module in (history, step):
        monkeypatch.setattr(module, "__version__", "99.0")
    assert [audit.revision for audit in audited(config).audits] == [1] * 4
    monkeypatch.setattr(step, "follow_trend", lambda *_, **__: (None, Finding("performance", "trend", "ok", "New.")))
    monkeypatch.setattr(history, "__version__", "100.0")
    assert [audit.revision for audit in audited(config).audits] == [1, 1, 1, 2]


@pytest.mark.parametrize("whole", [True, False])
def test_a_released_store_is_carried_on(tmp_path, receiver, whole):
    config = released_project(tmp_path)
    if not whole:
        frame = pd.read_csv(tmp_path / "log.csv", dtype=str)
        frame[frame["time"] < "2021-07-01"].to_csv(tmp_path / "log.csv", index=False)
    for _ in range(2):
        result = audited(config)
        assert [audit.revision for audit in result.audits] == [2, 2, 1, 1 + whole]
    assert (result.state.action, bool(result.state.vanished)) == ("recalibrate", not whole)
    assert open_incidents(tmp_path)["model"].acknowledged_by


@pytest.mark.slow
@pytest.mark.parametrize("wrong", ["2019-06-01", "2021-08-01", "2021-12-20", "2023-01-10"])
def test_a_wrong_clock_resolves_nothing(tmp_path, receiver, wrong):
    frame = log(5, rows=2000)
    frame = frame.mask(
        after(frame, "2021-07-01") & ~after(frame, "2022-01-01"), log(5, rows=2000, change=sicker), axis=0
    )
    config = project(tmp_path, frame[~after(frame, "2022-03-01")], **SCORES_ONLY)
    before = audited(config, "2022-03-01")
    assert before.state.action == audited(config, wrong).state.action == "recalibrate"
    back = audited(config, "2022-03-02")
    assert (back.audits, back.state.action, resolved(receiver)) == (before.audits, "recalibrate", [])
    assert (
        audited(project(tmp_path, frame, **SCORES_ONLY), "2022-04-02").audits[-1].rows
        == after(frame, "2022-01-01").sum()
    )


@pytest.mark.parametrize("first_seen", ["2020-01-01", "2021-01-01"])
def test_a_level_in_another_spelling_is_one_level_with_one_alert(tmp_path, first_seen):
    frame, rng = log(2, rows=6000), np.random.default_rng(1)
    frame["sex"] = np.where((rng.random(len(frame)) < 0.15) & after(frame, first_seen), "Male", "Female")
    harmed = (frame["sex"] == "Male") & after(frame) & ~after(frame, "2021-04-01")
    frame["label"] = frame["label"].mask(harmed & (rng.random(len(frame)) < 0.25), 1)
    keys = {"harm": {"odds_factor": 1.6, "slope": [0.6, 1.6], "auroc_drop": 0.08}, **SCORES_ONLY}
    first = audited(project(tmp_path, frame[~after(frame, "2021-04-01")], **keys), "2021-04-02")
    assert "sex=Male" in [alert.finding.subject for alert in first.state.alerts]
    healthy = log(5, rows=6000, seed=5)
    later = pd.concat([frame, healthy[after(healthy, "2021-07-01")]], ignore_index=True)
    later["sex"] = later["sex"].replace({"F": "Female", "M": "Male"})
    later["sex"] = later["sex"].mask(after(later, "2021-04-01"), later["sex"].str.upper())
    last = audited(project(tmp_path, later, **keys), "2022-04-02")
    assert (len(last.audits[-1].subgroups), last.state.alerts) == (2, [])


def test_the_stored_reference_holds_no_row(tmp_path):
    sizes = []
    for rows in (3000, 12_000):
        frame = log(1, rows=rows).assign(note=lambda df: "seen on " + df["ward"])
        frame.loc[:9, ["ward", "sex", "note", "age"]] = ["Prison wing", "Unrecorded", "Rumpelstiltskin", 187.3]
        (folder := tmp_path / str(rows)).mkdir()
        audited(project(folder, frame, text=["note"], patient="mrn"))
        with open_engine("sqlite:///driftrounds.db", folder, "").connect() as connection:
            text = zlib.decompress(connection.scalar(sa.select(tables.references.c.record))).decode().lower()
        assert not [private for private in ("prison", "unrecorded", "rumpel", "187.3,", "mrn0") if private in text]
        sizes.append(len(text))
    assert sizes[1] < 1.2 * sizes[0]
