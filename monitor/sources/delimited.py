"""CSV and its relatives. Every cell is read as text; types come later, a whole column at a time."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from monitor.core.decoding import read_text
from monitor.core.errors import InputError
from monitor.sources.header import ROWS_SEARCHED, rate_header
from monitor.sources.table import RawTable, Request, match_columns, without_empty_rows

_DELIMITERS = ",;\t|"
_HEAD_CHARACTERS = 2**20
_BLOCK_BYTES = 2**24
_SQLCMD_FOOTER = re.compile(r"[\r\n]\((\d+) rows? affected\)\s*(Completion time: .*)?\Z")


@dataclass(frozen=True)
class _Header:
    rating: float
    delimiter: str
    names: list[str]
    row: int
    ends_at: int


def _find_header(head: str, delimiter: str, request: Request) -> _Header:
    lines = io.StringIO(head, newline="").readlines()
    reader, rows, ends = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t"), [], []
    try:
        for row in reader:
            rows.append(row)
            ends.append(reader.line_num)
            if len(rows) == ROWS_SEARCHED:
                break
    except csv.Error:
        pass  # The rows so far are enough to judge this delimiter by.
    rating, index = rate_header(rows, request)
    if not rows:
        return _Header(0, delimiter, [], 1, 0)
    return _Header(rating, delimiter, rows[index], index + 1, sum(map(len, lines[: ends[index]])))


def _without_sqlcmd(body: str, delimiter: str) -> tuple[str, int | None]:
    """The rows without sqlcmd's rule above them and its count below; and that count."""
    rule = re.match(rf"-+( *[{delimiter}] *-+)+ *(?=[\r\n])", body)
    footer = _SQLCMD_FOOTER.search(body, max(len(body) - 200, 0))
    rows = body[rule.end() if rule else 0 : footer.start() if footer else None]
    return rows, int(footer[1]) if footer else None


def _shape(cell: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", cell.strip()))


def _holds_rows(cells: list[str], position: int, delimiter: str) -> bool:
    """Whether a cell of several lines, without its quotation marks, makes whole rows that resemble each other."""
    record = [cell if at == position else re.sub(f"[{delimiter}\r\n]", " ", cell) for at, cell in enumerate(cells)]
    first, *later = ([*map(_shape, line.split(delimiter))] for line in re.split(r"[\r\n]+", delimiter.join(record)))
    others = [at for at in range(len(cells)) if at != position]
    return len(first) == len(cells) and any(
        len(line) == len(cells) and 2 * sum(first[at] == line[at] for at in others) >= len(others) for line in later
    )


def _swallowing_rows(data: pa.Table, delimiter: str) -> list[int]:
    """For each column, the first row in which a stray quotation mark has taken in the rows after it."""
    found = []
    for position, column in enumerate(data.columns):
        wide = pc.greater_equal(pc.count_substring(column, delimiter), data.num_columns - 1)
        for row in pc.indices_nonzero(pc.and_(wide, pc.match_substring_regex(column, r"[\r\n]"))).to_pylist():
            if _holds_rows([own[row].as_py() for own in data.columns], position, delimiter):
                found.append(row)
                break
    return found


def read_delimited(path: Path, request: Request) -> RawTable:
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{path.name} is empty.")
    candidates = [_find_header(text[:_HEAD_CHARACTERS], delimiter, request) for delimiter in _DELIMITERS]
    header = max(candidates, key=lambda candidate: candidate.rating)
    found = match_columns(header.names, request, path.name)
    if not found:
        raise InputError(
            f"{path.name} has no header with any of the columns {', '.join(request.columns[:5])} in its first "
            f"{ROWS_SEARCHED} rows, with fields divided by commas, semicolons, tabs or bars."
        )
    names = [str(index) for index in range(len(header.names))]
    # A last row of our own shows whether a quotation mark was left open and swallowed the rows after it.
    sentinel = header.delimiter.join(["end"] * len(names))
    body, promised = _without_sqlcmd(text[header.ends_at :].rstrip("\r\n\x1a"), header.delimiter)
    ragged: list[Any] = []

    def on_ragged(row: Any) -> str:
        ragged.append(row)
        return "error" if row.text.strip(f" \t\r{header.delimiter}") else "skip"

    def parse(columns: list[str]) -> pa.Table:
        ragged.clear()
        return pyarrow.csv.read_csv(
            pa.py_buffer(f"{body}\n{sentinel}\n".encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=columns,
                column_types=dict.fromkeys(names, pa.large_string()),
            ),
        )

    try:
        data = parse([names[index] for index in found.values()]).rename_columns(list(found))
    except pa.ArrowInvalid:
        if not ragged:
            raise InputError(f"{path.name} has a row of over 16 MB. Look for an unclosed quotation mark.") from None
        raise InputError(
            f"{path.name}, row {header.row + ragged[-1].number}: {ragged[-1].actual_columns} field(s) where the "
            f"header has {len(names)}. Look for an unquoted {header.delimiter!r}, an unclosed quotation mark, "
            "a cut-off row, or a note or total under the table."
        ) from None
    if not data.num_rows or data.column(0)[-1].as_py() != "end":
        raise InputError(f"{path.name}, row {header.row + data.num_rows}: a quotation mark is never closed.")
    table = RawTable.of(data.slice(0, data.num_rows - 1), path.name, header.names, header.row + 1)
    for skipped in ragged:
        table.row[table.row >= header.row + skipped.number] += 1
    # With more lines than rows, some cell, perhaps of a column that is not wanted, holds several.
    spans_lines = '"' in body and max(body.count("\n"), body.count("\r")) >= len(table) + len(ragged)
    if spans_lines and (rows := _swallowing_rows(parse(names), header.delimiter)):
        raise InputError(
            f"{path.name}, row {table.row[min(rows)]}: a stray quotation mark takes in the rows after it. "
            "Remove it, or export the file with its fields quoted."
        )
    table = without_empty_rows(table)
    if promised is not None and promised != len(table):
        raise InputError(f"{path.name} has {len(table):,} rows, but its last line counts {promised:,}. Is it whole?")
    return table
