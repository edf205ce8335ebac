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
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from detectors.core.arrays import Floats, Ints, at_least, dense_ranks, tied_ranks
from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.encoding import Term, choose_terms
from detectors.core.finding import Check
from detectors.core.patients import Headcount, Patients
from detectors.data.base import too_few
from detectors.data.seasons import Calendar, Seasons

MATERIAL_CHANGE = 0.2
# Testing against half of the material change, not zero, keeps large windows from alerting on trivia.
MARGIN = 0.1
# At this size a correlation is known to 0.015, far inside the margin.
MAX_ROWS = 5000
# Below this many patients in a pair, or on the rare side of a two-valued column, the normal tail is not to be trusted.
_MIN_PAIRED = 30
_MAX_LEVELS = 3
# Pairs grow as the square of the terms. This many have 20,000, and cost about what their tests one by one do.
_MAX_TOGETHER = 200
# Enough to know a correlation to 0.03.
_ROWS_TO_CLUSTER = 1000
_MAX_PAIRS_SHOWN = 3


@dataclass(frozen=True)
class _Correlations:
    """Each pair's correlation and its variance; NaN where too few patients have both columns."""

    values: Floats
    variances: Floats
    patients: Headcount


def _centred_ranks(values: Floats, weights: Floats) -> Floats:
    """Weighted mid-ranks around zero; NaN where the value is missing or the column barely varies."""
    ranks = np.full(len(values), np.nan)
    present = np.isfinite(values)
    position = dense_ranks(values[present])
    mass = np.bincount(position, weights[present])
    if len(mass) > 1 and at_least(mass.sum() - mass.max(), _MIN_PAIRED):
        ranks[present] = ((np.cumsum(mass) - mass / 2) / mass.sum() - 0.5)[position]
    return ranks


def _within(ranks: Floats, people: Patients, pairs: tuple[Ints, ...]) -> Floats:
    """The correlations of some pairs of terms, and their variances."""
    # Every sum runs over the rows that hold both columns, so new gaps do not dilute a correlation.
    present = np.isfinite(ranks)
    ranks, roots = np.where(present, ranks, 0.0), np.sqrt(people.weights)
    squares = ranks**2
    if present.all():  # The same sums, without the products.
        mass, first, second = people.weights.sum(), *((side @ people.weights)[:, None] for side in (ranks, squares))
    else:
        weighted = present * people.weights
        mass, first, second = (side @ weighted.T for side in (present.astype(float), ranks, squares))
    ranks, squares = ranks * roots, squares * roots
    with np.errstate(divide="ignore", invalid="ignore"):
        means = first / mass
        spreads = second / mass - means**2
        scale = np.sqrt(spreads * spreads.T)
        values = (ranks @ ranks.T / mass - means * means.T) / scale
        fourth = squares @ squares.T / mass / scale**2
        paired = mass * people.effective / max(people.weights.sum(), 1.0)
        variances = np.maximum(fourth - values**2, 1.0) / paired
    usable = at_least(paired, _MIN_PAIRED) & (scale > 1e-9)
    return np.array([np.where(usable, matrix, np.nan)[pairs] for matrix in (values, variances)])


