"""CSV and its relatives. A file is parsed a block at a time, and only the wanted columns are kept."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from monitor.core.decoding import open_text
from monitor.core.errors import InputError
from monitor.sources.files.gathering import ROWS_SEARCHED, gather, rate_header
from monitor.sources.table import RawTable, Request, match_columns, without_empty_rows

_DELIMITERS = ",;\t|"
_HEAD_CHARACTERS = 2**20
# An empty line costs the parser a whole row of cells, so a block is bounded in both ways.
_BLOCK_CHARACTERS, _BLOCK_CELLS = 2**20, 2**20
_MAX_ROW_CHARACTERS = 2**24
# A spreadsheet may save all of its 1,048,576 rows.
_MAX_EMPTY_ROWS = 1_100_000
_FOOTER_CHARACTERS = 1000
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
        if not pc.any(pc.greater_equal(pc.binary_length(column), data.num_columns)).as_py():
            continue
        wide = pc.greater_equal(pc.count_substring(column, delimiter), data.num_columns - 1)
        rows = pc.indices_nonzero(wide)
        for row in rows.filter(pc.match_substring_regex(column.take(rows), r"[\r\n]")).to_pylist():
            if _holds_rows([column[row].as_py() for column in data.columns], position, delimiter):
                found.append(row)
                break
    return found


def _line_ends(text: str) -> int:
    return max(text.count(end) if end in text else 0 for end in "\r\n")


def _read_block(text: TextIO, width: int) -> str:
    pieces, characters, lines = [], 0, 0
    while characters < _BLOCK_CHARACTERS and lines * width < _BLOCK_CELLS:
        if not (piece := text.read(min(_BLOCK_CELLS // width, _BLOCK_CHARACTERS))):
            break
        pieces.append(piece)
        characters, lines = characters + len(piece), lines + _line_ends(piece)
    return "".join(pieces)


class _Body:
    """The rows under a header, parsed in order."""

    def __init__(self, name: str, header: _Header, found: dict[str, int]) -> None:
        self._name, self._header, self._found = name, header, found
        self._width, self._next_row, self._filled = len(header.names), header.row + 1, 0
        # Wherever a block is cut, even inside quotation marks, this gives its last row too many fields.
        # The parser then hands that row back, to begin the next block.
        self._ending = 'x"' + header.delimiter * self._width

    def _error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self._name}, row {row}: {problem}")

    def _split(self, block: bytes, positions: Sequence[int]) -> tuple[pa.Table, list[Any]]:
        """These columns of the rows that have the header's width; and the other rows."""
        names, ragged = [str(index) for index in range(self._width)], []

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        data = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self._header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=[names[at] for at in positions],
                column_types=dict.fromkeys(names, pa.large_string()),
                check_utf8=False,
            ),
        )
        return data, ragged

    def _parse(self, text: str) -> tuple[RawTable, str]:
        """The whole rows of a block, and the start of the row that it cuts off."""
        block = (text + self._ending).encode("utf-8-sig")  # The parser drops a leading mark: this one, and no cell's.
        delimiter, first = self._header.delimiter, self._next_row
        data, (*ragged, cut) = self._split(block, list(self._found.values()))
        for row in ragged:
            if row.text.strip(f" \t\r{delimiter}"):
                raise self._error(
                    first + row.number - 1,
                    f"{row.actual_columns} field(s) where the header has {self._width}. Look for an unquoted "
                    f"{delimiter!r}, an unclosed quotation mark, a cut-off row, or a note or total under the table.",
                )
        rows = first + np.delete(np.arange(cut.number - 1), [row.number - 1 for row in ragged])
        rest = cut.text.removesuffix(self._ending)
        # With more lines than rows, some cell, perhaps of a column that is not wanted, holds several.
        spans_lines = '"' in text and _line_ends(text[: len(text) - len(rest)]) >= cut.number
        if spans_lines and (stray := _swallowing_rows(self._split(block, range(self._width))[0], delimiter)):
            problem = "a stray quotation mark takes in the rows after it."
            raise self._error(rows[min(stray)], f"{problem} Remove it, or export the file with its fields quoted.")
        table = RawTable.of(data.rename_columns(list(self._found)), self._name, self._header.names)
        table = without_empty_rows(replace(table, row=rows))
        self._next_row, self._filled = first + cut.number - 1, self._filled + len(table)
        if len(rest) > _MAX_ROW_CHARACTERS:
            raise self._error(self._next_row, "the row has over 16 MB. Look for an unclosed quotation mark.")
        # Some programs write an empty line or two after every row.
        if self._next_row - 3 * self._filled > _MAX_EMPTY_ROWS:
            raise InputError(f"{self._name} has over a million empty rows. Remove them.")
        return table, rest

    def batches(self, text: TextIO, size: int) -> Iterator[tuple[RawTable, float]]:
        """sqlcmd's rule above the rows and its count below are left out, and the count is checked."""
        text.seek(0)
        text.read(self._header.ends_at)
        waiting = text.readline(_HEAD_CHARACTERS).removeprefix("\ufeff")
        rule = re.match(rf"-+( *[{self._header.delimiter}] *-+)+ *(?=[\r\n])", waiting)
        waiting = waiting[rule.end() if rule else 0 :] + _read_block(text, self._width)
        read = text.buffer.tell()
        while following := _read_block(text, self._width):
            end = max(len(waiting) - _FOOTER_CHARACTERS, 0)
            end -= waiting.endswith("\r", 0, end)
            table, rest = self._parse(waiting[:end])
            waiting = rest + waiting[end:] + following
            yield table, read / size
            read = text.buffer.tell()
        waiting = waiting.rstrip("\r\n\x1a")
        footer = _SQLCMD_FOOTER.search(waiting, max(len(waiting) - _FOOTER_CHARACTERS, 0))
        table, rest = self._parse(waiting[: footer.start() if footer else None] + "\n")
        if rest:
            raise self._error(self._next_row, "a quotation mark is never closed.")
        if footer and (promised := int(footer[1])) != self._filled:
            counts = f"{self._filled:,} rows, but its last line counts {promised:,}"
            raise InputError(f"{self._name} has {counts}. Is it whole?")
        yield table, 1


def _read_ahead(batches: Iterator[tuple[RawTable, float]]) -> Iterator[tuple[RawTable, float]]:
    """Arrow frees the interpreter as it parses, so a thread reads one batch while the last is gathered."""
    with ThreadPoolExecutor(1) as reader:
        following = reader.submit(next, batches, None)
        while batch := following.result():
            following = reader.submit(next, batches, None)
            yield batch


def read_delimited(path: Path, request: Request, numbers: Sequence[str] = ()) -> RawTable:
    with open_text(path) as (text, size):
        if not (head := text.read(_HEAD_CHARACTERS)).strip():
            raise InputError(f"{path.name} is empty.")
        candidates = [_find_header(head, delimiter, request) for delimiter in _DELIMITERS]
        header = max(candidates, key=lambda candidate: candidate.rating)
        if not (found := match_columns(header.names, request, path.name)):
            raise InputError(
                f"{path.name} has no header with any of the columns {', '.join(request.columns[:5])} in its first "
                f"{ROWS_SEARCHED} rows, with fields divided by commas, semicolons, tabs or bars."
            )
        return gather(lambda: _read_ahead(_Body(path.name, header, found).batches(text, size)), request, numbers)
