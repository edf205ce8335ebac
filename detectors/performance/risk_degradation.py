"""Degradation of a model that gives probabilities.

It is compared with what its reference calibration curve predicts for the same patients, so a change of case mix is
no degradation. But information lost from the scores cancels out of that comparison, so raw AUROC is watched too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, ndtri, stdtr

from detectors.core.arrays import Floats
from detectors.core.disclosure import enough
from detectors.core.discrimination import auroc, placements
from detectors.core.logistic import fit_logistic, logit
from detectors.core.outcomes import Outcomes
from detectors.performance.calibration import Curve, fit_intercept, fit_slope, slope_gradient
from detectors.performance.degradation import (
    MARGIN,
    TAIL,
    Z_TAIL,
    Degradation,
    HarmLimits,
    Loadings,
    has_eased,
    matching,
    p_of_excess,
    worsening,
)

DISCRIMINATION = "discrimination"
_BEYOND_DOUBT = 5.0
# With less than this share of its AUROC above chance left, the scores are mostly noise, which no correction removes.
_RANKING_LEFT = 1 / 3
_SERIOUS_Z = 3.0


def _as_normal(t: float, degrees_of_freedom: int) -> float:
    return float(-np.sign(t) * ndtri(max(stdtr(degrees_of_freedom, -abs(t)), 1e-300)))


class ResidualTest:
    """Score tests that a weighted sum of residuals is zero, allowing for the uncertainty of the reference curve."""

    def __init__(self, curve: Curve, outcomes: Outcomes) -> None:
        self.patients = outcomes.patients
        self.design = curve.spline.design(outcomes.logits)
        self.precision = np.linalg.inv(curve.posterior.covariance)
        self.expected = expit(outcomes.logits + self.design @ curve.posterior.mean)
        self.temper = 1 / self.patients.design_effect(outcomes.labels - self.expected)
        # Under the null hypothesis both periods share one curve, so the variance comes from their joint fit.
        self.joint = fit_logistic(self.design, outcomes.labels, outcomes.logits, self.temper, curve.posterior)
        self.residuals = outcomes.labels - self.joint.fitted
        self.variances = self.joint.fitted * (1 - self.joint.fitted)

    def change(self, size: float, gradient: Floats, standard_error: float) -> tuple[float, float, Loadings]:
        """For a metric's change from what is expected: the standard errors for its test and interval, and loadings.

        `gradient` says how each label moves the metric, and `standard_error` is that of its value in these rows.
        """
        loadings = self.design.T @ (gradient * self.expected * (1 - self.expected))
        wald = float(np.sqrt(standard_error**2 + loadings @ np.linalg.solve(self.precision, loadings)))
        return matching(size, self.z(gradient), wald), wald, (float(loadings[0]), float(loadings[1]))

    def z(self, gradient: Floats) -> float:
        """The normal deviate of the weighted sum."""
        gradient = gradient * self.temper
        projection = self.joint.covariance @ (self.design.T @ (gradient * self.variances))
        explained = self.temper * (self.design @ projection)
        unexplained = gradient - explained
        inflation = self.patients.design_effect(unexplained * self.residuals)
        from_reference = float(projection @ self.precision @ projection)
        variance = inflation * float(unexplained**2 @ self.variances) + from_reference
        if variance <= 0:
            return 0.0
        z = float(gradient @ self.residuals) / np.sqrt(variance)
        # Few events skew the sum; Wilson and Hilferty's cube root removes that from the far tail.
        third = self.variances * (1 - 2 * self.joint.fitted)
        reference_rows = from_reference / max(float(explained**2 @ self.variances), 1e-300)
        cumulant = inflation**2 * (unexplained * unexplained * unexplained) @ third
        cumulant -= reference_rows / self.temper * (explained * explained * explained) @ third
        skew = float(np.clip(cumulant / variance**1.5, -1, 1))
        if abs(skew) > 1e-6:
            corrected = 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6
            z = min(z, corrected, key=abs)
        return float(z) if self.patients.codes is None else _as_normal(z, self.patients.count - 1)


def _standard_error(gradient: Floats, fitted: Floats, outcomes: Outcomes) -> float:
    """The larger of the model-based and the robust standard error: with few events the robust one runs small."""
    terms = gradient * (outcomes.labels - fitted)
    modelled = float(gradient**2 @ (fitted * (1 - fitted))) * outcomes.patients.design_effect(terms)
    return float(np.sqrt(max(modelled, outcomes.patients.variance_of_sum(terms), 1e-300)))


def _calibration(
    metric: str,
    message: str,
    value: float,
    expected: float,
    change: tuple[float, float, Loadings],
    standard_error: float,
    ideal: float,
    limits: tuple[float, float],
) -> Degradation:
    """The test of a metric that is right at `ideal`, and material outside its limits."""
    (error, _, loadings), sign = change, 1.0 if value > ideal else -1.0
    limit, moved = limits[value > ideal], sign * (value - expected)
    off, distance = abs(value - ideal), abs(limit - ideal)
    material, was_beyond = off > distance, sign * (expected - limit) > 0
    as_it_was = not material and moved <= (1 - MARGIN) * distance / 2
    return Degradation(
        metric,
        message,
        value,
        expected,
        limit,
        material,
        # Only a move away from the ideal is a worsening.
        newly=material and (not was_beyond or moved >= distance),
        moved=(moved, error),
        outside=(off - distance, standard_error),
        loadings=(sign * loadings[0], sign * loadings[1]),
        margin=MARGIN * distance,
        sides=2,
        watched=int(metric == "calibration_slope"),
        eased=has_eased(off, standard_error, distance) or as_it_was,
        verdict="That is better than in the reference, but still outside its limits." if material and moved < 0 else "",
    ).allowing()


def _intercept(test: ResidualTest, outcomes: Outcomes, limits: HarmLimits, *, whole: bool) -> Iterator[Degradation]:
    logits, weights = outcomes.logits, outcomes.weights
    if not (seen := fit_intercept(logits, outcomes.labels, weights)).converged:
        return
    shift, expected = float(seen.mean[0]) - limits.season, float(fit_intercept(logits, test.expected, weights).mean[0])
    apart = "Apart from the usual season, the" if limits.season else "The"
    message = (
        f"{apart} true odds are {np.exp(shift):.2f} times those predicted "
        f"({np.exp(expected):.2f} going by the reference)."
    )
    standard_error = _standard_error(weights * seen.covariance[0, 0], seen.fitted, outcomes)
    change = test.change(shift - expected, weights / (weights @ (test.expected * (1 - test.expected))), standard_error)
    limit, worst = float(np.log(limits.odds_factor)), abs(shift) + Z_TAIL * np.hypot(standard_error, limits.season_sd)
    result = _calibration("calibration_intercept", message, shift, expected, change, standard_error, 0, (-limit, limit))
    could_hide = f"odds that are off by a factor of {np.exp(min(worst, 10)):.2f}"
    stated = float(np.log(limits.stated.odds_factor))
    serious = whole and abs(shift) - _SERIOUS_Z * standard_error > stated
    yield replace(result, serious=serious).bounded(worst, stated, could_hide)


def _slope(test: ResidualTest, outcomes: Outcomes, limits: HarmLimits) -> Iterator[Degradation]:
    logits, weights = outcomes.logits, outcomes.weights
    if not (seen := fit_slope(logits, outcomes.labels, weights)).converged:
        return
    foreseen = fit_slope(logits, test.expected, weights)
    slope, expected = 1 + float(seen.mean[1]), 1 + float(foreseen.mean[1])
    message = f"The calibration slope is {slope:.2f} ({expected:.2f} going by the reference)."
    standard_error = _standard_error(slope_gradient(seen, logits, weights), seen.fitted, outcomes)
    change = test.change(slope - expected, slope_gradient(foreseen, logits, weights), standard_error)
    result = _calibration("calibration_slope", message, slope, expected, change, standard_error, 1, limits.slope)
    meaning = "no guide to the outcome" if slope <= 0 else "too extreme" if slope < 1 else "too timid"
    (lowest, highest), low, high = limits.stated.slope, slope - Z_TAIL * standard_error, slope + Z_TAIL * standard_error
    result = replace(result, verdict=f"Predicted risks are {meaning}. {result.verdict}".strip())
    yield result.bounded(max(lowest - low, high - highest), 0, f"a slope of {low:.2f} or {high:.2f}")


def _fall(
    test: ResidualTest, outcomes: Outcomes, metric: str, value: float, expected: float, gradient: Floats, drop: float
) -> tuple[Degradation, float]:
    """The test of a metric that should not fall, and the standard error for its interval."""
    standard_error = _standard_error(gradient, test.joint.fitted, outcomes)
    error, wald, (level, slope) = test.change(value - expected, gradient, standard_error)
    name = "AUROC" if metric == "auroc" else metric.capitalize()
    message = f"{name} is {value:.2f}, where the reference and this case mix lead one to expect {expected:.2f}."
    return worsening(metric, message, value, expected, (expected - value, error), (-level, -slope), -drop), wald


def _at_threshold(test: ResidualTest, outcomes: Outcomes, limits: HarmLimits) -> Iterator[Degradation]:
    """Recall and precision. A few false flags at the top hardly move the calibration or the AUROC.

    The number of events is taken as given, since the test of the intercept answers for it.
    """
    weights, flags = outcomes.weights, outcomes.flags
    risks = fit_intercept(logit(test.expected), outcomes.labels, weights).fitted
    hits, events, flagged = (float(weights @ terms) for terms in (flags * risks, risks, flags))
    fewest = min(hits, events - hits, flagged - hits) / weights.mean()
    if not enough(fewest) or not enough(outcomes.patients[flags].count):
        return
    seen = float(weights @ (flags * outcomes.labels))
    gradient = weights * (flags - np.average(flags, weights=weights * risks * (1 - risks)))
    for metric, among in (("recall", events), ("precision", flagged)):
        yield _fall(test, outcomes, metric, seen / among, hits / among, gradient / among, limits.threshold_drop)[0]


@dataclass(frozen=True)
class Discrimination:
    """The AUROC of some rows, and the one that a calibration curve expects of their scores; each with its variance."""

    observed: tuple[float, float]
    expected: tuple[float, float]

    @classmethod
    def of(cls, outcomes: Outcomes, risks: Floats) -> "Discrimination":
        each = [auroc(response, outcomes.ranks, outcomes.weights) for response in (outcomes.labels, risks)]
        return cls(*((value, outcomes.patients.variance_of_sum(influence)) for value, influence in each))

    def test(self, now: "Discrimination", loadings: Loadings, limits: HarmLimits) -> Degradation:
        """Raw AUROC against the reference's, and against the floor below which a model is too weak to keep."""
        (before, _), (value, variance), drop = self.observed, now.observed, limits.discrimination_drop
        fall, of_scores = (
            (old[0] - new[0], float(np.sqrt(old[1] + new[1])))
            for old, new in ((self.observed, now.observed), (self.expected, now.expected))
        )
        message = f"AUROC is {value:.2f}, against {before:.2f} in the reference."
        result = worsening(DISCRIMINATION, message, value, before, fall, loadings, -drop)
        # A narrower case mix costs a little too. The scores show their part with almost no noise.
        foreseen = of_scores[0] >= max(drop, _BEYOND_DOUBT * of_scores[1])
        lost = result.material and (foreseen or p_of_excess(fall[0] - drop, fall[1])[0] <= TAIL)
        result = replace(result, material=lost, newly=lost, foreseen=foreseen)
        if foreseen:
            result = replace(result, verdict="The scores tell patients apart less well, as when an input is lost.")
        if value >= limits.auroc_floor + Z_TAIL * variance**0.5:
            return result
        weak = limits.auroc_floor - value, variance**0.5
        result = replace(result, outside=weak, eased=result.eased and weak[0] <= -weak[1]).allowing()
        if weak[0] <= 0:
            return result
        message += f" Below {limits.auroc_floor:g}, a model is too weak to keep."
        return replace(
            result,
            message=message,
            limit=max(result.limit, limits.auroc_floor),
            material=True,
            ruled_out=False,
            too_weak=True,
        )


