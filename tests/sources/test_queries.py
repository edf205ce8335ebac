"""Queries on real databases: how they end, and what their errors say."""

import subprocess
import sys

import numpy as np
import pytest
import sqlalchemy as sa

from monitor.config.source import Query
from monitor.core.database import open_engine
from monitor.core.errors import InputError
from monitor.prepare.parsing.numbers import NumberStyle, read_numbers
from monitor.sources.sql.query import read_query
from monitor.sources.table import Request
from tests.programs import ROOT, eventually


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "w.db").touch()

    def query(url, text):
        monkeypatch.setenv("WAREHOUSE", url)
        return read_query(Query(url_env="WAREHOUSE", query=text), tmp_path, Request())

    return query


def test_a_real_is_the_number_that_was_stored(run, postgres):
    table = run(postgres.new_database(), "select 0.9::real as lab")
    assert np.array_equal(read_numbers(table, "lab", NumberStyle(["lab"])), [0.9])


def test_an_error_names_the_schema_and_never_a_value(run, postgres, tmp_path):
    url, sqlite = postgres.new_database(), "sqlite:///w.db"
    with (engine := open_engine(url, tmp_path, "")).begin() as connection:
        connection.exec_driver_sql(
            "create function fail(code text) returns int language plpgsql as "
            "$$ begin raise using message = 'No stay for MRN0042', errcode = code; end $$"
        )
    engine.dispose()
    for address, query, said in [
        (url, "select fail('P0001')", "RaiseException (P0001)"),
        (url, "select fail('42703')", "UndefinedColumn (42703)"),
        (url, "select 'MRN0042'::text::int", "InvalidTextRepresentation (22P02)"),
        (url, "select lactate", 'column "lactate" does not exist'),
        (f"{url}x", "select 1", "does not exist"),
        (sqlite, "select json_extract('{}', 'MRN0042')", "SQLITE_ERROR"),
        (sqlite, "select * from labs", "no such table: labs"),
        ("snowflake://127.0.0.1/db", "select 1", "driver for 'snowflake'"),
        ("mssql+pymssql://127.0.0.1/db", "select 1", "'pymssql', which cannot be loaded. Install its package"),
    ]:
        with pytest.raises(InputError) as refusal:
            run(address, query)
        assert said in str(refusal.value)
        assert "MRN" not in str(refusal.value)


@pytest.mark.slow
def test_a_query_ends_when_its_process_is_killed(postgres, tmp_path, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", url := postgres.new_database())
    engine = open_engine(url, tmp_path, "")

    def sleeping():
        with engine.connect() as connection:
            return connection.scalar(sa.text("select count(*) from pg_stat_activity where wait_event = 'PgSleep'"))

    code = (
        "from pathlib import Path; from monitor.sources.sql.query import Query, Request, read_query;"
        "read_query(Query(url_env='WAREHOUSE', query='select pg_sleep(600)'), Path(), Request())"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as audit:
        try:
            assert eventually(sleeping) == 1
        finally:
            audit.kill()
    assert eventually(lambda: not sleeping(), 60)
    engine.dispose()
