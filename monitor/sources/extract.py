"""A span's rows, gathered piece by piece. Past a limit, a sample represents them.

The sample is of whole patients or, if most rows are identical and name none, of each kind of row. It depends on hashes
and counts alone, so it is the same in any order of reading, on one machine or on many.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Ints
from detectors.core.disclosure import MIN_PATIENTS
from monitor.core.rows import Rows, hash_texts, hashable, mix, scramble

_SALT = np.uint64(0x5EED)
# Up to this share of copies, release 0.2 sampled identical rows together, and stores hold those samples' digests.
_MOSTLY = 0.9
# Keys of `extras` in a sample from `Copies`: the span's rows with this content, and the row's place among them.
COPIES, COPY = "(copies)", "(copy)"


def halvings(total: float, limit: int) -> int:
    """How often a span's patients must be halved to fit the limit."""
    return math.ceil(math.log2(total / limit)) if total > limit else 0


def _patients(rows: Rows) -> Array:
    return rows.content if rows.patient is None else rows.patient


def _thinned(rows: Rows, times: int) -> Rows:
    return rows[scramble(_patients(rows) ^ _SALT) >> np.uint64(64 - times) == 0] if times else rows


@dataclass(frozen=True)
class Extract:
    rows: Rows
    total: int
    after_event: int
    patients_after_event: frozenset[int]
    """Up to 11 from each piece: enough to tell whether they are few."""
    checksum: int
    halved: int = 0

    @classmethod
    def of(cls, rows: Rows, halved: int = 0) -> "Extract":
        late = _patients(rows)[rows.after_event]
        some = frozenset(pd.unique(late)[:MIN_PATIENTS].tolist())
        return cls(_thinned(rows, halved), len(rows), len(late), some, rows.checksum, halved)

    @classmethod
    def gather(cls, pieces: Iterable["Extract"], limit: int) -> "Extract":
        """There must be a piece, if only an empty one."""
        parts, total, after_event, late, checksum, halved = list[Rows](), 0, 0, frozenset[int](), 0, 0
        for piece in pieces:
            total, checksum = total + piece.total, (checksum + piece.checksum) % 2**64
            after_event, late = after_event + piece.after_event, late | piece.patients_after_event
            if (needed := max(halvings(total, limit), piece.halved)) > halved:
                parts, halved = [_thinned(part, needed) for part in parts], needed
            parts.append(_thinned(piece.rows, halved))
        rows = Rows.concat([part for part in parts if len(part)] or parts[:1])
        return cls(rows, total, after_event, late, checksum, halved)

    @property
    def share(self) -> float:
        return 0.5**self.halved

    @property
    def mostly_copies(self) -> bool:
        """Whether the sample took identical rows for a few large patients. It must then be drawn from `Copies`."""
        if not self.halved or self.rows.patient is not None:
            return False
        rows = self.rows[~self.rows.after_event]
        return not rows or bool(pd.Index(mix(rows.content, rows.labels)).duplicated().mean() > _MOSTLY)


def _distinct(rows: Rows, counts: Ints) -> tuple[Rows, Ints]:
    """One of each set of rows that differ in nothing, in order of hash, and the sum of the set's counts."""
    levels = [column for column in (rows.features | rows.groups).values() if isinstance(column, pd.Categorical)]
    spellings = [hash_texts(np.array([*column.categories, None], object))[column.codes] for column in levels]
    outcomes = rows.labels, rows.weights, rows.after_event.astype(float), *map(hashable, rows.extras.values())
    hashes = reduce(mix, [*spellings, *outcomes], rows.content)
    _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
    return rows[first], np.bincount(kind, counts).astype(np.int64)


@dataclass(frozen=True)
class Copies:
    """A piece of a span as its distinct rows, and how often each comes."""

    rows: Rows
    counts: Ints
    totals: Extract
    """Of the piece, without its rows."""

    @classmethod
    def of(cls, rows: Rows) -> "Copies":
        totals = replace(Extract.of(rows), rows=rows[np.zeros(0, np.intp)])
        return cls(*_distinct(rows, np.ones(len(rows), np.int64)), totals)

    @classmethod
    def gather(cls, pieces: Iterable["Copies"], limit: int) -> Extract:
        """A systematic sample: every nth of the rows with one content, from a start that its hash decides.

        Each row has the same chance, whatever its outcome, and outcomes do not decide how many of a content are kept.
        """
        first = next(pieces := iter(pieces))
        rows, counts, totals = first.rows, first.counts, [first.totals]
        for piece in pieces:
            totals.append(piece.totals)
            rows, counts = _distinct(Rows.concat([rows, piece.rows]), np.concatenate([counts, piece.counts]))
        extract = Extract.gather(totals, limit)
        step, by_content = 2**extract.halved, pd.Series(counts).groupby(rows.content)
        # Each distinct row's copies take the next places among those of its content.
        ends, copies = by_content.cumsum().to_numpy(), by_content.transform("sum").to_numpy()
        starts, offsets = ends - counts, (scramble(rows.content ^ _SALT) % np.uint64(step)).astype(np.int64)
        firsts = starts + (offsets - starts) % step
        kind = np.repeat(np.arange(len(rows)), (ends - firsts + step - 1) // step)
        places = firsts[kind] + step * (np.arange(len(kind)) - kind.searchsorted(kind))
        sample = rows[kind]
        return replace(extract, rows=replace(sample, extras=sample.extras | {COPIES: copies[kind], COPY: places}))
