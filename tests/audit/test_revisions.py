"""What may revise the record: corrections of 11 patients do, and rewritten scores only with --restate."""

import json
import zlib
from itertools import pairwise

import pandas as pd
import pytest
import sqlalchemy as sa
from scipy.special import expit, logit

from benchmarks.follow_up import registry
from monitor.core.database import open_engine
from monitor.store import tables
from tests.audit.test_history import HARMED, SCORES_ONLY, VERSION, audited, open_incidents, resolved
from tests.logs import actions, after, log, project, sicker
from tests.service.test_web import client_for
from tests.store.released import released_project


def revisions(result):
    return [audit.revision for audit in result.audits]


def rescored(frame, since="2021-07-01"):
    """The log with the scores that would have been right."""
    return frame.assign(score=frame["score"].mask(after(frame, since), expit(logit(frame["score"]) + 0.8).round(4)))


def flipped(frame, rows):
    return frame.assign(label=frame["label"].mask(frame.index.isin(rows), 1 - frame["label"]))


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"patient": "mrn"}], ids=["rows", "patients"])
def test_rewritten_scores_leave_the_record_until_it_is_restated(cli, tmp_path, receiver, keys):
    before = audited(project(tmp_path, HARMED, **keys, **SCORES_ONLY))
    config = project(tmp_path, rescored(HARMED), **keys, **SCORES_ONLY)
    now = audited(config)
    assert (now.audits, now.state.action, resolved(receiver)) == (before.audits, "recalibrate", [])
    assert now.state.rewritten == now.state.vanished == [audit.window for audit in before.audits[2:]]
    told = receiver.messages[-1]["message"]
    assert all(words in told for words in ("rewritten", "2021 Q3, 2021 Q4", "version 2", "--restate"))
    ran = cli("audit", config, "--fail-on=alert")
    assert (ran.status, "rewritten" in ran.text) == (3, True)
    edited = project(tmp_path, harm={"odds_factor": 1.3}, **keys, **SCORES_ONLY)
    assert audited(edited).audits[2:] == before.audits[2:]

    restated = audited(project(tmp_path, **keys, **SCORES_ONLY), restate=True)
    assert ("recalibrate" in actions(restated.audits), restated.state.vanished) == (False, [])
    assert "model" not in open_incidents(tmp_path)
    change = "changed the advice from “Recalibrate” to “Keep"
    assert cli("report", config, "--model=m", "--out", tmp_path / "r.html").status == 0
    client = client_for(config)
    for page in ((tmp_path / "r.html").read_text(), client.get("/models/m/report.html").text):
        assert (page.count("Advice was revised"), page.count(change) >= 2) == (1, True)
    assert change in client.get("/models/m/audits/2021-10-01").text
    assert "changed the advice" not in client.get("/models/m/audits/2021-01-01").text
    listed = client.get("/api/v1/models/m/audits/2021-10-01/revisions").json()["revisions"]
    assert [(one["was"], one["action"]) for one in listed] == [(None, "recalibrate"), ("recalibrate", "keep")]


def test_new_windows_are_audited_meanwhile_but_clear_nothing_and_the_scores_may_be_put_back(tmp_path, receiver):
    frame = log(5, rows=2500, change=sicker, since="2021-07-01")
    before = audited(project(tmp_path, frame[~after(frame, "2022-01-01")], **SCORES_ONLY))
    config = project(tmp_path, rescored(frame), **SCORES_ONLY)
    for day in ("2022-04-01", "2022-04-02"):
        now = audited(config, day)
        assert (now.audits[:4], actions(now.audits)[4], now.state.action) == (before.audits, "keep", "recalibrate")
    assert resolved(receiver) == []
    back = audited(project(tmp_path, frame, **SCORES_ONLY), "2022-04-03")
    assert (back.audits[:4], actions(back.audits)[4]) == (before.audits, "recalibrate")
    assert list(open_incidents(tmp_path)) == ["model"]


