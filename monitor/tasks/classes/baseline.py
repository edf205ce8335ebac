"""The reference of a model with several classes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from detectors.core.arrays import Floats, Ints
from detectors.core.estimate import Metric
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.several import (
    CLASS_METRICS,
    class_metrics,
)
from monitor.core.rows import Rows
from monitor.tasks.protocols import Traits
from monitor.tasks.views.baseline import View, ViewsBaseline, binary_rows


@dataclass(frozen=True)
class ClassBaseline(ViewsBaseline):
    ordered: bool
    kind: Literal["classes"] = "classes"

    @property
    def traits(self) -> Traits:
        noun = "cases in the second commonest class"
        if self.ordered:
            return Traits((*CLASS_METRICS, "mae"), self.harm_metrics, ("kappa", "mae", "accuracy", "macro_auroc"), noun)
        return Traits(CLASS_METRICS, self.harm_metrics, ("accuracy", "kappa", "macro_auroc", "log_loss"), noun)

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
