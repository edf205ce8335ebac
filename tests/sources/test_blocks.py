"""Text and workbooks are read a block at a time. Where a block ends changes no value, row number or refusal."""

import csv
import gzip
import io
import weakref
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from monitor.config import parse_model
from monitor.core import decoding
from monitor.core.errors import InputError
from monitor.prepare.parsing.codebook import only_numbers
from monitor.prepare.parsing.numbers import NumberStyle, read_numbers
from monitor.sources.files import delimited, excel, gathering
from monitor.sources.files.formats import read_file, read_files
from monitor.sources.opening import open_source
from monitor.sources.table import RawTable, Request, join_tables
from monitor.sources.times import never, read_times
from tests.logs import log, settings

ABC = Request(["a", "b", "c"])


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 211)
    monkeypatch.setattr(delimited, "_FOOTER_CHARACTERS", 40)
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(excel, "_BATCH_CELLS", 30)
    monkeypatch.setattr(excel, "_PIECE_BYTES", 256)


@pytest.fixture
def read(tmp_path, small_blocks):
    def written(content, numbers=(), request=ABC, name="log.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(tmp_path / name, request, numbers)

    return written


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_cells_are_read_as_the_csv_module_wrote_them(read, end, encoding):
    rng, signs = np.random.default_rng(0), ["x", "é", "😷", ",", '"', "\n", "\r\n", " ", "word"]
    rows = [
        [] if rng.random() < 0.1 else [str(n), "".join(rng.choice(signs, rng.integers(6))), f'{n}"', "", "", "", "", ""]
        for n in range(400)
    ]
    lines = []
    for row in [["Title"], list("abcdefgh"), *rows]:
        csv.writer(line := io.StringIO()).writerow(row)
        lines.append(line.getvalue()[:-2])
    table = read(end.join(lines).encode(encoding))
    assert [list(row.values()) for row in table.data.to_pylist()] == [row[:3] for row in rows if row]
    assert list(table.row) == [number for number, row in enumerate(rows, 3) if row]


def test_a_byte_order_mark_among_the_rows_is_read_alike_wherever_a_block_ends(read):
    """A header that was put before an export leaves one in the first row."""
    assert read("a,b,c\n" + "\ufeff1,2,x\n" * 200).data["a"].to_pylist() == ["1"] + ["\ufeff1"] * 199


def test_a_windows_1252_byte_in_the_last_row(read):
    assert (
        read(("a,b,c\n" + "1,2,x\n" * 500 + "1,2,Rééducation").encode("cp1252")).data["c"][-1].as_py() == "Rééducation"
    )


def test_a_file_that_changes_its_encoding_is_refused(read):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(("a,b,c\n" + "1,2,Rééducation\n" * 500).encode() + "1,2,é\n".encode("cp1252"))


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("1,2\n", "2 field"),
        ('1,2,"open\n', "a quotation mark is never closed"),
        ('1,"open,x\n' + "1,2,x\n" * 90 + '1,2",x\n', "a stray quotation mark"),
    ],
)
def test_a_fault_is_named_by_its_row_in_any_block(read, fault, said):
    for before in range(60, 100, 3):
        with pytest.raises(InputError, match=f"row {2 * before + 2}: {said}"):
            read("a,b,c\r\n" + "1,2,x\r\n \r\n" * before + fault + "1,2,x\n" * 80)


def test_sqlcmds_count_is_checked_over_all_blocks(read):
    for rows in range(100, 140):
        text = "a,b,c\r\n-,-,-\r\n" + "1,2,x\r\n" * rows + "\r\n({} rows affected)\r\n"
        assert len(read(text.format(rows))) == rows
    with pytest.raises(InputError, match="has 139 rows, but its last line counts 140"):
        read(text.format(140))


def test_plain_numbers_are_not_kept_as_text(read):
    table = read("a,b,c\n" + "0.5,1.25,007\n0.5,NULL,007\n" * 200, ["a", "b"])
    assert table.data["b"].type == pa.float64()
    assert np.array_equal(table.data["b"], [1.25, np.nan] * 200, equal_nan=True)
    assert table.data["c"][0].as_py() == "007"


