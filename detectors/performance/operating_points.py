"""What a model's flags come to at each of several thresholds.

>>> outcomes = Outcomes.of([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
>>> [point["recall"].value for point in operating_points(outcomes, [0.3, 0.5], risks=True)]
[1.0, 0.5]
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools, Floats
from detectors.core.estimate import Estimate, Metric, Undefined, clopper_pearson, wald
from detectors.core.outcomes import Outcomes

POINT_METRICS = ("flag_rate", "recall", "specificity", "precision", "npv", "number_needed_to_evaluate", "net_benefit")


@dataclass(frozen=True)
class _Cells:
    """Rows by their band of scores and their label. Every metric is a ratio of their sums, so one pass serves all."""

    rows: Floats
    weights: Floats
    products: Floats
    """The sums of products of the patients' weights in each pair of cells, from which any ratio's variance follows."""
    patients: int
    unnamed: float
    plain: bool
    """Every row is a patient, of equal weight."""

    @classmethod
    def of(cls, outcomes: Outcomes, edges: Floats) -> "_Cells":
        size, weights, patients = 2 * len(edges) + 2, outcomes.weights, outcomes.patients
        cell = 2 * edges.searchsorted(outcomes.scores, "right") + outcomes.events
        if patients.codes is None:
            products = np.diag(np.bincount(cell, weights**2, size).astype(float))
        else:
            owner = pd.factorize(patients.codes)[0]
            each = np.bincount(owner * size + cell, weights, (owner.max() + 1) * size).reshape(-1, size).astype(float)
            products = each.T @ each
        rows, totals = (np.bincount(cell, mass, size).astype(float) for mass in (None, weights))
        plain = patients.codes is None and bool(weights.min() == weights.max())
        return cls(rows, totals, products, patients.count, patients.unnamed, plain)

    def ratio(self, values: Floats, among: Bools) -> tuple[float, float]:
        """The weighted mean of the cells' values, and its cluster-robust variance."""
        total = self.weights @ among
        mean = float(self.weights @ (values * among) / total)
        terms = (values - mean) * among / total
        return mean, max(float(terms @ self.products @ terms), 0.0) * self.unnamed * self.patients / max(
            self.patients - 1, 1
        )

    def share(self, holds: Bools, among: Bools, otherwise: str) -> Metric:
        """With Korn and Graubard's interval, as every share has."""
        if not (rows := float(self.rows @ among)):
            return Undefined(otherwise)
        share, variance = self.ratio(holds.astype(float), among)
        if self.plain:
            return clopper_pearson(share, rows / self.unnamed)
        if not self.rows @ (among & holds) or not self.rows @ (among & ~holds):
            size = float((self.weights @ among) ** 2 / (among @ self.products @ among))
            return clopper_pearson(round(share), size / self.unnamed)
        return clopper_pearson(share, min(rows, share * (1 - share) / variance) if variance else rows)


def _reciprocal(precision: Metric) -> Metric:
    if not isinstance(precision, Estimate) or not precision.value:
        return Undefined("no flagged patient had the event")
    bounds = precision.bounds
    return Estimate(1 / precision.value, lambda tail: (1 / bounds(tail)[1], 1 / bounds(tail)[0]))


def operating_points(outcomes: Outcomes, thresholds: Sequence[float], *, risks: bool) -> list[dict[str, Metric]]:
    """The metrics at each threshold. Net benefit (Vickers and Elkin 2006) takes `risks`."""
    edges = np.unique(thresholds)
    cells, (band, label) = _Cells.of(outcomes, edges), np.divmod(np.arange(2 * len(edges) + 2), 2)
    events, everyone = label == 1, np.ones(len(band), bool)

    def at(threshold: float) -> dict[str, Metric]:
        flags = band > edges.searchsorted(threshold)
        precision = cells.share(events, flags, "the model flagged nobody")
        benefit: Metric = Undefined("the model gives no probabilities")
        if risks:
            gains = np.where(flags, np.where(events, 1.0, -threshold / (1 - threshold)), 0.0)
            benefit = wald(*cells.ratio(gains, everyone), max(cells.patients - 1, 1))
        return {
            "flag_rate": cells.share(flags, everyone, "there are no labelled rows"),
            "recall": cells.share(flags, events, "there were no events"),
            "specificity": cells.share(~flags, ~events, "every case had the event"),
            "precision": precision,
            "npv": cells.share(~events, ~flags, "the model flagged everybody"),
            "number_needed_to_evaluate": _reciprocal(precision),
            "net_benefit": benefit,
        }

    return list(map(at, thresholds))
