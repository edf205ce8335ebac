"""What a scorer does."""

from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Floats
from detectors.performance.metrics import ScoreType
from monitor.config import Version
from monitor.core.rows import LOGGED, Rows


def flat_features(spec: Version, rows: Rows) -> dict[str, Any]:
    """Every feature by its column, with an embedding as its own columns again."""
    columns = {name: rows.features[name] for name in spec.inputs.features if name not in spec.inputs.embeddings}
    for name, dimensions in spec.inputs.embeddings.items():
        columns |= zip(dimensions, rows.features[name].T, strict=True)
    return columns


def feature_frame(spec: Version, rows: Rows) -> pd.DataFrame:
    columns = flat_features(spec, rows)
    return pd.DataFrame(
        columns | {name: np.asarray(columns[name], object) for name in spec.inputs.categorical}, copy=False
    )


class Scorer:
    digest: str | None = None
    """The SHA-256 of the model's file."""
    score_type: ScoreType | None = None
    """Known once it has scored something."""
    estimator: Any = None
    """A scikit-learn model that can be fitted again, if there is one."""
    opaque = False
    """It is run here, but cannot be looked into or fitted again."""

    def score(self, rows: Rows) -> Floats:
        raise NotImplementedError

    def inputs(self, rows: Rows) -> Any:
        """The rows as `estimator` takes them."""
        raise NotImplementedError


class LoggedScores(Scorer):
    def score(self, rows: Rows) -> Floats:
        return rows.extras.get(LOGGED, rows.scores)
