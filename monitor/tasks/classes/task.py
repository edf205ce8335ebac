"""The multiclass and ordinal tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from detectors.core.arrays import Floats, Ints
from detectors.core.logistic import RISK_FLOOR
from detectors.core.segment import level_key
from detectors.performance.metrics import ScoreType
from detectors.performance.several import (
    one_hot,
)
from monitor.config.checks import Limit
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import Recalibration, ScoringSettings
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.prepare.parsing.codebook import Cells
from monitor.prepare.parsing.precision import Precision
from monitor.sources.table import NOT_A_VALUE
from monitor.tasks.binary.coding import (
    DEFAULT_THRESHOLDS,
    checked_probabilities,
    read_probabilities,
    risks_as_recorded,
)
from monitor.tasks.classes.baseline import ClassBaseline
from monitor.tasks.classes.ladder import ClassLadder
from monitor.tasks.protocols import Baseline, Task, Unsuited
from monitor.tasks.views.baseline import has_probabilities
from monitor.tasks.views.settings import check_names
from monitor.updates.ladder import (
    Ladder,
)

# Logged probabilities are rounded, so each may be off by this much.
_ROUNDING = 0.006


def _certain(classes: Floats, count: int) -> Floats:
    return np.where(np.isnan(classes)[:, None], np.nan, one_hot(np.nan_to_num(classes).astype(np.intp), count))


def _far_from_one(scores: Floats) -> Any:
    return np.abs(scores.sum(axis=1) - 1) > min(_ROUNDING * scores.shape[1], 0.2)


class ClassTask(Task):
    def __init__(self, outcome: OutcomeSettings, scoring: ScoringSettings) -> None:
        self.outcome, self.scoring = outcome, scoring
        self.names = names = outcome.classes or list(scoring.score if isinstance(scoring.score, dict) else ())
        if len({level_key(name) for name in names}) < max(len(names), 2):
            raise Unsuited(
                'needs distinct classes, in order: score = { a = "p_a", b = "p_b" }, or classes = ["a", "b"]'
            )
        if (
            not isinstance(outcome.label, str)
            or outcome.positive
            or scoring.threshold
            or outcome.blank_label != "unknown"
        ):
            raise Unsuited("takes one label column, and no positive, threshold or blank_label")
        if scoring.recalibration and isinstance(scoring.recalibration.slope, dict):
            raise Unsuited("takes one recalibration slope for all classes")
        check_names(outcome, scoring, names)

    def _read_classes(self, cells: Cells, column: str) -> Floats:
        numbers = dict.fromkeys([*NOT_A_VALUE, *map(level_key, cells.settings.missing)], np.nan)
        numbers |= {level_key(name): float(number) for number, name in enumerate(self.names)}
        codes, texts = cells.table.distinct(column)
        for code in np.unique(codes):
            if level_key(texts[code]) not in numbers:
                problem = "is not one of the model's classes. Add it to them, or list it under missing."
                raise cells.table.error_at(column, codes, int(code), texts[code], problem)
        return np.asarray(np.array([numbers.get(level_key(text), np.nan) for text in texts])[codes])

    def read_labels(self, cells: Cells) -> Floats:
        return self._read_classes(cells, str(self.outcome.label))

    def read_scores(self, cells: Cells, columns: Any) -> Floats:
        names, score_type = self.names, self.scoring.score_type
        if not isinstance(columns, dict):
            return _certain(
                self._read_classes(cells, columns) if columns else np.full(len(cells.table), np.nan), len(names)
            )
        if score_type == "logit":
            return np.asarray(softmax(np.stack([cells.numbers(columns[name]) for name in names], 1), 1))
        scores = np.stack([read_probabilities(cells, columns[name], score_type) for name in names], axis=1)
        if (wrong := _far_from_one(scores)).any():
            problem = 'the classes\' scores do not add up to 1. Is one missing, or is this task = "multilabel"?'
            raise cells.table.error(columns[names[0]], int(wrong.argmax()), problem)
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    def _positions(self, classes: Sequence[Any]) -> Ints:
        """Where each of a model's classes stands among those listed."""
        keys, own = [level_key(name) for name in self.names], [level_key(str(name)) for name in classes]
        if not own or not set(own) <= set(keys):
            raise InputError(f"The model's classes, such as {own[:3]}, must all be among those listed in classes.")
        return np.array([keys.index(key) for key in own])

    def _in_listed_order(self, values: Floats, classes: Sequence[Any], absent: float = 0.0) -> Floats:
        ordered = np.full((len(values), len(self.names)), absent)
        ordered[:, self._positions(classes)] = values
        return ordered

    def as_classes_of(self, estimator: Any, targets: Any) -> Any:
        own = {level_key(str(name)): name for name in estimator.classes_}
        keys = [level_key(str(name)) for name in targets]
        return np.array([own[key] for key in keys]) if own.keys() >= set(keys) else targets

    def as_recorded(self, scores: Floats, score_type: ScoreType | None, precision: Precision) -> Floats:
        return risks_as_recorded(scores, score_type, precision, self.scoring)

    def from_estimator(self, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        fitted = list(getattr(estimator, "classes_", []))
        columns = self._positions(fitted)
        if not hasattr(estimator, "predict_proba"):
            return one_hot(columns[[fitted.index(name) for name in estimator.predict(inputs)]], len(self.names)), "flag"
        return self._in_listed_order(estimator.predict_proba(inputs), fitted), "probability"

    def from_array(self, output: Floats, classes: Sequence[Any] | None = None) -> Floats:
        # Classes that are only numbered from 0 are those listed, in their order.
        named = classes and (list(classes) != list(range(len(classes))) or set(map(str, classes)) <= set(self.names))
        if classes and named and len(classes) == output.shape[1]:
            output = self._in_listed_order(output, classes, -np.inf if self.scoring.score_type == "logit" else 0.0)
        if output.shape[1] != len(self.names):
            raise InputError(f"The model returns {output.shape[1]} values a case, for {len(self.names)} classes.")
        scores = (
            softmax(output, axis=1)
            if self.scoring.score_type == "logit"
            else checked_probabilities(self.scoring.score_type, output)
        )
        if _far_from_one(scores).any():
            raise InputError('The model\'s values do not add up to 1. If they are logits, set score_type = "logit".')
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    def recalibrated(self, scores: Floats, correction: Recalibration) -> Floats:
        intercepts, slopes = np.array([correction.of(name) for name in self.names]).T
        return np.asarray(softmax(intercepts + slopes * np.log(np.maximum(scores, RISK_FLOOR)), axis=1))

    def fit(self, reference: Rows, score_type: ScoreType | None) -> Baseline:
        ordered = self.outcome.task == "ordinal"
        baseline = ClassBaseline(
            self.names, has_probabilities(reference.scores), DEFAULT_THRESHOLDS["probability"], [], ordered
        )
        return baseline.with_views(baseline.views(reference), reference)

    def ladder(self, baseline: ClassBaseline, limits: Mapping[str, Limit]) -> Ladder:
        return ClassLadder(baseline, self)
