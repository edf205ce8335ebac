"""Harm: a worsening that is both significant and material.

A risk model is compared with what its reference calibration curve predicts for the same patients, so a change of
case mix is not harm. Precision and Brier score follow the event rate, and are never called harm.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtr, stdtr

from detectors.core.arrays import Floats
from detectors.core.discrimination import auroc, placements
from detectors.core.estimate import Estimate, Metric, share_and_size
from detectors.core.finding import Check
from detectors.core.logistic import fit_logistic
from detectors.core.outcomes import Outcomes
from detectors.core.patients import MIN_PATIENTS, paired_size
from detectors.core.shares import arcsine_change
from detectors.performance.calibration import Curve, fit_intercept, fit_slope, slope_gradient

Aspect = Literal["level", "slope", "ranking"]
"""What is wrong with the scores. A recalibration mends their level and slope, and never their ranking."""
_ASPECTS: dict[str, Aspect] = {
    "calibration_intercept": "level",
    "bias": "level",
    "calibration_slope": "slope",
    "auroc": "ranking",
    "input_effects": "ranking",
}


@dataclass(frozen=True)
class HarmLimits:
    """How much worse each metric must be for the worsening to be material."""

    odds_factor: float = 1.25
    slope: tuple[float, float] = (0.8, 1.25)
    auroc_drop: float = 0.03
    input_odds_factor: float = 1.5
    recall_drop: float = 0.05
    specificity_drop: float = 0.05
    mae_rise: float = 0.1
    bias: float = 0.25
    """For a predicted quantity, this and `mae_rise` are shares of the expected mean absolute error."""


@dataclass(frozen=True)
class Harm:
    """The evidence that one metric is worse than it should be."""

    metric: str
    message: str
    value: float
    expected: float | None
    limit: float
    material: bool
    p_moved: float = 1.0
    """The p-value that it is no worse than the reference leads one to expect."""
    p_outside: float = 1.0
    """The p-value that it lies within its absolute limits."""
    newly: bool = False
    """The move is material in itself: the model was not this far off in the reference."""
    outcome: str | None = None
    """The class or label that it is about, if the model has several."""

    @property
    def subject(self) -> str:
        return f"{self.metric}:{self.outcome}" if self.outcome else self.metric

    @property
    def aspect(self) -> Aspect | None:
        return _ASPECTS.get(self.metric)

    @property
    def p(self) -> float:
        """Either test may show harm, so each has half of the error when both apply."""
        both = self.expected is not None and self.p_outside < 1
        return min(1.0, (2 if both else 1) * min(self.p_moved, self.p_outside))

    def check(self) -> Check:
        return Check(
            "performance",
            self.subject,
            self.message,
            p=self.p,
            p_change=self.p,
            material=self.material,
            effect=self.value,
            threshold=self.limit,
            details={"expected": self.expected},
        )


class ResidualTest:
    """Score tests that a weighted sum of residuals is zero, allowing for the uncertainty of the reference curve."""

    def __init__(self, curve: Curve, outcomes: Outcomes) -> None:
        self.patients = outcomes.patients
        self.design = curve.spline.design(outcomes.logits)
        self.precision = np.linalg.inv(curve.posterior.covariance)
        self.expected = curve.risks(outcomes.logits)
        self.temper = 1 / self.patients.design_effect(outcomes.labels - self.expected)
        # Under the null hypothesis both periods share one curve, so the variance comes from their joint fit.
        self.joint = fit_logistic(self.design, outcomes.labels, outcomes.logits, self.temper, curve.posterior)
        self.residuals = outcomes.labels - self.joint.fitted
        self.variances = self.joint.fitted * (1 - self.joint.fitted)

    def p_at_most(self, gradient: Floats) -> float:
        """The chance, with no change, of a sum no greater than the one seen."""
        gradient = gradient * self.temper
        projection = self.joint.covariance @ (self.design.T @ (gradient * self.variances))
        explained = self.temper * (self.design @ projection)
        own = gradient - explained
        inflation = self.patients.design_effect(own * self.residuals)
        from_reference = float(projection @ self.precision @ projection)
        variance = inflation * float(own**2 @ self.variances) + from_reference
        if variance <= 0:
            return 0.5
        z = float(gradient @ self.residuals) / np.sqrt(variance)
        # Few events skew the sum; Wilson and Hilferty's cube root removes that from the far tail.
        third = self.variances * (1 - 2 * self.joint.fitted)
        reference_rows = from_reference / max(float(explained**2 @ self.variances), 1e-300)
        cumulant = inflation**2 * (own * own * own) @ third
        cumulant -= reference_rows / self.temper * (explained * explained * explained) @ third
        skew = float(np.clip(cumulant / variance**1.5, -1, 1))
        if abs(skew) > 1e-6:
            corrected = 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6
            z = min(z, corrected, key=abs)
        return float(ndtr(z) if self.patients.codes is None else stdtr(self.patients.count - 1, z))


def _p_outside(value: float, limits: tuple[float, float], standard_error: float, outcomes: Outcomes) -> float:
    excess = max(limits[0] - value, value - limits[1])
    return min(0.999, float(stdtr(outcomes.patients.count - 1, -excess / standard_error)))


def _calibration_harm(
    metric: str,
    message: str,
    values: tuple[float, float],
    limits: tuple[float, float],
    ideal: float,
    evidence: tuple[float, float],
) -> Harm:
    (value, expected), (p_low, p_outside) = values, evidence
    too_high = value > ideal
    limit = limits[too_high]
    material = not limits[0] <= value <= limits[1]
    # Only a move away from the ideal is a worsening; either side can be the bad one, hence the 2.
    p_moved = min(1.0, 2 * (1 - p_low if too_high else p_low))
    was_beyond = expected > limit if too_high else expected < limit
    newly = material and (not was_beyond or abs(value - expected) >= abs(limit - ideal))
    return Harm(metric, message, value, expected, limit, material, p_moved, p_outside, newly)


def _standard_error(gradient: Floats, fitted: Floats, outcomes: Outcomes) -> float:
    """The larger of the model-based and the robust standard error: with few events the robust one runs small."""
    terms = gradient * (outcomes.labels - fitted)
    modelled = float(gradient**2 @ (fitted * (1 - fitted))) * outcomes.patients.design_effect(terms)
    return float(np.sqrt(max(modelled, outcomes.patients.variance_of_sum(terms), 1e-300)))


def risk_harms(curve: Curve, outcomes: Outcomes, limits: HarmLimits) -> list[Harm]:
    """Calibration in the large, calibration slope and AUROC; those that the data can show."""
    if outcomes.patients.count < MIN_PATIENTS or outcomes.rarer_class == 0:
        return []
    test = ResidualTest(curve, outcomes)
    logits, labels, weights = outcomes.logits, outcomes.labels, outcomes.weights
    harms = []

    seen, foreseen = (fit_intercept(logits, response, weights) for response in (labels, test.expected))
    if seen.converged and foreseen.converged:
        shift, expected, log_limit = float(seen.mean[0]), float(foreseen.mean[0]), float(np.log(limits.odds_factor))
        message = (
            f"{_describe_ratio(outcomes)}: the true odds are {np.exp(shift):.2f} times those predicted "
            f"({np.exp(expected):.2f} going by the reference)."
        )
        standard_error = _standard_error(weights * seen.covariance[0, 0], seen.fitted, outcomes)
        evidence = test.p_at_most(weights), _p_outside(shift, (-log_limit, log_limit), standard_error, outcomes)
        harms.append(
            _calibration_harm("calibration_intercept", message, (shift, expected), (-log_limit, log_limit), 0, evidence)
        )

    if outcomes.rarer_class < MIN_PATIENTS or np.ptp(logits) == 0:
        return harms
    seen, foreseen = (fit_slope(logits, response, weights) for response in (labels, test.expected))
    if seen.converged and foreseen.converged:
        slope, expected = 1 + float(seen.mean[1]), 1 + float(foreseen.mean[1])
        verdict = "" if limits.slope[0] <= slope <= limits.slope[1] else "too extreme" if slope < 1 else "too timid"
        verdict = "no guide to the outcome" if slope <= 0 else verdict
        message = (
            f"{f'Predicted risks are {verdict}: the' if verdict else 'The'} calibration slope is {slope:.2f} "
            f"({expected:.2f} going by the reference)."
        )
        standard_error = _standard_error(slope_gradient(seen, logits, weights), seen.fitted, outcomes)
        evidence = (
            test.p_at_most(slope_gradient(foreseen, logits, weights)),
            _p_outside(slope, limits.slope, standard_error, outcomes),
        )
        harms.append(_calibration_harm("calibration_slope", message, (slope, expected), limits.slope, 1, evidence))

    observed, expected = (auroc(response, outcomes.ranks, weights)[0] for response in (labels, test.expected))
    _, as_event, as_other = placements(test.joint.fitted, outcomes.ranks, weights)
    material = expected - observed >= limits.auroc_drop
    message = f"AUROC is {observed:.2f}, where the reference and this case mix lead one to expect {expected:.2f}."
    p_moved = test.p_at_most(as_event - as_other)
    harms.append(
        Harm("auroc", message, observed, expected, expected - limits.auroc_drop, material, p_moved, newly=material)
    )
    return harms


def _describe_ratio(outcomes: Outcomes) -> str:
    excess = float(outcomes.weights @ outcomes.scores / (outcomes.weights @ outcomes.labels)) - 1
    if abs(excess) < 0.005:
        return "The model predicted as many events as occurred"
    return f"The model predicted {abs(excess):.0%} {'more' if excess > 0 else 'fewer'} events than occurred"


@dataclass(frozen=True)
class FlagRates:
    """Recall and specificity, each with its effective sample size; None if it rests on fewer than 11 patients."""

    recall: tuple[float, float] | None
    specificity: tuple[float, float] | None

    @classmethod
    def of(cls, outcomes: Outcomes) -> "FlagRates":
        def share_right(side: Outcomes) -> tuple[float, float] | None:
            if side.patients.count < MIN_PATIENTS:
                return None
            return share_and_size(side.flags == side.events, side.weights, side.patients)

        return cls(share_right(outcomes[outcomes.events]), share_right(outcomes[~outcomes.events]))


def flag_harms(reference: FlagRates | Outcomes, outcomes: Outcomes, limits: HarmLimits) -> list[Harm]:
    """Recall and specificity, for a model without probabilities. Neither depends on the event rate."""
    then, now = reference if isinstance(reference, FlagRates) else FlagRates.of(reference), FlagRates.of(outcomes)
    harms = []
    for metric, old, new, drop in (
        ("recall", then.recall, now.recall, limits.recall_drop),
        ("specificity", then.specificity, now.specificity, limits.specificity_drop),
    ):
        if old is None or new is None:
            continue
        (before, n), (after, m) = old, new
        p = float(ndtr(arcsine_change(before, n, after, m) * np.sqrt(paired_size(n, m))))
        message = f"{metric.capitalize()} is {after:.2f}, against {before:.2f} in the reference."
        material = before - after >= drop
        harms.append(Harm(metric, message, after, before, before - drop, material, p, newly=material))
    return harms


def limit_harm(metric: str, estimate: Metric, low: float | None, high: float | None) -> Harm | None:
    """The harm of a metric that lies beyond a floor or a ceiling that the user set."""
    if not isinstance(estimate, Estimate):
        return None
    gaps = [(low - estimate.value, low, "at least")] if low is not None else []
    gaps += [(estimate.value - high, high, "at most")] if high is not None else []
    excess, limit, demand = max(gaps)
    lower, upper = estimate.interval
    message = f"{metric} is {estimate.value:.2f} ({lower:.2f} to {upper:.2f}), and must be {demand} {limit:g}."
    p = estimate.p_beyond(limit) if excess > 0 else 1.0
    return Harm(metric, message, estimate.value, None, limit, excess > 0, p_outside=p)