def test_a_new_version_takes_over_from_rewritten_scores_and_the_old_one_is_never_restated(tmp_path):
    keys = {"label_delay": "10d", **SCORES_ONLY}
    before = audited(project(tmp_path, HARMED, **keys))
    config = project(tmp_path, rescored(HARMED), VERSION, **keys)
    for restate in (False, True):
        now = audited(config, restate=restate)
        assert (now.audits[2:], now.state.vanished) == (before.audits[2:], [])
        assert now.state.awaiting.action == "recalibrate"


SOUND = log(2)
LAST = after(SOUND, "2021-04-01")
EXPORTS = {
    "rounded": (SOUND, SOUND.assign(score=SOUND["score"].round(2))),
    "in 32 bits": (SOUND, SOUND.assign(score=SOUND["score"].astype("float32").astype(float))),
    "late rows": (SOUND[~LAST | (SOUND.index % 4 > 0)], SOUND),
    "scores filled in": (SOUND.assign(score=SOUND["score"].mask(LAST & (SOUND.index % 2 > 0))), SOUND),
    "a constant score fixed": (SOUND.assign(score=SOUND["score"].mask(LAST, 0.5)), SOUND),
    "scores of a fixed input": (rescored(SOUND, "2021-04-01").assign(lab=SOUND["lab"].mask(LAST)), SOUND),
    "25 scores corrected": (rescored(SOUND, SOUND["time"].iloc[-25]), SOUND),
}


@pytest.mark.slow
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_with_the_same_models_scores_revises(tmp_path, export):
    first, second = EXPORTS[export]
    audited(project(tmp_path, first), "2021-07-01")
    now = audited(project(tmp_path, second), "2021-07-01")
    assert (now.audits[-1].revision, now.state.vanished) == (2, [])


@pytest.mark.slow
@pytest.mark.parametrize("day", ["2020-06-01", "2021-02-01"], ids=["reference", "window"])
@pytest.mark.parametrize("column", ["label", "sex"])
def test_corrections_add_up_until_they_are_of_eleven_patients(tmp_path, day, column):
    rows, seen = SOUND.index[after(SOUND, day)], []
    for count in (0, 1, 1, 10, 11, 12):
        frame = flipped(SOUND, rows[:count])
        if column == "sex":
            frame = SOUND.assign(sex=SOUND["sex"].mask(SOUND.index.isin(rows[:count]), "X"))
        seen.append(revisions(audited(project(tmp_path, frame, **SCORES_ONLY), "2021-07-01")))
    assert seen == [[1, 1]] * 4 + [seen[4]] * 2
    assert seen[4][0] == 2


def test_many_rows_of_one_patient_wait_with_a_note_until_they_are_restated(tmp_path):
    rows = SOUND.index[-40:]
    frame, keys = SOUND.assign(mrn=SOUND["mrn"].mask(SOUND.index.isin(rows), "one")), {"patient": "mrn", **SCORES_ONLY}
    audited(project(tmp_path, frame, **keys), "2021-07-01")
    config = project(tmp_path, flipped(frame, rows), **keys)
    for _ in range(2):
        now = audited(config, "2021-07-01")
        assert (revisions(now), ["2021 Q2 have changed" in note for note in now.state.notes]) == ([1, 1], [True])
    now = audited(config, "2021-07-01", restate=True)
    assert (revisions(now), now.state.notes) == ([1, 2], [])


def test_a_correction_does_not_slip_out_with_another_windows_revision_or_with_immature_labels(tmp_path):
    keys, first, second = {"label_delay": "20d", **SCORES_ONLY}, SOUND.index[after(SOUND)], SOUND.index[LAST]
    audited(project(tmp_path, SOUND, **keys), "2021-07-01")
    frame = flipped(SOUND, [*first[:15], second[0], *second[-30:]])
    assert revisions(audited(project(tmp_path, frame, **keys), "2021-07-01")) == [2, 1]
    assert revisions(audited(project(tmp_path, frame, **keys), "2021-07-22")) == [2, 2]


