"""The statistics of driftrounds: arrays in, findings out. No input or output, and usable alone in a notebook."""

from detectors.concept.cases import Cases, Change, flag_cases, risk_cases
from detectors.concept.change_point import ChangeModel
from detectors.concept.monthly import Scores, Statistics
from detectors.concept.stream import StreamDetector
from detectors.core.finding import Check, Finding, holm, judge
from detectors.core.outcomes import Outcomes
from detectors.core.spline import Spline
from detectors.data.categorical import CategoricalDrift
from detectors.data.embedding import EmbeddingDrift
from detectors.data.multivariate import CorrelationDrift
from detectors.data.numeric import NumericDrift
from detectors.data.rate import RateDrift
from detectors.data.text import TextDrift
from detectors.paired.agreement import kappa
from detectors.paired.difference import delong
from detectors.paired.mcnemar import mcnemar
from detectors.performance.calibration import Curve
from detectors.performance.degradation import HarmLimits
from detectors.performance.expected import expected_metrics
from detectors.performance.flag_degradation import flag_harms
from detectors.performance.metrics import binary_metrics
from detectors.performance.risk_degradation import risk_harms

__all__ = [
    "Cases",
    "CategoricalDrift",
    "Change",
    "ChangeModel",
    "Check",
    "CorrelationDrift",
    "Curve",
    "EmbeddingDrift",
    "Finding",
    "HarmLimits",
    "NumericDrift",
    "Outcomes",
    "RateDrift",
    "Scores",
    "Spline",
    "Statistics",
    "StreamDetector",
    "TextDrift",
    "binary_metrics",
    "delong",
    "expected_metrics",
    "flag_cases",
    "flag_harms",
    "holm",
    "judge",
    "kappa",
    "mcnemar",
    "risk_cases",
    "risk_harms",
]
