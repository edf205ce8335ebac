"""Where scores come from: the log, or a model that the service runs."""

from typing import Any

from monitor.config.inputs import InputSettings
from monitor.config.scoring import ScoringSettings
from monitor.prepare.measurements import Measurements
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.artifact import is_onnx
from monitor.prepare.scoring.base import LoggedScores, Scorer


def open_scorer(
    scoring: ScoringSettings,
    inputs: InputSettings,
    outputs: Outputs,
    measurements: Measurements | None,
    estimator: Any = None,
) -> Scorer:
    """The configured model or, in its place, a fitted `estimator`."""
    if estimator is None and scoring.score:
        of_file = scoring.model_copy(update={"score": None})
        return LoggedScores(open_scorer(of_file, inputs, outputs, measurements) if scoring.has_file else None)
    # Each kind is imported only when needed: scikit-learn and skops take seconds.
    if estimator is None:
        if scoring.function:
            from monitor.prepare.scoring.function import FunctionScorer

            return FunctionScorer(scoring, inputs, outputs, measurements)
        if is_onnx(scoring):
            from monitor.prepare.scoring.onnx_model import OnnxScorer

            return OnnxScorer(scoring, inputs, outputs, measurements)
    from monitor.prepare.scoring.sklearn_model import SklearnScorer

    return SklearnScorer(scoring, inputs, outputs, estimator)
