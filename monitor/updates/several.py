"""Updates for models with several classes or labels, chosen by log loss; without probabilities, by error rate."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from detectors.core.arrays import Floats
from detectors.core.estimate import Metric
from detectors.core.logistic import RISK_FLOOR, logit
from detectors.core.outcomes import Outcomes
from detectors.paired.difference import Difference, paired_mean
from detectors.paired.mcnemar import McNemar, mcnemar
from detectors.performance.calibration import fit_intercept, fit_slope
from detectors.performance.harm import Harm
from detectors.performance.metrics import log_losses
from detectors.performance.several import class_losses, macro_auroc, one_hot, stacked
from monitor.config.scoring import Recalibration
from monitor.core.rows import Rows
from monitor.tasks.classes import MulticlassTask
from monitor.tasks.labels import MultilabelTask
from monitor.updates.binary import binary_discordance
from monitor.updates.ladder import Candidate, Declined, Fitted, Gate, Ladder, Prediction, Rung, corrections

# Correcting fifty intercepts to mend one adds more noise than it removes, so only those this far off are touched.
_CLEARLY_OFF = 2.5


class _SeveralLadder(Ladder):
    def __init__(self, task: MulticlassTask | MultilabelTask) -> None:
        self.task = task
        self.criterion = "error rate" if task.hard else "log loss"

    @abstractmethod
    def _correction(self, rung: Rung, rows: Rows) -> Recalibration: ...

    @abstractmethod
    def _truth(self, rows: Rows) -> Floats:
        """One column a class or label."""

    def _fit_correction(self, rung: Rung, rows: Rows) -> Fitted:
        correction = self._correction(rung, rows)
        return Fitted(
            lambda new: self.task.recalibrate(self.task.spec, new.scores, correction), correction.model_dump()
        )

    def deployed(self, rows: Rows, scores: Floats | None = None) -> Prediction:
        scores = rows.scores if scores is None else scores
        return Prediction(scores, self.task.threshold, "flag" if np.isin(scores, [0, 1]).all() else "probability")

    def recalibrations(self, harms: Sequence[Harm]) -> list[Candidate]:
        return [] if self.task.hard else corrections(lambda rung: partial(self._fit_correction, rung))

    def differences(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, Difference]:
        losses = self.losses(rows, baseline), self.losses(rows, candidate)
        differences = {
            "error_rate" if self.task.hard else "log_loss": paired_mean(*losses, rows.weights, rows.patients)
        }
        first, second = (macro_auroc(self._truth(rows), side.scores, rows.weights) for side in (baseline, candidate))
        if first and second and "flag" not in (baseline.score_type, candidate.score_type):
            variance = rows.patients.variance_of_sum(second[1] - first[1])
            differences["macro_auroc"] = Difference.of(second[0] - first[0], variance)
        return differences

    def metrics(self, rows: Rows, prediction: Prediction) -> dict[str, Metric]:
        metrics = self.task.metrics_of(rows, prediction.scores, hard=prediction.score_type == "flag")
        return {name: metrics[name] for name in self.task.key_metrics}

    def scores_of(self, estimator: Any, inputs: Any) -> Floats:
        return self.task.predict(self.task.spec, estimator, inputs)[0]


class ClassLadder(_SeveralLadder):
    task: MulticlassTask

    def _truth(self, rows: Rows) -> Floats:
        return one_hot(rows.labels.astype(np.intp), len(self.task.names))

    def _correction(self, rung: Rung, rows: Rows) -> Recalibration:
        """Intercepts for the classes that are off, a tilt along ordered classes, and perhaps one slope."""
        truth, logs, shares = (
            self._truth(rows),
            np.log(np.maximum(rows.scores, RISK_FLOOR)),
            rows.weights / rows.weights.mean(),
        )
        spread = np.sqrt(shares**2 @ (rows.scores * (1 - rows.scores)) + 1)
        off = np.abs(shares @ (truth - rows.scores)) > _CLEARLY_OFF * spread
        tilt = [np.linspace(-1, 1, len(off))] if self.task.ordered else []
        basis = np.array([*tilt, *np.eye(len(off))[off]]).reshape(-1, len(off))

        def objective(values: Floats) -> tuple[float, Floats]:
            fitted = log_softmax(values[1:] @ basis + (1 + values[0]) * logs, axis=1)
            residuals = shares[:, None] * (np.exp(fitted) - truth)
            slope = np.sum(residuals * logs) if rung == Rung.SLOPE else 0.0
            # A weak prior keeps a class without a case from going to minus infinity.
            loss = values @ values / 8 - shares @ (truth * fitted).sum(axis=1)
            return loss / len(rows), (values / 4 + np.append(slope, basis @ residuals.sum(axis=0))) / len(rows)

        values = minimize(objective, np.zeros(1 + len(basis)), jac=True, method="L-BFGS-B").x
        if values[0] <= -1:
            raise Declined("the scores no longer rise with the risk")
        intercepts = dict(zip(self.task.names, (values[1:] @ basis).round(4).tolist(), strict=True))
        return Recalibration(intercept={k: v for k, v in intercepts.items() if v}, slope=round(1 + float(values[0]), 4))

    def losses(self, rows: Rows, prediction: Prediction) -> Floats:
        if self.task.hard:
            return np.asarray(prediction.scores.argmax(axis=1) != rows.labels, float)
        return class_losses(rows.labels.astype(np.intp), prediction.scores, RISK_FLOOR)

    def discordance(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, McNemar]:
        first, second = (side.scores.argmax(axis=1) == rows.labels for side in (baseline, candidate))
        return {"accuracy": mcnemar(first, second, rows.patients, rows.weights)}

    def gate(self, rows: Rows, candidate: Candidate, prediction: Prediction) -> Gate:
        return self.loss_gate(rows, candidate.rung, prediction, unless_worse="accuracy")

    def learners(self, sparse: bool, width: int) -> dict[str, Any]:
        from monitor.updates.learners import classifiers

        return classifiers(sparse=sparse, width=width, probabilities=True, outcomes=len(self.task.names))

    def targets(self, rows: Rows) -> Any:
        return np.array(self.task.names)[rows.labels.astype(np.intp)]


class LabelLadder(_SeveralLadder):
    task: MultilabelTask

    def _truth(self, rows: Rows) -> Floats:
        return rows.labels

    def _correction(self, rung: Rung, rows: Rows) -> Recalibration:
        intercepts, slopes = {}, {}
        for name, labels, scores in zip(self.task.names, rows.labels.T, rows.scores.T, strict=True):
            known = np.isfinite(labels)
            cases = logit(scores[known]), labels[known], rows.weights[known] / rows.weights.mean()
            for fitter in (fit_slope, fit_intercept) if rung == Rung.SLOPE else (fit_intercept,):
                fit = fitter(*cases)
                slope = 1 + float(fit.mean[1:].sum())
                if fit.converged and slope > 0 and fit.mean[-1] ** 2 > _CLEARLY_OFF**2 * fit.covariance[-1, -1]:
                    intercepts[name], slopes[name] = round(float(fit.mean[0]), 4), round(slope, 4)
                    break
        return Recalibration(intercept=intercepts, slope={k: v for k, v in slopes.items() if v != 1} or 1.0)

    def losses(self, rows: Rows, prediction: Prediction) -> Floats:
        """Summed over the labels, so that mending one of many counts as much as it would alone."""
        wrong = (prediction.scores >= self.task.threshold) != rows.labels
        each = wrong if self.task.hard else log_losses(rows.labels, prediction.scores, RISK_FLOOR)
        return np.asarray((each * np.isfinite(rows.labels)).sum(axis=1), float)

    def _pairs(self, rows: Rows, prediction: Prediction) -> Outcomes:
        return stacked(rows.labels, prediction.scores, self.task.threshold, rows.weights, rows.patients)

    def discordance(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, McNemar]:
        first, second = self._pairs(rows, baseline), self._pairs(rows, candidate)
        overall = mcnemar(first.flags == first.events, second.flags == second.events, first.patients, first.weights)
        return binary_discordance(first, second) | {"accuracy": overall}

    def gate(self, rows: Rows, candidate: Candidate, prediction: Prediction) -> Gate:
        return self.loss_gate(rows, candidate.rung, prediction, unless_worse="accuracy")

    def learners(self, sparse: bool, width: int) -> dict[str, Any]:
        from sklearn.multiclass import OneVsRestClassifier

        from monitor.updates.learners import classifiers

        each = classifiers(sparse=sparse, width=width, probabilities=True, outcomes=len(self.task.names))
        return {name: model if "forest" in name else OneVsRestClassifier(model) for name, model in each.items()}

    def learnable(self, rows: Rows) -> Rows:
        return rows[np.asarray(np.isfinite(rows.labels).all(axis=1))]

    def targets(self, rows: Rows) -> Any:
        return rows.labels.astype(int)
