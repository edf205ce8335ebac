"""Rank the features behind a change: those that moved the scores, and those whose link with the outcome changed.

The rankings are leads for a person to follow up. They decide nothing, so they spend none of the error budget.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Floats
from detectors.core.outcomes import Outcomes
from detectors.performance.calibration import Curve

_MAX_LEVELS = 8


@dataclass(frozen=True)
class Driver:
    feature: str
    case_mix: float
    """How far this feature's shift moved the mean log-odds of the score."""
    relationship: float
    """The change in what it adds to the score, in log-odds per SD."""
    z: float
    """That change over its standard error."""


def _encode(before: Mapping[str, Any], after: Mapping[str, Any]) -> tuple[list[str], Floats, Floats]:
    """Standardised columns and level indicators, with gaps at the reference mean."""
    owners, pairs = [], []
    for name, column in before.items():
        old, new = pd.Series(column), pd.Series(after[name])
        if pd.api.types.is_numeric_dtype(old):
            terms = [(old.to_numpy(float), new.to_numpy(float))]
        else:
            levels = old.value_counts().index[:_MAX_LEVELS]
            terms = [((old == level).to_numpy(float), (new == level).to_numpy(float)) for level in levels]
        for first, second in terms:
            if np.isfinite(first).any() and (spread := np.nanstd(first)) > 0:
                owners.append(name)
                pairs.append([np.nan_to_num((side - np.nanmean(first)) / spread) for side in (first, second)])
    if not pairs:
        return [], np.empty((0, 0)), np.empty((0, 0))
    return owners, np.stack([pair[0] for pair in pairs]).T, np.stack([pair[1] for pair in pairs]).T


def _added_effects(terms: Floats, outcomes: Outcomes, curve: Curve) -> tuple[Floats, Floats]:
    """Each term's one-step coefficient when added to the reference curve with a free intercept, and its variance."""
    risks = curve.risks(outcomes.logits)
    information = risks * (1 - risks)
    residuals = outcomes.labels - risks
    residuals = residuals - information * residuals.sum() / information.sum()
    centred = terms - information @ terms / information.sum()
    precision = np.maximum(information @ centred**2, 1.0)
    variances = [max(outcomes.patients.variance_of_sum(column * residuals), 1.0) for column in centred.T]
    return residuals @ centred / precision, np.array(variances) / precision**2


def rank_drivers(
    curve: Curve, reference: Outcomes, before: Mapping[str, Any], outcomes: Outcomes, after: Mapping[str, Any]
) -> list[Driver]:
    """Most changed relationship first. `before` and `after` hold the features of the two sets of outcomes."""
    owners, old, new = _encode(before, after)
    if not owners:
        return []
    ridge = np.eye(len(owners)) * 1e-3 * len(old)
    pull = np.linalg.solve(old.T @ old + ridge, old.T @ (reference.logits - reference.logits.mean()))
    moved = pull * new.mean(axis=0)
    (then, then_variance), (now, now_variance) = (
        _added_effects(old, reference, curve),
        _added_effects(new, outcomes, curve),
    )
    z = (now - then) / np.sqrt(then_variance + now_variance)
    drivers = []
    for name in dict.fromkeys(owners):
        terms = np.flatnonzero(np.array(owners) == name)
        top = terms[np.abs(z[terms]).argmax()]
        drivers.append(Driver(name, float(moved[terms].sum()), float((now - then)[top]), float(z[top])))
    return sorted(drivers, key=lambda driver: -abs(driver.z))
