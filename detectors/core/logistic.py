"""Small logistic regressions with an offset and a Gaussian prior, which scikit-learn does not offer."""

from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Floats

# Risks of exactly 0 or 1, as forests give, have no finite logit.
RISK_FLOOR = 1e-6
_MAX_STEPS = 40
# Newton's method squares its error, so after a step this small about 1e-8 is left.
_CONVERGED = 1e-4


def logit(risks: Floats) -> Floats:
    clipped = np.clip(risks, RISK_FLOOR, 1 - RISK_FLOOR)
    return np.log(clipped / (1 - clipped))


def expit(logits: Floats) -> Floats:
    """As SciPy's, which is several times slower on a long array."""
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits)))


def softplus(values: Floats) -> Floats:
    result: Floats = np.maximum(values, 0) + np.log1p(np.exp(-np.abs(values)))
    return result


@dataclass(frozen=True)
class Gaussian:
    mean: Floats
    covariance: Floats


@dataclass(frozen=True)
class Fit(Gaussian):
    fitted: Floats
    converged: bool


def fit_logistic(
    design: Floats,
    response: Floats,
    offset: Floats | float = 0.0,
    weights: Floats | float = 1.0,
    prior: Gaussian | None = None,
) -> Fit:
    """Maximise the (penalised) likelihood. The response may be a probability. Separated data do not converge."""
    size = design.shape[1]
    centre = prior.mean if prior else np.zeros(size)
    precision = np.linalg.inv(prior.covariance) if prior else np.eye(size) * 1e-12

    def objective(coefficients: Floats) -> float:
        linear, distance = offset + design @ coefficients, coefficients - centre
        return float(np.sum(weights * (response * linear - softplus(linear))) - distance @ precision @ distance / 2)

    coefficients, largest = centre, np.inf
    for _ in range(_MAX_STEPS):
        fitted = expit(offset + design @ coefficients)
        information = (design.T * (weights * fitted * (1 - fitted))) @ design + precision
        if largest < _CONVERGED:
            break
        gradient = design.T @ (weights * (response - fitted)) - precision @ (coefficients - centre)
        try:
            step = np.linalg.solve(information, gradient)
        except np.linalg.LinAlgError:
            return Fit(coefficients, np.full((size, size), np.inf), fitted, converged=False)
        largest = np.abs(step).max()
        if largest > 0.3:  # Far from the optimum a full step can overshoot.
            current = objective(coefficients)
            while objective(coefficients + step) < current:
                step = step / 2
        coefficients = coefficients + step
    separated = prior is None and np.abs(response - fitted).max() < 1e-6
    return Fit(coefficients, np.linalg.inv(information), fitted, bool(largest < _CONVERGED and not separated))
