"""Values that exports and drivers write in a form that is easily misread."""

from datetime import date, datetime

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monitor.config.source import Query
from monitor.core.decoding import read_text
from monitor.core.errors import InputError
from monitor.prepare.parsing.numbers import NumberStyle, read_numbers, read_results, unread_notes
from monitor.sources.files.excel import read_workbook
from monitor.sources.files.parquet import read_parquet
from monitor.sources.sql.query import read_query
from monitor.sources.table import RawTable, Request
from monitor.sources.times import never, read_times

STYLE = NumberStyle(["x"])


def column(*values):
    return RawTable.of(pa.table({"x": values}), "labs", ["x"])


@pytest.mark.parametrize("levels", ["\u0416\u041c", "\u7537\u5973", "\u00e9\u00e8"])
def test_valid_utf8_is_utf8(tmp_path, levels):
    text = "id,sex\n" + "".join(f"{row},{levels[row % 2]}\n" for row in range(500))
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_text(tmp_path / "a.csv") == text


def test_year_9999_in_int96_is_never(tmp_path):
    times = pa.table({"x": [datetime(9999, 12, 31), datetime(2023, 1, 2)]})
    pq.write_table(times, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    table = read_parquet(tmp_path / "a.parquet", Request(["x"]))
    assert never(read_times(table, "x", "Asia/Tokyo", None)).tolist() == [True, False]


@pytest.mark.parametrize(("cast", "value"), [("FLOAT", 0.9), ("FLOAT::DOUBLE", float(np.float32(0.9)))])
def test_a_32_bit_float_from_a_database_is_its_shortest_decimal(tmp_path, monkeypatch, cast, value):
    monkeypatch.setenv("DB", f"duckdb:///{tmp_path / 'a.duckdb'}")
    pytest.importorskip("duckdb").connect(tmp_path / "a.duckdb").close()
    table = read_query(Query(url_env="DB", query=f"SELECT 0.9::{cast} AS x"), tmp_path, Request(["x"]))
    assert read_numbers(table, "x", STYLE).tolist() == [value]


@pytest.mark.parametrize("text", ["13/01/2023", "1/13/23 10:30"])
def test_half_converted_dates_are_refused(tmp_path, text):
    book = openpyxl.Workbook()
    for cell in ("x", date(2023, 12, 1), text):
        book.active.append([cell])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"row 3, column 'x'.*swapped"):
        read_workbook(tmp_path / "a.xlsx", Request(["x"]))
    book.active.append([date(2023, 1, 14)])
    book.save(tmp_path / "a.xlsx")
    assert len(read_workbook(tmp_path / "a.xlsx", Request(["x"]))) == 3


def test_words_and_nines_are_missing_results():
    values, unread = read_results(column("1.5", "HEMOLYZED", "see comment, lab", "9999999", ""), "x", STYLE)
    np.testing.assert_array_equal(values, [1.5, *[np.nan] * 4])
    assert unread.tolist() == [False, True, True, True, False]
    assert read_results(column(2.0, 9999999.0), "x", STYLE)[1].tolist() == [False, True]
    assert "12 results" in unread_notes("x", np.arange(12)).pop()
    assert "12" not in unread_notes("x", np.zeros(12)).pop()


@pytest.mark.parametrize(("text", "message"), [("5 mg", "not a number"), ("#NULL!", r'missing = \["#NULL!"\]')])
def test_a_result_that_may_have_been_a_number_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_results(column("1.5", text), "x", STYLE)
