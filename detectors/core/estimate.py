"""A metric's value, with bounds at any confidence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import betaincinv, expit, stdtrit

from detectors.core.arrays import Bools, Floats
from detectors.core.patients import Patients

Bounds = Callable[[float], tuple[float, float]]
Scale = Literal["linear", "log", "logit"]


@dataclass(frozen=True)
class Undefined:
    reason: str


@dataclass(frozen=True)
class Estimate:
    value: float
    bounds: Bounds
    """From the probability left in each tail to the interval."""

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval."""
        return self.bounds(0.025)

    def p_beyond(self, limit: float) -> float:
        """One-sided p-value that the truth lies on the estimate's side of `limit`: the tail at which they touch."""
        narrow, wide = np.log(0.5), np.log(1e-15)
        for _ in range(30):
            middle = (narrow + wide) / 2
            low, high = self.bounds(float(np.exp(middle)))
            narrow, wide = (narrow, middle) if low <= limit <= high else (middle, wide)
        return float(np.exp(narrow))


Metric = Estimate | Undefined


def wald(value: float, variance: float, degrees_of_freedom: float, scale: Scale = "linear") -> Estimate:
    """A t interval, built on a scale where the estimate is closer to normal."""
    standard_error = float(np.sqrt(variance))

    def bounds(tail: float) -> tuple[float, float]:
        offsets = np.array([1.0, -1.0]) * stdtrit(degrees_of_freedom, tail) * standard_error
        if scale == "log" and value > 0:
            low, high = value * np.exp(np.clip(offsets / value, -50, 50))
        elif scale == "logit" and 0 < value < 1:
            low, high = expit(np.log(value / (1 - value)) + offsets / (value * (1 - value)))
        else:
            low, high = value + offsets
        return min(float(low), value), max(float(high), value)

    return Estimate(value, bounds)


def degrees_of_freedom(influence: Floats, patients: Patients) -> float:
    """Satterthwaite's degrees of freedom: when a few patients carry the variance, it is itself uncertain."""
    squares = patients.totals(influence) ** 2
    spread = squares @ squares - squares.sum() ** 2 / max(patients.count, 1)
    return max(min(patients.count - 1, 2 * float(squares.sum() ** 2 / spread) if spread > 0 else np.inf), 1)


def from_influence(value: float, influence: Floats, patients: Patients, scale: Scale = "linear") -> Estimate:
    """An estimate with a t interval. `influence` is each row's first-order contribution to its error."""
    return wald(float(value), patients.variance_of_sum(influence), degrees_of_freedom(influence, patients), scale)


def clopper_pearson(share: float, size: float) -> Estimate:
    hits = share * size

    def bounds(tail: float) -> tuple[float, float]:
        low = betaincinv(hits, size - hits + 1, tail) if share > 0 else 0.0
        high = 1 - betaincinv(size - hits, hits + 1, tail) if share < 1 else 1.0
        return float(low), float(high)

    return Estimate(share, bounds)


def share_and_size(holds: Bools, weights: Floats, patients: Patients) -> tuple[float, float]:
    """A weighted share, and the number of independent rows that would estimate it as well (Korn and Graubard 1998)."""
    total = weights.sum()
    share = float(weights[holds].sum() / total)
    if patients.codes is None and weights.min() == weights.max():
        return share, len(holds) / patients.unnamed
    if holds.all() or not holds.any():
        totals = patients.totals(weights)
        return float(holds[0]), float(total**2 / (totals @ totals)) / patients.unnamed
    variance = patients.variance_of_sum(weights * (holds - share) / total)
    return share, min(float(len(holds)), share * (1 - share) / variance) if variance else float(len(holds))


def proportion(holds: Bools, weights: Floats, patients: Patients) -> Estimate:
    return clopper_pearson(*share_and_size(holds, weights, patients))


def mean(values: Floats, weights: Floats, patients: Patients, scale: Scale = "linear") -> Estimate:
    shares = weights / weights.sum()
    value = float(shares @ values)
    return from_influence(value, shares * (values - value), patients, scale)


def cochrans_q(estimates: Floats, weights: Floats) -> Floats:
    """For each row, the chi-square of its estimates about their mean. The weights are their inverse variances.

    >>> cochrans_q(np.array([[0.0, 3.0]]), np.array([[2.0, 1.0]])).tolist()
    [6.0]
    """
    gaps = estimates - np.average(estimates, axis=1, weights=weights, keepdims=True)
    return np.asarray((weights * gaps**2).sum(axis=1))


def excess_deviate(chi_square: float, freedom: int) -> float:
    """A chi-square as a normal deviate, by Wilson and Hilferty's cube root.

    >>> round(excess_deviate(18.307, 10), 2)  # The 95th percentile.
    1.65
    """
    variance = 2 / (9 * freedom)
    return float(((chi_square / freedom) ** (1 / 3) - 1 + variance) / variance**0.5)
