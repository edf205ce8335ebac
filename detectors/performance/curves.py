"""Points for calibration, threshold and decision curves. Between any two points lie at least 11 patients."""

from collections.abc import Callable, Sequence

import numpy as np

from detectors.core.arrays import Array, Floats, Ints
from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.estimate import Estimate, mean, proportion
from detectors.core.outcomes import Outcomes
from detectors.core.patients import Patients
from detectors.performance.quantity import Quantities

# Deciles, with the top one split: that is where a threshold usually lies.
_LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98])


def _clear_of(edges: Floats, apart: Sequence[float], scores: Floats, patients: Patients) -> Floats:
    """The edges, less those that a few patients divide from one of some other thresholds."""
    while len(free := np.setdiff1d(edges, apart)) and len(apart):
        cuts = np.union1d(edges, apart)
        small = np.flatnonzero(patients.small_groups(cuts.searchsorted(scores, "right"), len(cuts) + 1)[1:-1])
        if not len(close := np.intersect1d(cuts[np.append(small, small + 1)], free)):
            break
        edges = np.setdiff1d(edges, close)
    return edges


def _bins(scores: Floats, patients: Patients, apart: Sequence[float] = ()) -> tuple[Floats, Ints]:
    edges = _clear_of(
        np.unique([float(f"{edge:.2g}") for edge in np.quantile(scores, _LEVELS)]), apart, scores, patients
    )
    while True:
        bins = edges.searchsorted(scores, "right")
        small = np.flatnonzero(patients.count_by(bins, len(edges) + 1) < MIN_PATIENTS)
        if not len(small) or not len(edges):
            return edges, bins
        edges = np.delete(edges, min(small[-1], len(edges) - 1))


def _points(
    observed: Array,
    scores: Floats,
    weights: Floats,
    patients: Patients,
    average: Callable[..., Estimate],
    apart: Sequence[float] = (),
) -> list[dict[str, float]]:
    edges, bins = _bins(scores, patients, apart)
    points = []
    for rows in (np.flatnonzero(bins == index) for index in range(len(edges) + 1)):
        seen = average(observed[rows], weights[rows], patients[rows])
        values = float(np.average(scores[rows], weights=weights[rows])), seen.value, *seen.interval
        points.append(dict(zip(("predicted", "observed", "low", "high"), np.round(values, 4).tolist(), strict=True)))
    return points


def calibration_points(outcomes: Outcomes, apart: Sequence[float] = ()) -> list[dict[str, float]]:
    return _points(outcomes.events, outcomes.scores, outcomes.weights, outcomes.patients, proportion, apart)


def quantity_points(cases: Quantities) -> list[dict[str, float]]:
    return _points(cases.observed, cases.predicted, cases.weights, cases.patients, mean)


def threshold_points(outcomes: Outcomes, apart: Sequence[float] = (), *, risks: bool) -> list[dict[str, float]]:
    """With `risks`, also the net benefit of the model and of treating everyone (Vickers and Elkin 2006)."""
    if outcomes.rarer_class == 0:
        return []
    edges, bins = _bins(outcomes.scores, outcomes.patients, apart)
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
