"""A model that predicts a quantity: its metrics, and whether its errors are worse than its reference's.

Long stays are predicted less well than short ones, so errors are judged given the prediction, and a change of case
mix is not harm.

>>> import numpy as np
>>> from detectors import HarmLimits
>>> rng = np.random.default_rng(0)
>>> def sample(noise):
...     days = rng.gamma(4, 1, 3000)
...     return Quantities.of(days * rng.lognormal(-(noise**2) / 2, noise, 3000), days)
>>> [harm.metric for harm in ErrorCurve(sample(0.4)).degradations(sample(0.6), HarmLimits()) if harm.material]
['mae']
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtr

from detectors.concept.cases import RISK_STEPS, Cases
from detectors.core.arrays import Floats
from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.core.estimate import Estimate, Metric, from_influence, mean
from detectors.core.patients import Patients, inner_range
from detectors.core.spline import Spline
from detectors.performance.degradation import Z_TAIL, Degradation, HarmLimits, matching, worsening

QUANTITY_METRICS = ("mae", "rmse", "bias")
# Below this many patients a curve would be mostly noise.
_MIN_FOR_CURVE = 50
_MAX_STEPS = 40
# With normal errors, how far a step of 1 in a stream's log-odds moves the bias and the MAE, as shares of the MAE.
_BIAS_A_STEP, _MAE_A_STEP = 0.79, 0.53
# On ranks scaled to a standard deviation of 1.
_RANK_SPLINE = Spline(0.0, -(3**0.5), 2 * 3**0.5)


@dataclass(frozen=True)
class Quantities:
    observed: Floats
    predicted: Floats
    patients: Patients
    weights: Floats

    @classmethod
    def of(cls, observed: Any, predicted: Any, patients: Any = None) -> "Quantities":
        size = len(observed)
        return cls(
            np.asarray(observed, float), np.asarray(predicted, float), Patients.of(patients, size), np.ones(size)
        )

    @property
    def errors(self) -> Floats:
        return self.predicted - self.observed


def quantity_metrics(cases: Quantities) -> dict[str, Metric]:
    errors, weights, patients = cases.errors, cases.weights, cases.patients
    square = mean(errors**2, weights, patients, "log")

    def root_bounds(tail: float) -> tuple[float, float]:
        low, high = square.bounds(tail)
        return max(low, 0.0) ** 0.5, high**0.5

    return {
        "mae": mean(np.abs(errors), weights, patients, "log"),
        "rmse": Estimate(square.value**0.5, root_bounds),
        "bias": mean(errors, weights, patients),
    }


def quantity_slope(cases: Quantities) -> Estimate | None:
    """The least-squares slope of the outcome on the prediction. None if that is constant."""
    if not np.ptp(cases.predicted):
        return None
    x, y = (side - np.average(side, weights=cases.weights) for side in (cases.predicted, cases.observed))
    gradient = cases.weights * x / (cases.weights @ x**2)
    return from_influence(slope := float(gradient @ y), gradient * (y - slope * x), cases.patients)


@dataclass(frozen=True, eq=False)
class _Regression:
    """A least-squares fit with a cluster-robust covariance."""

    coefficients: Floats
    covariance: Floats

    @classmethod
    def fit(cls, design: Floats, values: Floats, patients: Patients) -> "_Regression":
        inverse = np.linalg.pinv(design.T @ design, rcond=1e-10)
        coefficients = inverse @ design.T @ values
        residuals = values - design @ coefficients
        totals = np.stack([patients.cluster_sums(column * residuals) for column in design.T])
        return cls(coefficients, inverse @ totals @ totals.T @ inverse)


@dataclass(init=False, eq=False)
class ErrorCurve:
    """The error, and its size, that go with each prediction in a reference."""

    patients: int
    levels: Floats
    quantiles: Floats
    """Of the predictions, at `levels`. None is an extreme value."""
    fits: dict[str, _Regression]
    least_size: float
    noise: dict[str, float]

    def __init__(self, reference: Quantities) -> None:
        self.patients = reference.patients.count
        steps = min(max(self.patients // MIN_PATIENTS, 3), _MAX_STEPS)
        self.levels = np.arange(1, steps) / steps
        self.quantiles = np.quantile(reference.predicted, self.levels).clip(
            *inner_range(reference.predicted, reference.patients)
        )
        design, errors = self._design(reference.predicted), reference.errors
        responses = {"bias": errors, "mae": np.abs(errors)}
        self.fits = {name: _Regression.fit(design, values, reference.patients) for name, values in responses.items()}
        self.least_size = float(np.abs(errors).mean()) / 4 or 1e-12
        sizes = self._sizes(reference.predicted)
        self.noise = {
            name: float(np.mean(((values - design @ self.fits[name].coefficients) / sizes) ** 2))
            for name, values in responses.items()
        }

    def _design(self, predicted: Floats) -> Floats:
        spread = float(self.quantiles[-1] - self.quantiles[0]) or 1.0
        design = Spline(0.5, 0.0, 1.0).design((predicted - self.quantiles[0]) / spread)
        return design if self.patients >= _MIN_FOR_CURVE else design[:, :2]

    def _sizes(self, predicted: Floats) -> Floats:
        return np.asarray(np.maximum(self._design(predicted) @ self.fits["mae"].coefficients, self.least_size))

    def _moved(self, name: str, values: Floats, cases: Quantities) -> tuple[float, float, float]:
        """The mean, what the reference expects of it, and the standard error of the difference."""
        fit, design, shares = self.fits[name], self._design(cases.predicted), cases.weights / cases.weights.sum()
        value, expected = float(shares @ values), float(shares @ design @ fit.coefficients)
        terms = shares * (values - design @ fit.coefficients - (value - expected))
        # With skewed errors, a window that looks extreme also looks steady; the reference's noise is a floor.
        usual = self.noise[name] * float(shares**2 @ self._sizes(cases.predicted) ** 2)
        of_window = max(cases.patients.variance_of_sum(terms), usual * cases.patients.design_effect(terms))
        standard_error = np.sqrt(max(of_window + float(shares @ design @ fit.covariance @ design.T @ shares), 1e-300))
        return value, expected, float(standard_error)

    def degradations(self, cases: Quantities, limits: HarmLimits) -> list[Degradation]:
        """Bias and MAE. A model of medians is biased by design, so bias counts only when it has grown."""
        if not enough(cases.patients.count):
            return []
        degrees_of_freedom = min(cases.patients.count, self.patients) - 1

        def excess(size: float, standard_error: float) -> tuple[float, float]:
            z = float(-np.sign(size) * ndtri(max(stdtr(degrees_of_freedom, -abs(size) / standard_error), 1e-300)))
            return size, matching(size, z, standard_error)

        mae, usual, of_mae = self._moved("mae", np.abs(cases.errors), cases)
        bias, expected, of_bias = self._moved("bias", cases.errors, cases)
        usual, sign, stated = max(usual, self.least_size), 1.0 if bias > 0 else -1.0, limits.stated
        digits = 2 - int(np.floor(np.log10(max(mae, 1e-12))))
        message = (
            f"Predictions are {abs(bias):.3g} too {'high' if bias > 0 else 'low'} on average "
            f"(a bias of {round(expected, digits) + 0.0:g} going by the reference)."
        )
        grown = excess(abs(bias) - abs(expected), of_bias), (-sign * _BIAS_A_STEP * usual, 0.0)
        level = worsening("bias", message, bias, expected, *grown, sign * limits.bias * usual)
        level = replace(
            level, limit=sign * (abs(expected) + limits.bias * usual), sides=2, stream="direction", watched=0
        )
        message = f"MAE is {mae:.3g}, where the reference and this case mix lead one to expect {usual:.3g}."
        wider = excess(mae - usual, of_mae), (_MAE_A_STEP * usual, 0.0)
        size = replace(worsening("mae", message, mae, usual, *wider, limits.mae_rise * usual), stream="size", watched=0)
        worst_bias, worst_mae = abs(bias) + Z_TAIL * of_bias, mae + Z_TAIL * of_mae
        return [
            level.allowing().bounded(worst_bias, abs(expected) + stated.bias * usual, f"a bias of {worst_bias:.3g}"),
            size.bounded(worst_mae, (1 + stated.mae_rise) * usual, f"an MAE of {worst_mae:.3g}"),
        ]

    def streams(self, cases: Quantities) -> dict[str, Cases]:
        """Two yes-or-no questions about each error, so that no outlier can raise an alarm by itself."""
        ranks = np.interp(cases.predicted, self.quantiles, self.levels)
        design, offset = _RANK_SPLINE.design((ranks - 0.5) * _RANK_SPLINE.width), np.zeros(len(ranks))
        questions = {
            "direction": (cases.errors < 0, "higher outcomes", "lower outcomes", 0),
            "size": (np.abs(cases.errors) > self._sizes(cases.predicted), "larger errors", "smaller errors", 1),
        }
        return {
            name: Cases(
                answers.astype(float),
                design,
                offset,
                RISK_STEPS,
                (rise, fall, f"{rise} where predictions are high", f"{fall} where predictions are high"),
                (worse, 0),
            )
            for name, (answers, rise, fall, worse) in questions.items()
        }
