"""The reference of a model with several labels."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.estimate import Metric
from detectors.performance.several import (
    LABEL_METRICS,
    label_metrics,
)
from monitor.core.rows import Rows
from monitor.tasks.protocols import Traits
from monitor.tasks.views.baseline import View, ViewsBaseline, binary_rows


def _all_labels(rows: Rows) -> Rows:
    owners, columns = np.nonzero(np.isfinite(rows.labels))
    patient = np.arange(len(rows), dtype=np.uint64) if rows.patient is None else rows.patient
    flat = replace(rows, labels=rows.weights, scores=rows.weights, patient=patient, features={}, groups={}, extras={})
    return binary_rows(flat[owners], rows.labels[owners, columns], rows.scores[owners, columns])


@dataclass(frozen=True)
class LabelBaseline(ViewsBaseline):
    kind: Literal["labels"] = "labels"

    @property
    def traits(self) -> Traits:
        first = LABEL_METRICS if self.probabilities else ("micro_f1", "macro_auroc")
        return Traits(LABEL_METRICS, self.tested, first, "events of a typical label", self.threshold)

    def seen(self, view: View, rows: Rows) -> Rows:
        if view.stacked:
            return _all_labels(rows)
        return binary_rows(rows, rows.labels[:, view.columns[0]], rows.scores[:, view.columns[0]])

    def metrics_of(self, rows: Rows, scores: Floats, *, probabilities: bool) -> dict[str, Metric]:
        return label_metrics(
            rows.labels, scores, self.threshold, rows.weights, rows.patients, probabilities=probabilities
        )

    def support(self, rows: Rows) -> int:
        sides = np.fmin(rows.labels, 2).T.astype(np.int8, order="C")  # Unknown labels are a third side.
        rarer = [rows.patients.count_by(side, 3)[:2].min() for side in sides]
        return max(int(np.median(rarer)), int(any(rarer)))
