"""Filters and column choice in databases other than PostgreSQL and SQLite."""

from datetime import UTC, date, datetime
from functools import partial

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
import sqlalchemy as sa

from monitor.config.source import Query, SourceSettings
from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.sources.opening import open_source
from monitor.sources.sql.query import chosen_columns, no_rows
from monitor.sources.sql.source import _HASHES, Survey, any_time, loose_bound, summary_by_day
from monitor.sources.table import Request

TIMES = pd.Series(pd.date_range("2021-03-01", "2021-04-30", freq="20min"))
FRAME = pd.DataFrame({"Time": TIMES, "value": TIMES.index, "name": "not wanted"})
WEEK, LATER = Span(start="2021-03-10", end="2021-03-16"), Span(start="2021-04-10", end="2021-04-16")


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", f"duckdb:///{tmp_path}/w.duckdb")

    def open_with(frame, query="select * from log", since=None, zone="UTC"):
        with duckdb.connect(tmp_path / "w.duckdb") as database:
            database.register("frame", pa.table(frame)).execute("create or replace table log as from frame")
        settings = SourceSettings(source=Query(url_env="WAREHOUSE", query=query), time="time", timezone=zone)
        return open_source(settings, Request(["time", "value"]), datetime(2022, 1, 1), since=since)

    return open_with


def values(source, span):
    batches = source.batches(span, source.request.columns)
    return sorted(value for table in batches for value in table.data["value"].to_pylist())


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata", "Pacific/Kiritimati"])
@pytest.mark.parametrize("kind", ["date", "naive", "zoned"])
def test_a_span_and_its_fingerprint_follow_the_models_days(opened, kind, zone):
    zoned = TIMES.dt.tz_localize("UTC")
    frame = FRAME.assign(Time={"date": TIMES.dt.date, "naive": TIMES, "zoned": zoned}[kind])
    days = (zoned.dt.tz_convert(zone) if kind == "zoned" else TIMES).dt.date
    expected = list(frame["value"][days.between(WEEK.start, WEEK.end)])
    source = opened(frame, zone=zone)
    assert (values(source, WEEK), source.last_day) == (expected, days.max())
    for edge in expected[0], expected[-1]:
        changed = opened(frame.assign(value=frame["value"].replace(edge, -1)), zone=zone)
        assert (
            changed.fingerprint(WEEK) == source.fingerprint(WEEK),
            changed.fingerprint(LATER) == source.fingerprint(LATER),
        ) == (False, True)
    look = opened(frame, since=LATER.start, zone=zone)
    assert (look.fingerprint(LATER), look.fingerprint(WEEK), values(look, WEEK)) == (
        source.fingerprint(LATER),
        None,
        expected,
    )


def test_other_columns_and_earlier_days_are_never_computed(opened):
    value = "case when time < '2021-04-01' then error('too early') else value end"
    query = f"select time, {value} as value, error(name) as name from log"
    assert len(values(opened(FRAME, query, since=LATER.start), LATER)) == 7 * 72
    as_text = opened(FRAME, "select time::text as time, value, error(name) as name from log")
    assert len(values(as_text, LATER)) == 7 * 72


def test_a_database_that_cannot_hash_gives_no_fingerprint(opened, monkeypatch):
    monkeypatch.delitem(_HASHES, "duckdb")
    source = opened(FRAME)
    assert (source.fingerprint(WEEK), len(values(source, WEEK))) == (None, 7 * 72)


def test_a_query_that_cannot_be_a_subquery_is_read_whole(opened):
    assert len(values(opened(FRAME, "set threads = 1; select * from log"), WEEK)) == 7 * 72


def test_a_row_without_a_time_is_refused(opened):
    with pytest.raises(InputError, match="'time' is empty in 20 row"):
        opened(FRAME.assign(Time=TIMES.mask(TIMES.index < 20)))


@pytest.mark.parametrize("sample", [date(2021, 1, 1), datetime(2021, 1, 1), datetime(2021, 1, 1, tzinfo=UTC)])
@pytest.mark.parametrize(
    ("name", "column", "one_row", "by_year"),
    [
        ("mssql", "anon_1.[TIME]", "SELECT TOP", "GROUP BY DATEPART(year, anon_1.[TIME])"),
        ("oracle", 'anon_1."TIME"', "FETCH FIRST", 'GROUP BY EXTRACT(year FROM anon_1."TIME")'),
        ("snowflake", 'anon_1."TIME"', "LIMIT", 'GROUP BY EXTRACT(year FROM anon_1."TIME")'),
    ],
)
def test_the_statements_compile(name, column, one_row, by_year, sample):
    # Snowflake's own dialect does not import under SQLAlchemy 2.1, so the standard one stands in for it.
    dialect = sa.engine.default.DefaultDialect() if name == "snowflake" else sa.make_url(f"{name}://").get_dialect()()
    query = Query(url_env="W", query="select * from log;")
    rows = chosen_columns(query, ["TIME", "Risk %"])
    survey = Survey([], partial(loose_bound, sample))
    statements = [no_rows(query), any_time(rows), summary_by_day(rows, name, sample, WEEK.start)]
    probe, first, summary, span = (
        str(statement.compile(dialect=dialect)) for statement in [*statements, survey.of_span(rows, WEEK)]
    )
    assert one_row in probe and one_row in first
    assert by_year in summary and f"WHERE {column} >=" in summary
    assert ("hash_agg" in summary) == (name == "snowflake")
    assert span.startswith(f"SELECT {column}, ") and f"WHERE {column} >=" in span and f"AND {column} <" in span