@pytest.mark.parametrize(
    ("usual", "last", "expected"),
    [
        ("0.5;1.25;7", "0.5;<0.01;7", [1.25, 0.01]),
        ("0.5;1.25;7", "0.5;1.250;7", [1.25, 1.25]),
        ("0.5;1.25;7", "0.5;1,250;7", [1.25, 1250]),
        ("1;1,250;7", "1;1,250;7.5", [1250, 1250]),
        ("1;1.250;7", "1;1.250;7,5", [1250, 1250]),
        ("1;1,250;7", "1;2,5;7", [1.25, 2.5]),
        ("1;12;7,5", "1;1.250;7", [12, 1250]),
        ("1;1.250;7", "1;1.250;7", [1.25, 1.25]),
    ],
)
def test_the_last_value_still_settles_how_all_are_read(read, usual, last, expected):
    for numbers in ((), ABC.columns):
        table = read("a;b;c\n" + f"{usual}\n" * 300 + last, numbers)
        assert list(read_numbers(table, "b", NumberStyle(ABC.columns))) == [expected[0]] * 300 + [expected[1]]


@pytest.mark.parametrize("others", [[], ["a"]])
def test_a_doubtful_comma_is_refused_in_a_column_that_shows_no_other_its_mark(read, others):
    """A regression's label is such a column."""
    with pytest.raises(InputError, match="may divide decimals or thousands"):
        read_numbers(read("a;b;c\n3;1,250;x\n4;980;x\n"), "b", NumberStyle(others))


def test_each_file_keeps_its_own_decimal_mark(read):
    points = read("a;b;c\n" + "0.5;0.25;1\n" * 99 + "0.5;1.234;1", ABC.columns)
    commas = read("a;b;c\n" + "0,5;1.234;1\n" * 100, ABC.columns, name="other.csv")
    numbers = read_numbers(join_tables([points, commas], ABC), "b", NumberStyle(ABC.columns))
    assert list(numbers[98:101]) == [0.25, 1.234, 1234]


def test_files_with_few_levels_each_may_have_many_together(tmp_path):
    for part in range(3):
        (tmp_path / f"{part}.csv").write_text("a,b\n" + "".join(f"{part}-{n % 100},1\n" for n in range(500)))
    (tmp_path / "3.csv").write_text("b,c\n1,1")
    codes, texts = read_files("*.csv", tmp_path, Request(["a", "b"])).distinct("a")
    assert [texts[code] for code in codes] == [f"{part}-{n % 100}" for part in range(3) for n in range(500)] + [""]


def test_a_column_with_another_use_keeps_its_text(tmp_path):
    (version,) = parse_model("m", settings(source="log.csv", where={"age": ["07"]}), tmp_path).versions
    assert only_numbers(version) == ["lab", "score"]
    classes = {"task": "multiclass", "classes": ["01", "02", "03"], "threshold": None}
    (version,) = parse_model("m", settings(source="log.csv", **classes), tmp_path).versions
    assert only_numbers(version) == ["age", "lab"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2021-03-01 10:30", "", "2021-03-02"], ["2021-03-01T10:30", "NaT", "2021-03-02"]),
        (["2021-03-01T10:30:00Z", "2021-03-01T10:30:00+02:00"], ["2021-03-01T04:30", "2021-03-01T02:30"]),
        (["2021-03-01T10:30:00Z", "2021-03-01T10:30:00"], ["2021-03-01T04:30", "2021-03-01T10:30"]),
    ],
)
def test_iso_times_with_and_without_offsets(cells, expected):
    times = read_times(RawTable.of(pa.table({"at": cells}), "log", ["at"]), "at", "America/Chicago", None)
    assert np.array_equal(times, np.array(expected, "datetime64[us]"), equal_nan=True)


@pytest.mark.parametrize("listed", ["2099-01-01T00:00:00+02:00", "1900-01-01T00:00:00+01:00", "9999-12-31T23:59:59Z"])
@pytest.mark.parametrize("zone", ["America/Chicago", "Europe/Berlin"])
def test_an_iso_time_that_is_listed_as_missing_is_missing_in_any_zone(listed, zone):
    table = RawTable.of(pa.table({"at": ["2021-03-01T10:30:00Z", listed]}), "log", ["at"])
    assert np.isnat(read_times(table, "at", zone, None, missing=[listed])).tolist() == [False, True]


def test_the_last_second_of_time_is_never_east_of_greenwich_too():
    table = RawTable.of(pa.table({"at": ["2021-03-01T10:30:00Z", "9999-12-31T23:59:59Z"]}), "log", ["at"])
    assert never(read_times(table, "at", "Europe/Berlin", None)).tolist() == [False, True]


