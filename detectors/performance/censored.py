"""Judging risks on censored rows: the concordance index, and the tests of calibration."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from detectors.concept.cases import Cases, risk_cases
from detectors.core.arrays import Array, Bools, Floats, Ints
from detectors.core.estimate import Metric, Undefined, clopper_pearson, from_influence
from detectors.core.logistic import Gaussian, fit_logistic
from detectors.core.outcomes import Outcomes
from detectors.core.patients import inner_range
from detectors.core.spline import Spline, coefficient_prior
from detectors.performance.calibration import Curve
from detectors.performance.degradation import Z_TAIL, Degradation, HarmLimits
from detectors.performance.risk_degradation import risk_harms


def _below(groups: Ints, ranks: Ints, weights: Floats, among: Bools) -> tuple[Floats, Floats]:
    """For each row, the weight in its group of the rows `among` that rank lower (ties count half), and of all those."""
    size = int(ranks.max()) + 1
    keys = groups * size + ranks
    order = np.argsort(keys[among], kind="stable")
    ordered, sums = keys[among][order], np.append(0, np.cumsum(weights[among][order]))
    start, lower, tied, end = (
        sums[ordered.searchsorted(edges)] for edges in (groups * size, keys, keys + 1, (groups + 1) * size)
    )
    return (lower + tied) / 2 - start, end - start


def c_index(outcomes: Outcomes, days: Floats) -> Metric:
    """Of pairs in which one had the event first, the share in which that one scored higher.

    With weights for censoring it is Uno's, up to the horizon. A competing event counts as never (Wolbers 2014).
    """
    order = np.unique(np.where(outcomes.events, days, np.inf), return_inverse=True)[1]
    if not outcomes.rarer_class:
        return Undefined("all labelled cases have the same outcome")
    weights, (right, pairs) = outcomes.weights, np.zeros((2, len(outcomes)))
    for bit in range(int(order.max()).bit_length()):  # Each pair is met once, at the highest bit in which it differs.
        groups, later = order >> (bit + 1), (order >> bit & 1).astype(bool)
        (below_later, all_later), (below_earlier, all_earlier) = (
            _below(groups, outcomes.ranks, weights, among) for among in (later, ~later)
        )
        right += weights * np.where(later, all_earlier - below_earlier, below_later)
        pairs += weights * np.where(later, all_earlier, all_later)
    value = float(np.clip(right.sum() / pairs.sum(), 0, 1))
    influence = 2 * (right - value * pairs) / pairs.sum()
    if np.abs(influence).max() < 1e-12:
        return clopper_pearson(value, outcomes.rarer_class)
    return from_influence(value, influence, outcomes.patients, "logit")


@dataclass(frozen=True)
class _OfRows(Spline):
    """A spline's design for some rows at the horizon, whatever their log-odds are shifted by."""

    rows: Array | None = None

    def design(self, values: Floats) -> Floats:
        assert self.rows is not None
        return self.rows


@dataclass(frozen=True)
class Censored:
    """Rows whose chance of having a label depends on the outcome, or whose follow-up is short of the horizon.

    Weights mend the metrics, but the tests need a likelihood. As in a case-control study, it is the logistic one
    with an offset: how much higher each row's log-odds of showing an event are than those of having one.
    """

    outcomes: Outcomes
    """With the scores for the horizon, and without the weights for censoring."""
    offsets: Floats

    def cases(self, spline: Spline) -> Cases:
        cases = risk_cases(self.outcomes, spline)
        return replace(cases, offset=cases.offset + self.offsets)

    def curve(self, spline: Spline | None = None) -> Curve:
        """The calibration curve at the horizon."""
        logits, patients = self.outcomes.logits, self.outcomes.patients
        cases = self.cases(spline := spline or Spline.spanning(logits, inner_range(logits, patients)))
        inflation = patients.design_effect(cases.response - cases.fit().fitted)
        fit = fit_logistic(cases.design, cases.response, cases.offset, 1 / inflation, coefficient_prior())
        return Curve(spline, Gaussian(fit.mean, fit.covariance))

    def degradations(self, curve: Curve, limits: HarmLimits, inflation: float = 1.0) -> list[Degradation]:
        """Of the level, the slope and the ranking. `inflation` multiplies the variance of the reference's curve."""
        logits, posterior = self.outcomes.logits, curve.posterior
        spline = _OfRows(**vars(curve.spline), rows=curve.spline.design(logits))
        curve = Curve(spline, Gaussian(posterior.mean, posterior.covariance * inflation))
        degradations = risk_harms(curve, replace(self.outcomes, scores=expit(logits + self.offsets)), limits)
        if inflation <= 1:
            return degradations
        # The offsets are estimates, so the model's own level and slope are known less well too.
        variances = np.diag(posterior.covariance)[:2] * (inflation - 1)
        return [_less_certain(test, variances, limits) for test in degradations]


def _less_certain(test: Degradation, variances: Floats, limits: HarmLimits) -> Degradation:
    if (outside := test.outside) is None:
        return test
    error = float(np.sqrt(outside[1] ** 2 + variances @ np.square(test.loadings)))
    test, width = replace(test, outside=(outside[0], error)).allowing(), Z_TAIL * error
    low, high = test.value - width, test.value + width
    if test.aspect == "slope":
        ruled_out = limits.stated.slope[0] < low and high < limits.stated.slope[1]
        return replace(test, ruled_out=ruled_out, could_hide=f"a slope of {low:.2f} or {high:.2f}")
    worst = float(np.exp(min(max(-low, high), 10)))
    could_hide = f"odds that are off by a factor of {worst:.2f}"
    return replace(test, ruled_out=worst < limits.stated.odds_factor, could_hide=could_hide)
