"""Where scores come from: the log, or a model that the service runs."""

from monitor.config import Version
from monitor.prepare.measurements import Measurements
from monitor.prepare.scoring.base import LoggedScores, Scorer


def open_scorer(spec: Version, measurements: Measurements | None) -> Scorer:
    """Each kind is imported only when needed: scikit-learn and skops take seconds."""
    if spec.scoring.function:
        from monitor.prepare.scoring.function import FunctionScorer

        return FunctionScorer(spec, measurements)
    if spec.scoring.artifact is None:
        return LoggedScores()
    if spec.scoring.artifact.lower().endswith(".onnx"):
        from monitor.prepare.scoring.onnx_model import OnnxScorer

        return OnnxScorer(spec, measurements)
    from monitor.prepare.scoring.sklearn_model import open_artifact

    return open_artifact(spec)
