"""The user's own training function, as a way to fit the deployed model again."""

import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.core.usercode import load_object, parameters_of
from monitor.prepare.scoring.base import feature_frame
from monitor.prepare.scoring.opening import is_function, open_scorer
from monitor.updates.ladder import Declined, Fitted, Learning
from monitor.updates.space import SearchSpace


def _with_weights(path: Path) -> bytes:
    """An ONNX file as one piece. Exporters may write the weights beside the graph."""
    try:
        import onnx
    except ImportError:
        raise InputError("updates.train returns ONNX: install driftrounds with its onnx extra.") from None
    return bytes(onnx.load(path).SerializeToString())


class Trainer:
    def __init__(self, space: SearchSpace, ladder: Learning) -> None:
        self.space, self.ladder, self.name = space, ladder, str(space.settings.train)
        self._train = load_object(self.name, space.scoring.folder)
        self._takes = parameters_of(self._train, self.name)
        self.weighted = "weights" in self._takes

    def _model(self, rows: Rows) -> Any:
        # What it prints must not land among the JSON on standard output.
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            offered: dict[str, Callable[[], Any]] = {
                "sequences": lambda: self.space.scorer.sequences(rows, self.name),
                "weights": lambda: rows.weights / rows.weights.mean(),
                "patients": lambda: np.arange(len(rows)) if rows.patient is None else pd.factorize(rows.patient)[0],
                "folder": lambda: Path(folder),
            }
            extra = {name: make() for name, make in offered.items() if name in self._takes}
            model = self._train(feature_frame(self.space.inputs, rows).copy(), self.ladder.targets(rows), **extra)
            if isinstance(model, str | PathLike):
                return _with_weights(Path(model))
        if not (isinstance(model, bytes) or is_function(model) or hasattr(model, "predict")):
            raise Declined(
                f"{self.name} returned {type(model).__name__}, and not a scikit-learn model, a function or ONNX"
            )
        return model

    def fit(self, rows: Rows) -> Fitted:
        space, model = self.space, self._model(rows)
        if hasattr(model, "predict"):

            def of_estimator(new: Rows) -> Floats:
                return space.scorer.as_recorded(self.ladder.scores_of(model, feature_frame(space.inputs, new)))

            return Fitted(of_estimator, estimator=model)
        scoring = space.scoring.model_copy(update={"artifact": f"The model from {self.name}", "function": None})
        scorer = open_scorer(scoring, space.inputs, self.ladder.outputs, space.scorer.measurements, model)

        def score(new: Rows) -> Floats:
            if not np.isfinite(scores := scorer.score(new)[0]).all():
                raise Declined("it gives some rows no score")
            return scores

        return Fitted(score, estimator=model)
