"""Rows that repeat an earlier row's key, and how many of them chance explains."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import xlog1py

from detectors.core.arrays import Array, Bools, Ints
from monitor.core.rows import ACTED_ON, BLANK, TREATED, Rows, hash_texts, hashable, mix
from monitor.sources.extract import COPIES, COPY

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


def _in_copied_stretch(keys: Array, time: Array, copies: Ints | None) -> Bools:
    """`copies` says how often each row's key comes, where these rows hold only some of them."""
    _, first, group, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    counts = counts if copies is None else copies[first].astype(np.intp)
    order, copied = np.argsort(time[first], kind="stable"), np.zeros(len(counts), bool)
    for loads in (2, 3):
        whole = counts[order] % loads == 0
        run = np.cumsum(~whole)
        copied[order] |= whole & (np.bincount(run, whole)[run] >= _RUN)
    return copied[group]


def _by_chance(rows: Rows, scale: float) -> float:
    """The expected share of repeats if the values were shuffled among the times, with `scale` rows for each one."""
    values = np.zeros(len(rows), np.uint64)
    extras = [column for key, column in rows.extras.items() if key not in (TREATED, ACTED_ON, BLANK, COPIES, COPY)]
    for column in (rows.scores, *(rows.groups | rows.features).values(), *extras):
        values = mix(values, hashable(column))
    (of_value, n_values), (of_time, n_times) = (
        np.unique(scale * pd.Series(keys).value_counts(), return_counts=True) for keys in (values, rows.time)
    )
    # The hypergeometric chance that a time gets none of a value: a product, with each factor taken as the middle one.
    total, fewer, more = scale * len(rows), np.minimum.outer(of_value, of_time), np.maximum.outer(of_value, of_time)
    log_absent = xlog1py(fewer, -np.minimum(more / (total - (fewer - 1) / 2), 1))
    return max(0.0, float(1 + n_values @ np.expm1(log_absent) @ n_times / total))


def find_repeats(rows: Rows, id_column: str | None, share: float) -> Repeats:
    """The key is the row's id or, without one, all that was known when it was scored. Labels are no part of it.

    The rows are a `share` of their span. Where that sample parts identical rows, the repeats are still the span's.
    """
    keys, copies = _keys(rows, id_column), rows.extras.get(COPIES)
    repeated = pd.Index(keys).duplicated() if copies is None else rows.extras[COPY] > 0
    if not repeated.any():
        return Repeats(repeated, repeated, 0.0)
    anonymous = id_column is None and rows.patient is None
    by_chance = _by_chance(rows, 1 if copies is None else 1 / share) if anonymous else 0.0
    return Repeats(repeated, repeated & _in_copied_stretch(keys, rows.time, copies), by_chance)
