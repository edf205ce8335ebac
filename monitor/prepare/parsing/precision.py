"""The precision at which risks were recorded. In steps of 0.1, a risk of 0 means "below 0.05", not "impossible"."""

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.disclosure import MIN_PATIENTS
from monitor.core.record import Record

# Zeros that were rarer than the first share, and are now commoner than the second, stand in for missing scores.
_RARE, _SURGE = 0.002, 0.02


class Edge(Record):
    """How risks are recorded next to 0, or next to 1."""

    step: float
    reached: bool
    """Risks at the edge itself are usual."""

    @classmethod
    def of(cls, distances: Floats, grid: float) -> "Edge":
        at_edge = distances == 0
        # A forest's votes may lie on no grid: its step is then the least risk that it can give.
        step = max(grid, distances[~at_edge].min()) if at_edge.any() else grid
        return cls(step=float(f"{step:.2g}"), reached=bool(at_edge.mean() >= _RARE))

    def margin(self, distances: Floats) -> float:
        """How far from the edge to take the risks that lie on it: the middle of those that round to it."""
        at_edge, margin = int((distances == 0).sum()), self.step / 4
        if not self.reached and at_edge >= max(MIN_PATIENTS, _SURGE * distances.size):
            return 0.0
        finer = distances[(distances > 0) & (distances <= margin)]
        return float(finer.min()) / 4 if len(finer) > at_edge else margin


class Precision(Record):
    low: Edge
    high: Edge

    @classmethod
    def of(cls, scores: Floats) -> "Precision | None":
        """None for scores that are no risks, such as flags."""
        risks = scores[np.isfinite(scores)].round(12)
        values, counts = np.unique(risks, return_counts=True)
        if np.isin(values, [0, 1]).all() or values[0] < 0 or values[-1] > 1:
            return None
        usual = values[counts >= counts.max() / 100]  # A few finer values do not set the step.
        grid = float(np.diff(np.union1d(usual, [0, 1])).min())
        return cls(low=Edge.of(risks, grid), high=Edge.of(1 - risks, grid))

    def inside(self, risks: Floats, threshold: float) -> Floats:
        """The risks with 0 and 1 moved inwards, but past neither their neighbours nor the threshold."""
        zeros, ones = risks == 0, risks == 1
        if not zeros.any() and not ones.any():
            return risks
        low, high = min(self.low.margin(risks), threshold * 0.999), max(1 - self.high.margin(1 - risks), threshold)
        return np.where(zeros, low, np.where(ones, high, risks))
