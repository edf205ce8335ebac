"""Sources that are read a window at a time give the audit of the whole table."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa

from monitor.audit.history.ledger import Ledger
from monitor.audit.history.run import audit_model
from monitor.config import parse_model
from monitor.core.database import open_engine
from monitor.core.periods import periods
from monitor.core.rows import hash_texts
from monitor.jobs.loading import load_config
from monitor.prepare.joins.measurements import Measurements
from monitor.prepare.reader import Reader
from monitor.sources.files.parquet import ParquetSource
from monitor.tasks import task_of
from tests.logs import audits, log, project, settings


def records(cli, config):
    return [audit | {"revision": None} for audit in cli("audit", config, "--json").json["audits"]]


@pytest.fixture
def warehouse(store_url, tmp_path, monkeypatch):
    monkeypatch.delenv("DRIFTROUNDS_STORE_URL")
    monkeypatch.setenv("WAREHOUSE", store_url)
    engine = open_engine(store_url, tmp_path, "")
    log(2, rows=300).to_sql("scores", engine, index=False)
    yield engine
    engine.dispose()


def query(text):
    return {"url_env": "WAREHOUSE", "query": text}


def test_a_query_equals_the_file_and_sees_late_changes(cli, tmp_path, warehouse):
    expected = [audit.model_dump(mode="json") | {"model": "m"} for audit in audits(log(2, rows=300))]
    config = project(tmp_path, source=query("select * from scores where ward not like '%:x%' -- all\n;"))
    assert records(cli, config) == expected
    with warehouse.begin() as connection:
        connection.execute(sa.text("update scores set label = 1 - label where time > '2021-06-29'"))
    assert [audit["revision"] for audit in cli("audit", config, "--json").json["audits"]] == [1, 2]


@pytest.mark.parametrize("text", ["delete from scores returning *", "select * from absent"])
def test_a_query_only_reads_and_its_error_holds_no_secret(cli, tmp_path, warehouse, text):
    ran = cli("audit", project(tmp_path, source=query(text)))
    assert (ran.status, "WAREHOUSE" in ran.err, "store-secret" in ran.err) == (2, True, False)
    assert len(pd.read_sql("scores", warehouse)) == 1800


@pytest.mark.parametrize("shuffled", [False, True])
def test_small_windows_are_typed_together_and_keep_their_own_rows(tmp_path, monkeypatch, shuffled):
    frame = log(1, rows=300)
    (frame.sample(frac=1, random_state=0) if shuffled else frame).to_parquet(tmp_path / "log.parquet")
    (version,) = parse_model("m", settings(source="log.parquet"), tmp_path).versions
    reader = Reader.open(version, task_of(version), datetime(2022, 1, 1))
    days = [day for day in periods(date(2021, 3, 1), date(2021, 4, 5), "day") if day.start != date(2021, 3, 10)]
    alone = [(window.digest, window.tally) for window in map(reader.read, days)]
    read, batches = [], ParquetSource.batches
    monkeypatch.setattr(
        ParquetSource, "batches", lambda self, span, columns: read.append(span) or batches(self, span, columns)
    )
    assert list(reader.apply(days, lambda window: (window.digest, window.tally))) == alone
    assert [span.days for span in read] == [9, 26]


def test_windows_are_read_in_runs_that_fit_in_memory(tmp_path, monkeypatch):
    log(1, rows=900).to_parquet(tmp_path / "log.parquet")
    (version,) = parse_model("m", settings(source="log.parquet"), tmp_path).versions
    reader = Reader.open(version, task_of(version), datetime(2022, 1, 1))
    days = list(periods(date(2021, 1, 1), date(2021, 3, 31), "day"))
    together = list(reader.apply(days, lambda window: window.digest))
    read, batches = [], ParquetSource.batches
    monkeypatch.setattr("monitor.sources.source._CELLS_OF_A_RUN", 3000)
    monkeypatch.setattr(
        ParquetSource,
        "batches",
        lambda self, span, names: read.append(self.size(span)) or batches(self, span, names),
    )
    assert list(reader.apply(days, lambda window: window.digest)) == together
    assert len(read) < 10 and max(read) * len(version.columns) < 3000


def test_a_new_file_costs_only_the_latest_windows(tmp_path, monkeypatch):
    parts = list(log(8).groupby(pd.Grouper(key="time", freq="QS")))
    model, ledger = load_config(project(tmp_path, source="*.parquet")).model("m"), Ledger()
    for start, part in parts[:-1]:
        part.to_parquet(tmp_path / f"{start:%Y%m}.parquet")
    audit_model(model, datetime.now(UTC), ledger)
    parts[-1][1].to_parquet(tmp_path / "new.parquet")
    read, batches = set(), ParquetSource.batches
    monkeypatch.setattr(
        ParquetSource, "batches", lambda self, span, columns: read.add(span.start.year) or batches(self, span, columns)
    )
    assert len(audit_model(model, datetime.now(UTC), ledger).audits) == 8
    assert read == {2022}


def test_a_huge_window_is_sampled_and_says_so():
    frame = log(1, rows=9000)
    (whole,), (sampled,) = audits(frame), audits(frame, max_window_rows=5000)
    assert (sampled.rows, sampled.sampled) == (whole.rows, 0.5)
    assert sampled.metrics["auroc"].low < whole.metrics["auroc"].value < sampled.metrics["auroc"].high


@pytest.fixture
def measurements(tmp_path):
    rows = [
        "a,2021-01-01 00:00,9",
        "a,2021-01-01 09:30,1",
        "a,2021-01-01 11:45,3",
        "a,2021-01-01 12:01,99",
        "b,2021-01-01 11:00,7",
    ]
    (tmp_path / "labs.csv").write_text("mrn,at,value,test\n" + "".join(f"{row},lactate\n" for row in rows))
    keys = {"source": "labs.csv", "time": "at", "variable": "test", "value": "value", "variables": ["lactate"]}
    keys |= {"look_back": "4h", "summaries": ["last", "mean", "min", "max", "count"]}
    (spec,) = parse_model("m", settings(source="log.csv", stay="mrn", measurements=keys), tmp_path).versions
    return (
        Measurements(spec.inputs.measurements, spec.source),
        hash_texts(np.array(["a", "c"], object)),
        np.full(2, np.datetime64("2021-01-01T12:00", "us")),
    )


def test_summaries_hold_only_the_look_back_of_the_same_stay(measurements):
    table, *cases = measurements
    np.testing.assert_equal(list(table.summarise(*cases)[0].values()), [*([v, np.nan] for v in (3, 2, 1, 3)), [2, 0]])


def test_sequences_are_padded_and_hold_nothing_later(measurements):
    table, *cases = measurements
    sequences = table.sequences(*cases)
    assert sequences.values[:, :, 0].tolist() == [[0, 1, 1, 3], [0] * 4]
    assert (sequences.mask[0, :, 0].tolist(), sequences.lengths[0]) == ([0, 1, 0, 1], 3)


@pytest.mark.parametrize("shuffled", [False, True])
def test_spans_in_any_order_give_their_rows_and_in_order_a_row_group_is_read_once(tmp_path, monkeypatch, shuffled):
    frame = log(2, rows=2500)
    (frame.sample(frac=1, random_state=0) if shuffled else frame).to_parquet(tmp_path / "log.parquet")
    monkeypatch.setattr("monitor.sources.files.parquet._BATCH_CELLS", 1000)
    (version,) = parse_model("m", settings(source="log.parquet"), tmp_path).versions
    reader = Reader.open(version, task_of(version), datetime(2022, 1, 1))
    months = list(periods(date(2020, 1, 1), date(2021, 6, 30), "month"))
    for index in np.random.default_rng(0).integers(len(months), size=25):
        expected = frame["score"][months[index].holds(frame["time"].to_numpy())]
        assert np.sort(reader.read(months[index]).rows.scores) == pytest.approx(np.sort(expected))
    opened, batches = [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", lambda *given: opened.append(1) or batches(*given))
    assert sum(reader.apply(months, lambda window: len(window.rows))) == len(frame)
    assert len(opened) <= 1
