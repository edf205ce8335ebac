"""What a scorer does."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Floats
from detectors.performance.metrics import ScoreType
from monitor.config.inputs import InputSettings
from monitor.core.errors import InputError
from monitor.core.rows import LOGGED, STAY, Rows
from monitor.prepare.joins.measurements import Measurements, Sequences

Scored = tuple[Floats, ScoreType | None]
"""Scores, and their kind if the model itself says."""


def flat_features(inputs: InputSettings, rows: Rows) -> dict[str, Any]:
    """Every feature by its column, with an embedding as its own columns again."""
    columns = {name: rows.features[name] for name in inputs.features if name not in inputs.embeddings}
    for name, dimensions in inputs.embeddings.items():
        columns |= zip(dimensions, rows.features[name].T, strict=True)
    return columns


def feature_frame(inputs: InputSettings, rows: Rows) -> pd.DataFrame:
    columns = flat_features(inputs, rows)
    return pd.DataFrame(columns | {name: np.asarray(columns[name], object) for name in inputs.categorical}, copy=False)


class Scorer:
    file: "Scorer | None" = None
    """The model that logged scores are checked against."""
    digest: str | None = None
    """The SHA-256 of the model's file."""
    estimator: Any = None
    """A scikit-learn model that can be fitted again, if there is one."""
    opaque = False
    """It is run here, but cannot be looked into, and only the user's own function can fit it again."""
    fork_safe = False
    """It is known to hold no threads or connections, which a forked process would lack."""
    threshold: float | None = None
    """The model's own, where none is configured."""
    categorical: Sequence[str] = ()
    """The categorical columns that it is given."""
    levels: Mapping[str, Sequence[str]] = {}
    """The words that it knows in each of those, where it lists its levels."""
    measurements: Measurements | None = None

    def sequences(self, rows: Rows, taker: str) -> Sequences:
        """The measurements before each row, step by step. `taker` names what asks for them."""
        if self.measurements is None:
            raise InputError(f"{taker} takes sequences, which are built from a measurements table. Add one.")
        return self.measurements.sequences(rows.extras[STAY], rows.time)

    def score(self, rows: Rows) -> Scored:
        raise NotImplementedError

    def model_inputs(self, rows: Rows) -> Any:
        """The rows as `estimator` takes them."""
        raise NotImplementedError

    def model_targets(self, targets: Any) -> Any:
        """Targets in the classes that `estimator` has."""
        raise NotImplementedError

    def as_recorded(self, scores: Floats) -> Floats:
        """The scores of a new fit of `estimator`, taken at their precision as its own are."""
        return scores


class LoggedScores(Scorer):
    """Production's scores. Refits are of the model's file, if there is one."""

    def __init__(self, file: Scorer | None = None) -> None:
        self.file, self.fork_safe = file, file is None or file.fork_safe
        if file:
            self.digest, self.estimator, self.opaque = file.digest, file.estimator, file.opaque
            self.threshold = file.threshold

    def model_inputs(self, rows: Rows) -> Any:
        assert self.file
        return self.file.model_inputs(rows)

    def model_targets(self, targets: Any) -> Any:
        assert self.file
        return self.file.model_targets(targets)

    def as_recorded(self, scores: Floats) -> Floats:
        return self.file.as_recorded(scores) if self.file else scores

    def score(self, rows: Rows) -> Scored:
        return rows.extras.get(LOGGED, rows.scores), None
