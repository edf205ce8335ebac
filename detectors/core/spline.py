"""The flexible basis behind calibration curves."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from detectors.core.arrays import Floats


@dataclass(frozen=True)
class Spline:
    """A natural cubic spline in the logit of the score, with four even knots where the scores carry information."""

    centre: float
    low: float
    width: float

    @classmethod
    def spanning(cls, logits: Floats) -> "Spline":
        ordered = np.sort(logits)
        information = expit(ordered) * expit(-ordered)
        low, high = ordered[np.searchsorted(np.cumsum(information) / information.sum(), [0.02, 0.98])]
        return cls(float(information @ ordered / information.sum()), float(low), max(float(high - low), 0.1))

    def design(self, logits: Floats) -> Floats:
        position = (logits - self.low) / self.width
        reach = np.maximum(position - np.array([[0], [1 / 3], [2 / 3], [1]]), 0)
        cubes = reach * reach * reach
        bends = [cubes[0] - 3 * cubes[2] + 2 * cubes[3], cubes[1] - 2 * cubes[2] + cubes[3]]
        return np.stack([np.ones(len(logits)), logits - self.centre, *(self.width * bend for bend in bends)]).T
