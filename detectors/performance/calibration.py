"""Calibration in the large, the calibration slope, and the flexible curve behind ICI and expected performance."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

from detectors.arrays import Floats
from detectors.logistic import Fit, Gaussian, fit_logistic
from detectors.performance.estimate import Estimate, Metric, Undefined, from_influence
from detectors.performance.outcomes import Outcomes

# Prior SDs of the shift, the change of slope and two curvature terms: wide enough to matter only for a few events.
_CURVE_PRIOR = Gaussian(np.zeros(4), np.diag([3.0, 1.5, 1.5, 1.5]) ** 2)
_ICI_POINTS = 40
_ICI_DRAWS = np.random.default_rng(0).standard_normal((200, 4))
_ICI_DRAWS = np.concatenate([_ICI_DRAWS, -_ICI_DRAWS]) @ np.linalg.inv(np.linalg.cholesky(np.cov(_ICI_DRAWS.T))).T


def fit_intercept(logits: Floats, labels: Floats, weights: Floats) -> Fit:
    return fit_logistic(np.ones((len(logits), 1)), labels, logits, weights)


def fit_slope(logits: Floats, labels: Floats, weights: Floats) -> Fit:
    """Coefficients are the intercept and the slope less one."""
    return fit_logistic(np.stack([np.ones(len(logits)), logits]).T, labels, logits, weights)


def slope_gradient(fit: Fit, logits: Floats, weights: Floats) -> Floats:
    """How far the slope moves when each row's label rises by one."""
    return np.asarray(weights * (fit.covariance[1, 0] + fit.covariance[1, 1] * logits))


def intercept(outcomes: Outcomes) -> Metric:
    fit = fit_intercept(outcomes.logits, outcomes.labels, outcomes.weights)
    if not fit.converged:
        return Undefined("the scores are too extreme to fit an intercept")
    influence = fit.covariance[0, 0] * outcomes.weights * (outcomes.labels - fit.fitted)
    return from_influence(fit.mean[0], influence, outcomes.patients)


def slope(outcomes: Outcomes) -> Metric:
    if np.ptp(outcomes.logits) == 0:
        return Undefined("every case has the same score")
    events, others = outcomes.logits[outcomes.events], outcomes.logits[~outcomes.events]
    separated = events.min() >= others.max() or events.max() <= others.min()
    if separated or not (fit := fit_slope(outcomes.logits, outcomes.labels, outcomes.weights)).converged:
        return Undefined("the scores separate the outcomes completely")
    influence = slope_gradient(fit, outcomes.logits, outcomes.weights) * (outcomes.labels - fit.fitted)
    return from_influence(1 + fit.mean[1], influence, outcomes.patients)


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


@dataclass(frozen=True)
class Curve:
    """The risk that really goes with each score, and how well that is known."""

    spline: Spline
    posterior: Gaussian

    @classmethod
    def fit(cls, outcomes: Outcomes, spline: Spline | None = None) -> "Curve":
        """Sampling weights are ignored: choosing rows by their score does not change risk given the score."""
        spline = spline or Spline.spanning(outcomes.logits)
        if not len(outcomes):
            return cls(spline, _CURVE_PRIOR)
        design = spline.design(outcomes.logits)
        fit = fit_logistic(design, outcomes.labels, outcomes.logits, prior=_CURVE_PRIOR)
        inflation = outcomes.patients.design_effect(outcomes.labels - fit.fitted)
        if inflation > 1:
            fit = fit_logistic(design, outcomes.labels, outcomes.logits, 1 / inflation, _CURVE_PRIOR)
        return cls(spline, Gaussian(fit.mean, fit.covariance))

    def risks(self, logits: Floats) -> Floats:
        return np.asarray(expit(logits + self.spline.design(logits) @ self.posterior.mean))


def ici(outcomes: Outcomes) -> Estimate:
    """The integrated calibration index: the mean distance between the curve and the scores.

    Noise alone makes it positive, so the interval inverts a test instead of centring on the estimate: it holds
    each size of miscalibration, of the shape seen, under which the estimate would not be surprising.
    """
    spline = Spline.spanning(outcomes.logits)
    design, shares = spline.design(outcomes.logits), outcomes.weights / outcomes.weights.sum()
    fit = fit_logistic(design, outcomes.labels, outcomes.logits, prior=_CURVE_PRIOR)
    gaps = fit.fitted - outcomes.scores
    value = float(shares @ np.abs(gaps))

    covariance = fit.covariance
    if outcomes.patients.codes is not None:
        totals = np.stack([outcomes.patients.totals(column * (outcomes.labels - fit.fitted)) for column in design.T])
        covariance = covariance @ (totals @ totals.T + np.linalg.inv(_CURVE_PRIOR.covariance)) @ covariance
    by_rank = np.cumsum(np.bincount(outcomes.ranks, shares))
    row_of_rank = np.empty(len(by_rank), np.intp)
    row_of_rank[outcomes.ranks] = np.arange(len(outcomes))
    points = row_of_rank[by_rank.searchsorted((np.arange(_ICI_POINTS) + 0.5) / _ICI_POINTS)]
    sensitivity = design[points].T * (fit.fitted * (1 - fit.fitted))[points]
    noise = _ICI_DRAWS @ np.linalg.cholesky(covariance + 1e-12 * np.eye(4)).T @ sensitivity
    shape = gaps[points] / (np.abs(gaps[points]).mean() or 1.0)
    reach = 4 * float(np.abs(noise).mean())
    sizes = np.linspace(max(value - reach, 0), value + reach, 9)
    replicas = np.sort(np.abs(sizes[:, None, None] * shape + noise).mean(axis=2), axis=1)
    tail = len(_ICI_DRAWS) // 40
    low = min(value, float(np.interp(value, replicas[:, -tail - 1], sizes)))
    high = max(value, float(np.interp(value, replicas[:, tail], sizes)))

    def bounds(probability: float) -> tuple[float, float]:
        stretch = float(ndtri(probability) / ndtri(0.025))
        return max(0.0, value - stretch * (value - low)), min(1.0, value + stretch * (high - value))

    return Estimate(value, bounds)
