"""What every source must do. Add a new one to KINDS."""

from datetime import date, datetime
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from monitor.config import parse_model
from monitor.core.database import open_engine
from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.prepare.reader import Reader, Supplied
from monitor.sources.table import RawTable
from monitor.tasks import task_of
from tests.logs import after, log, settings

FRAME = log(2, rows=100).assign(label=lambda df: np.where(df["label"], "died", "alive"))
FIRST, SECOND = Span(start="2021-01-01", end="2021-03-31"), Span(start="2021-04-01", end="2021-06-30")
KINDS = ["csv", "xlsx", "parquet", "frame", "sqlite", "postgresql", "duckdb"]


@pytest.fixture(params=KINDS)
def reader(request, tmp_path, monkeypatch):
    """Stores a frame in one kind of source, and opens it."""
    kind = request.param
    url = request.getfixturevalue("postgres").new_database() if kind == "postgresql" else "sqlite:///warehouse.db"
    url = f"duckdb:///{tmp_path}/warehouse.duckdb" if kind == "duckdb" else url

    def open_with(frame, now=datetime(2022, 1, 1), **keys):
        source = f"log.{kind}"
        if kind in ("sqlite", "postgresql", "duckdb"):
            monkeypatch.setenv("WAREHOUSE", url)
            if kind == "duckdb":
                with duckdb.connect(tmp_path / "warehouse.duckdb") as database:
                    database.register("frame", pa.table(frame)).execute("create or replace table log as from frame")
            else:
                frame.to_sql("log", engine := open_engine(url, tmp_path, ""), index=False, if_exists="replace")
                engine.dispose()
            source = {"url_env": "WAREHOUSE", "query": "select * from log where '; --' <> ''; -- the team's note"}
        elif kind == "parquet":
            frame.to_parquet(tmp_path / source, row_group_size=7)
        elif kind != "frame":
            (frame.to_csv if kind == "csv" else frame.to_excel)(tmp_path / source, index=False)
        (version,) = parse_model("m", settings(source=source, positive="died", **keys), tmp_path).versions
        return Reader.open(version, task_of(version), now, supplied=Supplied(frame if kind == "frame" else None))

    return open_with


def test_a_span_gives_its_own_rows_with_their_values(reader):
    rows, expected = reader(FRAME).read(SECOND).rows, FRAME[after(FRAME, "2021-04-01")]
    assert np.array_equal(rows.time, expected["time"])
    assert (rows.labels.sum(), rows.scores.sum()) == pytest.approx(
        (expected["label"].eq("died").sum(), expected["score"].sum())
    )
    assert pd.Series(rows.groups["sex"]).value_counts().to_dict() == expected["sex"].value_counts().to_dict()


def test_batches_hold_the_spans_rows_and_the_columns_asked_for(reader):
    batches = list(reader(FRAME).source.batches(SECOND, ["time", "lab"]))
    assert {tuple(batch.data.column_names) for batch in batches} == {("time", "lab")}
    assert sum(map(len, batches)) == after(FRAME, "2021-04-01").sum()


@pytest.mark.slow
def test_identical_rows_are_sampled_as_in_a_data_frame(reader):
    frame = FRAME.iloc[np.arange(len(FRAME)).repeat(np.where(after(FRAME, "2021-04-01"), 12, 1))]
    (version,) = parse_model("m", settings(source="log.csv", positive="died", max_window_rows=1000), Path()).versions
    expected = Reader.open(version, task_of(version), datetime(2022, 1, 1), supplied=Supplied(frame)).read(SECOND)
    found = reader(frame.reset_index(drop=True), max_window_rows=1000).read(SECOND)
    assert (found.share, found.digest, found.tally) == (0.5, expected.digest, expected.tally)


def test_an_empty_span_gives_no_rows_and_every_column(reader):
    rows = reader(FRAME).read(Span(start="1999-01-01", end="1999-12-31")).rows
    assert (len(rows), set(rows.features)) == (0, {"age", "lab", "ward"})


def test_the_last_day_is_not_in_the_future(reader):
    last = FRAME["time"][~after(FRAME, "2021-05-01")].max().date()
    assert reader(FRAME, datetime(2021, 5, 1)).source.last_day == last > date(2021, 4, 20)


def test_a_change_shows_in_the_fingerprint_and_only_in_its_spans_row_counts(reader):
    def seen(read_back):
        return read_back.fingerprint(SECOND), read_back.read(SECOND).tally, read_back.read(FIRST).tally

    before = seen(reader(FRAME))
    now = seen(reader(FRAME.assign(age=FRAME["age"].mask(FRAME.index == len(FRAME) - 1, 99.5))))
    assert now[0] is None or now[0] != before[0]
    assert (now[1] == before[1], now[2] == before[2]) == (False, True)


def test_a_third_label_value_in_a_later_batch_is_refused(reader):
    frame = FRAME.assign(label=FRAME["label"].mask(after(FRAME, "2021-04-01") & FRAME["label"].eq("alive"), "pending"))
    with pytest.raises(InputError, match="third kind of value"):
        reader(frame).read(SECOND)


def test_the_order_of_day_and_month_holds_for_every_batch(reader):
    event = (FRAME["time"] + pd.Timedelta(days=2)).where(~after(FRAME) | FRAME["time"].dt.day.between(1, 10))
    frame = FRAME.assign(died=event.dt.strftime("%d/%m/%Y %H:%M"))
    assert reader(frame, event_time="died").read(SECOND).after_event == 0


def test_rows_that_no_window_can_hold_are_counted(reader):
    times = FRAME["time"].astype("datetime64[us]")
    times[:20], times[20:35], times[35:47] = datetime(1900, 1, 1), datetime(1970, 1, 1), datetime(9999, 12, 31)
    assert reader(FRAME.assign(time=times)).source.notes == {
        "35 rows are in no window, since 'time' is a placeholder date, such as 1900-01-01 or 1970-01-01.",
        "12 rows are in no window, since 'time' is in the future.",
    }


def test_a_missing_column_is_named(reader):
    with pytest.raises(InputError, match="has no column 'lab'"):
        reader(FRAME.drop(columns="lab"))


@pytest.mark.parametrize("kind", [pa.timestamp("us"), pa.date32(), pa.decimal128(5, 2)])
def test_a_batch_without_rows_has_no_values_whatever_their_type(kind):
    codes, texts = RawTable.of(pa.table({"key": pa.array([], kind)}), "keys", ["key"]).distinct("key")
    assert (len(codes), texts) == (0, [""])
