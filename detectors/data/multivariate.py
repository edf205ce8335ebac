"""A changed dependence between columns: every pair's rank correlation, tested against a margin.

Each period is ranked on its own, so a column that only shifts or rescales is left to the one-column detectors.

>>> import numpy as np
>>> from detectors import judge
>>> rng = np.random.default_rng(0)
>>> def sample(r):
...     a, b = rng.multivariate_normal([0, 0], [[1, r], [r, 1]], 2000).T
...     return {"weight": a, "height": b, "age": rng.normal(size=2000)}
>>> finding, = judge([CorrelationDrift(sample(0.6)).check(sample(0.0))])
>>> finding.status, finding.details["columns"]
('alert', ['weight', 'height'])
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from detectors.core.arrays import Floats
from detectors.core.finding import Check
from detectors.core.patients import MIN_PATIENTS, Patients
from detectors.data.base import too_few

MATERIAL_CHANGE = 0.2
# Testing against half of the material change, not zero, keeps large windows from alerting on trivia.
MARGIN = 0.1
# At this size a correlation is known to 0.015, far inside the margin.
MAX_ROWS = 5000
# Below this many patients in a pair, or on the rare side of a two-valued column, the normal tail is not to be trusted.
_MIN_PAIRED = 30
_MAX_LEVELS = 3
_MAX_PAIRS_SHOWN = 3


@dataclass(frozen=True)
class _Correlations:
    values: Floats
    variances: Floats
    patients: Patients


def _is_numeric(column: Any) -> bool:
    return not isinstance(column, pd.Categorical) and np.asarray(column).dtype.kind in "fiub"


def _centred_ranks(values: Floats, weights: Floats) -> Floats:
    """Weighted mid-ranks around zero; NaN where the value is missing or the column barely varies."""
    ranks = np.full(len(values), np.nan)
    present = np.isfinite(values)
    _, position = np.unique(values[present], return_inverse=True)
    mass = np.bincount(position, weights[present])
    if len(mass) > 1 and mass.sum() - mass.max() >= _MIN_PAIRED:
        ranks[present] = ((np.cumsum(mass) - mass / 2) / mass.sum() - 0.5)[position]
    return ranks


class CorrelationDrift:
    """Columns map names to arrays. A categorical column enters as indicators of its commonest levels."""

    def __init__(self, reference: Mapping[str, Any], patients: Any = None, *, subject: str = "correlations") -> None:
        self.subject = subject
        self._terms: list[tuple[str, Any]] = []
        for name, column in reference.items():
            if _is_numeric(column):
                self._terms.append((name, None))
                continue
            counts = pd.Series(column).value_counts().sort_index().sort_values(ascending=False, kind="stable")
            levels = counts[counts > 0].index
            self._terms += [(name, level) for level in levels[: min(_MAX_LEVELS, len(levels) - 1)]]
        owners = pd.factorize(np.array([name for name, _ in self._terms], dtype=object))[0]
        self._pairs = np.nonzero(owners[:, None] < owners)
        self.reference = self._correlate(reference, patients)

    def _correlate(self, columns: Mapping[str, Any], patients: Any) -> _Correlations:
        size = len(next(iter(columns.values())))
        rows = np.unique(np.linspace(0, size - 1, min(size, MAX_ROWS)).astype(np.intp))
        people = Patients.of(patients, size)
        if size > MAX_ROWS:
            people = Patients.of(None if people.codes is None else people.codes[rows], len(rows))
        ranks = np.empty((len(self._terms), len(rows)))
        for index, (name, level) in enumerate(self._terms):
            if level is None:
                values = np.asarray(columns[name], float)[rows]
            else:
                column = columns[name] if isinstance(columns[name], pd.Categorical) else pd.Categorical(columns[name])
                codes = column.codes[rows]
                code = column.categories.get_loc(level) if level in column.categories else -1
                values = np.where(codes < 0, np.nan, codes == code)
            ranks[index] = _centred_ranks(values, people.weights)
        # Every sum runs over the rows that hold both columns, so new gaps do not dilute a correlation.
        present, ranks = np.isfinite(ranks).astype(float), np.nan_to_num(ranks)
        weighted, squares = present * people.weights, ranks**2
        mass = weighted @ present.T
        with np.errstate(divide="ignore", invalid="ignore"):
            means = (ranks @ weighted.T) / mass
            spreads = (squares @ weighted.T) / mass - means**2
            scale = np.sqrt(spreads * spreads.T)
            values = (((ranks * people.weights) @ ranks.T) / mass - means * means.T) / scale
            fourth = ((squares * people.weights) @ squares.T) / mass / scale**2
            paired = mass * people.effective / max(people.weights.sum(), 1.0)
            variances = np.maximum(fourth - values**2, 1.0) / paired
        usable = (paired >= _MIN_PAIRED) & (scale > 1e-9)
        return _Correlations(np.where(usable, values, np.nan)[self._pairs], variances[self._pairs], people)

    def check(self, window: Mapping[str, Any], patients: Any = None) -> Check:
        before, after = self.reference, self._correlate(window, patients)
        if refusal := too_few("multivariate", self.subject, before.patients, after.patients):
            return refusal
        usable = np.flatnonzero(np.isfinite(before.values + after.values))
        if not len(usable):
            reason = f"No two columns vary together in {max(_MIN_PAIRED, MIN_PATIENTS)} patients of both periods."
            return Check("multivariate", self.subject, reason)
        change = np.abs(after.values - before.values)[usable]
        error = np.sqrt((before.variances + after.variances)[usable])
        p_values = np.minimum(1.0, 2 * len(usable) * ndtr(-(change - MARGIN) / error))
        order = np.lexsort(((MARGIN - change) / error, (change < MATERIAL_CHANGE) | (p_values == 1)))
        top = [order[0], *(i for i in order[1:_MAX_PAIRS_SHOWN] if p_values[i] < 0.05)]
        pairs: list[dict[str, Any]] = [
            {
                "columns": [self._terms[side[usable[i]]][0] for side in self._pairs],
                "reference": round(float(before.values[usable[i]]), 2),
                "window": round(float(after.values[usable[i]]), 2),
            }
            for i in top
        ]
        described = "; ".join(
            f"{' and '.join(pair['columns'])}, from {pair['reference']:.2f} to {pair['window']:.2f}" for pair in pairs
        )
        return Check(
            "multivariate",
            self.subject,
            f"Largest change in rank correlation: {described}.",
            p=float(p_values[top[0]]),
            p_change=min(1.0, 2 * len(usable) * float(ndtr(-(change / error).max()))),
            material=bool(change[top[0]] >= MATERIAL_CHANGE),
            effect=float(change[top[0]]),
            threshold=MATERIAL_CHANGE,
            details={"pairs": pairs, "columns": list(dict.fromkeys(name for p in pairs for name in p["columns"]))},
        )
