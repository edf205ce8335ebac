"""The metrics of a binary model, each with an interval that allows for repeated rows and sampling weights.

>>> outcomes = Outcomes.of([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8], threshold=0.9)
>>> metrics = binary_metrics(outcomes)
>>> metrics["auroc"].value, metrics["precision"].reason
(0.75, 'the model flagged nobody')
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np

from detectors.core.arrays import Floats, Ints
from detectors.core.discrimination import auroc, average_precision
from detectors.core.estimate import (
    Estimate,
    Metric,
    Undefined,
    clopper_pearson,
    from_influence,
    mean,
    proportion,
    share_and_size,
)
from detectors.core.outcomes import Outcomes
from detectors.performance import calibration

ScoreType = Literal["probability", "points", "flag"]
RANKING_METRICS = ("auroc", "auprc")
FLAG_METRICS = ("precision", "recall", "specificity", "f1")
RISK_METRICS = ("brier", "log_loss", "oe_ratio", "calibration_intercept", "calibration_slope", "ici")
BINARY_METRICS = (*RANKING_METRICS, *FLAG_METRICS, *RISK_METRICS, "event_rate", "flag_rate")
_NEED_BOTH_CLASSES = {*RANKING_METRICS, *RISK_METRICS} - {"brier", "log_loss"}


def log_losses(labels: Floats, risks: Floats, floor: float = float(np.finfo(float).eps)) -> Floats:
    """Each row's log loss. The default floor is scikit-learn's."""
    return np.asarray(-np.log(np.clip(np.where(labels == 1, risks, 1 - risks), floor, 1 - floor)))


def f1(outcomes: Outcomes) -> Metric:
    """F1 is 2J / (1 + J), with J the share of true positives among cases flagged or positive, so it is exact too."""
    involved = outcomes.events | outcomes.flags
    if not involved.any():
        return Undefined("there were no events and the model flagged nobody")
    hits = (outcomes.events & outcomes.flags)[involved]
    overlap = clopper_pearson(*share_and_size(hits, outcomes.weights[involved], outcomes.patients[involved]))

    def bounds(tail: float) -> tuple[float, float]:
        low, high = overlap.bounds(tail)
        return 2 * low / (1 + low), 2 * high / (1 + high)

    return Estimate(2 * overlap.value / (1 + overlap.value), bounds)


def _ranking_metric(outcomes: Outcomes, statistic: Callable[[Floats, Ints, Floats], tuple[float, Floats]]) -> Estimate:
    value, influence = statistic(outcomes.labels, outcomes.ranks, outcomes.weights)
    if np.abs(influence).max() < 1e-12:  # A perfect ranking has no variance to build on.
        return clopper_pearson(value, outcomes.rarer_class)
    return from_influence(value, influence, outcomes.patients, "logit")


def _oe_ratio(outcomes: Outcomes) -> Metric:
    expected = float(outcomes.weights @ outcomes.scores)
    if expected == 0:
        return Undefined("the model expected no events")
    ratio = float(outcomes.weights @ outcomes.labels) / expected
    influence = outcomes.weights * (outcomes.labels - ratio * outcomes.scores) / expected
    return from_influence(ratio, influence, outcomes.patients, "log")


def _event_share(name: str, outcomes: Outcomes) -> Metric:
    events, flags = outcomes.events, outcomes.flags
    holds, among, otherwise = {
        "precision": (events, flags, "the model flagged nobody"),
        "recall": (flags, events, "there were no events"),
        "specificity": (~flags, ~events, "every case had the event"),
    }[name]
    if not among.any():
        return Undefined(otherwise)
    return proportion(holds[among], outcomes.weights[among], outcomes.patients[among])


_FORMULAS: dict[str, Callable[[Outcomes], Metric]] = {
    "auroc": lambda o: _ranking_metric(o, auroc),
    "auprc": lambda o: _ranking_metric(o, average_precision),
    **{name: partial(_event_share, name) for name in ("precision", "recall", "specificity")},
    "f1": f1,
    "brier": lambda o: mean((o.labels - o.scores) ** 2, o.weights, o.patients, "log"),
    "log_loss": lambda o: mean(log_losses(o.labels, o.scores), o.weights, o.patients, "log"),
    "oe_ratio": _oe_ratio,
    "calibration_intercept": calibration.intercept,
    "calibration_slope": calibration.slope,
    "ici": calibration.ici,
    "event_rate": lambda o: proportion(o.events, o.weights, o.patients),
    "flag_rate": lambda o: proportion(o.flags, o.weights, o.patients),
}


def _metric(name: str, outcomes: Outcomes, score_type: ScoreType) -> Metric:
    if not len(outcomes):
        return Undefined("there are no labelled rows")
    if name in RANKING_METRICS and score_type == "flag":
        return Undefined("the model gives yes or no, not a score")
    if name in RISK_METRICS and score_type != "probability":
        return Undefined("the model gives no probabilities")
    if name in _NEED_BOTH_CLASSES and not outcomes.rarer_class:
        return Undefined("all labelled cases have the same outcome")
    return _FORMULAS[name](outcomes)


def binary_metrics(
    outcomes: Outcomes, score_type: ScoreType = "probability", only: Sequence[str] = BINARY_METRICS
) -> dict[str, Metric]:
    """Each metric by its name: an estimate with a 95% interval, or the reason why it is undefined."""
    return {name: _metric(name, outcomes, score_type) for name in only}
