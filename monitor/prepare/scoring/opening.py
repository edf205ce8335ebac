"""Where scores come from: the log, or a model that the service runs."""

from typing import Any

from monitor.config.inputs import InputSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.usercode import load_with_digest
from monitor.prepare.joins.measurements import Measurements
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.artifact import is_function, is_onnx, load_estimator, read_pinned
from monitor.prepare.scoring.base import LoggedScores, Scorer
from monitor.prepare.scoring.function import FunctionScorer


def _load(scoring: ScoringSettings) -> tuple[Any, str | None, str]:
    """The configured model, the SHA-256 of its file, and a sentence on versions for its errors."""
    if scoring.function:
        return *load_with_digest(scoring.function, scoring.folder), ""
    content, digest = read_pinned(scoring)
    model, versions = (content, "") if is_onnx(scoring) else load_estimator(content, digest, scoring)
    return model, digest, versions


def open_scorer(
    scoring: ScoringSettings,
    inputs: InputSettings,
    outputs: Outputs,
    measurements: Measurements | None,
    model: Any = None,
) -> Scorer:
    """The configured model or, in its place, a fitted scikit-learn `model`, a function, or the bytes of ONNX."""
    scorer: Scorer
    if model is None and scoring.score:
        of_file = scoring.model_copy(update={"score": None})
        scorer = LoggedScores(open_scorer(of_file, inputs, outputs, measurements) if scoring.has_file else None)
    else:
        model, digest, versions = _load(scoring) if model is None else (model, None, "")
        # Each kind is imported only when needed: scikit-learn and skops take seconds.
        if isinstance(model, bytes):
            from monitor.prepare.scoring.onnx_model import OnnxScorer

            scorer = OnnxScorer(scoring, inputs, outputs, model)
        elif is_function(model) or scoring.function:
            scorer = FunctionScorer(scoring, inputs, outputs, model)
        else:
            from monitor.prepare.scoring.sklearn_model import SklearnScorer

            scorer = SklearnScorer(scoring, inputs, outputs, model, versions)
        scorer.digest = digest
    scorer.measurements = measurements
    return scorer
