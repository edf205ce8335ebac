"""The regression task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detectors.core.arrays import Floats
from detectors.performance.metrics import ScoreType
from monitor.config.checks import Limit
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import Recalibration, ScoringSettings
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.prepare.parsing.codebook import Cells
from monitor.tasks.protocols import Baseline, Task, Unsuited
from monitor.tasks.regression.baseline import QuantityBaseline
from monitor.tasks.regression.ladder import QuantityLadder
from monitor.updates.ladder import (
    Ladder,
)


class RegressionTask(Task):
    def __init__(self, outcome: OutcomeSettings, scoring: ScoringSettings) -> None:
        self.outcome, self.scoring = outcome, scoring
        if not isinstance(outcome.label, str) or isinstance(scoring.score, dict):
            raise Unsuited("predicts a quantity, so it takes one label column and one score column")
        given = outcome.model_fields_set | scoring.model_fields_set
        if unused := {"positive", "negative", "blank_label", "classes", "threshold", "score_type"} & given:
            raise Unsuited(f"predicts a quantity, so it takes no {min(unused)}")

    def read_labels(self, cells: Cells) -> Floats:
        columns = [
            name for name in (*self.outcome.columns, *self.scoring.columns) if name in cells.table.data.column_names
        ]
        return replace(cells, number_columns=columns).numbers(columns[0])

    def read_scores(self, cells: Cells, columns: Any) -> Floats:
        return cells.numbers(columns) if columns else np.full(len(cells.table), np.nan)

    def from_estimator(self, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        output = np.asarray(estimator.predict(inputs), float)
        return self.from_array(output.reshape(len(output), -1)), "points"

    def from_array(self, output: Floats, classes: Sequence[Any] | None = None) -> Floats:
        if output.shape[1] != 1:
            raise InputError(f"The model returns {output.shape[1]} values a case, where a regression gives one.")
        return output[:, 0]

    def recalibrated(self, scores: Floats, correction: Recalibration) -> Floats:
        intercept, slope = correction.of()
        return intercept + slope * scores

    def fit(self, reference: Rows, score_type: ScoreType | None) -> Baseline:
        if np.ptp(reference.labels) == 0:
            raise InputError("Every label in the reference has the same value. Check the label column.")
        return QuantityBaseline().within(reference)

    def ladder(self, baseline: QuantityBaseline, limits: Mapping[str, Limit]) -> Ladder:
        return QuantityLadder(self)
