"""Excel and OpenDocument workbooks. Cells become the text that a clean CSV would hold.

The XML is read for what calamine does not say: how far a sheet reaches, and which formulas have no value.
"""

import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile, is_zipfile

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from monitor.core.decoding import open_text
from monitor.core.errors import InputError, suggestion
from monitor.sources.files.gathering import ROWS_SEARCHED, gather, rate_header
from monitor.sources.files.xls import xls_cells
from monitor.sources.files.xlsb import xlsb_cells
from monitor.sources.table import RawTable, Request, match_columns, without_empty_rows

_PIECE_BYTES = 2**22
# A cell that has only a format closes its own tag.
_FILLED = re.compile(rb"""c (?:[^>]*? )??r=["']([A-Z]+)(\d+)[^>]*(?<!/)>""")
# A formula whose saved value is empty text has the type "str".
_UNSAVED = re.compile(
    rb'<c (?=[^>]*\br="([A-Z]+)(\d+)")(?:(?![^>]*t="str")[^>]*>\s*<f\b[^<]*(?:</f>)?\s*(?:<v ?/>|<v></v>)?'
    rb"|[^>]*>\s*<f\b[^<]*(?:</f>)?)\s*</c>"
)
_ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(?=[\s/>])([^>]*)>")
_ODS_REPEATS = re.compile(rb"""-repeated=["'](\d{1,18})""")
_ODS_NAME = re.compile(rb'table:name="([^"]*)"')
MAX_WORKBOOK_BYTES = 200 * 1024**2
# calamine holds 32 bytes for each cell of the rectangle around a sheet's values, empty or not.
_MAX_CELLS, _ANY_RECTANGLE, _CELLS_FOR_A_VALUE = 50_000_000, 4_000_000, 20
_BATCH_CELLS = 200_000
# A spreadsheet keeps 15 digits of a number.
_EXACT_BELOW = 1e15
_DATE_FORMS = {
    "converted": r"^\d{4}-\d\d-(0[1-9]|1[0-2])(T|$)",
    "past the 12th": r"^\d{4}-\d\d-(1[3-9]|[23]\d)(T|$)",
    "text": r"^\s*((1[3-9]|[23]\d)[-/.]\d\d?|\d\d?[-/.](1[3-9]|[23]\d))[-/.](\d\d|\d{4})(\s|$)",
}


@dataclass
class Extent:
    """The last row and column of a sheet that hold a value, and how many cells the file spells out."""

    sheet: str
    rows: int = 0
    columns: int = 0
    cells: int = 0

    def reach(self, row: int, column: int, cells: int) -> None:
        self.rows, self.columns, self.cells = max(self.rows, row), max(self.columns, column), self.cells + cells


def column_letters(number: int) -> str:
    return column_letters((number - 1) // 26) + chr(65 + (number - 1) % 26) if number else ""


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))


def _pieces(book: ZipFile, part: str) -> Iterator[bytes]:
    """A part's XML, cut before a cell where there is one, and otherwise before a tag."""
    with book.open(part) as file:
        rest = b""
        while piece := file.read(_PIECE_BYTES):
            cut = max(piece.rfind(b"<c " if b"<c " in piece else b"<"), 0)
            yield rest + piece[:cut]
            rest = piece[cut:]
        yield rest


def _xlsx_parts(book: ZipFile) -> dict[str, str]:
    """The part that holds each sheet. Other formats have none."""
    parts = ["xl/workbook.xml", "xl/_rels/workbook.xml.rels"]
    if not set(parts) <= set(book.namelist()):
        return {}
    sheets, links = (ElementTree.fromstring(book.read(part)) for part in parts)
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    stored = {name.lower(): name for name in book.namelist()}
    found = {}
    for sheet in sheets.iterfind(".//{*}sheet"):
        target = targets.get(next((value for key, value in sheet.items() if key.endswith("}id")), None), "")
        if part := stored.get((target[1:] if target.startswith("/") else f"xl/{target}").lower()):
            found[sheet.get("name", "")] = part
    return found


