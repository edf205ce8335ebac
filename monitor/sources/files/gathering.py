"""What text files and workbooks share: finding the header, and gathering batches of cells into a compact table."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.sources.table import NOT_A_VALUE, RawTable, Request, header_key

ROWS_SEARCHED = 50
MAX_MEMORY_BYTES = 4 * 1024**3
# What typing a table takes: for each row; for each cell of text; and in copies of the column that is being typed.
_ROW_BYTES, _CELL_BYTES, _COPIES = 150, 8, 3
# Numbers that can be read with this decimal mark only.
_PROOF = {
    mark: rf"(^\D*0?|\d{{4}}|[{other}]\d{{3}})[{mark}]\d|[{mark}](\d{{1,2}}|\d{{4,}})($|%| )"
    for mark, other in (".,", ",.")
}
_NO_NUMBER = pa.array(sorted({form(text) for text in NOT_A_VALUE for form in (str.lower, str.upper, str.title)}))
_ENOUGH_TO_JUDGE = 2000
_MAX_GROWTH = 256
_WORTH_RELEASING = 2**25

Batches = Callable[[], Iterator[tuple[RawTable, float]]]
"""Reads a file from its start: at least one batch, each with the share of the file that has been read."""


def rate_header(rows: Sequence[Sequence[str]], request: Request) -> tuple[float, int]:
    """How good the best header among these rows is, and its position."""
    wanted = {header_key(name) for name in request.columns}
    widths = [sum(1 for cell in row if cell.strip()) for row in rows]

    def rating(index: int) -> float:
        row = rows[index]
        names = sum(1 for cell in row if re.search(r"[^\W\d_]", cell))
        # With no name to go by, the header is the first row that is as full as the data and holds mostly words.
        full = widths[index] > 1 and widths[index] >= 0.8 * max(widths) and names >= widths[index] / 2
        regular = sum(len(later) == len(row) for later in rows[index:]) >= sum(map(bool, rows[index:])) / 2
        return len(wanted & {header_key(cell) for cell in row}) + (1 - 1 / len(row) if full and regular else 0)

    best = max(range(len(rows)), key=rating, default=0)
    return (rating(best) if rows else 0), best


def plain_numbers(texts: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The cells as floats, if each is missing or is a number as a program writes it."""
    try:
        return pc.if_else(pc.is_in(texts, _NO_NUMBER), None, texts).cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def proves(mark: str, texts: pa.ChunkedArray) -> bool:
    """Whether some cell shows that this is the decimal mark. The first few nearly always settle it."""
    return any(
        pc.any(pc.match_substring(part, mark)).as_py() and pc.any(pc.match_substring_regex(part, _PROOF[mark])).as_py()
        for part in (texts[:_ENOUGH_TO_JUDGE], texts[_ENOUGH_TO_JUDGE:])
    )


@dataclass
class _Numbers:
    """A column of plain numbers, in one array that NumPy later uses without a copy."""

    values: Floats = field(default_factory=lambda: np.empty(0))
    size: int = 0
    has_point: bool = False

    def add(self, texts: pa.ChunkedArray, share: float) -> bool:
        """False if the cells' text is needed, as it is for 1.234 until a value shows what the point means."""
        if not self.has_point and pc.any(pc.match_substring(texts, ".")).as_py():
            if not proves(".", texts):
                return False
            self.has_point = True
        if (numbers := plain_numbers(texts)) is None:
            return False
        start, self.size = self.size, self.size + len(numbers)
        if self.size > len(self.values):
            # Room for the whole file. Growing by steps would leave holes in memory; room that is not used takes none.
            values = np.empty(int(self.size * min(1.25 / share, _MAX_GROWTH)))
            values[:start], self.values = self.values[:start], values
        self.values[start : self.size] = numbers.to_numpy()
        return True

    @property
    def cost(self) -> int:
        return self.size * self.values.itemsize

    def column(self) -> pa.Array:
        return pa.array(self.values[: self.size])


@dataclass
class _Texts:
    """A column of text. If its first cells repeat, each value is held once."""

    chunks: list[pa.Array] = field(default_factory=list)
    repeats: bool = False
    cost: int = 0

    def add(self, texts: pa.ChunkedArray) -> None:
        if not self.chunks:
            first = texts[:_ENOUGH_TO_JUDGE]
            self.repeats = len(pc.unique(first)) < len(first) / 4
        held = texts.dictionary_encode() if self.repeats else texts
        self.chunks += held.chunks if len(texts) else []
        self.cost += _CELL_BYTES * len(texts) + held.nbytes

    def column(self) -> pa.Array:
        column = pa.chunked_array(self.chunks, None if self.chunks else pa.large_string()).combine_chunks()
        few = self.repeats and len(column.dictionary) <= np.iinfo(np.int8).max
        return column.cast(pa.dictionary(pa.int8(), pa.large_string())) if few else column


def _refuse_too_large(name: str, cost: int, share: float) -> None:
    """A file that is plainly heading past the limit is refused early."""
    if cost > MAX_MEMORY_BYTES or (cost > MAX_MEMORY_BYTES / 16 and cost > 2 * MAX_MEMORY_BYTES * share):
        raise InputError(
            f"The columns to be read from {name} would take more than {MAX_MEMORY_BYTES // 1024**3} GiB of memory. "
            "Use Parquet, which is read a window at a time."
        )


def gather(batches: Batches, request: Request, numbers: Sequence[str] = ()) -> RawTable:
    """One table. Those of `numbers` that are plainly so become floats as they arrive, and all else stays text.

    The first of them to have a decimal point stays text too, as evidence of how the file writes its other numbers.
    """
    typed, texts = {name: _Numbers() for name in numbers}, defaultdict[str, _Texts](_Texts)
    rows, late, size, has_evidence = [], list[str](), 0, False

    def add_texts(batch: RawTable, names: Iterable[str], share: float) -> None:
        for name in names:
            texts[name].add(batch.data[name])
        cost = sum(column.cost for column in typed.values()) + sum(column.cost for column in texts.values())
        # A table that is read with all of its columns is only looked over, and its batches are joined.
        copies = (_COPIES if request.columns else 1) * max((column.cost for column in texts.values()), default=0)
        _refuse_too_large(batch.origins[0], cost + copies + _ROW_BYTES * size, share)
        if cost > _WORTH_RELEASING:  # What is kept lies among what is freed, and would pin it.
            pa.default_memory_pool().release_unused()

    for batch, share in batches():
        names = batch.data.column_names
        for name in [name for name in typed if name in names]:
            plain = typed[name].add(batch.data[name], share)
            if not plain or (typed[name].has_point and not has_evidence):
                del typed[name]
                has_evidence |= plain
                late += [name] if size else []
        rows.append(batch.row)
        size += len(batch)
        add_texts(batch, [name for name in names if name not in typed and name not in late], share)
    # These columns had been plain for some batches, whose text is gone.
    for batch, _ in batches() if late else ():
        add_texts(batch, late, 1)
    data = pa.table({name: (typed.get(name) or texts.pop(name)).column() for name in names})
    if data.nbytes > _WORTH_RELEASING:
        pa.default_memory_pool().release_unused()
    return replace(batch, data=data, origin=np.zeros(size, np.int32), row=np.concatenate(rows))
