"""Values that exports and drivers write in a form that is easily misread."""

import struct
import subprocess
import sys
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from detectors.data.distribution import Distribution
from detectors.data.feed import numeric_fault
from detectors.data.numeric import NumericDrift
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


@pytest.mark.parametrize(("value", "noise"), [(0, 0), (0.001, 0), (37, 0), (37, 1e-9)])
@pytest.mark.parametrize("later_noise", [0, 1e-9])
def test_a_constant_that_moves_by_rounding_has_not_changed(value, noise, later_noise):
    rng = np.random.default_rng(0)
    detector = NumericDrift(value + noise * rng.normal(size=2000))
    window = Distribution(value + 1e-9 + later_noise * rng.normal(size=2000))
    assert detector.check(window).effect == 0
    assert numeric_fault(detector, window) is None
    assert detector.check(window.values + 0.001).material


def test_a_column_of_tiny_values_still_drifts():
    values = np.random.default_rng(0).normal(size=2000) * 1e-12
    assert NumericDrift(values).check(values + 1e-12).material


def xls(cells):
    """A workbook of one sheet, with a 7 in each of these cells."""

    def record(kind, form="", *values):
        return struct.pack(f"<2H{form}", kind, struct.calcsize(f"<{form}"), *values)

    def entry(name, kind, child, start, size):
        fields = name.encode("utf-16-le"), 2 * len(name) + 2, kind, -1, -1, child, start, size
        return struct.pack("<64sHBx3i36xiI4x", *fields)

    stream = record(0x809, "2H12x", 0x600, 5) + record(0x85, "I2xBx1s", 37, 1, b"S") + record(0xA)
    stream += record(0x809, "2H12x", 0x600, 16) + b"".join(record(0x203, "3Hd", *cell, 0, 7) for cell in cells)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16x5H6x9i", 62, 3, 0xFFFE, 9, 6, 0, 1, 1, 0, 4096, -2, 0, -2, 0
    )
    table = struct.pack("<10i", -3, -2, *range(3, 10), -2)
    directory = entry("Root Entry", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, 4096)
    sectors = (header + bytes(4)).ljust(512, b"\xff") + table.ljust(512, b"\xff") + directory.ljust(512, b"\0")
    return sectors + (stream + record(0xA)).ljust(4096, b"\0")


def test_an_xls_with_far_cells_is_refused_before_it_is_loaded(tmp_path):
    path = tmp_path / "a.xls"
    path.write_bytes(xls([(0, 0), (1, 0)]))
    assert len(read_workbook(path, Request(["7"]))) == 1
    path.write_bytes(xls([(0, 0), (65535, 255)]))
    with pytest.raises(InputError, match="row 65,536 and column IV"):
        read_workbook(path, Request(["7"]))


@pytest.mark.parametrize(("suffix", "reach"), [("xls", "65,536 and column IV"), ("xlsb", "5,052 and column BXY")])
def test_far_cells_in_workbooks_from_other_writers(suffix, reach):
    folder = Path(__file__).with_name("workbooks")
    assert len(read_workbook(folder / f"near.{suffix}", Request(["a"]))) == 50
    with pytest.raises(InputError, match=f"values reach row {reach}"):
        read_workbook(folder / f"far.{suffix}", Request(["a"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "code", "message"), [("", 2, 'Set positive = "2"'), ('positive = "2"', 0, 'set horizon = "365d"')]
)
def test_a_status_of_1_and_2_and_short_follow_up_are_named(tmp_path, setting, code, message):
    rows = [f"2022-03-{n % 28 + 1:02},{n / 400},{'100,2' if n % 3 == 0 else '365,1'}" for n in range(1, 400)]
    (tmp_path / "a.csv").write_text("\n".join(["t,risk,days,status", *rows]))
    (tmp_path / "a.toml").write_text(
        '[models.m]\nsource = "a.csv"\ntime = "t"\nlabel_delay = "2d"\nwindow = "year"\ntask = "survival"\n'
        'reference = { start = 2022-01-01, end = 2022-12-31 }\nscore = "risk"\nduration = "days"\nlabel = "status"\n'
        f'horizon = "366d"\n{setting}'
    )
    command = [sys.executable, "-m", "monitor", "check", str(tmp_path / "a.toml")]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == code
    assert message in done.stdout + done.stderr
