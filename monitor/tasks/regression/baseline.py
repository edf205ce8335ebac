"""The reference of a model that predicts a quantity: the error that goes with each prediction."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from detectors.concept.cases import Cases
from detectors.core.arrays import Floats
from detectors.core.disclosure import enough
from detectors.core.estimate import Metric
from detectors.performance.curves import quantity_points
from detectors.performance.degradation import Degradation, HarmLimits
from detectors.performance.quantity import QUANTITY_METRICS, ErrorCurve, Quantities, quantity_metrics
from monitor.core.record import Curves
from monitor.core.rows import Rows
from monitor.tasks.protocols import Baseline, Breakdown, Series, Traits


def quantities_of(rows: Rows, scores: Floats | None = None) -> Quantities:
    return Quantities(rows.labels, rows.scores if scores is None else scores, rows.patients, rows.weights)


@dataclass(frozen=True)
class QuantityBaseline(Baseline):
    curve: ErrorCurve | None = None
    kind: Literal["quantity"] = "quantity"

    @property
    def traits(self) -> Traits:
        return Traits(
            QUANTITY_METRICS, [("bias", None), ("mae", None)], ("mae", "bias", "rmse"), "pairs of labelled patients"
        )

    def metrics(self, rows: Rows, scored: Rows | None = None) -> dict[str, Metric]:
        return quantity_metrics(quantities_of(rows))

    def support(self, rows: Rows) -> int:
        """Half of the patients, as if the outcome were split at its median."""
        return rows.patients.count // 2 if len(rows) and np.ptp(rows.labels) else 0

    def breakdown(self, rows: Rows) -> Breakdown:
        return Breakdown(curves=Curves(calibration=quantity_points(quantities_of(rows))))

    def series(self, rows: Rows) -> list[Series]:
        return [Series("score", rows.scores), Series("label", rows.labels)]

    def within(self, reference: Rows) -> "QuantityBaseline":
        return QuantityBaseline(ErrorCurve(quantities_of(reference)) if enough(reference.patients.count) else None)

    def streams(self, rows: Rows) -> dict[str, Cases]:
        return self.curve.streams(quantities_of(rows)) if self.curve else {}

    def degradations(self, rows: Rows, limits: HarmLimits) -> list[Degradation]:
        return self.curve.degradations(quantities_of(rows), limits) if self.curve else []
