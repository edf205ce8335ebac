"""The performance to expect from a window's scores, if each score still means what it did in the reference.

This is the idea of NannyML's confidence-based estimation. It follows the case mix and is blind to concept drift.
"""

from detectors.core.arrays import Floats
from detectors.core.discrimination import auroc, average_precision
from detectors.core.outcomes import Outcomes
from detectors.performance.calibration import Curve


def expected_metrics(curve: Curve, cases: Outcomes) -> dict[str, float]:
    """The metrics to expect if `curve` still holds. Only the scores and weights of `cases` are used."""
    risks: Floats = curve.risks(cases.logits)
    shares = cases.weights / cases.weights.sum()
    event_rate, flag_rate = float(shares @ risks), float(shares @ cases.flags)
    hits = float(shares @ (risks * cases.flags))
    metrics = {
        "auroc": auroc(risks, cases.ranks, cases.weights)[0],
        "auprc": average_precision(risks, cases.ranks, cases.weights)[0],
        "recall": hits / event_rate,
        "specificity": 1 - (flag_rate - hits) / (1 - event_rate),
        "f1": 2 * hits / (event_rate + flag_rate),
        "brier": float(shares @ (risks * (1 - cases.scores) ** 2 + (1 - risks) * cases.scores**2)),
        "event_rate": event_rate,
    }
    return metrics | ({"precision": hits / flag_rate} if flag_rate else {})
