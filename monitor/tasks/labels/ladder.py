"""Updates for a model with several labels."""

from dataclasses import replace
from typing import Any

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.logistic import RISK_FLOOR, logit
from detectors.core.outcomes import Outcomes
from detectors.paired.mcnemar import McNemar, mcnemar
from detectors.performance.calibration import fit_intercept, fit_slope
from detectors.performance.metrics import log_losses
from detectors.performance.several import (
    stacked,
)
from monitor.config.scoring import Recalibration
from monitor.core.rows import Rows
from monitor.tasks.binary.ladder import binary_discordance
from monitor.tasks.views.ladder import CLEARLY_OFF, ViewsLadder
from monitor.updates.ladder import (
    Learner,
    Prediction,
    Rung,
)


class LabelLadder(ViewsLadder):
    def _truth(self, rows: Rows) -> Floats:
        return rows.labels

    def _correction(self, rung: Rung, rows: Rows) -> Recalibration:
        intercepts, slopes = {}, {}
        for name, labels, scores in zip(self.baseline.names, rows.labels.T, rows.scores.T, strict=True):
            known = np.isfinite(labels)
            cases = logit(scores[known]), labels[known], rows.weights[known] / rows.weights.mean()
            for fitter in (fit_slope, fit_intercept) if rung == Rung.SLOPE else (fit_intercept,):
                fit = fitter(*cases)
                slope = 1 + float(fit.mean[1:].sum())
                if fit.converged and slope > 0 and fit.mean[-1] ** 2 > CLEARLY_OFF**2 * fit.covariance[-1, -1]:
                    intercepts[name], slopes[name] = round(float(fit.mean[0]), 4), round(slope, 4)
                    break
        return Recalibration(intercept=intercepts, slope={k: v for k, v in slopes.items() if v != 1} or 1.0)

    def losses(self, rows: Rows, prediction: Prediction) -> Floats:
        """Summed over the labels, so that mending one of many counts as much as it would alone."""
        wrong = (prediction.scores >= self.baseline.threshold) != rows.labels
        each = log_losses(rows.labels, prediction.scores, RISK_FLOOR) if self.baseline.probabilities else wrong
        return np.asarray((each * np.isfinite(rows.labels)).sum(axis=1), float)

    def _pairs(self, rows: Rows, prediction: Prediction) -> Outcomes:
        return stacked(rows.labels, prediction.scores, self.baseline.threshold, rows.weights, rows.patients)

    def discordance(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, McNemar]:
        first, second = self._pairs(rows, baseline), self._pairs(rows, candidate)
        overall = mcnemar(first.flags == first.events, second.flags == second.events, first.patients, first.weights)
        return binary_discordance(first, second) | {"accuracy": overall}

    def learners(self, sparse: bool, width: int) -> list[Learner]:
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.multiclass import OneVsRestClassifier

        from monitor.updates.learners import classifiers

        each = classifiers(sparse=sparse, width=width, probabilities=True, outcomes=len(self.baseline.names))
        # A forest takes several labels at once.
        return [
            own
            if isinstance(own.estimator, RandomForestClassifier)
            else replace(own, estimator=OneVsRestClassifier(own.estimator))
            for own in each
        ]

    def targets(self, rows: Rows) -> Any:
        return rows.labels.astype(int)
