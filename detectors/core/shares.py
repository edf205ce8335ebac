"""The margin test for a change in a share, on Cohen's arcsine scale."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from detectors.core.arrays import Bools, Floats
from detectors.core.disclosure import FEW, MIN_PATIENTS
from detectors.core.patients import Patients, paired_size

# Cohen's h of 0.2 is a small effect, such as 1% becoming 4% or 50% becoming 60%.
MATERIAL_H = 0.2
# Testing against half of that, not zero, keeps a million rows from alerting on trivia.
MARGIN_H = 0.1


def arcsine_change(before: Floats | float, n: float, after: Floats | float, m: float) -> Floats:
    """Signed Cohen's h, with Anscombe's correction so that its variance is 1/n + 1/m even for rare levels."""

    def angle(share: Floats | float, size: float) -> Floats:
        return np.asarray(2 * np.arcsin(np.sqrt((share * size + 3 / 8) / (size + 3 / 4))))

    change = angle(after, m) - angle(before, n)
    # The correction alone must not make a change: none in 60 is no more than none in 600.
    return np.where(change * (after - before) > 0, change, 0.0)


def p_beyond(h: float, margin: float, size: float) -> float:
    """Two-sided p-value that the true |h| exceeds the margin."""
    return min(1.0, 2 * float(ndtr(-(abs(h) - margin) * np.sqrt(size))))


def small_share_bound(share: float, effective: float) -> float:
    """An upper bound on the share of fewer than 11 patients that does not give their number away."""
    bound = (MIN_PATIENTS - 1) / effective
    while bound < share - 1e-12:  # Frequent visitors weigh more.
        bound *= 2
    return min(bound, 1.0)


@dataclass(frozen=True)
class Share:
    """The weighted share of patients for whom something holds."""

    value: float
    effective: float
    withheld: bool
    slack: float = 0.0
    """How far the true share may lie from `value`, once it is coarsened."""

    @classmethod
    def of(cls, holds: Bools, patients: Patients) -> "Share":
        if not holds.any():
            return cls(0.0, patients.effective, withheld=False)
        groups = holds.astype(np.intp)
        weights = patients.weight_by(groups, 2)
        return cls(float(weights[1] / weights.sum()), patients.effective, bool(patients.small_groups(groups, 2).any()))

    def coarsened(self) -> "Share":
        """The share as it may be stored: if it is withheld, only the range in which it lies."""
        if not self.withheld or self.slack:
            return self
        if self.effective < 2 * MIN_PATIENTS:
            return Share(0.5, max(self.effective, MIN_PATIENTS - 1.0), True, 0.5)
        slack = small_share_bound(min(self.value, 1 - self.value), self.effective) / 2
        return Share(1 - slack if self.value > 0.5 else slack, self.effective, True, slack)

    @property
    def published(self) -> float | None:
        return None if self.withheld else self.value

    def __str__(self) -> str:
        if self.withheld:
            return f"{'all but ' if self.value > 0.5 else ''}{FEW} patients"
        return percent(self.value)

    def change_from(self, reference: "Share") -> tuple[float, float]:
        """Signed h, and the effective size of the comparison."""
        nearest = min(max(self.value, reference.value - reference.slack), reference.value + reference.slack)
        h = arcsine_change(nearest, reference.effective, self.value, self.effective)
        return float(h), paired_size(reference.effective, self.effective)


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 or 0.99 < share < 1 else f"{share:.0%}"
