"""A compact summary of a numeric column that is safe to store.

>>> summary = Quantiles.of(Distribution([0] * 60 + list(range(1, 41))))
>>> summary.ties.tolist(), summary.share_at_most(0), float(summary.quantiles(0.5))
([0.0], 0.6, 0.0)
"""

from bisect import bisect, insort
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from detectors.core.arrays import Bools, Floats
from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.core.patients import Headcount
from detectors.data.distribution import Distribution

# A tie takes two cuts, so there are about 500 at most.
_MAX_TIES = 125
_STEPS = 250
OUTER_TAIL = 0.002
_FENCE_TAIL = 0.005
_LEVELS = np.array(sorted([OUTER_TAIL, 1 - OUTER_TAIL, *np.arange(1, _STEPS) / _STEPS], key=lambda p: min(p, 1 - p)))


@dataclass(frozen=True, eq=False)
class Quantiles:
    """Cuts through a distribution. Between two cuts, and beyond the outer ones, lie 11 patients or more, or none."""

    cuts: Floats
    below: Floats
    """The exact weighted share below each cut."""
    ties: Floats
    """Values that 11 patients or more share. Each has a cut on either side, unless that would set a few apart."""
    patients: Headcount
    fenced: tuple[bool, bool] = (False, False)
    """Whether all values lie above the lower fence, and below the upper one."""

    @classmethod
    def of(cls, sample: Distribution) -> "Quantiles":
        values, patients = sample.values, Headcount.of(sample.patients)
        if not enough(patients.count):
            return cls(np.empty(0), np.empty(0), np.empty(0), patients)
        ties = _heaviest_ties(sample)
        around_ties = np.stack([ties, np.nextafter(ties, np.inf)]).T.ravel()
        cuts = _safe_cuts(sample, np.concatenate([around_ties, sample.quantiles(_LEVELS)]), len(around_ties))
        summary = cls(cuts, sample.below(cuts), np.sort(ties), patients)
        if not len(cuts):
            return summary
        floor, ceiling = summary.fences()
        return replace(summary, fenced=(bool(values[0] >= floor), bool(values[-1] <= ceiling)))

    @property
    def _cumulative(self) -> Floats:
        return np.concatenate([[0.0], self.below, [1.0]])

    @cached_property
    def above_tie(self) -> Bools:
        """Which cuts lie just above a tie."""
        return np.isin(self.cuts, np.nextafter(self.ties, np.inf))

    @cached_property
    def values(self) -> Floats:
        """The value at each cut: for one just above a tie, the tie."""
        return np.where(self.above_tie, np.nextafter(self.cuts, -np.inf), self.cuts)

    @property
    def is_constant(self) -> bool:
        return len(self.ties) == 1 and self.share_at_most(self.ties[0]) == 1

    @property
    def is_nearly_constant(self) -> bool:
        """Whether nearly all values are one, so that there is no range to lie outside."""
        low, high = self.usual_range(_FENCE_TAIL)
        return low == high

    def quantiles(self, levels: Any) -> Floats:
        """Quantiles, interpolated between cuts. None lies beyond the outer cuts and ties."""
        tie_in_bin = np.full(len(self.cuts) + 1, np.nan)
        tie_in_bin[self.cuts.searchsorted(self.ties, "right")] = self.ties
        # The tolerance keeps rounding in the running sum from choosing a neighbour.
        tie = tie_in_bin[self.below.searchsorted(np.asarray(levels) - 1e-9)]
        return np.asarray(np.where(np.isnan(tie), np.interp(levels, self.below, self.values), tie))

    def usual_range(self, tail: float) -> tuple[float, float]:
        """The range that leaves `tail` on each side. Beyond the outer cuts, tails are taken to be exponential."""
        low, high = self.quantiles([tail, 1 - tail])
        under, over = self.below[0], 1 - self.below[-1]
        if under > tail and low not in self.ties:
            step = (self.quantiles(min(np.e * under, 1)) - low) * np.log(under / tail)
            low = low * np.exp(-step / low) if low > 0 else low - step
        if over > tail and high not in self.ties:
            high += (high - self.quantiles(max(1 - np.e * over, 0))) * np.log(over / tail)
        return float(low), float(high)

    def fences(self) -> tuple[float, float]:
        """The limits beyond which a value is far out: the usual range, widened by its own width on each side."""
        low, high = self.usual_range(_FENCE_TAIL)
        floor = low - (high - low)
        return max(floor, low / max(high / low, 2.0)) if low > 0 else floor, high + (high - low)

    def far_out_at_most(self) -> float:
        """An upper bound on the share beyond the fences."""
        tails = self.below[0], 1 - self.below[-1]
        few = (MIN_PATIENTS - 1) / self.patients.effective
        return float(
            sum(
                min(max(tail, few), max(2 * few, _FENCE_TAIL))
                for tail, ok in zip(tails, self.fenced, strict=True)
                if not ok
            )
        )

    def share_at_most(self, value: float) -> float:
        """An upper bound on the share that has exactly this value. It is exact for a tie between its two cuts."""
        in_bin = float(np.diff(self._cumulative)[self.cuts.searchsorted(value, "right")])
        if value in self.ties:
            return in_bin
        floor, ceiling = self.fences()
        if (value < floor and self.fenced[0]) or (value > ceiling and self.fenced[1]):
            return 0.0
        return min(in_bin, max((MIN_PATIENTS - 1) / self.patients.effective, OUTER_TAIL))


def _heaviest_ties(sample: Distribution) -> Floats:
    """The values that 11 patients or more share, commonest first."""
    starts = np.flatnonzero(np.diff(sample.values, prepend=-np.inf))
    rows = np.diff(starts, append=len(sample.values))
    if not enough(rows.max()):
        return np.empty(0)
    counts = sample.in_order.count_by(np.repeat(np.arange(len(rows)), rows), len(rows))
    shared = np.flatnonzero(counts >= MIN_PATIENTS)
    return np.asarray(sample.values[starts[shared[np.argsort(-counts[shared], kind="stable")[:_MAX_TIES]]]])


def _safe_cuts(sample: Distribution, candidates: Floats, ties: int) -> Floats:
    """Take each candidate in turn, unless it would set fewer than 11 patients apart. The first `ties` bound ties."""
    ample = sample.patients.ample_rows

    def holds_enough(start: int, stop: int) -> bool:
        if not MIN_PATIENTS <= stop - start < ample or (codes := sample.in_order.codes) is None:
            return enough(stop - start)
        first_rows = codes[start : min(stop, start + 4 * MIN_PATIENTS)]
        return enough(len(set(first_rows.tolist()))) or enough(len(np.unique(codes[start:stop])))

    taken, cuts = [0, len(sample.values)], []
    for index, position in enumerate(sample.values.searchsorted(candidates).tolist()):
        after = bisect(taken, position)
        if taken[after - 1] == position:
            # No patient lies between this and a cut already taken, so only a shared value may be named here.
            if index < ties:
                cuts.append(candidates[index])
        elif holds_enough(taken[after - 1], position) and holds_enough(position, taken[after]):
            insort(taken, position)
            cuts.append(candidates[index])
    return np.unique(np.array(cuts, float))
