"""The strata of a chart review, and the weights with which its rows stand for those that were not reviewed."""

from dataclasses import replace

import numpy as np

from detectors.core.arrays import Bools, Floats, Ints
from monitor.core.rows import PROXY, STRATUM, WORKSHEET, Rows

# A stratum with fewer reviews says nothing of how its rows vary, so it joins its neighbours.
_FEWEST = 2
# A worksheet of n rows covers the days from its first to its last, and this many times the mean gap beyond each.
# Chance leaves a longer gap 1 time in 1,000.
_GAPS = 7


def with_proxy(strata: Ints, rows: Rows) -> Ints:
    """Each stratum of scores divided three ways: the proxy says no, says yes, or is missing."""
    return np.asarray(3 * strata + np.nan_to_num(rows.extras.get(PROXY, 0.0), nan=2), np.intp)


def _usable(of_scores: Ints, rows: Rows, eligible: Bools, sampled: Bools) -> Ints:
    """The finest strata in all of which some rows were reviewed."""
    strata = with_proxy(of_scores, rows)
    for coarser in (3 * of_scores, 0 * of_scores):
        sizes, reviewed = (np.bincount(strata, part) for part in (eligible, sampled))
        thin = (reviewed < np.minimum(sizes, _FEWEST))[strata] & eligible
        strata = np.where(np.isin(coarser, coarser[thin]), coarser, strata)
    return strata


def _chances(rows: Rows, eligible: Bools, sampled: Bools, strata: Ints) -> tuple[Floats, Bools]:
    """Each reviewed row's chance of being on some worksheet, and the rows that any of them could have drawn."""
    place, sheets = np.cumsum(eligible), rows.extras[WORKSHEET]
    chances, covered = np.where(sampled, 1 / rows.weights, 0), np.zeros(len(rows), bool)
    for sheet in np.unique(sheets[sampled]):
        drawn = sampled & (sheets == sheet)
        first, last = place[drawn][[0, -1]]
        slack = _GAPS * max(last - first, rows.weights[drawn].sum() * (drawn.sum() < 2 * _GAPS)) / drawn.sum()
        within = (place >= first - slack) & (place <= last + slack)
        rates = np.bincount(strata, drawn) / np.maximum(np.bincount(strata, drawn * rows.weights), 1e-12)
        chances, covered = chances + rates[strata] * (within & ~drawn), covered | within
    return chances, covered


def weighted_for_review(rows: Rows, mature: Bools, of_scores: Ints) -> Rows:
    """Weights that add up to each stratum's size, however many worksheets there are, and however far each is filled."""
    eligible = mature & rows.has_score
    sampled = eligible & rows.has_label & (rows.weights != 1)
    strata = with_proxy(of_scores, rows)
    if sampled.any():
        strata = _usable(of_scores, rows, eligible & (sampled | ~rows.has_label), sampled)
        chances, covered = _chances(rows, eligible, sampled, strata)
        weights = sampled / np.maximum(chances, 1e-12)
        wanted = np.bincount(strata, eligible & covered & (sampled | ~rows.has_label))
        weights *= (wanted / np.maximum(np.bincount(strata, weights), 1e-12))[strata]
        rows = replace(rows, weights=np.where(sampled, weights, rows.weights))
    # Rows that stand only for themselves are strata apart, since all of them are known.
    return replace(rows, extras=rows.extras | {STRATUM: 2 * strata + (rows.weights == 1)})
