"""A span's rows, gathered piece by piece. Past a limit, a sample of whole patients stands for them.

The sample depends on hashes alone, so it is the same in any order of reading, on one machine or on many.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from detectors.core.arrays import Array
from detectors.core.patients import MIN_PATIENTS
from monitor.core.rows import Rows, scramble

_SALT = np.uint64(0x5EED)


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
