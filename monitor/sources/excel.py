"""Excel and OpenDocument workbooks. Cells become the text that a clean CSV would hold."""

import re
import zipfile
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError

from monitor.core.decoding import read_text
from monitor.core.errors import InputError, suggestion
from monitor.sources.header import ROWS_SEARCHED, rate_header
from monitor.sources.table import RawTable, Request, match_columns, without_empty_rows

MAX_WORKBOOK_BYTES = 200 * 1024**2
# A spreadsheet keeps 15 digits of a number.
_EXACT_BELOW = 1e15
# A formula whose saved value is empty text has the type "str".
_UNSAVED = re.compile(
    rb'<c (?=[^>]*\br="([A-Z]+)(\d+)")(?:(?![^>]*t="str")[^>]*>\s*<f\b[^<]*(?:</f>)?\s*(?:<v ?/>|<v></v>)?'
    rb"|[^>]*>\s*<f\b[^<]*(?:</f>)?)\s*</c>"
)


def _text(cell: Any) -> str:
    if isinstance(cell, int | float) and abs(cell) >= _EXACT_BELOW:
        return f"{cell:.16e}"
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell)
    if isinstance(cell, CellError):
        return cell.value
    return cell.isoformat() if isinstance(cell, date) else str(cell)


def _unsaved_formulas(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """The row number and the column's position of each formula with no value, which calamine gives as empty."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as book:
        parts = ["xl/workbook.xml", "xl/_rels/workbook.xml.rels"]
        if not set(parts) <= set(book.namelist()):
            return
        sheets, links = (ElementTree.fromstring(book.read(part)) for part in parts)
        entry = next(own for own in sheets.iterfind(".//{*}sheet") if own.get("name") == sheet)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(own.attrib["Target"] for own in links if own.get("Id") == link)
        cells = book.read(target[1:] if target.startswith("/") else f"xl/{target}")
    for match in _UNSAVED.finditer(cells) if b"<f" in cells else ():
        yield int(match[2]), sum((letter - 64) * 26**place for place, letter in enumerate(match[1][::-1])) - 1


def _why_unopened(path: Path) -> str:
    try:
        text = read_text(path).lstrip()
    except InputError:
        text = ""
    if not text or "\0" in text:
        return "cannot be opened as a workbook. Is it whole, and without a password?"
    if text.startswith(("<", "MIME-Version")):
        return f"is HTML or XML named {path.suffix}. Open it in a spreadsheet, and save it as .xlsx or CSV."
    return f"is text named {path.suffix}, and not a workbook. Name it .csv."


def read_workbook(path: Path, request: Request) -> RawTable:
    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path.name} is over {MAX_WORKBOOK_BYTES // 1024**2} MiB. Save it as CSV or Parquet.")
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if request.sheet is not None and request.sheet not in names:
                raise InputError(f"{path.name} has no sheet '{request.sheet}'.{suggestion(request.sheet, names)}")
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False, preserve_errors=True
                )
                for name in ([request.sheet] if request.sheet else names)
            }
    except (CalamineError, OSError):
        raise InputError(f"{path.name} {_why_unopened(path)}") from None
    ratings = {
        name: rate_header([[_text(cell) for cell in row] for row in rows[:ROWS_SEARCHED]], request)
        for name, rows in sheets.items()
    }
    best = max(ratings, key=lambda name: ratings[name][0])
    if not sheets[best]:
        raise InputError(f"{path.name} is empty.")
    whole = int if request.columns else float
    if len(rivals := [name for name in ratings if whole(ratings[name][0]) == whole(ratings[best][0]) > 0]) > 1:
        raise InputError(f'{path.name} has this table on sheets {" and ".join(rivals)}. Choose one: sheet = "{best}".')
    index = ratings[best][1]
    header, body = [_text(cell) for cell in sheets[best][index]], sheets[best][index + 1 :]
    found = match_columns(header, request, path.name)
    wanted = {position: name for name, position in found.items() if request.columns}
    for row, position in _unsaved_formulas(path, best):
        if row > index + 1 and position in wanted:
            raise InputError(
                f"{path.name}, row {row}, column '{wanted[position]}': the formula has no saved value. "
                "Open the workbook in a spreadsheet, and save it again."
            )
    columns = {name: pa.array([_text(row[at]) for row in body], pa.large_string()) for name, at in found.items()}
    return without_empty_rows(RawTable.of(pa.table(columns), path.name, header, index + 2))
