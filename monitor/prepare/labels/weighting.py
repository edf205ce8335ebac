"""Which rows were treated, and the weights with which untreated rows represent all."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Bools, Floats, Ints
from detectors.core.disclosure import is_small
from detectors.core.segment import level_key
from monitor.core.rows import TREATED, UNTREATED_WEIGHT, Rows
from monitor.prepare.parsing.words import is_yes_or_no, with_synonyms
from monitor.sources.table import NOT_A_VALUE

_NO_TREATMENT = ("no", "none", "untreated", "not treated", "no treatment", "not given")
# Beyond this, a handful of patients would decide every figure.
_MAX_WEIGHT = 20.0


def names_the_untreated(keys: Collection[str]) -> bool:
    """Whether a column with these values shows by itself who was not treated."""
    return is_yes_or_no(list(keys)) or not with_synonyms(_NO_TREATMENT).isdisjoint(keys)


def treated_by_level(levels: pd.Categorical, untreated: Sequence[str]) -> Bools:
    """An empty cell is untreated, and so is each level that says so."""
    keys = with_synonyms(untreated or _NO_TREATMENT) | NOT_A_VALUE
    return np.asarray(np.array([*(level_key(name) not in keys for name in levels.categories), False])[levels.codes])


def treated_by_time(start: Array, event: Array, horizon: np.timedelta64 | None) -> tuple[Bools, Bools]:
    """The rows that count as treated, and those that treatment accompanied or followed. Times are from the prediction.

    Treatment from the event on cannot have prevented it. With a horizon, a row scored before the treatment is
    still judged: leaving it out would select rows by their future, and keep only those whose event came first.
    """
    in_time = ~np.isnat(start) & ~(event <= start)
    if horizon is None:
        return in_time, in_time
    return start <= np.timedelta64(0, "us"), in_time & (start <= horizon)


def score_bands(scores: Floats) -> Ints:
    """Rows with like scores, for a model without a threshold: fifths of one score, or the highest of several."""
    if scores.ndim == 2:
        return np.asarray(np.nan_to_num(scores).argmax(axis=1))
    known = scores[np.isfinite(scores)]
    return np.digitize(scores, np.quantile(known, [0.2, 0.4, 0.6, 0.8]) if len(known) else [])


def weighted_for_treatment(rows: Rows, mature: Bools, strata: Ints) -> Rows:
    """Weight each untreated row by 1 over its stratum's share of untreated rows.

    Treatment takes away mostly high scores. Unweighted, the rest would show a lower recall and AUROC for that alone.
    A few treated patients stay in, or their outcomes could be had by subtraction.
    """
    if is_small(rows.patients[(rows.extras[TREATED] == 1) & rows.has_label].count):
        rows = replace(rows, extras=rows.extras | {TREATED: np.zeros_like(rows.extras[TREATED])})
    eligible, untreated = mature & rows.has_score, rows.extras[TREATED] == 0
    factors = np.bincount(strata, eligible) / np.maximum(np.bincount(strata, eligible & untreated), 1)
    return replace(rows, extras=rows.extras | {UNTREATED_WEIGHT: np.clip(factors, 1, _MAX_WEIGHT)[strata]})
