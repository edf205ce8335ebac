"""A predicted quantity, such as a length of stay in days."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from detectors.concept.cases import Cases
from detectors.core.arrays import Floats
from detectors.core.disclosure import enough
from detectors.core.estimate import Metric
from detectors.paired.difference import Difference, paired_mean
from detectors.paired.mcnemar import McNemar, mcnemar
from detectors.performance.curves import quantity_points
from detectors.performance.degradation import Degradation, HarmLimits
from detectors.performance.metrics import ScoreType
from detectors.performance.quantity import QUANTITY_METRICS, ErrorCurve, Quantities, quantity_metrics, quantity_slope
from monitor.config.checks import Limit
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import Recalibration, ScoringSettings
from monitor.core.errors import InputError
from monitor.core.record import Curves
from monitor.core.rows import Rows
from monitor.prepare.parsing.codebook import Cells
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.correction import own_scores
from monitor.tasks.protocols import Baseline, Breakdown, Series, Task, Traits, Unsuited
from monitor.updates.levels import Link
from monitor.updates.strategy import (
    Candidate,
    Complexity,
    Declined,
    Fitted,
    Learner,
    LossStrategy,
    Prediction,
    UpdateStrategy,
    corrections,
)

# The reference of a model that predicts a quantity: the error that goes with each prediction.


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

    def breakdown(self, rows: Rows, apart: Sequence[float] = ()) -> Breakdown:
        return Breakdown(curves=Curves(calibration=quantity_points(quantities_of(rows))))

    def series(self, rows: Rows) -> list[Series]:
        return [Series("score", rows.scores), Series("label", rows.labels)]

    def within(self, reference: Rows) -> "QuantityBaseline":
        return QuantityBaseline(ErrorCurve(quantities_of(reference)) if enough(reference.patients.count) else None)

    def streams(self, rows: Rows) -> dict[str, Cases]:
        return self.curve.streams(quantities_of(rows)) if self.curve else {}

    def degradations(self, rows: Rows, limits: HarmLimits) -> list[Degradation]:
        return self.curve.degradations(quantities_of(rows), limits) if self.curve else []

    def slope(self, rows: Rows) -> Metric | None:
        return quantity_slope(quantities_of(rows))


# Updates for a model that predicts a quantity, chosen by squared error.


def _corrected(outputs: Outputs, complexity: Complexity, rows: Rows) -> Fitted:
    shares = rows.weights / rows.weights.sum()
    scores = own_scores(rows)
    centred, slope = scores - shares @ scores, 1.0
    if complexity == Complexity.SLOPE:
        slope = float(shares @ (centred * rows.labels)) / (float(shares @ centred**2) or np.inf)
        if slope <= 0:
            raise Declined("the predictions no longer rise with the outcome")
    intercept, slope = (float(f"{value:.6g}") for value in (shares @ (rows.labels - slope * scores), slope))
    return Fitted.correcting(outputs, Recalibration(intercept=intercept, slope=slope))


class QuantityStrategy(LossStrategy):
    criterion = "mean squared error"

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs

    def deployed(self, rows: Rows, scores: Floats | None = None) -> Prediction:
        return Prediction(rows.scores if scores is None else scores, None, "points")

    def recalibrations(self, degradations: Sequence[Degradation]) -> list[Candidate]:
        return corrections(lambda complexity: partial(_corrected, self.outputs, complexity))

    def losses(self, rows: Rows, prediction: Prediction) -> Floats:
        return (prediction.scores - rows.labels) ** 2

    def link(self, rows: Rows) -> Link:
        return Link(unit=float(np.std(rows.labels - rows.scores)) or 1.0)

    def discordance(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, McNemar]:
        """A model is right where it is the closer of the two."""
        first, second = self.losses(rows, baseline), self.losses(rows, candidate)
        return {"accuracy": mcnemar(first < second, second < first, rows.patients, rows.weights)}

    def differences(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, Difference]:
        first, second = self.losses(rows, baseline), self.losses(rows, candidate)
        return {
            "mae": paired_mean(np.sqrt(first), np.sqrt(second), rows.weights, rows.patients),
            "mse": paired_mean(first, second, rows.weights, rows.patients),
        }

    def metrics(self, rows: Rows, prediction: Prediction) -> dict[str, Metric]:
        return quantity_metrics(quantities_of(rows, prediction.scores))

    def learners(self, sparse: bool, width: int) -> list[Learner]:
        from monitor.updates.learners import regressors

        return regressors(sparse=sparse)

    def targets(self, rows: Rows) -> Any:
        return rows.labels

    def scores_of(self, estimator: Any, inputs: Any) -> Floats:
        return self.outputs.from_estimator(estimator, inputs)[0]


# The regression task.


class RegressionTask(Task):
    is_quantity = True

    def __init__(self, outcome: OutcomeSettings, scoring: ScoringSettings) -> None:
        self.outcome, self.scoring = outcome, scoring
        if not isinstance(outcome.label, str) or isinstance(scoring.score, dict):
            raise Unsuited("predicts a quantity, so it takes one label column and one score column")
        given = outcome.model_fields_set | scoring.model_fields_set
        if unused := {"positive", "negative", "blank_label", "classes", "threshold", "score_type"} & given:
            raise Unsuited(f"predicts a quantity, so it takes no {min(unused)}")

    def read_labels(self, cells: Cells) -> Floats:
        columns = [
            name for name in (*self.outcome.columns, *self.scoring.columns) if name in cells.table.data.column_names
        ]
        return replace(cells, number_columns=columns).numbers(columns[0])

    def read_scores(self, cells: Cells, columns: Any) -> Floats:
        return cells.numbers(columns) if columns else np.full(len(cells.table), np.nan)

    def from_estimator(self, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        output = np.asarray(estimator.predict(inputs), float)
        return self.from_array(output.reshape(len(output), -1)), "points"

    def from_array(self, output: Floats, classes: Sequence[Any] | None = None) -> Floats:
        if output.shape[1] != 1:
            raise InputError(f"The model returns {output.shape[1]} values a case, where a regression gives one.")
        return output[:, 0]

    def recalibrated(self, scores: Floats, correction: Recalibration) -> Floats:
        intercept, slope = correction.of()
        return intercept + slope * scores

    def fit(self, reference: Rows, score_type: ScoreType | None) -> Baseline:
        if np.ptp(reference.labels) == 0:
            raise InputError("Every label in the reference has the same value. Check the label column.")
        return QuantityBaseline().within(reference)

    def strategy(self, baseline: QuantityBaseline, limits: Mapping[str, Limit]) -> UpdateStrategy:
        return QuantityStrategy(self)
