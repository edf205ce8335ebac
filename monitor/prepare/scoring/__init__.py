"""Where scores come from: the log, or a model that the service runs."""

from monitor.config.schema import ModelSpec
from monitor.prepare.measurements import Measurements
from monitor.prepare.scoring.base import LoggedScores, Scorer


def open_scorer(spec: ModelSpec, measurements: Measurements | None) -> Scorer:
    """Each kind is imported only when needed: scikit-learn and skops take seconds."""
    if spec.function:
        from monitor.prepare.scoring.function import FunctionScorer

        return FunctionScorer(spec, measurements)
    if spec.artifact is None:
        return LoggedScores()
    if spec.artifact.lower().endswith(".onnx"):
        from monitor.prepare.scoring.onnx_model import OnnxScorer

        return OnnxScorer(spec, measurements)
    from monitor.prepare.scoring.sklearn_model import open_artifact

    return open_artifact(spec)
