"""The reference of a model with several classes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from detectors.core.arrays import Floats, Ints
from detectors.core.disclosure import MIN_PATIENTS, is_small
from detectors.core.estimate import Metric
from detectors.performance.several import (
    CLASS_METRICS,
    class_metrics,
)
from monitor.core.rows import Rows
from monitor.tasks.protocols import Traits
from monitor.tasks.views.baseline import View, ViewsBaseline, binary_rows

_MOST_CLASSES = 12


@dataclass(frozen=True)
class ClassBaseline(ViewsBaseline):
    ordered: bool
    kind: Literal["classes"] = "classes"

    @property
    def traits(self) -> Traits:
        noun = "cases in the second commonest class"
        if self.ordered:
            return Traits((*CLASS_METRICS, "mae"), self.tested, ("kappa", "mae", "accuracy", "macro_auroc"), noun)
        return Traits(CLASS_METRICS, self.tested, ("accuracy", "kappa", "macro_auroc", "log_loss"), noun)

    def _counts(self, rows: Rows) -> Ints:
        return rows.patients.count_by(rows.labels.astype(np.intp), len(self.names))

    def views(self, reference: Rows) -> list[View]:
        """Each class or, for ordered ones, each cut between neighbours; the most even cut speaks for the model."""
        counts, numbers = self._counts(reference), range(len(self.names))
        if self.ordered:
            middle = 1 + int(np.abs(np.cumsum(counts)[:-1] - counts.sum() / 2).argmin())
            return [View(f"{self.names[cut]} or above", tuple(numbers[cut:]), cut == middle) for cut in numbers[1:]]
        rare = tuple(number for number in numbers if counts[number] < MIN_PATIENTS)
        return [
            *(View(self.names[number], (number,)) for number in numbers if number not in rare),
            *([View("the rare classes", rare)] if rare else []),
            *([View("the most likely class", overall=True)] if self.probabilities else []),
        ]

    def seen(self, view: View, rows: Rows) -> Rows:
        if view.columns:
            holds, scores = np.isin(rows.labels, view.columns), rows.scores[:, view.columns].sum(axis=1)
        else:
            holds, scores = rows.labels == rows.scores.argmax(axis=1), rows.scores.max(axis=1)
        return binary_rows(rows, np.where(rows.has_label, holds, np.nan), scores)

    def metrics_of(self, rows: Rows, scores: Floats, *, probabilities: bool) -> dict[str, Metric]:
        classes = rows.labels.astype(np.intp)
        return class_metrics(
            classes, scores, rows.weights, rows.patients, ordered=self.ordered, probabilities=probabilities
        )

    def support(self, rows: Rows) -> int:
        return int(np.sort(self._counts(rows))[-2])

    def confusion(self, rows: Rows) -> dict[str, dict[str, float | None]]:
        """Of the commonest classes. Small cells are withheld, and the next smallest too until they hide 11 patients."""
        counts, size = self._counts(rows), len(self.names)
        shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
        cell = rows.labels.astype(np.intp) * size + rows.scores.argmax(axis=1)
        patients = rows.patients.count_by(cell, size * size).reshape(size, size)
        weights, table = np.bincount(cell, rows.weights, size * size).reshape(size, size), {}
        for true in shown[counts[shown] >= MIN_PATIENTS]:
            hidden = (patients[true] < MIN_PATIENTS) | ~np.isin(np.arange(size), shown)
            if is_small(int(patients[true, hidden].sum())):
                hidden[np.where(hidden, np.inf, patients[true]).argmin()] = True
            shares = weights[true] / weights[true].sum()
            table[self.names[true]] = {
                self.names[own]: None if hidden[own] else round(float(shares[own]), 2) for own in shown
            }
        return table