def _families(ranks: Floats) -> list[list[int]]:
    """Sets of terms of bounded size, which keep those that move together in the reference side by side."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    ranks = np.nan_to_num(ranks[:, :: max(ranks.shape[1] // _ROWS_TO_CLUSTER, 1)])
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True) + 1e-12
    distances = (1 - np.abs(ranks @ ranks.T)).round(4).clip(0)[np.triu_indices(len(ranks), 1)]
    order = leaves_list(linkage(distances, "average"))
    return [sorted(family.tolist()) for family in np.array_split(order, -(-len(order) // _MAX_TOGETHER))]


@dataclass(init=False, eq=False)
class CorrelationDrift:
    """The margin test on each pair's rank correlation.

    Columns map names to arrays. A categorical column enters as indicators of its commonest levels.
    """

    subject: str
    terms: list[Term]
    reference: _Correlations
    families: list[list[int]] | None = None
    """Among very many terms, those whose pairs are tested. None if all are."""

    def __init__(self, reference: Mapping[str, Any], patients: Any = None, *, subject: str = "correlations") -> None:
        self.subject = subject
        people = Patients.of(patients, len(next(iter(reference.values()))))
        self.terms = choose_terms(reference, people, max_levels=_MAX_LEVELS, drop_last=True)
        if len(self.terms) > _MAX_TOGETHER:
            self.families = _families(self._ranks(reference, people)[0])
        self.reference = self._correlate(reference, people)

    @cached_property
    def _blocks(self) -> list[tuple[Ints, tuple[Ints, ...]]]:
        """Each family's terms, and within it the places of every two from different columns."""
        owners = pd.factorize(np.array([term.column for term in self.terms], dtype=object))[0]
        families = [np.array(family, np.intp) for family in self.families or [list(range(len(self.terms)))]]
        return [(family, np.nonzero(owners[family, None] < owners[family])) for family in families]

    @cached_property
    def _pairs(self) -> Ints:
        """The two terms of each correlation."""
        return np.concatenate([family[np.array(pairs)] for family, pairs in self._blocks], axis=1)

    def _ranks(self, columns: Mapping[str, Any], patients: Any, among: Ints | None = None) -> tuple[Floats, Patients]:
        size = len(next(iter(columns.values())))
        people, rows = Patients.of(patients, size), np.arange(size) if among is None else among
        if len(rows) > MAX_ROWS:
            rows = rows[np.linspace(0, len(rows) - 1, MAX_ROWS).astype(np.intp)]
            people = Patients.of(None if people.codes is None else people.codes[rows], len(rows))
        elif among is not None:
            people = people[rows]
        sample = {name: column[rows] for name, column in columns.items()} if len(rows) < size else columns
        ranks = np.empty((len(self.terms), len(rows)))
        for index, term in enumerate(self.terms):
            ranks[index] = _centred_ranks(term.values(sample), people.weights)
        return ranks, people

    def _correlate(self, columns: Mapping[str, Any], patients: Any, among: Ints | None = None) -> _Correlations:
        ranks, people = self._ranks(columns, patients, among)
        each = [_within(ranks[block], people, pairs) for block, pairs in self._blocks]
        values, variances = np.concatenate(each, axis=1)
        return _Correlations(values, variances, Headcount.of(people))

    def seasons(self, reference: Mapping[str, Any], calendar: Calendar, patients: Patients) -> Seasons:
        """The ordinary variation of the correlations. Pass what the detector was fitted on."""

        # In a reference of a year or less, its months are also its seasons.
        known: dict[bytes, _Correlations] = {}

        def figures(period: Ints) -> tuple[Floats, Floats]:
            deviations, variances = np.full((2, period.max() + 1, len(self.reference.values)), np.nan)
            for number in np.flatnonzero(np.bincount(period)):
                if (key := np.packbits(rows := period == number).tobytes()) not in known:
                    known[key] = self._correlate(reference, patients, np.flatnonzero(rows))
                part = known[key]
                deviations[number] = part.values - self.reference.values
                variances[number] = part.variances + self.reference.variances
            return deviations, variances

        return Seasons.fit(calendar, figures, daily=False)

    def check(self, window: Mapping[str, Any], patients: Any = None, *, allowance: float = 0.0) -> Check:
        before, after = self.reference, self._correlate(window, patients)
        if refusal := too_few("multivariate", self.subject, before.patients, after.patients):
            return refusal
        usable = np.flatnonzero(np.isfinite(before.values + after.values))
        if not len(usable):
            reason = f"No two columns vary together in {max(_MIN_PAIRED, MIN_PATIENTS)} patients of both periods."
            return Check("multivariate", self.subject, reason)
        change = np.maximum(np.abs(after.values - before.values)[usable] - allowance, 0)
        standard_error = np.sqrt((before.variances + after.variances)[usable])
        p_values = np.minimum(1.0, 2 * len(usable) * ndtr(-(change - MARGIN) / standard_error))
        z, lesser = (change - MARGIN) / standard_error, (change < MATERIAL_CHANGE) | (p_values == 1)
        # Only the first few are shown, so only those that could be among them are ranked.
        few = np.flatnonzero(
            ~lesser | at_least(z, np.partition(z, -min(len(z), _MAX_PAIRS_SHOWN))[-min(len(z), _MAX_PAIRS_SHOWN)])
        )
        order = few[np.lexsort((tied_ranks(-z[few]), lesser[few]))]
        top = [order[0], *(i for i in order[1:_MAX_PAIRS_SHOWN] if p_values[i] < 0.05)]
        pairs: list[dict[str, Any]] = [
            {
                "columns": [self.terms[side[usable[i]]].column for side in self._pairs],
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
            p_change=min(1.0, 2 * len(usable) * float(ndtr(-(change / standard_error).max()))),
            material=bool(change[top[0]] >= MATERIAL_CHANGE),
            effect=float(abs(after.values - before.values)[usable[top[0]]]),
            threshold=MATERIAL_CHANGE + allowance,
            details={"pairs": pairs, "columns": list(dict.fromkeys(name for p in pairs for name in p["columns"]))},
        )
