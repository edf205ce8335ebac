"""The flexible basis behind calibration curves."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from detectors.core.arrays import Floats, at_least
from detectors.core.logistic import Gaussian

# Prior SDs of the shift, the change of slope and two curvature terms: wide enough to matter only for a few events.
_PRIOR_SD = np.array([3.0, 1.5, 1.5, 1.5])
_KNOTS = np.linspace(0, 1, 4)[:, None]
# Each mix of the knots' cubes is straight beyond the last knot.
_BENDS = np.array([[1.0, 0, -3, 2], [0, 1, -2, 1]])


def coefficient_prior(size: int = len(_PRIOR_SD)) -> Gaussian:
    """The weak prior of a spline's first `size` coefficients."""
    return Gaussian(np.zeros(size), np.diag(_PRIOR_SD[:size] ** 2))


@dataclass(frozen=True)
class Spline:
    """A natural cubic spline in the logit of the score, with four even knots where the scores carry information."""

    centre: float
    low: float
    width: float

    @classmethod
    def spanning(cls, logits: Floats, limits: tuple[float, float] = (-np.inf, np.inf)) -> "Spline":
        """The spline for these logits, with its outer knots kept within `limits`."""
        ordered = np.sort(logits)
        information = (risks := expit(ordered)) * (1 - risks)
        shares = np.cumsum(information) / information.sum()
        low, high = ordered[[at_least(shares, level).argmax() for level in (0.02, 0.98)]].clip(*limits)
        return cls(float(information @ ordered / information.sum()), float(low), max(float(high - low), 0.1))

    def design(self, logits: Floats) -> Floats:
        columns = np.empty((4, len(logits)))
        columns[0], columns[1] = 1, logits - self.centre
        past_knot = np.maximum((logits - self.low) / self.width - _KNOTS, 0)
        cubes = past_knot * past_knot
        cubes *= past_knot
        np.dot(self.width * _BENDS, cubes, out=columns[2:])
        return columns.T
