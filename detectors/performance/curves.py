"""Points for calibration, threshold and decision curves. Between any two points lie at least 11 patients."""

import numpy as np

from detectors.arrays import Floats, Ints
from detectors.patients import MIN_PATIENTS
from detectors.performance.estimate import proportion
from detectors.performance.outcomes import Outcomes

# Deciles, with the top one split: that is where a threshold usually lies.
_LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98])


def _bins(outcomes: Outcomes) -> tuple[Floats, Ints]:
    edges = np.unique([float(f"{edge:.2g}") for edge in np.quantile(outcomes.scores, _LEVELS)])
    while True:
        bins = edges.searchsorted(outcomes.scores, "right")
        small = np.flatnonzero(outcomes.patients.count_by(bins, len(edges) + 1) < MIN_PATIENTS)
        if not len(small) or not len(edges):
            return edges, bins
        edges = np.delete(edges, min(small[-1], len(edges) - 1))


def calibration_points(outcomes: Outcomes) -> list[dict[str, float]]:
    edges, bins = _bins(outcomes)
    points = []
    for index in range(len(edges) + 1):
        part = outcomes[np.flatnonzero(bins == index)]
        observed = proportion(part.events, part.weights, part.patients)
        predicted = float(part.weights @ part.scores / part.weights.sum())
        values = predicted, observed.value, *observed.interval
        points.append(dict(zip(("predicted", "observed", "low", "high"), np.round(values, 4).tolist(), strict=True)))
    return points


def threshold_points(outcomes: Outcomes, *, risks: bool) -> list[dict[str, float]]:
    """With `risks`, also the net benefit of the model and of treating everyone (Vickers and Elkin 2006)."""
    if outcomes.rarer_class == 0:
        return []
    edges, bins = _bins(outcomes)
    shares = outcomes.weights / outcomes.weights.sum()
    hits, false_alarms = (
        np.cumsum(np.bincount(bins, shares * side)[::-1])[::-1] for side in (outcomes.labels, 1 - outcomes.labels)
    )
    points = []
    for threshold, hit, false in zip(edges, hits[1:], false_alarms[1:], strict=True):
        point = {"recall": hit / hits[0], "specificity": 1 - false / false_alarms[0], "precision": hit / (hit + false)}
        if risks and threshold < 1:
            odds = threshold / (1 - threshold)
            point |= {"net_benefit": hit - false * odds, "treat_all": hits[0] - false_alarms[0] * odds}
        points.append(
            {"threshold": float(threshold), **{name: round(float(value), 4) for name, value in point.items()}}
        )
    return points
