"""Excel and OpenDocument workbooks. Cells become the text that a clean CSV would hold."""

from datetime import date
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from monitor.core.errors import InputError, suggestion
from monitor.sources.header import ROWS_SEARCHED, rate_header
from monitor.sources.table import RawTable, Request, match_columns, without_empty_rows

MAX_WORKBOOK_BYTES = 200 * 1024**2


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else repr(cell)
    return cell.isoformat() if isinstance(cell, date) else str(cell)


def read_workbook(path: Path, request: Request) -> RawTable:
    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(f"{path.name} is over {MAX_WORKBOOK_BYTES // 1024**2} MiB. Save it as CSV or Parquet.")
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if request.sheet is not None and request.sheet not in names:
                raise InputError(f"{path.name} has no sheet '{request.sheet}'.{suggestion(request.sheet, names)}")
            sheets = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in ([request.sheet] if request.sheet else names)
            }
    except (CalamineError, OSError):
        raise InputError(f"{path.name} cannot be opened as a workbook. Is it whole, and without a password?") from None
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
    columns = {
        name: pa.array([_text(row[position]) for row in body], pa.large_string())
        for name, position in match_columns(header, request, path.name).items()
    }
    return without_empty_rows(RawTable.of(pa.table(columns), path.name, header, index + 2))
