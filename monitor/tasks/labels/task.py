"""The multilabel task."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import expit

from detectors.core.arrays import Floats
from detectors.core.logistic import logit
from detectors.performance.metrics import ScoreType
from monitor.config.checks import Limit
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import Recalibration, ScoringSettings
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.prepare.parsing.codebook import Cells
from monitor.prepare.parsing.precision import Precision
from monitor.prepare.scoring.thresholds import final_step, own_threshold
from monitor.tasks.binary.coding import (
    DEFAULT_THRESHOLDS,
    checked_probabilities,
    read_binary_scores,
    read_outcome,
    risks_as_recorded,
)
from monitor.tasks.labels.baseline import LabelBaseline
from monitor.tasks.labels.ladder import LabelLadder
from monitor.tasks.protocols import Baseline, Task, Unsuited
from monitor.tasks.views.baseline import View, has_probabilities
from monitor.tasks.views.settings import check_names
from monitor.updates.ladder import (
    Ladder,
)


class LabelTask(Task):
    def __init__(self, outcome: OutcomeSettings, scoring: ScoringSettings) -> None:
        self.outcome, self.scoring = outcome, scoring
        self.names = list(outcome.label) if isinstance(outcome.label, dict) else []
        if len(self.names) < 2 or any(isinstance(own, str) for own in (scoring.score, *scoring.shadow_scores.values())):
            raise Unsuited('must map two or more names to columns, in label and in score: { a = "has_a", b = "has_b" }')
        if scoring.threshold is not None and not 0 < scoring.threshold < 1:
            raise Unsuited("needs a threshold between 0 and 1")
        check_names(outcome, scoring, self.names)

    def read_labels(self, cells: Cells) -> Floats:
        return np.stack([read_outcome(cells, column, self.outcome) for column in self.outcome.columns], axis=1)

    def read_scores(self, cells: Cells, columns: Any) -> Floats:
        each = [columns[name] if columns else None for name in self.names]
        return np.stack([read_binary_scores(cells, own, self.scoring.score_type, self.outcome) for own in each], axis=1)

    def _checked(self, output: Floats, score_type: str | None = None) -> Floats:
        if output.shape[1:] != (len(self.names),):
            raise InputError(f"The model must return {len(self.names)} values a case, in the order of label.")
        return checked_probabilities(score_type, output)

    def threshold_of(self, estimator: Any) -> float | None:
        if self.scoring.threshold is not None or not hasattr(estimator, "predict_proba"):
            return None
        thresholds = {own_threshold(own, 1) for own in getattr(final_step(estimator), "estimators_", [])}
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
        output = estimator.predict_proba(inputs)
        if isinstance(output, list):  # One table a label, with one column if that label never varied.
            output = np.stack([own @ known for own, known in zip(output, estimator.classes_, strict=True)], axis=1)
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

    def ladder(self, baseline: LabelBaseline, limits: Mapping[str, Limit]) -> Ladder:
        return LabelLadder(baseline, self)
