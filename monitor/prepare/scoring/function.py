"""Models that are run in batches and return arrays: the base for them, and a Python function that the user names."""

from typing import Any

import numpy as np

from detectors.core.arrays import Floats
from monitor.config.inputs import InputSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.core.usercode import parameters_of
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.artifact import missing_library
from monitor.prepare.scoring.base import Scored, Scorer, feature_frame

# Keeps a batch of sequences, and a network's activations, to tens of megabytes.
_BATCH_ROWS = 1024


class BatchScorer(Scorer):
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
