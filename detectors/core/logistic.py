"""Small logistic regressions with an offset and a Gaussian prior, which scikit-learn does not offer."""

from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Floats

# Risks of exactly 0 or 1, as forests give, have no finite logit.
RISK_FLOOR = 1e-6
_MAX_STEPS = 40
# Newton's method squares its error, so after a step this small about 1e-8 is left.
_CONVERGED = 1e-4
# A full step of more than this can overshoot.
_FAR = 0.3
# The odds of larger log-odds would overflow.
_CERTAIN = 700.0
_WIDE = 30
_CELLS_AT_ONCE = 2**19


def logit(risks: Floats) -> Floats:
    clipped = np.clip(risks, RISK_FLOOR, 1 - RISK_FLOOR)
    return np.log(clipped / (1 - clipped))


@dataclass(frozen=True)
class Gaussian:
    mean: Floats
    covariance: Floats


@dataclass(frozen=True)
class Fit(Gaussian):
    fitted: Floats
    converged: bool


def _information(design: Floats, variances: Floats) -> Floats:
    if (size := design.shape[1]) <= _WIDE:
        return np.asarray(np.dot(design.T * variances, design))
    # A matrix times its own transpose takes half the work.
    roots = np.sqrt(variances).astype(design.dtype, copy=False)
    information, step = np.zeros((size, size)), max(_CELLS_AT_ONCE // size, 1)
    for start in range(0, len(roots), step):
        scaled = design[start : start + step].T * roots[start : start + step]
        information += scaled @ scaled.T
    return information


def _precision(design: Floats, prior: Gaussian | None) -> Floats:
    return np.linalg.inv(prior.covariance) if prior else np.eye(design.shape[1]) * 1e-12


def fit_coefficients(
    design: Floats, response: Floats, offset: Floats | float, weights: Floats | float, prior: Gaussian | None
) -> tuple[Floats, Floats, bool]:
    """The coefficients of greatest (penalised) likelihood, the fitted risks, and whether Newton's method converged.

    A wide design is quicker in 32-bit floats.
    """
    centre, precision = prior.mean if prior else np.zeros(design.shape[1]), _precision(design, prior)

    def at(coefficients: Floats) -> tuple[Floats, Floats]:
        """The log-odds and the odds, which give both the risks and the likelihood."""
        logits = np.asarray(offset + np.dot(design, coefficients.astype(design.dtype, copy=False)), float)
        return logits.clip(-_CERTAIN, _CERTAIN, out=logits), np.exp(logits)

    def objective(coefficients: Floats, logits: Floats, odds: Floats) -> float:
        distance = coefficients - centre
        return float(np.sum(weights * (response * logits - np.log1p(odds))) - distance @ precision @ distance / 2)

    coefficients, largest, settling, (logits, odds) = centre, np.inf, False, at(centre)
    for _ in range(_MAX_STEPS):
        fitted = odds / (1 + odds)
        if largest < _CONVERGED:
            break
        if not settling:
            information = _information(design, weights * fitted * (1 - fitted)) + precision
        residuals = (weights * (response - fitted)).astype(design.dtype, copy=False)
        try:
            step = np.linalg.solve(information, design.T @ residuals - precision @ (coefficients - centre))
        except np.linalg.LinAlgError:
            return coefficients, fitted, False
        before, largest = largest, np.abs(step).max()
        # A wide design's information costs many steps, so it is kept for as long as they shrink fast.
        settling = design.shape[1] > _WIDE and largest < min(_FAR, before / 3)
        current = objective(coefficients, logits, odds) if largest > _FAR else None
        logits, odds = at(coefficients + step)
        while current is not None and objective(coefficients + step, logits, odds) < current:
            logits, odds = at(coefficients + (step := step / 2))
        coefficients = coefficients + step
    separated = prior is None and np.abs(response - fitted).max() < 1e-6
    return coefficients, fitted, bool(largest < _CONVERGED and not separated)


def fit_logistic(
    design: Floats,
    response: Floats,
    offset: Floats | float = 0.0,
    weights: Floats | float = 1.0,
    prior: Gaussian | None = None,
) -> Fit:
    """The fit with its covariance. The response may be a probability. Separated data do not converge."""
    coefficients, fitted, converged = fit_coefficients(design, response, offset, weights, prior)
    information = _information(design, weights * fitted * (1 - fitted)) + _precision(design, prior)
    try:
        return Fit(coefficients, np.linalg.inv(information), fitted, converged)
    except np.linalg.LinAlgError:
        return Fit(coefficients, np.full(information.shape, np.inf), fitted, converged=False)
