"""The scorer's interface, the scorers that need no library, and the spellings in which a scorer gets its levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Floats
from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.segment import level_key
from detectors.performance.metrics import ScoreType
from monitor.config.inputs import InputSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.core.levels import as_spelt, shared_keys
from monitor.core.rows import FOLD, LOGGED, STAY, Rows
from monitor.core.usercode import parameters_of
from monitor.prepare.joins.measurements import Measurements, Sequences
from monitor.prepare.parsing.codebook import Codebook, common_levels
from monitor.prepare.protocols import Outputs

Scored = tuple[Floats, ScoreType | None]
"""Scores, and their kind if the model itself says."""
# Keeps a batch of sequences, and a network's activations, to tens of megabytes.
_BATCH_ROWS = 1024
_TRIAL_ROWS = 10 * MIN_PATIENTS


def flat_features(inputs: InputSettings, rows: Rows) -> dict[str, Any]:
    """Every feature by its column, with an embedding as its own columns again."""
    columns = {name: rows.features[name] for name in inputs.features if name not in inputs.embeddings}
    for name, dimensions in inputs.embeddings.items():
        columns |= zip(dimensions, rows.features[name].T, strict=True)
    return columns


def feature_frame(inputs: InputSettings, rows: Rows) -> pd.DataFrame:
    columns = flat_features(inputs, rows)
    return pd.DataFrame(columns | {name: np.asarray(columns[name], object) for name in inputs.categorical}, copy=False)


@dataclass(frozen=True)
class Digests:
    """The SHA-256 of a model, at three extents. They are equal for a model that is one file."""

    file: str
    """Of its main file alone."""
    pinned: str
    """With ONNX weights from other files. This is the one in artifact_sha256 and in an audit's provenance."""
    served: str
    """With an MLflow model's signature and class too: all that its scores depend on."""


class Scorer:
    file: "Scorer | None" = None
    """The model that logged scores are checked against."""
    digests: Digests | None = None
    estimator: Any = None
    """A scikit-learn model that can be fitted again, if there is one."""
    opaque = False
    """It is run here, but cannot be looked into, and only the user's own function can fit it again."""
    threshold: float | None = None
    """The model's own, where none is configured."""
    categorical: Sequence[str] = ()
    """The categorical columns that it is given."""
    unnamed: Sequence[str] = ()
    """The columns that it is given by position, in the configuration's order, since it does not name its own."""
    levels: Mapping[str, Sequence[str]] = {}
    """The words that it knows in each of those, where it lists its levels."""
    measurements: Measurements | None = None

    @property
    def digest(self) -> str | None:
        return self.digests.pinned if self.digests else None

    @property
    def served_digest(self) -> str | None:
        return self.digests.served if self.digests else None

    def sequences(self, rows: Rows, taker: str) -> Sequences:
        """The measurements before each row, step by step. `taker` names what asks for them."""
        if self.measurements is None:
            raise InputError(f"{taker} takes sequences, which are built from a measurements table. Add one.")
        owners = self.measurements.owners(rows.extras[STAY], rows.groups)
        return self.measurements.sequences(owners, rows.time, rows.extras[FOLD] == 1)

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
        self.file = file
        if file:
            self.digests, self.estimator, self.opaque = file.digests, file.estimator, file.opaque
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


def missing_library(model: str | None, error: ModuleNotFoundError) -> InputError:
    return InputError(f"{model} needs the Python module '{error.name}', which is not installed beside driftrounds.")


class BatchScorer(Scorer):
    """A model that is run in batches and returns arrays."""

    opaque = True
    classes: list[Any] | None = None
    """Of the output's columns, if the model names them."""

    def __init__(self, scoring: ScoringSettings, inputs: InputSettings, outputs: Outputs) -> None:
        self.scoring, self.inputs, self.outputs = scoring, inputs, outputs
        self.name = str(scoring.function or scoring.artifact)
        self.categorical = inputs.categorical

    def run(self, rows: Rows) -> Any:
        raise NotImplementedError

    def _batch(self, rows: Rows) -> Floats:
        try:
            output = np.asarray(self.run(rows), float)
        except InputError:
            raise
        except ModuleNotFoundError as error:
            raise missing_library(self.name, error) from None
        except Exception as error:  # The model's own message may quote a patient's data.
            raise InputError(f"{self.name} could not score the rows ({type(error).__name__}).") from None
        if output.shape[:1] != (len(rows),) or output.ndim > 2:
            raise InputError(
                f"{self.name} returned the shape {output.shape} for {len(rows)} rows: one row a case is needed."
            )
        return self.outputs.from_array(output.reshape(len(rows), -1), self.classes)

    def score(self, rows: Rows) -> Scored:
        batches = [self._batch(rows[start : start + _BATCH_ROWS]) for start in range(0, len(rows), _BATCH_ROWS)]
        return np.concatenate(batches) if batches else rows.scores, None


class FunctionScorer(BatchScorer):
    def __init__(self, scoring: ScoringSettings, inputs: InputSettings, outputs: Outputs, function: Any) -> None:
        super().__init__(scoring, inputs, outputs)
        self.function, self._takes_sequences = function, "sequences" in parameters_of(function, self.name)

    def run(self, rows: Rows) -> Any:
        extra = {"sequences": self.sequences(rows, self.name)} if self._takes_sequences else {}
        return self.function(feature_frame(self.inputs, rows).copy(), **extra)


def _scores_differ(scorer: Scorer, rows: Rows, name: str, spellings: list[str]) -> bool:
    rows = rows[rows.features[name].isin(spellings)].sample(_TRIAL_ROWS)
    first, *others = (
        scorer.score(replace(rows, features=rows.features | {name: pd.Categorical([spelling] * len(rows))}))[0]
        for spelling in spellings
    )
    return not all(np.allclose(first, other, equal_nan=True) for other in others)


def told_apart(scorer: Scorer, rows: Rows) -> dict[str, list[str]]:
    """For columns whose levels the model does not list: the keys whose common spellings get different scores."""
    apart = {}
    for name in scorer.categorical:
        if name not in scorer.levels:
            shared = shared_keys(common_levels(rows, name))
            apart[name] = [key for key, spellings in shared.items() if _scores_differ(scorer, rows, name, spellings)]
    return apart


def named_for(scorer: Scorer, codebook: Codebook, rows: Rows) -> Rows:
    """The rows with each level spelt as the model has it or, failing that, as the reference does."""
    names, apart = dict(codebook.levels), {}
    for name in scorer.categorical:
        known = scorer.levels.get(name, [])
        listed = {} if name in scorer.levels else as_spelt(rows.features[name])
        names[name] = listed | names.get(name, {}) | {level_key(level): level for level in known}
        apart[name] = frozenset([*shared_keys(known), *codebook.apart.get(name, [])])
    return replace(rows, apart=apart).named(names)
