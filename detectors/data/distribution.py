"""A sorted, weighted sample of numbers, and the familiar distances between two sets of shares."""

from functools import lru_cache
from typing import Any

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.patients import Patients

# Empty bins would make PSI infinite; this floor is the usual convention.
_SHARE_FLOOR = 1e-4


@lru_cache(maxsize=4)
def _even_steps(size: int) -> Floats:
    """Complete columns of one window share this."""
    return np.arange(size + 1) / max(size, 1)


class Distribution:
    """The finite values of a column. `cumulative[i]` is the weight of the i smallest, out of 1."""

    def __init__(self, values: Any, patients: Any = None) -> None:
        numbers = np.asarray(values, float)
        people = Patients.of(patients, len(numbers))
        if people.codes is None:
            ordered = np.sort(numbers)
            self.values = ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]
            self.patients = Patients(len(self.values))
            self.cumulative: Floats = _even_steps(len(self.values))
        else:
            order = np.argsort(numbers)
            order = order[np.isfinite(numbers[order])]
            self.values, self.patients = numbers[order], people[order]
            running = np.concatenate([[0.0], np.cumsum(self.patients.weights)])
            self.cumulative = running / (running[-1] or 1.0)

    def below(self, points: Any) -> Floats:
        return np.asarray(self.cumulative[self.values.searchsorted(points, "left")])

    def up_to(self, points: Any) -> Floats:
        return np.asarray(self.cumulative[self.values.searchsorted(points, "right")])

    def quantiles(self, levels: Any) -> Floats:
        # The tolerance keeps rounding in the running sum from choosing a neighbour.
        positions = self.cumulative[1:].searchsorted(np.asarray(levels) - 1e-9)
        return np.asarray(self.values[np.minimum(positions, len(self.values) - 1)])

    def patients_in_bins(self, edges: Floats) -> Floats:
        cuts = np.concatenate([[0], self.values.searchsorted(edges), [len(self.values)]])
        counts = np.diff(cuts)
        if self.patients.codes is not None:
            counts = self.patients.count_by(np.repeat(np.arange(len(counts)), counts), len(counts))
        return counts.astype(float)

    def shares_in_bins(self, edges: Floats) -> Floats:
        return np.diff(np.concatenate([[0.0], self.below(edges), [1.0]]))


def rounded(value: float) -> float:
    """Three significant figures: a summary, not any one patient's measurement."""
    return float(f"{value:.3g}")


def familiar_distances(before: Any, after: Any) -> dict[str, float]:
    """PSI and Jensen-Shannon distance (base 2) of two sets of shares. They are shown, and decide nothing."""
    p, q = np.maximum(before, _SHARE_FLOOR), np.maximum(after, _SHARE_FLOOR)
    middle = (p + q) / 2
    divergence = (p @ np.log2(p / middle) + q @ np.log2(q / middle)) / 2
    return {"psi": round(float((q - p) @ np.log(q / p)), 4), "jensen_shannon": round(max(divergence, 0) ** 0.5, 4)}
