"""Where scores come from: the log, or a model that the service runs."""

from monitor.config.schema import ModelSpec
from monitor.scoring.base import LoggedScores, Scorer


def open_scorer(spec: ModelSpec) -> Scorer:
    if spec.artifact is None:
        return LoggedScores()
    from monitor.scoring.sklearn_model import open_artifact  # scikit-learn and skops take seconds to import.

    return open_artifact(spec)
