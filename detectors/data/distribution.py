"""A sorted, weighted sample of numbers, and the familiar distances between two sets of shares."""

from functools import cached_property
from typing import Any

import numpy as np

from detectors.core.arrays import Bools, Floats, Ints
from detectors.core.patients import Patients

# Empty bins would make PSI infinite; this floor is the usual convention.
_SHARE_FLOOR = 1e-4


class Distribution:
    """The finite values of a column. `values` are sorted, and `patients` are those of `unsorted`."""

    def __init__(self, values: Any, patients: Any = None) -> None:
        numbers = np.asarray(values, float)
        people, finite = Patients.of(patients, len(numbers)), np.isfinite(numbers)
        self.unsorted = numbers = numbers if finite.all() else numbers[finite]
        self.patients = people[finite]
        self._order: Ints | None = None
        if people.codes is None:
            self.values, self._cumulative = np.sort(numbers), np.arange(len(numbers) + 1.0)
        else:
            self._order = np.argsort(numbers)  # Ties may come in any order: no figure is read within one.
            self.values, self._cumulative = numbers.take(self._order), np.zeros(len(numbers) + 1)
            np.cumsum(self.patients.weights.take(self._order), out=self._cumulative[1:])
        self._total = float(self._cumulative[-1]) or 1.0

    @cached_property
    def in_order(self) -> Patients:
        """The patient of each of `values`."""
        return self.patients if self._order is None else self.patients[self._order]

    def below(self, points: Any) -> Floats:
        return np.asarray(self._cumulative[self.values.searchsorted(points, "left")] / self._total)

    def up_to(self, points: Any) -> Floats:
        return np.asarray(self._cumulative[self.values.searchsorted(points, "right")] / self._total)

    def quantiles(self, levels: Any) -> Floats:
        # The tolerance keeps rounding in the running sum from choosing a neighbour.
        positions = self._cumulative[1:].searchsorted((np.asarray(levels) - 1e-9) * self._total)
        return np.asarray(self.values[np.minimum(positions, len(self.values) - 1)])

    def small_bins(self, edges: Floats) -> Bools:
        """Which of the bins around these edges hold 1 to 10 patients."""
        rows = np.diff(self.values.searchsorted(edges), prepend=0, append=len(self.values))
        if (rows[rows > 0] >= self.patients.ample_rows).all():
            return np.zeros(len(rows), bool)
        return self.in_order.small_groups(np.repeat(np.arange(len(rows)), rows), len(rows))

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
