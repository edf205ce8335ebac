"""Updates for a model that predicts a quantity, chosen by squared error."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.estimate import Metric
from detectors.paired.difference import Difference, paired_mean
from detectors.paired.mcnemar import McNemar, mcnemar
from detectors.performance.degradation import Degradation
from detectors.performance.quantity import quantity_metrics
from monitor.config.scoring import Recalibration
from monitor.core.rows import Rows
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.correction import own_scores
from monitor.tasks.regression.baseline import quantities_of
from monitor.updates.ladder import (
    Candidate,
    Declined,
    Fitted,
    Learner,
    LossLadder,
    Prediction,
    Rung,
    corrections,
)


def _corrected(outputs: Outputs, rung: Rung, rows: Rows) -> Fitted:
    shares = rows.weights / rows.weights.sum()
    scores = own_scores(rows)
    centred, slope = scores - shares @ scores, 1.0
    if rung == Rung.SLOPE:
        slope = float(shares @ (centred * rows.labels)) / (float(shares @ centred**2) or np.inf)
        if slope <= 0:
            raise Declined("the predictions no longer rise with the outcome")
    intercept, slope = (float(f"{value:.6g}") for value in (shares @ (rows.labels - slope * scores), slope))
    return Fitted.correcting(outputs, Recalibration(intercept=intercept, slope=slope))


class QuantityLadder(LossLadder):
    criterion = "mean squared error"

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs

    def deployed(self, rows: Rows, scores: Floats | None = None) -> Prediction:
        return Prediction(rows.scores if scores is None else scores, None, "points")

    def recalibrations(self, degradations: Sequence[Degradation]) -> list[Candidate]:
        return corrections(lambda rung: partial(_corrected, self.outputs, rung))

    def losses(self, rows: Rows, prediction: Prediction) -> Floats:
        return (prediction.scores - rows.labels) ** 2

    def penalty(self, rung: Rung, rows: Rows) -> float:
        # A normal model's log loss is half its squared error in units of its variance.
        return 2 * self.loss(rows, self.deployed(rows)) * super().penalty(rung, rows)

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
