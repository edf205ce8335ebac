"""Several yes-or-no labels at once. Any of a row's labels may be unknown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from scipy.special import expit

from detectors.core.arrays import Floats
from detectors.core.estimate import Metric
from detectors.core.logistic import RISK_FLOOR, logit
from detectors.core.outcomes import Outcomes
from detectors.paired.mcnemar import McNemar, mcnemar
from detectors.performance.calibration import fit_intercept, fit_slope
from detectors.performance.metrics import ScoreType, log_losses
from detectors.performance.several import (
    LABEL_METRICS,
    label_metrics,
    stacked,
)
from monitor.config.checks import Limit
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import Recalibration, ScoringSettings
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.prepare.parsing.codebook import Cells
from monitor.prepare.parsing.precision import Precision
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.probabilities import predict_probabilities
from monitor.prepare.scoring.thresholds import final_step, own_threshold
from monitor.tasks.binary.coding import (
    DEFAULT_THRESHOLDS,
    checked_probabilities,
    read_binary_scores,
    read_outcome,
    risks_as_recorded,
)
from monitor.tasks.binary.strategy import binary_discordance
from monitor.tasks.protocols import Baseline, Task, Traits, Unsuited
from monitor.tasks.views import (
    CLEARLY_OFF,
    View,
    ViewsBaseline,
    ViewsStrategy,
    binary_rows,
    check_names,
    has_probabilities,
)
from monitor.updates.strategy import (
    Complexity,
    Learner,
    Prediction,
    UpdateStrategy,
)

# The reference of a model with several labels.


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


# Updates for a model with several labels.


class LabelStrategy(ViewsStrategy):
    def __init__(self, baseline: ViewsBaseline, outputs: Outputs) -> None:
        super().__init__(baseline, outputs)
        self.outcomes = baseline.names

    def _truth(self, rows: Rows) -> Floats:
        return rows.labels

    def _correction(self, complexity: Complexity, rows: Rows) -> Recalibration:
        intercepts, slopes = {}, {}
        for name, labels, scores in zip(self.baseline.names, rows.labels.T, rows.scores.T, strict=True):
            known = np.isfinite(labels)
            cases = logit(scores[known]), labels[known], rows.weights[known] / rows.weights.mean()
            for fitter in (fit_slope, fit_intercept) if complexity == Complexity.SLOPE else (fit_intercept,):
                fit = fitter(*cases)
                slope = 1 + float(fit.mean[1:].sum())
                if fit.converged and slope > 0 and fit.mean[-1] ** 2 > CLEARLY_OFF**2 * fit.covariance[-1, -1]:
                    intercepts[name], slopes[name] = round(float(fit.mean[0]), 4), round(slope, 4)
                    break
        return Recalibration(intercept=intercepts, slope={k: v for k, v in slopes.items() if v != 1} or 1.0)

    def losses(self, rows: Rows, prediction: Prediction) -> Floats:
        """Summed over the labels, so that fixing one of many counts as much as it would alone."""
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
            of_label
            if isinstance(of_label.estimator, RandomForestClassifier)
            else replace(of_label, estimator=OneVsRestClassifier(of_label.estimator))
            for of_label in each
        ]

    def targets(self, rows: Rows) -> Any:
        return rows.labels.astype(int)


# The multilabel task.


class LabelTask(Task):
    def __init__(self, outcome: OutcomeSettings, scoring: ScoringSettings) -> None:
        self.outcome, self.scoring = outcome, scoring
        self.names = list(outcome.label) if isinstance(outcome.label, dict) else []
        if len(self.names) < 2 or any(
            isinstance(columns, str) for columns in (scoring.score, *scoring.shadow_scores.values())
        ):
            raise Unsuited('must map two or more names to columns, in label and in score: { a = "has_a", b = "has_b" }')
        if scoring.threshold is not None and not 0 < scoring.threshold < 1:
            raise Unsuited("needs a threshold between 0 and 1")
        check_names(outcome, scoring, self.names)

    def read_labels(self, cells: Cells) -> Floats:
        return np.stack([read_outcome(cells, column, self.outcome) for column in self.outcome.columns], axis=1)

    def read_scores(self, cells: Cells, columns: Any) -> Floats:
        each = [columns[name] if columns else None for name in self.names]
        return np.stack(
            [read_binary_scores(cells, column, self.scoring.score_type, self.outcome) for column in each], axis=1
        )

    def _checked(self, output: Floats, score_type: str | None = None) -> Floats:
        if output.shape[1:] != (len(self.names),):
            raise InputError(f"The model must return {len(self.names)} values a case, in the order of label.")
        return checked_probabilities(score_type, output)

    def threshold_of(self, estimator: Any) -> float | None:
        if self.scoring.threshold is not None or not hasattr(estimator, "predict_proba"):
            return None
        thresholds = {
            own_threshold(estimator_of_label, 1)
            for estimator_of_label in getattr(final_step(estimator), "estimators_", [])
        }
        if len(thresholds) > 1:
            raise InputError("The model has a threshold for each label, and an audit uses one for all. Set threshold.")
        return next(iter(thresholds), None)

    def at_threshold(self, threshold: float | None) -> Self:
        if threshold is None:
            return self
        return type(self)(self.outcome, self.scoring.model_copy(update={"threshold": threshold}))

    def as_recorded(self, scores: Floats, score_type: ScoreType | None, precision: Precision) -> Floats:
        return risks_as_recorded(scores, score_type, precision, self.scoring)

    def from_estimator(self, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        if not hasattr(estimator, "predict_proba"):
            return self._checked(np.asarray(estimator.predict(inputs), float)), "flag"
        output = predict_probabilities(estimator, inputs)
        if isinstance(output, list):  # One table a label, with one column if that label never varied.
            output = np.stack(
                [of_label @ known for of_label, known in zip(output, estimator.classes_, strict=True)], axis=1
            )
        return self._checked(output), "probability"

    def from_array(self, output: Floats, classes: Sequence[Any] | None = None) -> Floats:
        return self._checked(output, self.scoring.score_type)

    def recalibrated(self, scores: Floats, correction: Recalibration) -> Floats:
        intercepts, slopes = np.array([correction.of(name) for name in self.names]).T
        return np.asarray(expit(intercepts + slopes * logit(scores)))

    def fit(self, reference: Rows, score_type: ScoreType | None) -> Baseline:
        threshold = self.scoring.threshold or DEFAULT_THRESHOLDS["probability"]
        each = [View(name, (index,)) for index, name in enumerate(self.names)]
        baseline = LabelBaseline(self.names, has_probabilities(reference.scores), threshold, [])
        return baseline.with_views([*each, View("all labels", overall=True, stacked=True)], reference)

    def strategy(self, baseline: LabelBaseline, limits: Mapping[str, Limit]) -> UpdateStrategy:
        return LabelStrategy(baseline, self)
