"""Degradation: a worsening that is significant, beyond a margin, and material. Its absence takes an interval."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from scipy.special import ndtri, stdtr

from detectors.concept.change_point import Allowance
from detectors.core.estimate import Estimate, Metric
from detectors.core.finding import Finding, Status, Subject

Measure = tuple[str, str | None]
"""A metric, and the class or label that it is of."""
Loadings = tuple[float, float]
"""How an estimate moves with each watched coefficient of its stream."""
Aspect = Literal["level", "slope", "ranking", "flags"]
"""What is wrong with the scores. A recalibration mends their level and slope, and never their ranking."""
_ASPECTS: dict[str, Aspect] = {
    "calibration_intercept": "level",
    "bias": "level",
    "calibration_slope": "slope",
    **dict.fromkeys(["auroc", "discrimination", "input_effects"], "ranking"),
    **dict.fromkeys(["recall", "precision", "specificity"], "flags"),
}
# One-sided: of the test against the margin, and of the bounds that rule degradation out.
TAIL = 0.05
Z_TAIL = float(ndtri(1 - TAIL))
_Z_OUTDATED = float(ndtri(0.99))
# Both are shares of the way from where a metric should be to its limit.
MARGIN, _CLEARS_WITHIN = 0.5, 0.6
_UNRULED = Subject("performance")
NO_ALLOWANCE = Allowance()


@dataclass(frozen=True)
class HarmLimits:
    """How much worse each metric must be for the worsening to be material."""

    odds_factor: float = 1.25
    slope: tuple[float, float] = (0.8, 1.25)
    auroc_drop: float = 0.03
    discrimination_drop: float = 0.05
    auroc_floor: float = 0.6
    threshold_drop: float = 0.1
    input_odds_factor: float = 1.5
    recall_drop: float = 0.05
    specificity_drop: float = 0.05
    mae_rise: float = 0.1
    bias: float = 0.25
    """For a predicted quantity, this and `mae_rise` are shares of the expected mean absolute error."""
    season: float = 0.0
    season_sd: float = 0.0
    """The log-odds that the reference's season adds to these rows, and its SD. The level is judged apart from it."""

    @property
    def stated(self) -> "HarmLimits":
        """The non-inferiority margins for `keep`. A hundred events can rule them out for a healthy model.

        >>> stated = HarmLimits().stated
        >>> [round(value, 3) for value in (stated.odds_factor, *stated.slope, stated.recall_drop)]
        [1.475, 0.6, 1.5, 0.15]
        """
        low, high = self.slope
        return replace(
            self,
            # A little inside, so that odds of x1.5 pass for less than one time in twenty.
            odds_factor=1 + 1.9 * (self.odds_factor - 1),
            slope=(max(1 - 2 * (1 - low), low / 2), 1 + 2 * (high - 1)),
            auroc_drop=3 * self.auroc_drop,
            recall_drop=3 * self.recall_drop,
            specificity_drop=3 * self.specificity_drop,
            mae_rise=3 * self.mae_rise,
            bias=2 * self.bias,
        )


