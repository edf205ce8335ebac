"""Whether rows without identifiers look like several of each patient.

A patient's rows are alike and close in time, so the table of months against cells of similar rows varies more than
chance allows. Seasons do that too, but mostly by shifting columns, which is left out of Pearson's chi-square here.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from detectors.core.arrays import Floats, Ints
from detectors.core.estimate import excess_deviate

# By the number of columns.
_BINS = {1: 10, 2: 8, 3: 5, 4: 4}
_ROWS_A_CELL = 3
_MATERIAL = 1.1
# As a normal deviate, for one-sided 0.005.
CLEAR_SIGN = 2.58
# Large shifts spill into the rest of the table, but by less than this share of their own chi-square.
_SPILL = 0.2


def _normal_scores(bins: Ints) -> Floats:
    counts = np.bincount(bins)
    return np.asarray(ndtri((np.cumsum(counts) - counts / 2) / len(bins))[bins])


def sign_of_repeats(columns: Sequence[Floats], months: Ints) -> float:
    """The sign as a normal deviate. Of the numbers that describe each row, the first few complete ones are used."""
    columns = [column for column in columns if np.isfinite(column).mean() > 0.95][: max(_BINS)]
    if not columns:
        return 0.0
    complete = np.isfinite(columns).all(axis=0)
    columns, month = [column[complete] for column in columns], np.unique(months[complete], return_inverse=True)[1]
    periods = int(month.max()) + 1
    size = max(1, min(_BINS[len(columns)], int(round((len(month) / periods / _ROWS_A_CELL) ** (1 / len(columns)), 9))))
    bins = [np.quantile(column, np.arange(1, size) / size).searchsorted(column) for column in columns]
    _, first, cell = np.unique(np.ravel_multi_index(bins, [size] * len(bins)), return_index=True, return_inverse=True)
    if (freedom := (len(first) - 1 - len(columns)) * (periods - 1)) <= 0:
        return 0.0
    table = np.bincount(cell * periods + month, minlength=len(first) * periods).reshape(-1, periods)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / len(cell)
    residuals = (table - expected) / np.sqrt(expected)
    shifts = (
        np.array([np.ones(len(first)), *(_normal_scores(binned)[first] for binned in bins)]) * table.sum(axis=1) ** 0.5
    ).T
    rest = float(np.sum((residuals - shifts @ np.linalg.lstsq(shifts, residuals)[0]) ** 2))
    beyond_spill = rest - freedom > _SPILL * (np.sum(residuals**2) - rest)
    deviate = excess_deviate(rest, freedom)
    return deviate if beyond_spill and rest > _MATERIAL * freedom else min(deviate, 0.0)
