"""Outcomes and events in tables of their own, cohorts, and repeated scores, on synthetic logs."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from monitor import audit_frame
from monitor.core.errors import InputError
from monitor.jobs.loading import load_config
from monitor.jobs.recording import Scheduled, run_and_store
from monitor.store import Store
from tests.logs import actions, after, audits, finding, log, project, settings

LOG = log(3, rows=1500)
SCORES, HOUR = LOG.drop(columns="label"), pd.Timedelta(hours=1)
BY_TIME = {"label": None, "event_time": "died", "horizon": "1d", "label_delay": "1d", "stay": "mrn"}
EVENTS = pd.concat(
    [
        LOG[LOG["label"] == 1].assign(type="Died", at=LOG["time"] + 5 * HOUR),
        LOG.assign(type="discharge", at=LOG["time"] + 30 * HOUR),
    ]
)[["mrn", "type", "at"]]


@pytest.fixture
def outcomes(tmp_path):
    def write(frame, on=("mrn",)):
        frame.to_csv(tmp_path / "outcomes.csv", index=False)
        return {"source": str(tmp_path / "outcomes.csv"), "on": list(on)}

    return write


@pytest.fixture
def events(tmp_path):
    def write(frame):
        frame.to_csv(tmp_path / "events.csv", index=False)
        return {"source": str(tmp_path / "events.csv"), "type": "type", "time": "at"}

    return write


def figures(records):
    return [
        (record.rows, record.labelled, {name: metric.value for name, metric in record.metrics.items()})
        for record in records
    ]


def broken(records):
    return [finding(audit, "quality", "labels").status == "alert" for audit in records]


def test_an_outcomes_table_audits_as_the_joined_one_does(outcomes):
    table = LOG[["mrn", "time", "label", "sex", "ward"]].assign(ward="At discharge")
    table = pd.concat([table, table[:50]]).sample(frac=1, random_state=0)
    joined = audits(LOG.drop(columns="sex").assign(label=0), outcomes=outcomes(table, ["mrn", "time"]))
    assert figures(joined) == figures(plain := audits(LOG))
    assert [record.findings for record in joined] == [record.findings for record in plain]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda df: pd.concat([df, df[:1].assign(label=7)]), "row 2 has the same key.*multiply rows"),
        (lambda df: df.assign(mrn=df["mrn"].str[3:]), "No row of the reference matches the outcomes table by 'mrn'"),
        (lambda df: df.rename(columns={"label": "labels"}), "no column that the model uses.*'labels'"),
        (lambda df: df.astype(str).replace({"label": {"1": "#REF!"}}), r"outcomes.csv, row \d+, column 'label'"),
    ],
)
def test_a_bad_outcomes_table_is_refused(outcomes, change, message):
    with pytest.raises(InputError, match=message):
        audits(SCORES, outcomes=outcomes(change(LOG[["mrn", "label"]])))


@pytest.mark.parametrize("only_events", [False, True])
def test_an_outcomes_feed_that_stops_is_broken(outcomes, only_events):
    table = LOG[~after(LOG, "2021-05-25") & (LOG["label"] >= only_events)]
    records = audits(SCORES, outcomes=outcomes(table[["mrn", "label"]]), blank_label="negative")
    assert broken(records) == [False, True, True]
    assert not {"keep", "recalibrate", "refit", "retrain"} & set(actions(records)[1:])


def test_an_outcomes_table_that_loses_scattered_rows_is_broken(outcomes):
    table = LOG[~after(LOG, "2021-07-01") | (LOG.index % 3 > 0)][["mrn", "label"]]
    assert broken(audits(SCORES, outcomes=outcomes(table), blank_label="negative")) == [False, False, True]


def test_an_events_table_audits_as_a_column_of_times_does(events):
    twice = pd.concat([EVENTS.assign(at=EVENTS["at"] + 48 * HOUR), EVENTS])
    records = audits(SCORES, events=events(twice), **BY_TIME)
    by_hand = SCORES.assign(died=(LOG["time"] + 5 * HOUR).where(LOG["label"] == 1))
    assert figures(records) == figures(audits(by_hand, **BY_TIME))
    assert not any(broken(records))


def test_by_patient_the_next_event_counts(events):
    earlier = [LOG.assign(type="died", at=LOG["time"] - hours * HOUR)[list(EVENTS)] for hours in (0, 100)]
    keys = BY_TIME | {"stay": None, "patient": "mrn"}
    records = audits(SCORES, events=events(pd.concat([*earlier, EVENTS])), **keys)
    expected = LOG[after(LOG)].groupby(LOG["time"].dt.quarter)["label"].mean()
    assert [record.metrics["event_rate"].value for record in records] == pytest.approx(list(expected))


@pytest.mark.parametrize(
    ("types", "until", "expected"),
    [
        (["Died", "discharge"], "2030-01-01", [False, True, True]),
        (["Died"], "2030-01-01", [False, True, True]),
        (["Died", "discharge"], "2021-06-20", [False, True, False]),
    ],
)
def test_an_events_feed_that_stops_is_broken(events, types, until, expected):
    lost = EVENTS["type"].isin(types) & EVENTS["at"].between("2021-06-01", until)
    records = audits(SCORES, events=events(EVENTS[~lost]), **BY_TIME)
    assert broken(records) == expected
    assert actions(records)[1] not in ("keep", "recalibrate", "refit", "retrain")


def test_an_unknown_type_of_event_is_named(events):
    with pytest.raises(InputError, match=r"no event of the type 'dead'"):
        audits(SCORES, events=events(EVENTS), **BY_TIME | {"event_time": "dead"})


@pytest.mark.parametrize("file", ["log.csv", "log.parquet"])
def test_where_picks_a_cohort_and_check_reports_the_joins(cli, tmp_path, outcomes, file):
    SCORES.drop(columns="sex").to_parquet(tmp_path / "log.parquet")
    keys = {"where": {"ward": ["medicine", "Surgery"], "sex": "F"}, "subgroups": None, "source": file}
    table = outcomes(LOG[["mrn", "label", "sex"]])
    config = project(tmp_path, SCORES.drop(columns="sex"), outcomes=table, **keys)
    cohort = LOG[(LOG["sex"] == "F") & (LOG["ward"] != "Rééducation")]
    found = [
        (record["rows"], record["metrics"]["auroc"]["value"])
        for record in cli("audit", config, "--json").json["audits"]
    ]
    assert found == [(record.rows, record.metrics["auroc"].value) for record in audits(cohort, subgroups=None)]
    text = cli("check", config).text
    assert f"In the reference, where keeps {(~after(cohort)).sum() / (~after(LOG)).sum():.0%} of the rows" in text
    assert "Since the reference, 100% of the rows match the outcomes table by 'mrn'" in text


def test_an_empty_cohort_is_refused():
    with pytest.raises(InputError, match="Check the values that where gives 'ward'"):
        audits(LOG, where={"ward": "ICU"})


@pytest.mark.parametrize("kind", ["file", "query"])
def test_late_outcomes_reach_looks_and_revise_audits(tmp_path, monkeypatch, outcomes, kind):
    def deliver(table):
        with closing(sqlite3.connect(tmp_path / "ehr.db")) as connection:
            table[["mrn", "label"]].to_sql("outcomes", connection, if_exists="replace", index=False)
        return outcomes(table[["mrn", "label"]])

    def run(due):
        moment, scheduled = datetime(2021, 9, 20, tzinfo=UTC), Scheduled("attempt", lambda: due)
        return run_and_store(store, config.model("m"), scheduled=scheduled, clock=lambda: moment)

    monkeypatch.setenv("EHR", f"sqlite:///{tmp_path / 'ehr.db'}")
    SCORES[~after(LOG, "2021-09-20")].to_parquet(tmp_path / "log.parquet")
    table = deliver(LOG[~after(LOG, "2021-06-20")])
    table |= {"source": {"url_env": "EHR", "query": "select * from outcomes"}} if kind == "query" else {}
    config = load_config(project(tmp_path, source="log.parquet", outcomes=table))
    store = Store(config.store_url, tmp_path)
    first = run("audit")
    assert first.audits[1].labelled < first.audits[1].rows
    deliver(LOG)
    assert run("look").state.interim != first.state.interim
    assert run("audit").audits[1].labelled == first.audits[1].rows


def test_repeated_scores_count_no_warning_at_onset_and_every_short_stay():
    # Of each four stays: flagged 20 hours before the event; flagged only at onset; long and quiet; short and flagged.
    rows = []
    for stay, start in enumerate(pd.date_range("2020-01-01", "2021-03-28", freq="12h")):
        kind = stay % 4
        length, flagged_from = [(24, 4), (24, 24), (24, 99), (3, 0)][kind]
        end = start + length * HOUR
        for hour in range(length + 1):
            score = 0.3 if hour >= flagged_from else 0.01 + hour / 1000
            rows.append((stay, start + hour * HOUR, score, end if kind < 2 else pd.NaT, end))
    frame = pd.DataFrame(rows, columns=["stay", "time", "score", "died", "left"])
    keys = BY_TIME | {"stay": "stay", "horizon": "6h", "numeric": None, "categorical": None, "subgroups": None}
    (audit,) = audit_frame(frame, **settings(**keys, follow_up_end="left")).audits
    found = [audit.metrics[name].value for name in ("lead_time_hours", "stay_recall", "stay_specificity")]
    assert np.allclose(found, [20, 0.5, 0.5], atol=0.02)
