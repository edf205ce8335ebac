"""Several yes-or-no labels at once. Any of a row's labels may be unknown."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from detectors.core.arrays import Floats
from detectors.core.estimate import Metric
from detectors.core.logistic import logit
from detectors.performance.metrics import ScoreType
from detectors.performance.several import LABEL_METRICS, label_metrics
from monitor.config import Version
from monitor.config.scoring import Recalibration
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.prepare.numbers import NumberStyle
from monitor.sources.table import RawTable
from monitor.tasks.base import Task
from monitor.tasks.binary import DEFAULT_THRESHOLDS, BinaryTask, checked_probabilities, read_outcome
from monitor.tasks.views import View, ViewsTask, binary_rows, mistake_in_names

if TYPE_CHECKING:
    from monitor.updates.ladder import Ladder


def _names(spec: Version) -> list[str]:
    return list(spec.outcome.label) if isinstance(spec.outcome.label, dict) else []


def _one_label(index: int, rows: Rows) -> Rows:
    return binary_rows(rows, rows.labels[:, index], rows.scores[:, index])


def _all_labels(rows: Rows) -> Rows:
    owners, columns = np.nonzero(np.isfinite(rows.labels))
    patient = np.arange(len(rows), dtype=np.uint64) if rows.patient is None else rows.patient
    flat = replace(rows, labels=rows.weights, scores=rows.weights, patient=patient, features={}, groups={}, extras={})
    return binary_rows(flat[owners], rows.labels[owners, columns], rows.scores[owners, columns])


class MultilabelTask(ViewsTask):
    metric_names = LABEL_METRICS
    key_metrics: tuple[str, ...] = LABEL_METRICS
    support_noun = "events of a typical label"
    threshold: float

    def __init__(self, spec: Version, reference: Rows) -> None:
        super().__init__(spec, reference, _names(spec))
        self.threshold = spec.scoring.threshold or DEFAULT_THRESHOLDS["probability"]
        if self.hard:
            self.key_metrics = ("micro_f1", "macro_auroc")

    @staticmethod
    def mistake(spec: Version) -> str | None:
        if len(_names(spec)) < 2 or any(
            isinstance(own, str) for own in (spec.scoring.score, *spec.scoring.shadow_scores.values())
        ):
            return 'must map two or more names to columns, in label and in score: { a = "has_a", b = "has_b" }'
        if spec.scoring.threshold is not None and not 0 < spec.scoring.threshold < 1:
            return "needs a threshold between 0 and 1"
        return mistake_in_names(spec, _names(spec))

    @staticmethod
    def read_labels(spec: Version, table: RawTable) -> Floats:
        return np.stack([read_outcome(spec, table, column) for column in spec.outcome.columns], axis=1)

    @staticmethod
    def read_scores(spec: Version, table: RawTable, column: Any, style: NumberStyle) -> Floats:
        columns = [column[name] if column else None for name in _names(spec)]
        return np.stack([BinaryTask.read_scores(spec, table, own, style) for own in columns], axis=1)

    @staticmethod
    def predict(spec: Version, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        if not hasattr(estimator, "predict_proba"):
            return MultilabelTask.from_output(spec, np.asarray(estimator.predict(inputs), float)), "flag"
        output = estimator.predict_proba(inputs)
        if isinstance(output, list):  # One table a label, with one column if that label never varied.
            output = np.stack([own @ known for own, known in zip(output, estimator.classes_, strict=True)], axis=1)
        return MultilabelTask.from_output(
            spec.model_copy(update={"scoring": spec.scoring.model_copy(update={"score_type": None})}), output
        ), "probability"

    @staticmethod
    def from_output(spec: Version, output: Floats) -> Floats:
        if output.shape[1:] != (len(_names(spec)),):
            raise InputError(f"The model must return {len(_names(spec))} values a case, in the order of label.")
        return checked_probabilities(spec, output)

    @staticmethod
    def recalibrate(spec: Version, scores: Floats, correction: Recalibration) -> Floats:
        intercepts, slopes = np.array([correction.of(name) for name in _names(spec)]).T
        return np.asarray(expit(intercepts + slopes * logit(scores)))

    @classmethod
    def learn(cls, spec: Version, reference: Rows, score_type: ScoreType | None) -> Task:
        return cls(spec, reference)

    def views(self, reference: Rows) -> list[View]:
        each = [View(name, partial(_one_label, index)) for index, name in enumerate(self.names)]
        return [*each, View("all labels", _all_labels, overall=True, stacked=True)]

    def metrics(self, rows: Rows) -> dict[str, Metric]:
        return self.metrics_of(rows, rows.scores, hard=self.hard)

    def metrics_of(self, rows: Rows, scores: Floats, *, hard: bool) -> dict[str, Metric]:
        return label_metrics(rows.labels, scores, self.threshold, rows.weights, rows.patients, hard=hard)

    def support(self, rows: Rows) -> int:
        sides = np.nan_to_num(rows.labels, nan=2).astype(np.intp).T
        rarer = [rows.patients.count_by(side, 3)[:2].min() for side in sides]
        return max(int(np.median(rarer)), int(any(rarer)))

    def ladder(self) -> "Ladder":
        from monitor.updates.several import LabelLadder

        return LabelLadder(self)
