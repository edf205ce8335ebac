"""Excel and OpenDocument workbooks. Cells become the text that a clean CSV would hold."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from monitor.core.decoding import open_text
from monitor.core.errors import InputError, suggestion
from monitor.sources.files.gathering import gather
from monitor.sources.files.header import ROWS_SEARCHED, rate_header
from monitor.sources.files.sheets import column_letters, extents, unsaved_formulas
from monitor.sources.table import RawTable, Request, match_columns, without_empty_rows

MAX_WORKBOOK_BYTES = 200 * 1024**2
# calamine holds 32 bytes for each cell of the rectangle around a sheet's values, empty or not.
_MAX_CELLS, _ANY_RECTANGLE, _CELLS_FOR_A_VALUE = 50_000_000, 4_000_000, 20
_BATCH_CELLS = 200_000
# A spreadsheet keeps 15 digits of a number.
_EXACT_BELOW = 1e15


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
    area, cells = sum(own.rows * own.columns for own in found), sum(own.cells for own in found)
    if area > max(_ANY_RECTANGLE, _CELLS_FOR_A_VALUE * cells):
        far = max(found, key=lambda own: own.rows * own.columns - own.cells)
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
            texts = {name: pa.array([_text(row[at]) for row in body], pa.large_string()) for name, at in found.items()}
            table = without_empty_rows(RawTable.of(pa.table(texts), origin, self.header, first))
            first += len(body)
            yield table, min(first / self.cells.height, 1)
            if not body:
                return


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
    except (CalamineError, OSError, BadZipFile, ParseError, EOFError, zlib.error):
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
    return gather(partial(sheet.batches, path.name, found), request, numbers)