def _xlsx_extent(book: ZipFile, sheet: str, part: str) -> Extent:
    extent = Extent(sheet)
    for piece in _pieces(book, part):
        if cells := _FILLED.findall(piece):
            rows, columns = {row for _, row in cells}, {letters for letters, _ in cells}
            extent.reach(max(map(int, rows)), max(map(_column_number, columns)), len(cells))
    return extent


def _ods_extents(book: ZipFile) -> list[Extent]:
    found, row, column = [Extent("")], 0, 0
    for piece in _pieces(book, "content.xml"):
        for tag, attributes in _ODS_TAG.findall(piece):
            times = int(repeats[1]) if (repeats := _ODS_REPEATS.search(attributes)) else 1
            if tag == b"table":
                found.append(Extent(name[1].decode() if (name := _ODS_NAME.search(attributes)) else ""))
                row = 0
            elif tag == b"table-row":
                row, column = row + times, 0
            else:
                column += times
                if b"value" in attributes or b"formula" in attributes:
                    found[-1].reach(row, column, 1)
    return found


def _binary_extents(runs: Iterator[tuple[int, int, int, int]]) -> list[Extent]:
    found: dict[int, Extent] = {}
    for sheet, row, column, cells in runs:
        found.setdefault(sheet, Extent(f"no. {sheet}")).reach(row, column, cells)
    return list(found.values())


def extents(path: Path, sheet: str | None) -> list[Extent]:
    """Of the sheets that calamine will load. A sheet's declared size may be false."""
    if not is_zipfile(path):
        return _binary_extents(xls_cells(path))
    with ZipFile(path) as book:
        if "content.xml" in book.namelist():
            return _ods_extents(book)
        if "xl/workbook.bin" in book.namelist():
            return _binary_extents(xlsb_cells(book))
        return [_xlsx_extent(book, name, part) for name, part in _xlsx_parts(book).items() if sheet in (None, name)]