def test_a_table_that_is_held_whole_keeps_no_copy_of_a_surveyed_span(tmp_path):
    log(1, 50).sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", index=False)
    (version,) = parse_model("m", settings(source="log.csv"), tmp_path).versions
    source = open_source(version.source, Request(version.columns), datetime(2022, 1, 1))
    (surveyed,) = source.survey(version.periods.reference, weakref.ref)
    assert surveyed() is None


def test_endless_empty_rows_are_refused_and_a_spreadsheets_are_not(tmp_path):
    path = tmp_path / "log.csv.gz"
    path.write_bytes(gzip.compress(b"a,b,c\n1,2,3\n" + b",,\n" * (2**20 - 2), 1))
    assert len(read_file(path, ABC)) == 1
    path.write_bytes(gzip.compress(b"a,b,c\n" + b"\n" * 2**22 + b"1,2,3\n", 1))
    with pytest.raises(InputError, match="over a million empty rows"):
        read_file(path, ABC)


def test_only_the_wanted_columns_count_towards_the_limit_of_memory(read, monkeypatch):
    monkeypatch.setattr(gathering, "MAX_MEMORY_BYTES", 100_000)
    text = "a,b,c,note\n" + "".join(f"1,2,3,{n:0900}\n" for n in range(200))
    assert len(read(text)) == 200
    with pytest.raises(InputError, match="GiB of memory"):
        read(text, request=Request(["a", "note"]))


def workbook(far=None, sheet=None):
    book = openpyxl.Workbook()
    for row in [[], [None, *"abc"], *([None, n, n / 4, "x"] for n in range(50))]:
        book.active.append(row)
    book.active["XFD1048576"].number_format = "0.0"  # A format alone is no value.
    if far:
        (book.create_sheet(sheet) if sheet else book.active)[far[0]] = far[1]
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def test_a_workbook_that_declares_a_false_size_is_read(read):
    table = read(workbook(("Z900", "a note")), ["a", "b"], name="log.xlsx")
    assert list(table.row) == list(range(3, 53))
    assert list(read_numbers(table, "b", NumberStyle(["b"]))) == [n / 4 for n in range(50)]


def test_a_far_cell_in_a_wanted_column_keeps_its_row(read):
    table = read(workbook(("C9000", "x")), ["b"], name="log.xlsx")
    with pytest.raises(InputError, match="row 9000, column 'b'"):
        read_numbers(table, "b", NumberStyle(["b"]))


def test_an_unsaved_formula_is_found_when_the_table_is_indented(read):
    with pytest.raises(InputError, match="row 40, column 'b': the formula has no saved value"):
        read(workbook(("C40", "=1+1")), name="log.xlsx")


@pytest.mark.parametrize("sheet", [None, "Notes"])
def test_a_far_cell_is_refused_before_the_sheet_is_loaded(read, sheet):
    content = workbook(("ALL30000", "x"), sheet)
    with pytest.raises(InputError, match=f"sheet '{sheet or 'Sheet'}': values reach row 30,000 and column ALL"):
        read(content, name="log.xlsx")
    if sheet:
        assert len(read(content, request=Request(["a"], sheet="Sheet"), name="log.xlsx")) == 50


def open_document(*rows):
    """Each row is its repeats, and its cells' repeats and values."""

    def cell(times, value):
        filled = f' office:value-type="string"><text:p>{value}</text:p></table:table-cell>' if value else "/>"
        return f'<table:table-cell table:number-columns-repeated="{times}"{filled}'

    body = "".join(
        f'<table:table-row table:number-rows-repeated="{times}">{"".join(cell(*c) for c in cells)}</table:table-row>'
        for times, *cells in [(1, (1, "a"), (1, "b"), (1, "c")), *rows]
    )
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<document><table:table table:name="Log">{body}</table:table></document>')
    return saved.getvalue()


def test_open_document_repeats(read):
    padded = open_document((5, (3, "x"), (16_381, "")), (1_048_570, (16_384, "")))
    assert len(read(padded, name="log.ods")) == 5
    for rows in ([(30_000, (1000, "x"))], [(29_999, (1000, "")), (1, (999, ""), (1, "x"))]):
        with pytest.raises(InputError, match="sheet 'Log': values reach row 30,001 and column ALL"):
            read(open_document(*rows), name="log.ods")
