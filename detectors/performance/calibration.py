"""Calibration in the large, the calibration slope, and the flexible curve behind ICI and expected performance."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri, stdtrit

from detectors.core.arrays import Floats
from detectors.core.estimate import Estimate, Metric, Undefined, degrees_of_freedom, from_influence
from detectors.core.logistic import RISK_FLOOR, Fit, Gaussian, fit_logistic
from detectors.core.outcomes import Outcomes
from detectors.core.patients import inner_range
from detectors.core.spline import Spline, coefficient_prior

_CURVE_PRIOR = coefficient_prior()
_ICI_POINTS = 40
# A little under 2.5%, because the shape and the noise are themselves estimates.
_ICI_TAIL = 0.02
# A low-discrepancy sequence, whose tails are truer than those of as many random draws.
_ICI_DRAWS = ndtri(np.arange(1, 201)[:, None] * np.sqrt([2, 3, 5, 7]) % 1)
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
class Curve:
    """The risk that really goes with each score, and how well that is known."""

    spline: Spline
    posterior: Gaussian

    @classmethod
    def fit(cls, outcomes: Outcomes, spline: Spline | None = None) -> "Curve":
        """The curve of these outcomes. No knot is an extreme score.

        Sampling weights are ignored: choosing rows by their score does not change risk given the score.
        """
        spline = spline or Spline.spanning(outcomes.logits, inner_range(outcomes.logits, outcomes.patients))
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
    each size of miscalibration, of the shape seen or a plain shift, under which the estimate is no surprise.
    """
    spline = Spline.spanning(outcomes.logits)
    design, shares = spline.design(outcomes.logits), outcomes.weights / outcomes.weights.sum()
    fit = fit_logistic(design, outcomes.labels, outcomes.logits, prior=_CURVE_PRIOR)
    gaps = fit.fitted - outcomes.scores
    value = float(shares @ np.abs(gaps))

    covariance = fit.covariance
    if outcomes.patients.clustered:
        totals = np.stack(
            [outcomes.patients.cluster_sums(column * (outcomes.labels - fit.fitted)) for column in design.T]
        )
        covariance = covariance @ (totals @ totals.T + np.linalg.inv(_CURVE_PRIOR.covariance)) @ covariance
    mass = np.bincount(outcomes.ranks, shares)
    band = np.minimum((np.cumsum(mass) - mass / 2) * _ICI_POINTS, _ICI_POINTS - 1).astype(np.intp)[outcomes.ranks]

    def by_band(values: Floats) -> Floats:
        return np.asarray(np.bincount(band, shares * values), float)

    information = fit.fitted * (1 - fit.fitted)
    sensitivity = np.stack([by_band(column * information) for column in design.T])
    noise = _ICI_DRAWS @ np.linalg.cholesky(covariance + 1e-12 * np.eye(4)).T @ sensitivity
    noise *= stdtrit(degrees_of_freedom(outcomes.labels - fit.fitted, outcomes.patients), 0.025) / ndtri(0.025)
    half_width = 6 * float(np.abs(noise).sum(axis=1).mean())
    sizes, width = (
        np.linspace(max(value - half_width, 0), value + half_width, 9),
        np.maximum(by_band(np.ones(len(band))), 1e-300),
    )

    scores = by_band(outcomes.scores)
    across = np.ascontiguousarray(noise.T)  # Sums run fastest with the draws side by side.

    def size_at(shape: Floats, level: float) -> float:
        """The size of miscalibration under which this share of estimates would be below the one seen."""
        truths = sizes[:, None] * shape / (np.abs(shape).sum() or 1.0)
        # Under another size the risks differ, and the noise with them.
        risks = np.clip((scores + truths) / width, RISK_FLOOR, 1 - RISK_FLOOR)
        scale = np.sqrt((risks * (1 - risks)) @ width / max(float(shares @ information), RISK_FLOOR))
        gaps = scale[:, None, None] * across
        gaps += truths[:, :, None]
        replicas = np.abs(gaps, out=gaps).sum(axis=1)
        return float(np.interp(value, np.maximum.accumulate(np.quantile(replicas, level, axis=1)), sizes))

    seen = by_band(gaps)
    low = min(value, size_at(seen, 1 - _ICI_TAIL))
    high = max(value, size_at(seen, _ICI_TAIL), size_at(np.sign(seen.sum()) * by_band(information), _ICI_TAIL))

    def bounds(probability: float) -> tuple[float, float]:
        stretch = float(ndtri(probability) / ndtri(0.025))
        return max(0.0, value - stretch * (value - low)), min(1.0, value + stretch * (high - value))

    return Estimate(value, bounds)
