"""What is read again of earlier windows, and that reading less changes nothing."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest

from monitor.audit.ledger import Ledger
from monitor.audit.plan import Plan
from monitor.audit.run import audit_model
from monitor.core.periods import Span
from monitor.jobs.loading import load_model
from monitor.prepare.parsing.words import read_identifiers
from monitor.prepare.reader import Preparation, Reader
from monitor.sources.table import RawTable
from monitor.tasks import task_of
from tests.logs import after, log, settings

YEAR = Span(start=date(2020, 1, 1), end=date(2020, 12, 31))


def untidy(quarters=3, rows=600):
    """Patients return, and identifiers, scores and labels have gaps."""
    frame, rng = log(quarters, rows), np.random.default_rng(1)
    frame["mrn"] = [f"MRN{number}" for number in rng.integers(0, len(frame), len(frame))]
    frame["treated"], frame["hospital"] = rng.random(len(frame)) < 0.1, rng.choice(["A", "B"], len(frame))
    frame["days"], frame["shadow"] = rng.integers(1, 90, len(frame)), frame["score"]
    for column in ("mrn", "score", "label"):
        frame[column] = frame[column].mask(rng.random(len(frame)) < 0.05)
    return frame


def model_of(folder, frame, **keys):
    frame.to_parquet(folder / "log.parquet")
    return load_model("m", settings(**{"source": "log.parquet", "patient": "mrn"} | keys), folder)


@pytest.fixture
def read(monkeypatch):
    """The first day of each span that is read with its inputs."""
    days, window = [], Preparation.window

    def noting(self, span, extract):
        days.extend([span.start] if extract.rows.features else [])
        return window(self, span, extract)

    monkeypatch.setattr(Preparation, "window", noting)
    return days


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"treatment": "treated", "shadows": ["shadow"]},
        {"where": {"ward": ["Surgery"]}},
        {"max_window_rows": 1000},
        {"recalibration": {"intercept": 0.1, "terms": [{"column": "age", "points": [[40, 0], [80, 1]]}]}},
        {"task": "survival", "duration": "days", "horizon": "30d"},
        {"outcomes": {"source": "outcomes.parquet", "on": ["stay"]}},
        {"source": {"url_env": "LOG", "query": "select * from log"}},
    ],
    ids=lambda keys: next(iter(keys), "plain"),
)
def test_the_same_patients_are_found_without_the_inputs(tmp_path, monkeypatch, keys):
    frame = untidy(0).reset_index(names="stay")
    if "outcomes" in keys:
        frame[["stay", "label", "sex"]].to_parquet(tmp_path / "outcomes.parquet")
        frame = frame.drop(columns=["label", "sex"])
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as connection:
        frame.to_sql("log", connection, index=False)
    monkeypatch.setenv("LOG", f"sqlite:///{tmp_path / 'log.sqlite'}")
    (version,) = model_of(tmp_path, frame, **keys).versions
    reader = Reader.open(version, task_of(version), datetime(2022, 1, 1))
    narrow = reader.without_inputs()
    assert not {"age", "lab", "sex", "shadow"} & set(next(narrow.source.tables(YEAR)).data.column_names)
    whole, bare = (own.read(YEAR).rows.labelled() for own in (reader, narrow))
    # A row without an identifier is a patient of its own, who never returns.
    named = read_identifiers(RawTable.of(pa.table({"mrn": frame["mrn"].dropna()}), "", ["mrn"]), "mrn").hashes
    expected, found = (np.intersect1d(own.patient, named).tolist() for own in (whole, bare))
    assert found == expected
    assert len(found) > 200


def test_a_model_that_is_run_here_needs_its_inputs(tmp_path):
    (tmp_path / "model.py").write_text("def predict(frame):\n    return frame['lab'] / 20\n")
    (version,) = model_of(tmp_path, untidy(0), score=None, function="model.py:predict").versions
    assert Reader.open(version, task_of(version), datetime(2022, 1, 1)).without_inputs() is None


def test_a_new_window_reads_only_the_patients_of_the_year_before(tmp_path, read):
    model, ledger = model_of(tmp_path, untidy(4, 4000), subgroups=None, interim=False), Ledger()
    audit_model(model, datetime(2021, 10, 1, tzinfo=UTC), ledger)
    read.clear()
    stepwise = audit_model(model, datetime(2022, 1, 1, tzinfo=UTC), ledger).audits
    assert set(read) == {date(2021, 10, 1)}
    assert stepwise == audit_model(model, datetime(2022, 1, 1, tzinfo=UTC)).audits


def test_a_look_is_handed_what_the_audits_before_it_read(tmp_path, read):
    assert audit_model(model_of(tmp_path, untidy()), datetime(2021, 8, 15, tzinfo=UTC)).state.interim
    assert read.count(date(2021, 4, 1)) == 1


def test_sites_are_checked_again_only_in_a_window_where_one_was_broken(tmp_path, monkeypatch):
    frame = untidy()
    frame.loc[after(frame) & ~after(frame, "2021-04-01") & (frame["hospital"] == "B"), "lab"] = np.nan
    model, ledger = model_of(tmp_path, frame, site="hospital", interim=False), Ledger()
    audit_model(model, datetime(2021, 7, 1, tzinfo=UTC), ledger)
    checked, check = set(), Plan.check_sites
    monkeypatch.setattr(Plan, "check_sites", lambda self, window: checked.add(window.span.start) or check(self, window))
    stepwise = audit_model(model, datetime(2021, 10, 1, tzinfo=UTC), ledger).audits
    assert checked == {date(2021, 1, 1), date(2021, 7, 1)}
    assert stepwise == audit_model(model, datetime(2021, 10, 1, tzinfo=UTC)).audits
