"""What a scorer does."""

from typing import Any

from detectors.arrays import Floats
from detectors.performance.metrics import ScoreType
from monitor.rows import Rows


class Scorer:
    digest: str | None = None
    """The SHA-256 of the model's file."""
    score_type: ScoreType | None = None
    """Known once it has scored something."""
    estimator: Any = None
    """A scikit-learn model that can be fitted again, if there is one."""

    def score(self, rows: Rows) -> Floats:
        raise NotImplementedError

    def inputs(self, rows: Rows) -> Any:
        """The rows as `estimator` takes them."""
        raise NotImplementedError


class LoggedScores(Scorer):
    def score(self, rows: Rows) -> Floats:
        return rows.scores