@pytest.mark.parametrize("cancelled", [True, False])
def test_many_corrections_do_not_wait_for_a_few_rows_that_came_or_went(tmp_path, cancelled):
    first, second = (SOUND, SOUND[:-2]) if cancelled else (SOUND[:-2], SOUND)
    audited(project(tmp_path, first, **SCORES_ONLY), "2021-07-01")
    now = audited(project(tmp_path, flipped(second, SOUND.index[LAST][:60]), **SCORES_ONLY), "2021-07-01")
    assert revisions(now) == [1, 2]


def test_a_window_too_small_for_a_sketch_is_not_revised_by_one_correction(tmp_path):
    frame = SOUND.drop(SOUND.index[LAST][20:]).pipe(lambda df: df[after(df, "2021-04-01") | (df.index % 40 == 0)])
    audited(project(tmp_path, frame, **SCORES_ONLY), "2021-07-01")
    assert revisions(audited(project(tmp_path, flipped(frame, frame.index[-1:]), **SCORES_ONLY), "2021-07-01")) == [
        1,
        1,
    ]


@pytest.mark.slow
def test_revisions_of_a_survival_window_differ_by_eleven_events_unless_they_have_news(tmp_path):
    frame, keys = registry(0, rows=120, end="2013-01-01", window="year", interim=False)
    unset = dict.fromkeys(["threshold", "numeric", "categorical", "subgroups"])
    config, made = project(tmp_path, frame, **unset | keys), {}
    of_2012 = frame[(frame["time"].dt.year == 2012) & (frame["status"] == 1)]
    for month in pd.date_range("2014-01-01", periods=12, freq="MS"):
        audit = audited(config, f"{month:%F}").audits[0]
        known = of_2012["time"] + pd.to_timedelta(of_2012["days"], "D") + pd.Timedelta(days=30) <= month
        made.setdefault(audit.revision, (known.sum(), audit.recommendation.action, len(audit.alerts)))
    steps = [now[0] - then[0] for then, now in pairwise(made.values()) if then[1:] == now[1:]]
    assert (len(made) < 12, min(steps) >= 11) == (True, True)


@pytest.mark.parametrize("format", ["0001", "0002"])
def test_a_released_store_is_guarded_from_its_first_audit_on(tmp_path, format):
    config = released_project(tmp_path, format=format)
    before, frame = audited(config), pd.read_csv(tmp_path / "log.csv", dtype=str)
    score = frame["score"].astype(float)
    frame.assign(score=expit(logit(score) + 0.8).round(4)).to_csv(tmp_path / "log.csv", index=False)
    now = audited(config)
    assert now.audits == before.audits
    assert set(now.state.rewritten) >= {audit.window for audit in before.audits}


def as_of_release_0_2(folder):
    """Take from a store's reference what that release did not learn."""
    with open_engine("sqlite:///driftrounds.db", folder, "").begin() as connection:
        stored = json.loads(zlib.decompress(connection.scalar(sa.select(tables.references.c.record))))
        del stored["codebook"]["whole_days"]
        connection.execute(tables.references.update().values(record=zlib.compress(json.dumps(stored).encode())))


def test_whole_days_are_learnt_once_the_source_holds_the_reference(tmp_path):
    frame = SOUND.assign(died=SOUND["time"].dt.strftime("%F 00:00:00").where(SOUND["label"] == 1))
    keys = {"event_time": "died", "patient": "mrn", **SCORES_ONLY}
    (fresh := tmp_path / "fresh").mkdir()
    expected = audited(project(fresh, frame, **keys), "2021-07-01").audits
    # Among times of day in the reference, a midnight is a time, as that release read every one.
    later = (frame["time"] + pd.Timedelta(hours=1)).dt.strftime("%F %T").where(frame["label"] == 1)
    timed = frame.assign(died=frame["died"].where(after(frame), later))
    assert audited(project(tmp_path, timed, **keys), "2021-07-01").audits[0].left_out["scored_after_event"]
    as_of_release_0_2(tmp_path)
    assert revisions(audited(project(tmp_path, frame[after(frame)], **keys), "2021-07-01")) == [1, 1]
    now = audited(project(tmp_path, frame, **keys), "2021-07-01")
    assert [(audit.left_out, audit.metrics) for audit in now.audits] == [({}, audit.metrics) for audit in expected]
