"""The binary task."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy.special import expit

from detectors.core.arrays import Floats, Ints
from detectors.core.logistic import logit
from detectors.core.segment import level_key
from detectors.performance.metrics import ScoreType
from monitor.config.checks import Limit
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import Recalibration, ScoringSettings
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.prepare.parsing.codebook import Cells
from monitor.prepare.parsing.precision import Precision
from monitor.prepare.scoring.probabilities import predict_probabilities
from monitor.prepare.scoring.thresholds import own_threshold, positive_class
from monitor.tasks.binary.baseline import BinaryBaseline, fit_binary
from monitor.tasks.binary.coding import (
    DEFAULT_THRESHOLDS,
    checked_probabilities,
    read_binary_scores,
    read_outcome,
    risks_as_recorded,
)
from monitor.tasks.binary.strategy import FlagStrategy, RiskStrategy
from monitor.tasks.protocols import Baseline, Task, Unsuited
from monitor.updates.strategy import (
    UpdateStrategy,
)


class BinaryTask(Task):
    def __init__(self, outcome: OutcomeSettings, scoring: ScoringSettings) -> None:
        self.outcome, self.scoring = outcome, scoring
        if any(isinstance(columns, dict) for columns in (outcome.label, scoring.score)) or outcome.classes:
            raise Unsuited('names several classes or labels, so set task = "multiclass", "ordinal" or "multilabel"')
        if scoring.recalibration and scoring.score_type in ("points", "flag"):
            raise Unsuited("has a recalibration but no probabilities to apply it to; move its threshold instead")

    def read_labels(self, cells: Cells) -> Floats:
        return read_outcome(cells, str(self.outcome.label), self.outcome)

    def read_scores(self, cells: Cells, columns: Any) -> Floats:
        return read_binary_scores(cells, columns, self.scoring.score_type, self.outcome)

    def strata(self, rows: Rows, score_type: ScoreType | None) -> Ints:
        """Flagged; not flagged; and, of those, far below a probability threshold."""
        kind: ScoreType = "points" if "points" in (score_type, self.scoring.score_type) else "probability"
        threshold = DEFAULT_THRESHOLDS[kind] if self.scoring.threshold is None else self.scoring.threshold
        return np.digitize(rows.scores, [threshold / 4, threshold] if kind == "probability" else [threshold])

    def review_strata(self, rows: Rows, score_type: ScoreType | None) -> Ints:
        """0 is far below the threshold, 1 near it and 2 flagged. Points have no scale, so near is their top sixth."""
        strata = self.strata(rows, score_type)
        if "points" not in (score_type, self.scoring.score_type):
            return strata
        below = rows.scores[(strata == 0) & rows.has_score]
        return np.where(strata == 1, 2, rows.scores > (np.quantile(below, 5 / 6) if len(below) else 0))

    def _event_position(self, classes: Any, own_positive: Any = None) -> int:
        keys = [level_key(str(name)) for name in classes]
        for wanted in (
            {level_key(name) for name in self.outcome.positive},
            {"1", "yes", "y"},
            {level_key(str(own_positive))},
        ):
            if len(keys) == 2 and (matches := [index for index, key in enumerate(keys) if key in wanted]):
                return matches[0]
        raise InputError(f"The model's classes are {keys[:5]}. It must have two; name the event's: positive = \"...\".")

    def _event_of(self, estimator: Any) -> int:
        return self._event_position(getattr(estimator, "classes_", [0, 1]), positive_class(estimator))

    def threshold_of(self, estimator: Any) -> float | None:
        if self.scoring.threshold is not None or self.scoring.score_type == "flag":
            return None
        return own_threshold(estimator, self._event_of(estimator))

    def at_threshold(self, threshold: float | None) -> Self:
        if threshold is None:
            return self
        return type(self)(self.outcome, self.scoring.model_copy(update={"threshold": threshold}))

    def as_recorded(self, scores: Floats, score_type: ScoreType | None, precision: Precision) -> Floats:
        return risks_as_recorded(scores, score_type, precision, self.scoring)

    def as_classes_of(self, estimator: Any, targets: Any) -> Any:
        event = self._event_of(estimator)
        return np.asarray(estimator.classes_)[np.where(targets == 1, event, 1 - event)]

    def from_estimator(self, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        event = self._event_of(estimator)
        if self.scoring.score_type != "flag":
            if hasattr(estimator, "predict_proba"):
                return predict_probabilities(estimator, inputs)[:, event], "probability"
            if hasattr(estimator, "decision_function"):
                return estimator.decision_function(inputs) * (1 if event else -1), "points"
        return np.asarray(estimator.predict(inputs) == estimator.classes_[event], float), "flag"

    def from_array(self, output: Floats, classes: Sequence[Any] | None = None) -> Floats:
        if output.shape[1] > 2:
            raise InputError(f"The model returns {output.shape[1]} values a case, where a binary one gives 1 or 2.")
        if classes and output.shape[1] == 2 and self._event_position(classes) == 0:
            output = output[:, ::-1]
        two_logits = self.scoring.score_type == "logit" and output.shape[1] == 2
        return checked_probabilities(
            self.scoring.score_type, output[:, 1] - output[:, 0] if two_logits else output[:, -1]
        )

    def recalibrated(self, scores: Floats, correction: Recalibration) -> Floats:
        intercept, slope = correction.of()
        return np.asarray(expit(intercept + slope * logit(scores)))

    def fit(self, reference: Rows, score_type: ScoreType | None) -> Baseline:
        if len(np.unique(reference.labels)) < 2:
            raise InputError(
                f"Every label in the reference is {'an event' if reference.labels[0] else 'a non-event'}. Check "
                'positive, and set blank_label = "negative" if an empty cell means no event.'
            )
        if score_type is None and self.scoring.score_type == "points" and self.scoring.threshold is None:
            raise InputError("Scores in points need a threshold: the lowest score that flags a patient.")
        declared = (
            None
            if self.scoring.score_type == "percent" or self.scoring.score_type == "logit"
            else self.scoring.score_type
        )
        kind = score_type or declared or ("flag" if np.isin(reference.scores, [0, 1]).all() else "probability")
        threshold = self.scoring.threshold if kind != "flag" else None
        if kind == "probability" and threshold is not None and not 0 < threshold < 1:
            raise InputError("threshold must be a probability between 0 and 1, such as 0.2.")
        return fit_binary(
            reference, kind, DEFAULT_THRESHOLDS[kind] if threshold is None else threshold, self.outcome.horizon
        )

    def strategy(self, baseline: BinaryBaseline, limits: Mapping[str, Limit]) -> UpdateStrategy:
        # A new fit gives the best scores that it has, even where the deployed model's are taken as flags.
        outputs = BinaryTask(self.outcome, self.scoring.model_copy(update={"score_type": None}))
        kind = RiskStrategy if baseline.score_type == "probability" else FlagStrategy
        return kind(baseline, outputs, limits, self.scoring.threshold or DEFAULT_THRESHOLDS["probability"])
