"""Updates for a model with several classes."""

from typing import Any

import numpy as np
from scipy.special import log_softmax

from detectors.core.arrays import Floats
from detectors.core.logistic import RISK_FLOOR
from detectors.paired.mcnemar import McNemar, mcnemar
from detectors.performance.several import (
    class_losses,
    one_hot,
)
from monitor.config.scoring import Recalibration
from monitor.core.rows import Rows
from monitor.tasks.classes.baseline import ClassBaseline
from monitor.tasks.views.ladder import CLEARLY_OFF, ViewsLadder
from monitor.updates.ladder import (
    Declined,
    Learner,
    Prediction,
    Rung,
)


class ClassLadder(ViewsLadder):
    baseline: ClassBaseline

    def _truth(self, rows: Rows) -> Floats:
        return one_hot(rows.labels.astype(np.intp), len(self.baseline.names))

    def _correction(self, rung: Rung, rows: Rows) -> Recalibration:
        """Intercepts for the classes that are off, a tilt along ordered classes, and perhaps one slope."""
        truth, logs, shares = (
            self._truth(rows),
            np.log(np.maximum(rows.scores, RISK_FLOOR)),
            rows.weights / rows.weights.mean(),
        )
        spread = np.sqrt(shares**2 @ (rows.scores * (1 - rows.scores)) + 1)
        off = np.abs(shares @ (truth - rows.scores)) > CLEARLY_OFF * spread
        tilt = [np.linspace(-1, 1, len(off))] if self.baseline.ordered else []
        basis = np.array([*tilt, *np.eye(len(off))[off]]).reshape(-1, len(off))

        def objective(values: Floats) -> tuple[float, Floats]:
            fitted = log_softmax(values[1:] @ basis + (1 + values[0]) * logs, axis=1)
            residuals = shares[:, None] * (np.exp(fitted) - truth)
            slope = np.sum(residuals * logs) if rung == Rung.SLOPE else 0.0
            # A weak prior keeps a class without a case from going to minus infinity.
            loss = values @ values / 8 - shares @ (truth * fitted).sum(axis=1)
            return loss / len(rows), (values / 4 + np.append(slope, basis @ residuals.sum(axis=0))) / len(rows)

        from scipy.optimize import minimize  # Slow to import.

        values = minimize(objective, np.zeros(1 + len(basis)), jac=True, method="L-BFGS-B").x
        if values[0] <= -1:
            raise Declined("the scores no longer rise with the risk")
        intercepts = dict(zip(self.baseline.names, (values[1:] @ basis).round(4).tolist(), strict=True))
        return Recalibration(intercept={k: v for k, v in intercepts.items() if v}, slope=round(1 + float(values[0]), 4))

    def losses(self, rows: Rows, prediction: Prediction) -> Floats:
        if not self.baseline.probabilities:
            return np.asarray(prediction.scores.argmax(axis=1) != rows.labels, float)
        scores = prediction.scores / prediction.scores.sum(axis=1, keepdims=True)
        return class_losses(rows.labels.astype(np.intp), scores, RISK_FLOOR)

    def discordance(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, McNemar]:
        first, second = (side.scores.argmax(axis=1) == rows.labels for side in (baseline, candidate))
        return {"accuracy": mcnemar(first, second, rows.patients, rows.weights)}

    def learners(self, sparse: bool, width: int) -> list[Learner]:
        from monitor.updates.learners import classifiers

        return classifiers(sparse=sparse, width=width, probabilities=True, outcomes=len(self.baseline.names))

    def targets(self, rows: Rows) -> Any:
        return np.array(self.baseline.names)[rows.labels.astype(np.intp)]
