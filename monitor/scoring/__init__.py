"""Where scores come from: the log, or a model that the service runs."""

from monitor.config.schema import ModelSpec
from monitor.scoring.base import LoggedScores, Scorer
from monitor.sources.measurements import Measurements


def open_scorer(spec: ModelSpec, measurements: Measurements | None) -> Scorer:
    """Each kind is imported only when needed: scikit-learn and skops take seconds."""
    if spec.function:
        from monitor.scoring.function import FunctionScorer

        return FunctionScorer(spec, measurements)
    if spec.artifact is None:
        return LoggedScores()
    if spec.artifact.lower().endswith(".onnx"):
        from monitor.scoring.onnx_model import OnnxScorer

        return OnnxScorer(spec, measurements)
    from monitor.scoring.sklearn_model import open_artifact

    return open_artifact(spec)
