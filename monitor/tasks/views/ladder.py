"""Updates for models with several classes or labels, chosen by log loss; without probabilities, by error rate."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.estimate import Metric
from detectors.paired.difference import Difference, paired_mean
from detectors.performance.degradation import Degradation
from detectors.performance.several import (
    macro_auroc,
)
from monitor.config.scoring import Recalibration
from monitor.core.rows import Rows
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.correction import own_scores
from monitor.tasks.views.baseline import ViewsBaseline, has_probabilities
from monitor.updates.ladder import (
    Candidate,
    Fitted,
    LossLadder,
    Prediction,
    Rung,
    corrections,
)

# Correcting fifty intercepts to mend one adds more noise than it removes, so only those this far off are touched.
CLEARLY_OFF = 2.5


class ViewsLadder(LossLadder):
    def __init__(self, baseline: ViewsBaseline, outputs: Outputs) -> None:
        self.baseline, self.outputs = baseline, outputs
        self.criterion = "log loss" if baseline.probabilities else "error rate"

    @abstractmethod
    def _correction(self, rung: Rung, rows: Rows) -> Recalibration: ...

    @abstractmethod
    def _truth(self, rows: Rows) -> Floats:
        """One column a class or label."""

    def _fit_correction(self, rung: Rung, rows: Rows) -> Fitted:
        return Fitted.correcting(self.outputs, self._correction(rung, replace(rows, scores=own_scores(rows))))

    def deployed(self, rows: Rows, scores: Floats | None = None) -> Prediction:
        scores = rows.scores if scores is None else scores
        return Prediction(
            scores, self.baseline.traits.threshold, "probability" if has_probabilities(scores) else "flag"
        )

    def recalibrations(self, degradations: Sequence[Degradation]) -> list[Candidate]:
        return corrections(lambda rung: partial(self._fit_correction, rung)) if self.baseline.probabilities else []

    def differences(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, Difference]:
        # As the metric is: a mean over the labels that are known, where candidates are ranked by their sum.
        known = np.isfinite(rows.labels).sum() / len(rows)
        losses = self.losses(rows, baseline) / known, self.losses(rows, candidate) / known
        differences = {
            "log_loss" if self.baseline.probabilities else "error_rate": paired_mean(
                *losses, rows.weights, rows.patients
            )
        }
        first, second = (macro_auroc(self._truth(rows), side.scores, rows.weights) for side in (baseline, candidate))
        if first and second and "flag" not in (baseline.score_type, candidate.score_type):
            variance = rows.patients.variance_of_sum(second[1] - first[1])
            differences["macro_auroc"] = Difference.of(second[0] - first[0], variance)
        return differences

    def metrics(self, rows: Rows, prediction: Prediction) -> dict[str, Metric]:
        metrics = self.baseline.metrics_of(rows, prediction.scores, probabilities=prediction.score_type != "flag")
        return {name: metrics[name] for name in self.baseline.traits.key_metrics}

    def scores_of(self, estimator: Any, inputs: Any) -> Floats:
        return self.outputs.from_estimator(estimator, inputs)[0]