@dataclass(frozen=True)
class Degradation:
    """The evidence on whether one metric is worse than it should be, from the test to the ruling on it."""

    metric: str
    message: str
    value: float
    expected: float | None
    limit: float
    material: bool
    outcome: str | None = None
    """The class or label that it is about, if the model has several."""
    newly: bool = False
    """The move is material in itself, and for the worse: the model was not this far off in the reference."""
    moved: tuple[float, float] | None = None
    """How much worse it is than the reference leads one to expect, and the standard error of that."""
    outside: tuple[float, float] | None = None
    """How far it lies beyond its absolute limit, and the standard error of that."""
    loadings: Loadings = (0.0, 0.0)
    stream: str = ""
    watched: int | None = None
    """The coefficient of its stream that it measures, if it measures one."""
    found: bool = False
    """The change-point model has found that coefficient to have moved this way."""
    margin: float = 0.0
    sides: int = 1
    """2 if a move either way could have been the worse one."""
    p_moved: float = 1.0
    p_outside: float = 1.0
    p_margin: float = 0.0
    """These three are of no move for the worse, of lying within the limit, and of a move within the margin."""
    variance: float = 0.0
    """Of the move, ordinary variation included."""
    foreseen: bool = False
    """The scores alone have shown it, beyond doubt; the labels need only confirm it."""
    inputs: tuple[str, ...] = ()
    """Those that its message names."""
    serious: bool = False
    """It is beyond the non-inferiority margin, beyond doubt. Only a season that the reference had excuses that."""
    too_weak: bool = False
    """The scores hardly tell patients apart."""
    eased: bool = True
    """It is back within the stricter limit at which an alert clears."""
    ruled_out: bool = True
    could_hide: str | None = None
    """The worst that the interval allows, if `keep` depends on this metric."""
    verdict: str = ""
    """What it means, to be said only if it is shown."""
    since: date = date.min
    """The first day of the rows tested."""

    # The ruling, once it has been weighed with the other tests of its subject and its family.
    subject: Subject = _UNRULED
    status: Status = "not_evaluable"
    p_adjusted: float = 1.0
    shown: bool = False
    """These rows show it. An alert without that remains because it has not clearly ended."""
    cleared: bool = False
    """It is ruled out, and no recent estimate says otherwise."""
    bounds: tuple[str, ...] = ()
    """`could_hide`, of each of the subject's tests that `keep` depends on."""
    bounds_since: date = date.min
    """The first day of the rows that those rest on."""

    @property
    def measure(self) -> Measure:
        return self.metric, self.outcome

    @property
    def aspect(self) -> Aspect | None:
        return _ASPECTS.get(self.metric)

    @property
    def p(self) -> float:
        """The p-value of degradation. Either test may show it, so each has half of the error when both apply."""
        if self.serious or self.found:
            return 0.0
        both = self.expected is not None and self.p_outside < 1
        moved = self.p_moved if self.p_margin <= TAIL else max(self.p_moved, self.p_margin)
        return min(1.0, (2 if both else 1) * min(moved, self.p_outside))

    @property
    def blocks_keep(self) -> bool:
        """Of many classes or labels, a rare one need only show no sign of degradation."""
        doubted = self.material and (not self.outcome or self.status == "watch")
        return not self.cleared and (doubted or bool(self.bounds))

    def allowing(self, allowance: Allowance = NO_ALLOWANCE) -> "Degradation":
        """The test with its p-values, allowing for the season and ordinary variation in its stream."""
        p_moved, p_margin, p_outside, variance = self.p_moved, self.p_margin, self.p_outside, self.variance
        if self.moved:
            p, variance = p_of_excess(*self.moved, self.loadings, allowance)
            p_margin, _ = p_of_excess(self.moved[0] - self.margin, self.moved[1], self.loadings, allowance)
            p_moved = min(1.0, self.sides * p)
        if self.outside:
            p_outside = min(0.999, p_of_excess(*self.outside, self.loadings, allowance)[0])
        serious = self.serious and not allowance.season_sd
        return replace(
            self, serious=serious, p_moved=p_moved, p_margin=p_margin, p_outside=p_outside, variance=variance
        )

    def bounded(self, worst: float, margin: float, could_hide: str) -> "Degradation":
        """The test, as one that `keep` depends on. `worst` is the largest excess that its interval allows."""
        return replace(self, ruled_out=worst < margin, could_hide=could_hide)

    def outdates(self, longer: "Degradation") -> bool:
        """Whether these latest rows are well, and differ beyond chance from a longer run that ends with them."""
        if self.expected is None or longer.expected is None or not self.eased or self.variance <= longer.variance:
            return False
        gap = (self.value - self.expected) - (longer.value - longer.expected)
        return gap**2 > _Z_OUTDATED**2 * (self.variance - longer.variance)

    def finding(self, remark: str = "") -> Finding:
        return Finding.of(
            self.subject,
            self.status,
            f"{self.message} {remark}".strip(),
            p=self.p_adjusted,
            effect=self.value,
            threshold=self.limit,
            details={"expected": self.expected, "since": str(self.since)},
            measure=self.metric,
            outcome=self.outcome,
        )


def p_of_excess(
    size: float, standard_error: float, loadings: Loadings = (0.0, 0.0), allowance: Allowance = NO_ALLOWANCE
) -> tuple[float, float]:
    """The one-sided p-value that sampling and ordinary variation explain an excess, and their variance together."""
    (level, slope), shifts, variances = loadings, allowance.shifts.tolist(), allowance.variances.tolist()
    usual, between = shifts[0] * level + shifts[1] * slope, variances[0] * level * level + variances[1] * slope * slope
    variance = standard_error**2 + between + 1e-300
    # Satterthwaite's degrees of freedom. The prior of the variation counts as two months.
    freedom = (allowance.months + 1) / max(between / variance, 1e-4) ** 2
    return float(stdtr(freedom, (usual - size) / variance**0.5)), variance


def has_eased(excess: float, standard_error: float, distance: float) -> bool:
    """Whether an excess is well short of a limit that lies at this distance: by its size, or beyond doubt."""
    return excess <= _CLEARS_WITHIN * distance or excess + Z_TAIL * standard_error <= distance


def worsening(
    metric: str,
    message: str,
    value: float,
    expected: float,
    moved: tuple[float, float],
    loadings: Loadings,
    change: float,
) -> Degradation:
    """The test of a metric that is material once it differs from what is expected by `change`, which has a sign."""
    material, eased = moved[0] >= abs(change), has_eased(*moved, abs(change))
    test = Degradation(metric, message, value, expected, expected + change, material, newly=material, eased=eased)
    return replace(test, moved=moved, loadings=loadings, margin=MARGIN * abs(change)).allowing()


def matching(size: float, z: float, otherwise: float) -> float:
    """The standard error under which an estimate has a score test's z. Near zero that ratio says nothing."""
    return size / z if abs(z) > 1 and size * z > 0 else otherwise


def beyond_limit(metric: str, estimate: Metric, low: float | None, high: float | None) -> Degradation | None:
    """The test of a metric that lies beyond a floor or a ceiling that the user set."""
    if not isinstance(estimate, Estimate):
        return None
    gaps = [(low - estimate.value, low, "at least")] if low is not None else []
    gaps += [(estimate.value - high, high, "at most")] if high is not None else []
    excess, limit, demand = max(gaps)
    lower, upper = estimate.interval
    message = f"{metric} is {estimate.value:.2f} ({lower:.2f} to {upper:.2f}), and must be {demand} {limit:g}."
    p = estimate.p_beyond(limit) if excess > 0 else 1.0
    eased = -excess >= (upper - lower) / 4
    return Degradation(
        metric, message, estimate.value, None, limit, excess > 0, p_outside=p, eased=eased, ruled_out=excess <= 0
    )
