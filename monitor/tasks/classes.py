"""One of several classes, in no order (`MulticlassTask`) or in order (`OrdinalTask`). Labels are class numbers."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import softmax

from detectors.core.arrays import Floats, Ints
from detectors.core.estimate import Metric
from detectors.core.logistic import RISK_FLOOR
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.metrics import ScoreType
from detectors.performance.several import CLASS_METRICS, class_metrics, one_hot
from monitor.config import Version
from monitor.config.scoring import Recalibration
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.prepare.numbers import NumberStyle, read_numbers
from monitor.prepare.words import level_key
from monitor.sources.table import NOT_A_VALUE, RawTable
from monitor.tasks.base import Task
from monitor.tasks.binary import checked_probabilities, read_probabilities
from monitor.tasks.views import View, ViewsTask, binary_rows, mistake_in_names

if TYPE_CHECKING:
    from monitor.updates.ladder import Ladder

# Logged probabilities are rounded, so each may be off by this much.
_ROUNDING = 0.006


def class_names(spec: Version) -> list[str]:
    return spec.outcome.classes or list(spec.scoring.score if isinstance(spec.scoring.score, dict) else ())


def _read_classes(spec: Version, table: RawTable, column: str) -> Floats:
    numbers = dict.fromkeys([*NOT_A_VALUE, *map(level_key, spec.source.missing)], np.nan)
    numbers |= {level_key(name): float(number) for number, name in enumerate(class_names(spec))}
    codes, texts = table.distinct(column)
    for code in np.unique(codes):
        if level_key(texts[code]) not in numbers:
            problem = "is not one of the model's classes. Add it to them, or list it under missing."
            raise table.error_at(column, codes, int(code), texts[code], problem)
    return np.asarray(np.array([numbers.get(level_key(text), np.nan) for text in texts])[codes])


def _certain(classes: Floats, count: int) -> Floats:
    return np.where(np.isnan(classes)[:, None], np.nan, one_hot(np.nan_to_num(classes).astype(np.intp), count))


def _far_from_one(scores: Floats) -> Any:
    return np.abs(scores.sum(axis=1) - 1) > min(_ROUNDING * scores.shape[1], 0.2)


def _among(classes: Ints, rows: Rows) -> Rows:
    labels = np.where(rows.has_label, np.isin(rows.labels, classes), np.nan)
    return binary_rows(rows, labels, rows.scores[:, classes].sum(axis=1))


def _top_class(rows: Rows) -> Rows:
    labels = np.where(rows.has_label, rows.labels == rows.scores.argmax(axis=1), np.nan)
    return binary_rows(rows, labels, rows.scores.max(axis=1))


class MulticlassTask(ViewsTask):
    metric_names: tuple[str, ...] = CLASS_METRICS
    key_metrics: tuple[str, ...] = ("accuracy", "kappa", "macro_auroc", "log_loss")
    support_noun = "cases in the second commonest class"
    ordered: ClassVar[bool] = False

    @staticmethod
    def mistake(spec: Version) -> str | None:
        names = class_names(spec)
        if len({level_key(name) for name in names}) < max(len(names), 2):
            return 'needs distinct classes, in order: score = { a = "p_a", b = "p_b" }, or classes = ["a", "b"]'
        if (
            not isinstance(spec.outcome.label, str)
            or spec.outcome.positive
            or spec.scoring.threshold
            or spec.outcome.blank_label != "unknown"
        ):
            return "takes one label column, and no positive, threshold or blank_label"
        if spec.scoring.recalibration and isinstance(spec.scoring.recalibration.slope, dict):
            return "takes one recalibration slope for all classes"
        return mistake_in_names(spec, names)

    @staticmethod
    def read_labels(spec: Version, table: RawTable) -> Floats:
        return _read_classes(spec, table, str(spec.outcome.label))

    @staticmethod
    def read_scores(spec: Version, table: RawTable, column: Any, style: NumberStyle) -> Floats:
        names = class_names(spec)
        if not isinstance(column, dict):
            return _certain(_read_classes(spec, table, column) if column else np.full(len(table), np.nan), len(names))
        if spec.scoring.score_type == "logit":
            return np.asarray(softmax(np.stack([read_numbers(table, column[name], style) for name in names], 1), 1))
        scores = np.stack(
            [read_probabilities(table, column[name], style, spec.scoring.score_type) for name in names], axis=1
        )
        if (wrong := _far_from_one(scores)).any():
            problem = 'the classes\' scores do not add up to 1. Is one missing, or is this task = "multilabel"?'
            raise table.error(column[names[0]], int(wrong.argmax()), problem)
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    @staticmethod
    def predict(spec: Version, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        keys, fitted = [level_key(name) for name in class_names(spec)], list(getattr(estimator, "classes_", []))
        own = [level_key(str(name)) for name in fitted]
        if not own or not set(own) <= set(keys):
            raise InputError(f"The model's classes, such as {own[:3]}, must all be among those listed in classes.")
        columns = np.array([keys.index(key) for key in own])
        if not hasattr(estimator, "predict_proba"):
            return one_hot(columns[[fitted.index(name) for name in estimator.predict(inputs)]], len(keys)), "flag"
        probabilities = estimator.predict_proba(inputs)
        scores = np.zeros((len(probabilities), len(keys)))
        scores[:, columns] = probabilities
        return scores, "probability"

    @staticmethod
    def from_output(spec: Version, output: Floats) -> Floats:
        if output.shape[1] != len(class_names(spec)):
            raise InputError(
                f"The model returns {output.shape[1]} values a case, for {len(class_names(spec))} classes."
            )
        scores = softmax(output, axis=1) if spec.scoring.score_type == "logit" else checked_probabilities(spec, output)
        if _far_from_one(scores).any():
            raise InputError('The model\'s values do not add up to 1. If they are logits, set score_type = "logit".')
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    @staticmethod
    def recalibrate(spec: Version, scores: Floats, correction: Recalibration) -> Floats:
        intercepts, slopes = np.array([correction.of(name) for name in class_names(spec)]).T
        return np.asarray(softmax(intercepts + slopes * np.log(np.maximum(scores, RISK_FLOOR)), axis=1))

    @classmethod
    def learn(cls, spec: Version, reference: Rows, score_type: ScoreType | None) -> Task:
        return cls(spec, reference, class_names(spec))

    def _counts(self, rows: Rows) -> Ints:
        return rows.patients.count_by(rows.labels.astype(np.intp), len(self.names))

    def views(self, reference: Rows) -> list[View]:
        common = self._counts(reference) >= MIN_PATIENTS
        return [
            *(View(self.names[index], partial(_among, np.array([index]))) for index in np.flatnonzero(common)),
            View("the rare classes", partial(_among, np.flatnonzero(~common))),
            *([] if self.hard else [View("the most likely class", _top_class, overall=True)]),
        ]

    def metrics(self, rows: Rows) -> dict[str, Metric]:
        return self.metrics_of(rows, rows.scores, hard=self.hard)

    def metrics_of(self, rows: Rows, scores: Floats, *, hard: bool) -> dict[str, Metric]:
        classes = rows.labels.astype(np.intp)
        return class_metrics(classes, scores, rows.weights, rows.patients, ordered=self.ordered, hard=hard)

    def support(self, rows: Rows) -> int:
        return int(np.sort(self._counts(rows))[-2])

    def ladder(self) -> "Ladder":
        from monitor.updates.several import ClassLadder

        return ClassLadder(self)


class OrdinalTask(MulticlassTask):
    metric_names = (*CLASS_METRICS, "mae")
    key_metrics = ("kappa", "mae", "accuracy", "macro_auroc")
    ordered = True

    def views(self, reference: Rows) -> list[View]:
        """One for each cut between neighbouring classes. The most even one speaks for the model."""
        below = np.cumsum(self._counts(reference))
        middle = 1 + np.abs(below[:-1] - below[-1] / 2).argmin()
        return [
            View(f"{name} or above", partial(_among, np.arange(cut, len(self.names))), overall=bool(cut == middle))
            for cut, name in enumerate(self.names)
            if cut
        ]