def unsaved_formulas(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """The row number and the column's position of each formula with no value, which calamine gives as empty."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as book:
        part = _xlsx_parts(book).get(sheet)
        for piece in _pieces(book, part) if part else ():
            for match in _UNSAVED.finditer(piece) if b"<f" in piece else ():
                yield int(match[2]), _column_number(match[1]) - 1


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, (float, int)) and abs(cell) >= _EXACT_BELOW:
        return f"{cell:.16e}"
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell)
    if isinstance(cell, CellError):
        return cell.value
    return cell.isoformat() if isinstance(cell, date) else str(cell)


def _texts(cells: list[Any]) -> list[str]:
    """calamine gives a midnight as a date. Beside times of day it is written as one of them, as other formats do."""
    if any(isinstance(cell, datetime) for cell in cells):
        cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
    return list(map(_text, cells))


def _why_unopened(path: Path) -> str:
    try:
        with open_text(path) as (file, _):
            text = file.read(2**16).lstrip()
    except InputError:
        text = ""
    if not text or "\0" in text:
        return "cannot be opened as a workbook. Is it whole, and without a password?"
    if text.startswith(("<", "MIME-Version")):
        return f"is HTML or XML named {path.suffix}. Open it in a spreadsheet, and save it as .xlsx or CSV."
    return f"is text named {path.suffix}, and not a workbook. Name it .csv."


def _refuse_too_large(path: Path, sheet: str | None) -> None:
    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path.name} is over {MAX_WORKBOOK_BYTES // 1024**2} MiB. Save it as CSV or Parquet.")
    found = extents(path, sheet)
    area, cells = sum(extent.rows * extent.columns for extent in found), sum(extent.cells for extent in found)
    if area > max(_ANY_RECTANGLE, _CELLS_FOR_A_VALUE * cells):
        far = max(found, key=lambda extent: extent.rows * extent.columns - extent.cells)
        raise InputError(
            f"{path.name}, sheet '{far.sheet}': values reach row {far.rows:,} and column {column_letters(far.columns)}"
            ", but nearly all cells up to there are empty or repeated. Delete what lies far from the table, or save "
            "the table as CSV."
        )
    if area > _MAX_CELLS:
        raise InputError(f"{path.name} has over {_MAX_CELLS:,} cells. Save it as CSV or Parquet.")


def _rows(cells: CalamineSheet) -> Iterator[list[Any]]:
    """From the first row, and from the first column that holds a value."""
    return cells.iter_rows(preserve_errors=True)


@dataclass(frozen=True)
class _Sheet:
    cells: CalamineSheet
    rating: float
    header: list[str]
    header_row: int

    @classmethod
    def of(cls, cells: CalamineSheet, request: Request) -> "_Sheet":
        rows = [[*map(_text, row)] for row in islice(_rows(cells), ROWS_SEARCHED)]
        rating, index = rate_header(rows, request)
        return cls(cells, rating, rows[index] if rows else [], index + 1)

    def batches(self, origin: str, found: dict[str, int]) -> Iterator[tuple[RawTable, float]]:
        rows, first = islice(_rows(self.cells), self.header_row, None), self.header_row + 1
        while True:
            body = list(islice(rows, _BATCH_CELLS // len(self.header)))
            texts = {name: pa.array(_texts([row[at] for row in body]), pa.large_string()) for name, at in found.items()}
            table = without_empty_rows(RawTable.of(pa.table(texts), origin, self.header, first))
            first += len(body)
            yield table, min(first / self.cells.height, 1)
            if not body:
                return


def _refuse_half_converted(table: RawTable) -> None:
    """Refuse a column whose dates are dates up to the 12th of a month, and text after it.

    A spreadsheet that expects the other order of day and month swaps them where it can, and leaves the rest as text.
    """
    for name in table.data.column_names:
        if pa.types.is_floating(table.data[name].type):
            continue
        cells = table.data[name].cast(pa.large_string())
        found = {form: pc.index(pc.match_substring_regex(cells, p), True).as_py() for form, p in _DATE_FORMS.items()}
        if found["text"] >= 0 and found["converted"] >= 0 and found["past the 12th"] < 0:
            problem = (
                "the date is text, while those up to the 12th of a month are dates. A spreadsheet has probably "
                "swapped their day and month. Use the original export, or import the column as text."
            )
            raise table.error(name, found["text"], problem)


def _chosen_sheet(path: Path, request: Request) -> _Sheet:
    try:
        _refuse_too_large(path, request.sheet)
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if request.sheet is not None and request.sheet not in names:
                raise InputError(f"{path.name} has no sheet '{request.sheet}'.{suggestion(request.sheet, names)}")
            sheets = [
                _Sheet.of(book.get_sheet_by_name(name, load_merged_cells=False), request)
                for name in ([request.sheet] if request.sheet else names)
            ]
    except (CalamineError, OSError, BadZipFile, ParseError, EOFError, zlib.error, struct.error):
        raise InputError(f"{path.name} {_why_unopened(path)}") from None
    best = max(sheets, key=lambda sheet: sheet.rating)
    if not best.header:
        raise InputError(f"{path.name} is empty.")
    whole = int if request.columns else float
    if len(rivals := [sheet.cells.name for sheet in sheets if whole(sheet.rating) == whole(best.rating) > 0]) > 1:
        choice = f'Choose one: sheet = "{best.cells.name}".'
        raise InputError(f"{path.name} has this table on sheets {' and '.join(rivals)}. {choice}")
    return best


def read_workbook(path: Path, request: Request, numbers: Sequence[str] = ()) -> RawTable:
    sheet = _chosen_sheet(path, request)
    found, (_, left) = match_columns(sheet.header, request, path.name), sheet.cells.start or (0, 0)
    wanted = {left + position: name for name, position in found.items()}
    for row, position in unsaved_formulas(path, sheet.cells.name) if request.columns else ():
        if row > sheet.header_row and position in wanted:
            raise InputError(
                f"{path.name}, row {row}, column '{wanted[position]}': the formula has no saved value. "
                "Open the workbook in a spreadsheet, and save it again."
            )
    table = gather(partial(sheet.batches, path.name, found), request, numbers)
    if request.columns:
        _refuse_half_converted(table)
    return table
