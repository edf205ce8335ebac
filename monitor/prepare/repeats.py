"""Rows that repeat an earlier row's key, and how many of them chance explains."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Bools
from monitor.core.rows import ACTED_ON, BLANK, TREATED, Rows, hash_texts, hashable, mix, scramble

_SHUFFLES = 5
# A chance count is even at most half of the time, so a run this long has odds of one in a billion.
_RUN = 30


@dataclass(frozen=True)
class Repeats:
    repeated: Bools
    """The row has the key of an earlier one."""
    copied: Bools
    """It is repeated, in a stretch of time in which every key comes a multiple of two or of three times."""
    by_chance: float
    """The share of rows that would be repeated if the same values had come at other times."""


def _keys(rows: Rows, id_column: str | None) -> Array:
    if id_column is None:
        return rows.content
    identifiers = rows.extras[id_column]
    return np.where(pd.isna(identifiers), rows.content, hash_texts(identifiers))


def _in_copied_stretch(keys: Array, time: Array) -> Bools:
    _, first, group, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    order, copied = np.argsort(time[first], kind="stable"), np.zeros(len(counts), bool)
    for copies in (2, 3):
        whole = counts[order] % copies == 0
        run = np.cumsum(~whole)
        copied[order] |= whole & (np.bincount(run, whole)[run] >= _RUN)
    return copied[group]


def _by_chance(rows: Rows) -> float:
    values = np.zeros(len(rows), np.uint64)
    extras = {key: own for key, own in rows.extras.items() if key not in (TREATED, ACTED_ON, BLANK)}
    for column in (rows.scores, *(rows.groups | rows.features | extras).values()):
        values = mix(values, hashable(column))
    values, times, rng = np.sort(values), scramble(rows.time.view(np.uint64)), np.random.default_rng(0)
    distinct = [len(pd.unique(mix(times, rng.permutation(values)))) for _ in range(_SHUFFLES)]
    return 1 - float(np.mean(distinct)) / len(rows)


def find_repeats(rows: Rows, id_column: str | None) -> Repeats:
    """The key is the row's id or, without one, all that was known when it was scored. Labels are no part of it."""
    keys = _keys(rows, id_column)
    repeated = pd.Index(keys).duplicated()
    if not repeated.any():
        return Repeats(repeated, repeated, 0.0)
    anonymous = id_column is None and rows.patient is None
    return Repeats(repeated, repeated & _in_copied_stretch(keys, rows.time), _by_chance(rows) if anonymous else 0.0)
