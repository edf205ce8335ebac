"""A predicted quantity, such as a length of stay in days."""

from typing import TYPE_CHECKING, Any

import numpy as np

from detectors.concept.cases import Cases
from detectors.core.arrays import Floats
from detectors.core.estimate import Metric
from detectors.core.finding import Check
from detectors.core.patients import MIN_PATIENTS, Patients
from detectors.data.numeric import NumericDrift
from detectors.performance.curves import quantity_points
from detectors.performance.harm import Harm
from detectors.performance.metrics import ScoreType
from detectors.performance.quantity import QUANTITY_METRICS, ErrorCurve, Quantities, quantity_metrics
from monitor.config import Version
from monitor.config.scoring import Recalibration
from monitor.core.errors import InputError
from monitor.core.record import Curves
from monitor.core.rows import Rows
from monitor.prepare.numbers import NumberStyle, read_numbers
from monitor.sources.table import RawTable
from monitor.tasks.base import OutputWatch, Task

if TYPE_CHECKING:
    from monitor.updates.ladder import Ladder


def quantities_of(rows: Rows, scores: Floats | None = None) -> Quantities:
    return Quantities(rows.labels, rows.scores if scores is None else scores, rows.patients, rows.weights)


class _Outputs(OutputWatch):
    def __init__(self, spec: Version, reference: Rows, patients: Patients) -> None:
        self.scores = NumericDrift(reference.scores, patients, subject=str(spec.scoring.score or "score"), kind="score")
        weighted = patients.reweighted(reference.weights)
        self.labels = NumericDrift(reference.labels, weighted, subject=str(spec.outcome.label), kind="label")

    def checks(self, rows: Rows) -> list[Check]:
        weighted = rows.patients.reweighted(rows.weights)
        return [self.scores.check(rows.scores, rows.patients), self.labels.check(rows.labels, weighted)]


class RegressionTask(Task):
    metric_names = QUANTITY_METRICS
    key_metrics = ("mae", "bias", "rmse")
    harm_metrics = ("bias", "mae")
    lower_is_better = True
    support_noun = "pairs of labelled patients"

    def __init__(self, spec: Version, reference: Rows) -> None:
        self.spec = spec
        self.curve = ErrorCurve(quantities_of(reference)) if reference.patients.count >= MIN_PATIENTS else None

    @staticmethod
    def mistake(spec: Version) -> str | None:
        if not isinstance(spec.outcome.label, str) or isinstance(spec.scoring.score, dict):
            return "predicts a quantity, so it takes one label column and one score column"
        unused = {"positive", "negative", "blank_label", "classes", "threshold", "score_type"} & (
            spec.outcome.model_fields_set | spec.scoring.model_fields_set
        )
        return f"predicts a quantity, so it takes no {min(unused)}" if unused else None

    @staticmethod
    def read_labels(spec: Version, table: RawTable) -> Floats:
        columns = [name for name in (str(spec.outcome.label), *spec.scoring.columns) if name in table.data.column_names]
        return read_numbers(
            table, columns[0], NumberStyle(columns, spec.source.decimal, "fraction", spec.source.missing)
        )

    @staticmethod
    def read_scores(spec: Version, table: RawTable, column: Any, style: NumberStyle) -> Floats:
        return read_numbers(table, column, style) if column else np.full(len(table), np.nan)

    @staticmethod
    def predict(spec: Version, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        output = np.asarray(estimator.predict(inputs), float)
        return RegressionTask.from_output(spec, output.reshape(len(output), -1)), "points"

    @staticmethod
    def from_output(spec: Version, output: Floats) -> Floats:
        if output.shape[1] != 1:
            raise InputError(f"The model returns {output.shape[1]} values a case, where a regression gives one.")
        return output[:, 0]

    @staticmethod
    def recalibrate(spec: Version, scores: Floats, correction: Recalibration) -> Floats:
        intercept, slope = correction.of()
        return intercept + slope * scores

    @classmethod
    def learn(cls, spec: Version, reference: Rows, score_type: ScoreType | None) -> Task:
        if np.ptp(reference.labels) == 0:
            raise InputError("Every label in the reference has the same value. Check the label column.")
        return cls(spec, reference)

    def within(self, reference: Rows) -> Task:
        return RegressionTask(self.spec, reference)

    def metrics(self, rows: Rows) -> dict[str, Metric]:
        return quantity_metrics(quantities_of(rows))

    def support(self, rows: Rows) -> int:
        """As if the outcome were split at its median."""
        return rows.patients.count // 2 if len(rows) and np.ptp(rows.labels) else 0

    def watch_outputs(self, reference: Rows, patients: Patients) -> OutputWatch:
        return _Outputs(self.spec, reference, patients)

    def streams(self, rows: Rows) -> dict[str, Cases]:
        return self.curve.streams(quantities_of(rows)) if self.curve else {}

    def harms(self, rows: Rows) -> list[Harm]:
        return self.curve.harms(quantities_of(rows), self.spec.checks.harm.limits()) if self.curve else []

    def curves(self, rows: Rows) -> Curves:
        return Curves(calibration=quantity_points(quantities_of(rows)))

    def ladder(self) -> "Ladder":
        from monitor.updates.quantity import QuantityLadder

        return QuantityLadder(self)
