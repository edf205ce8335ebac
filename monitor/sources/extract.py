"""A span's rows, gathered piece by piece. Past a limit, a sample of whole patients stands for them.

The sample depends on hashes alone, so it is the same in any order of reading, on one machine or on many.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from monitor.core.rows import Rows, scramble

_SALT = np.uint64(0x5EED)


def halvings(total: float, limit: int) -> int:
    """How often a span's patients must be halved to fit the limit."""
    return math.ceil(math.log2(total / limit)) if total > limit else 0


def _thinned(rows: Rows, times: int) -> Rows:
    if not times:
        return rows
    return rows[
        scramble((rows.content if rows.patient is None else rows.patient) ^ _SALT) >> np.uint64(64 - times) == 0
    ]


@dataclass(frozen=True)
class Extract:
    rows: Rows
    total: int
    after_event: int
    checksum: int
    halved: int = 0

    @classmethod
    def of(cls, rows: Rows, halved: int = 0) -> "Extract":
        return cls(_thinned(rows, halved), len(rows), int(rows.after_event.sum()), rows.checksum, halved)

    @classmethod
    def gather(cls, pieces: Iterable["Extract"], limit: int) -> "Extract":
        """There must be a piece, if only an empty one."""
        parts, total, after_event, checksum, halved = list[Rows](), 0, 0, 0, 0
        for piece in pieces:
            total, after_event, checksum = (
                total + piece.total,
                after_event + piece.after_event,
                (checksum + piece.checksum) % 2**64,
            )
            if (needed := max(halvings(total, limit), piece.halved)) > halved:
                parts, halved = [_thinned(part, needed) for part in parts], needed
            parts.append(_thinned(piece.rows, halved))
        return cls(
            Rows.concat([part for part in parts if len(part)] or parts[:1]), total, after_event, checksum, halved
        )

    @property
    def share(self) -> float:
        return 0.5**self.halved
