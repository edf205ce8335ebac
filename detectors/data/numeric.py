"""Drift of a numeric column: the Kolmogorov-Smirnov distance, tested against a margin.

The p-value is the Dvoretzky-Kiefer-Wolfowitz bound (Massart 1990), which also holds with ties.

>>> import numpy as np
>>> from detectors import judge
>>> rng = np.random.default_rng(0)
>>> detector = NumericDrift(rng.normal(size=2000), subject="age")
>>> [finding.status for finding in judge([detector.check(rng.normal(shift, size=2000)) for shift in (0, 0.5)])]
['ok', 'alert']
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from detectors.core.arrays import at_least
from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.finding import Check, Kind
from detectors.core.patients import paired_size
from detectors.data.base import allowed, too_few
from detectors.data.distribution import Distribution, familiar_distances, rounded
from detectors.data.quantiles import Quantiles

# A tenth of the patients have crossed some cut-off; for a normal variable, a shift of 0.25 SD.
MATERIAL_KS = 0.10
# Testing against half of that, not zero, keeps a million rows from alerting on trivia.
MARGIN_KS = 0.05
_DECILES = np.arange(1, 10) / 10
# 0.84 standard errors of at most 0.5, less the upward bias of a largest gap.
_POWER_ROOM = 0.15
# The outer twentieths are left out, so that no extreme value shows in the Wasserstein distance.
_PERCENTILES = np.arange(5.5, 95) / 100
# The precision of a 32-bit float: a change of export or of arithmetic moves a number by about this share.
_ROUNDING = float(np.finfo(np.float32).eps)


def ks_p(distance: float, margin: float, size: float) -> float:
    """The p-value that the true KS distance exceeds the margin."""
    return min(1.0, 2 * float(np.exp(-2 * size * max(distance - margin, 0) ** 2)))


def visible_shift(size: float, alpha: float) -> float | None:
    """The shift of a normal variable, in SD, that alerts four times in five. None if none would."""
    needed = max(MARGIN_KS + np.sqrt(np.log(2 / alpha) / (2 * size)), MATERIAL_KS)
    distance = needed + _POWER_ROOM / np.sqrt(size)
    return float(2 * ndtri((1 + distance) / 2)) if distance < 1 else None


def _histogram(reference: Quantiles, window: Distribution) -> dict[str, Any]:
    """Shares in open-ended bins near the reference's deciles, merged until none describes fewer than 11 patients."""
    chosen = np.unique(reference.below.searchsorted(_DECILES + 1e-9)) - 1
    chosen = chosen[(chosen >= 0) & (reference.below[chosen] > 0)]
    # Round to a hundredth of the spread, so that pH keeps its decimals and age loses them.
    spread = np.ptp(reference.quantiles(_DECILES)) or np.ptp(reference.quantiles([1e-6, 1 - 1e-6])) or 1.0
    digits = int(2 - np.floor(np.log10(spread).round(9)))
    edges = np.round(reference.values + reference.above_tie * 10.0**-digits, digits)
    chosen = chosen[np.unique(edges[chosen], return_index=True)[1]]
    while len(chosen):
        small = np.flatnonzero(window.small_bins(reference.cuts[chosen]))
        if not len(small):
            break
        chosen = np.delete(chosen, min(small[0], len(chosen) - 1))
    return {
        "edges": edges[chosen].tolist(),
        "reference": np.diff(reference.below[chosen], prepend=0, append=1).round(4).tolist(),
        "window": window.shares_in_bins(reference.cuts[chosen]).round(4).tolist(),
    }


@dataclass(init=False, eq=False)
class NumericDrift:
    """The KS margin test against a summary of the reference."""

    subject: str
    kind: Kind
    reference: Quantiles

    def __init__(self, reference: Any, patients: Any = None, *, subject: str = "value", kind: Kind = "feature") -> None:
        self.subject, self.kind = subject, kind
        self.reference = Quantiles.of(Distribution(reference, patients))

    def is_same_constant(self, window: Distribution) -> bool:
        """Whether the reference and the window both hold one value, and the same one, but for rounding."""
        before = self.reference
        if not len(window.values) or not (before.is_constant or all(before.fenced)):
            return False
        ends = np.concatenate([before.quantiles([0, 1]), window.values[[0, -1]]])
        # A constant of 0 has no scale. A column that varies keeps its own, however small.
        return bool(np.ptp(ends) <= _ROUNDING * max(np.abs(ends).max(), 1.0 if before.is_constant else 0.0))

    def distance(self, window: Distribution, scale: float = 1.0) -> float:
        """The KS distance at the reference's cuts, after dividing the window's values by `scale`."""
        values = self.reference.values * scale
        shares = np.where(self.reference.above_tie, window.up_to(values), window.below(values))
        return float(np.abs(shares - self.reference.below).max())

    def check(self, window: Any, patients: Any = None, *, allowance: float = 0.0) -> Check:
        current = window if isinstance(window, Distribution) else Distribution(window, patients)
        if refusal := too_few(self.kind, self.subject, self.reference.patients, current.patients):
            return refusal
        if not len(self.reference.cuts):
            return Check(self.kind, self.subject, "The reference has values from too few patients to summarise.")
        distance = 0.0 if self.is_same_constant(current) else self.distance(current)
        size = paired_size(self.reference.patients.effective, current.patients.effective)
        histogram = _histogram(self.reference, current)
        gaps = np.abs(current.quantiles(_PERCENTILES) - self.reference.quantiles(_PERCENTILES))
        before, after = (rounded(float(side.quantiles(0.5))) for side in (self.reference, current))
        return Check(
            self.kind,
            self.subject,
            f"Median {after:g}, against {before:g} in the reference; KS distance {distance:.2f}."
            + allowed(bool(at_least(distance, MATERIAL_KS)), allowance),
            p=ks_p(distance, MARGIN_KS + allowance, size),
            p_change=ks_p(distance, allowance, size),
            material=bool(at_least(distance, MATERIAL_KS + allowance)),
            effect=distance,
            threshold=MATERIAL_KS + allowance,
            details={
                "histogram": histogram,
                "wasserstein": rounded(float(gaps.mean())) if current.patients.count >= 20 * MIN_PATIENTS else None,
                **familiar_distances(histogram["reference"], histogram["window"]),
            },
        )
