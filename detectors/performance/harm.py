"""Harm: a worsening that is significant, beyond a margin, and material. Its absence takes an interval."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtr, ndtri

from detectors.concept.variation import NO_ALLOWANCE, Allowance
from detectors.core.arrays import Floats
from detectors.core.estimate import Estimate, Metric
from detectors.core.finding import Check

Aspect = Literal["level", "slope", "ranking", "flags"]
"""What is wrong with the scores. A recalibration mends their level and slope, and never their ranking."""
_ASPECTS: dict[str, Aspect] = {
    "calibration_intercept": "level",
    "bias": "level",
    "calibration_slope": "slope",
    **dict.fromkeys(["auroc", "discrimination", "input_effects"], "ranking"),
    **dict.fromkeys(["recall", "precision", "specificity"], "flags"),
}
# One-sided: of the test against the margin, and of the bounds that rule harm out.
TAIL = 0.05
Z_TAIL = float(ndtri(1 - TAIL))
_Z_OUTDATED = float(ndtri(0.99))
# Both are shares of the way from where a metric should be to its limit.
MARGIN, _CLEARS_WITHIN = 0.5, 0.6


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

    @property
    def stated(self) -> "HarmLimits":
        """The harms that must be ruled out to earn `keep`. A hundred events can do that for a healthy model.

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
class Excess:
    """How far an estimate lies on the harmful side of some value."""

    size: float
    standard_error: float
    loadings: tuple[float, float] = (0.0, 0.0)
    """How it moves with each watched coefficient of its stream."""
    paired: bool = True
    """It is a change since the reference, so patients who are in both periods make it more precise."""

    def variances(self, allowance: Allowance) -> Floats:
        """Of sampling and of ordinary variation together, in each band."""
        loadings = np.array(self.loadings)
        sampling = self.standard_error**2 * allowance.design_effect
        if self.paired and loadings.any():
            sampling *= float(np.average(allowance.overlap, weights=loadings**2))
        return np.asarray(sampling + allowance.variances @ loadings**2 + 1e-300)

    def p(self, allowance: Allowance = NO_ALLOWANCE, margin: float = 0.0) -> float:
        """The one-sided p-value that the true excess is no more than the margin and ordinary variation."""
        shifts, spread = allowance.shifts @ np.array(self.loadings), np.sqrt(self.variances(allowance))
        return float(allowance.weights @ ndtr((margin + shifts - self.size) / spread))


@dataclass(frozen=True)
class Harm:
    """The evidence on whether one metric is worse than it should be."""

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
    """The move is material in itself, and for the worse: the model was not this far off in the reference."""
    outcome: str | None = None
    """The class or label that it is about, if the model has several."""
    p_margin: float = 0.0
    """The p-value that the move is within the margin."""
    moved: Excess | None = None
    outside: Excess | None = None
    variance: float = 0.0
    """Of the move, ordinary variation included."""
    margin: float = 0.0
    sides: int = 1
    """2 if a move either way could have been the harmful one."""
    stream: str = ""
    foreseen: bool = False
    """The scores alone have shown it, beyond doubt; the labels need only confirm it."""
    inputs: tuple[str, ...] = ()
    """Those that its message names."""
    ratio: float | None = None
    """Events that occurred over those predicted, for a harm to the level."""
    serious: bool = False
    """It is beyond the stated harm, beyond doubt. No site's ordinary variation excuses that."""
    too_weak: bool = False
    """The scores hardly tell patients apart."""
    eased: bool = True
    """It is back within the stricter limit at which an alert clears."""
    ruled_out: bool = True
    room: float = np.inf
    """How much further its interval could reach before harm is no longer ruled out."""
    could_hide: str | None = None
    """The worst that the interval allows, if `keep` depends on this metric."""
    verdict: str = ""
    """What it means, to be said only if it is shown to be harm."""

    @property
    def subject(self) -> str:
        return f"{self.metric}:{self.outcome}" if self.outcome else self.metric

    @property
    def aspect(self) -> Aspect | None:
        return _ASPECTS.get(self.metric)

    @property
    def p(self) -> float:
        """The p-value of harm. Either test may show it, so each has half of the error when both apply."""
        if self.serious:
            return 0.0
        both = self.expected is not None and self.p_outside < 1
        moved = self.p_moved if self.p_margin <= TAIL else max(self.p_moved, self.p_margin)
        return min(1.0, (2 if both else 1) * min(moved, self.p_outside))

    def allowing(self, allowances: Mapping[str, Allowance] | None = None) -> "Harm":
        """The harm with its p-values, allowing for ordinary variation in its stream, and for unnamed patients."""
        allowance, harm = (allowances or {}).get(self.stream, NO_ALLOWANCE), self
        if allowance.design_effect > 1 and (excess := self.outside or self.moved):
            wider = Z_TAIL * excess.standard_error * (allowance.design_effect**0.5 - 1)
            harm = replace(harm, ruled_out=self.ruled_out and wider < self.room)
        if self.moved:
            p_moved = min(1.0, self.sides * self.moved.p(allowance))
            variance = float(allowance.weights @ self.moved.variances(allowance))
            harm = replace(harm, p_moved=p_moved, p_margin=self.moved.p(allowance, self.margin), variance=variance)
        return replace(harm, p_outside=min(0.999, self.outside.p(allowance))) if self.outside else harm

    def outdates(self, longer: "Harm") -> bool:
        """Whether these latest rows are well, and differ beyond chance from a longer run that ends with them."""
        if self.expected is None or longer.expected is None or not self.eased or self.variance <= longer.variance:
            return False
        gap = (self.value - self.expected) - (longer.value - longer.expected)
        return gap**2 > _Z_OUTDATED**2 * (self.variance - longer.variance)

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


def has_eased(excess: float, standard_error: float, distance: float) -> bool:
    """Whether an excess is well short of a limit that lies at this distance: by its size, or beyond doubt."""
    return excess <= _CLEARS_WITHIN * distance or excess + Z_TAIL * standard_error <= distance


def worsening(metric: str, message: str, value: float, expected: float, moved: Excess, change: float) -> Harm:
    """The harm of a metric that is material once it differs from what is expected by `change`, which has a sign."""
    material, eased = moved.size >= abs(change), has_eased(moved.size, moved.standard_error, abs(change))
    harm = Harm(metric, message, value, expected, expected + change, material, newly=material, eased=eased)
    return replace(harm, moved=moved, margin=MARGIN * abs(change)).allowing()


def bounded(harm: Harm, worst: float, stated: float, could_hide: str) -> Harm:
    """The harm, as one that `keep` depends on. `worst` is the largest excess that its interval allows."""
    return replace(harm, ruled_out=worst < stated, room=stated - worst, could_hide=could_hide)


def matching(size: float, z: float, otherwise: float) -> float:
    """The standard error under which an estimate has a score test's z. Near zero that ratio says nothing."""
    return size / z if abs(z) > 1 and size * z > 0 else otherwise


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
    eased = -excess >= (upper - lower) / 4
    return Harm(
        metric, message, estimate.value, None, limit, excess > 0, p_outside=p, eased=eased, ruled_out=excess <= 0
    )
