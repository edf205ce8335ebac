"""What preparing rows needs to know of a kind of outcome."""

from typing import Any, Protocol

import numpy as np

from detectors.core.arrays import Floats, Ints
from detectors.performance.metrics import ScoreType
from monitor.config.scoring import Recalibration
from monitor.core.rows import Rows
from monitor.prepare.cells import Cells


class Coding(Protocol):
    """How outcomes and logged scores are written in a table."""

    def read_labels(self, cells: Cells) -> Floats: ...

    def read_scores(self, cells: Cells, columns: Any) -> Floats:
        """The scores in a column, or in one for each class or label; all NaN, in the right shape, for None."""

    def strata(self, rows: Rows, score_type: ScoreType | None) -> Ints:
        """Groups, by score alone, within which rows are drawn for review with equal chance."""
        return np.zeros(len(rows), np.intp)


class Outputs(Protocol):
    """How a model's outputs become scores."""

    def from_estimator(self, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        """A fitted scikit-learn model's scores, and their kind."""

    def from_array(self, output: Floats) -> Floats:
        """The scores in what a network or a function returned: a matrix, one row a case."""

    def recalibrated(self, scores: Floats, correction: Recalibration) -> Floats: ...


class Reading(Coding, Outputs, Protocol):
    pass
