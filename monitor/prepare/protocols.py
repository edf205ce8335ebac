"""What preparing rows needs to know of a kind of outcome."""

from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from detectors.core.arrays import Floats, Ints
from detectors.performance.metrics import ScoreType
from monitor.config.scoring import Recalibration
from monitor.core.rows import Rows
from monitor.prepare.parsing.codebook import Cells
from monitor.prepare.parsing.precision import Precision


class Coding(Protocol):
    """How outcomes and logged scores are written in a table."""

    def read_labels(self, cells: Cells) -> Floats: ...

    def read_scores(self, cells: Cells, columns: Any) -> Floats:
        """The scores in a column, or in one for each class or label; all NaN, in the right shape, for None."""

    def strata(self, rows: Rows, score_type: ScoreType | None) -> Ints:
        """Groups of rows with like scores."""
        return np.zeros(len(rows), np.intp)

    def review_strata(self, rows: Rows, score_type: ScoreType | None) -> Ints:
        """Those within which rows are drawn for review with equal chance."""
        return self.strata(rows, score_type)


class Outputs(Protocol):
    """How a model's outputs become scores."""

    is_quantity: bool = False
    """The model predicts a quantity, and not classes or risks."""

    def from_estimator(self, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        """A fitted scikit-learn model's scores, and their kind."""

    def from_array(self, output: Floats, classes: Sequence[Any] | None = None) -> Floats:
        """The scores in what a network or a function returned: one row a case, and the columns' classes if known."""

    def threshold_of(self, estimator: Any) -> float | None:
        """The threshold inside a model, unless the configuration overrides it."""
        return None

    def at_threshold(self, threshold: float | None) -> Self:
        """The same task with a model's own threshold, if it has one."""
        return self

    def as_classes_of(self, estimator: Any, targets: Any) -> Any:
        """Targets for a new fit, written as this model's classes are."""
        return targets

    def as_recorded(self, scores: Floats, score_type: ScoreType | None, precision: Precision) -> Floats:
        """The scores with risks of 0 and 1 taken as rounded. Scores of other kinds stay as they are."""
        return scores

    def recalibrated(self, scores: Floats, correction: Recalibration) -> Floats: ...


class Reading(Coding, Outputs, Protocol):
    pass