def risk_harms(
    curve: Curve, outcomes: Outcomes, limits: HarmLimits, discrimination: Discrimination | None = None
) -> list[Degradation]:
    """Those tests that the data allow. Raw AUROC is among them if the reference's `discrimination` is given."""
    if not enough(outcomes.patients.count) or outcomes.rarer_class == 0:
        return []
    test, ranks, weights = ResidualTest(curve, outcomes), outcomes.ranks, outcomes.weights
    results = list(_intercept(test, outcomes, limits, whole=discrimination is not None))
    if not enough(outcomes.rarer_class) or np.ptp(outcomes.logits) == 0:
        return results
    now = Discrimination.of(outcomes, test.expected)
    value, expected = now.observed[0], now.expected[0]
    _, as_event, as_other = placements(test.joint.fitted, ranks, weights)
    ranking, standard_error = _fall(test, outcomes, "auroc", value, expected, as_event - as_other, limits.auroc_drop)
    worst = expected - value + Z_TAIL * standard_error
    floor = max(limits.auroc_floor, 0.5 + (expected - 0.5) * _RANKING_LEFT)
    ranking = replace(ranking, too_weak=ranking.material and value < floor)
    return [
        *results,
        *_slope(test, outcomes, limits),
        ranking.bounded(worst, limits.stated.auroc_drop, f"an AUROC of {expected - worst:.2f}"),
        *(
            [discrimination.test(now, ranking.loadings, limits), *_at_threshold(test, outcomes, limits)]
            if discrimination
            else []
        ),
    ]
