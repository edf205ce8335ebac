"""Make the weights of reviewed rows add up to the rows that they stand for."""

from dataclasses import replace

import numpy as np

from detectors.core.arrays import Bools, Ints
from monitor.core.rows import Rows

# Weights are written with two decimals.
_ROUNDING = 0.01


def rebalanced(rows: Rows, mature: Bools, strata: Ints) -> Rows:
    """Each worksheet stands for all the rows unlabelled when it was drawn, so two, or half of one, do not add up."""
    eligible = mature & rows.has_score
    sampled = eligible & rows.has_label & (rows.weights != 1)
    if not sampled.any():
        return rows
    if np.ptp(rows.weights[sampled]) == 0:
        strata = np.zeros_like(strata)
    wanted = np.bincount(strata, eligible & (sampled | ~rows.has_label))
    factors = (wanted / np.maximum(np.bincount(strata, rows.weights * sampled), 1e-12))[strata]
    if np.abs(factors[sampled] - 1).max() <= _ROUNDING:
        return rows
    return replace(rows, weights=rows.weights * np.where(sampled, factors, 1))
