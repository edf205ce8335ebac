"""Ordinary variation of the data: by season, by day of the week, and from one month or day to the next.

It is learnt from the reference's own periods, and widens the margin of a drift test by an *allowance*. That depends on
the times of the rows tested, and on nothing else. It is zero for a whole year, and for a steady reference.

>>> rng = np.random.default_rng(0)
>>> time = np.datetime64("2020-01-01") + np.sort(rng.integers(0, 366, 50_000))
>>> winter = time < np.datetime64("2020-03-01")
>>> seasons = Seasons.of_rate(rng.random(50_000) < np.where(winter, 0.4, 0.1), Calendar(time), Patients(50_000))
>>> seasons.allowance(Calendar(time[winter])) > 0.5, seasons.allowance(Calendar(time))
(True, 0.0)
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import chdtrc

from detectors.core.arrays import Array, Bools, Floats, Ints, ascending, at_least, month_numbers
from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.encoding import level_codes
from detectors.core.patients import Patients

# A pattern counts only if it is this significant, so that a steady reference loses no power.
_PATTERN_ALPHA = 0.01
# In SDs between periods. There are more days in a year than months, so the most extreme lies further out.
_MONTH_SDS, _DAY_SDS = 2.5, 3.5
# The largest sixth of the steps between periods may be a season's start, or an outage. Without it, a chi-square of one
# degree of freedom has this mean, and this variance relative to it.
_KEPT, _KEPT_MEAN, _KEPT_VARIANCE = 5 / 6, 0.5, 3.5
_FEWEST_STEPS = 3
_CUTS = (0.1, 0.3, 0.5, 0.7, 0.9)
_MAX_LEVELS = 30
_MAX_STORED = 8
_WHOLE_YEAR = 358
# Half of the smallest margin. Every test has this much room already.
_IN_THE_MARGIN = 0.025

# Takes each row's period, or -1. Gives each period's figures less the whole's, and their sampling variances; both have
# a row for each period, and NaN where it has too few patients.
Figures = Callable[[Ints], tuple[Floats, Floats]]


class Calendar:
    """When some rows were scored."""

    def __init__(self, time: Array) -> None:
        self.time = time

    @cached_property
    def day(self) -> Ints:
        return np.asarray(self.time.astype("datetime64[D]").astype(np.int64))

    @cached_property
    def month(self) -> Ints:
        return month_numbers(self.time)

    @cached_property
    def days(self) -> int:
        """From the first row's day to the last's."""
        return int(np.ptp(self.day)) + 1 if len(self.time) else 0

    @cached_property
    def season(self) -> Ints:
        return self.month % 12

    @cached_property
    def weekday(self) -> Ints:
        return self.day % 7

    @cached_property
    def by_season(self) -> Floats:
        return np.bincount(self.season, minlength=12) / max(len(self.time), 1)

    @cached_property
    def by_weekday(self) -> Floats:
        return np.bincount(self.weekday, minlength=7) / max(len(self.time), 1)

    @cached_property
    def by_day(self) -> Floats:
        return np.bincount(self.day - self.day.min()) / len(self.time)


@dataclass(frozen=True, eq=False)
class Pattern:
    """How the figures move through a cycle: the months of the year, or the days of the week."""

    deviations: Floats
    """A row for each part of the cycle, and a column for each figure that moves."""
    angles: Floats | None = None
    """The whole reference's figures, if they are shares on the arcsine scale."""

    @classmethod
    def fit(cls, deviations: Floats, variances: Floats, size: int, angles: Floats | None) -> "Pattern":
        """Keep the deviations that are real, each less a standard error, of the figures that move most."""
        squares = deviations**2 / variances
        periods = np.maximum(np.isfinite(squares).sum(axis=0), 1)
        real = np.flatnonzero(chdtrc(periods, np.nansum(squares, axis=0)) * len(periods) < _PATTERN_ALPHA)
        shrunk = np.zeros((size, len(periods)))
        shrunk[: len(deviations)] = np.nan_to_num(np.sign(deviations) * (np.abs(deviations) - variances**0.5).clip(0))
        most = real[ascending(-np.abs(shrunk[:, real]).max(axis=0))[:_MAX_STORED]]
        return cls(np.ascontiguousarray(shrunk[:, most].round(2)), None if angles is None else angles[most].round(2))

    def shifted(self, by: int) -> "Pattern":
        """The pattern come early or late. The running median leaves out what lasted for one part only."""
        lasting = np.median([np.roll(self.deviations, lag, axis=0) for lag in (-1, 0, 1)], axis=0)
        return Pattern(np.roll(lasting, by, axis=0), self.angles)

    def distance(self, shares: Floats) -> float:
        """The largest deviation of rows that fall on the parts of the cycle in these shares."""
        if self.angles is None:
            mixed = shares @ self.deviations
        else:
            mixed = _angle(shares @ np.sin((self.angles + self.deviations) / 2) ** 2) - self.angles
        return float(np.abs(mixed).max(initial=0.0))


def _angle(shares: Floats) -> Floats:
    return np.asarray(2 * np.arcsin(np.sqrt(shares.clip(0, 1))))


def _between_period_sd(deviations: Floats, variances: Floats, lag: int) -> float:
    """The largest SD between periods that sampling error cannot explain. Steps between neighbours skip the seasons."""
    steps, noise = (deviations[lag:] - deviations[:-lag]) ** 2, variances[lag:] + variances[:-lag]
    ratios = np.sort(steps / noise, axis=0)
    counts = np.isfinite(ratios).sum(axis=0)
    if not (usable := counts >= _FEWEST_STEPS).any():
        return 0.0
    ratios, noise, counts = ratios[:, usable], noise[:, usable], counts[usable]
    ratio = np.mean(ratios, axis=0, where=np.arange(len(ratios))[:, None] < np.round(_KEPT * counts)) / _KEPT_MEAN
    chance = 1 + (2 + np.sqrt(2 * np.log(len(counts)))) * np.sqrt(_KEPT_VARIANCE / counts)
    excess = np.where(ratio > chance, (ratio - 1) * np.nanmedian(noise, axis=0) / 2, 0.0)
    return round(float(np.sqrt(excess.max())), 3)


def _binned(bins: Ints, size: int, patients: Patients, *, cumulative: bool) -> tuple[Figures, Floats | None]:
    """The figures of rows in bins, or in none (-1): the share below each bin's top, or each bin's share as an angle."""
    known = slice(None) if (bins >= 0).all() else np.flatnonzero(bins >= 0)
    bins, patients = bins[known], patients if isinstance(known, slice) else patients[known]
    whole = patients.weight_by(bins, size) / max(patients.weights.sum(), 1e-12)

    def scaled(shares: Floats) -> Floats:
        return np.cumsum(shares, axis=-1)[..., :-1] if cumulative else _angle(shares)

    def figures(period: Ints) -> tuple[Floats, Floats]:
        periods, period = int(period.max()) + 1, period[known]
        cells = period * size + bins
        weights = patients.weight_by(cells, periods * size).reshape(periods, size)
        few = patients.small_groups(cells, periods * size).reshape(periods, size)
        people = np.where((total := patients.count_by(period, periods)) >= MIN_PATIENTS, total, np.nan)[:, None]
        shares = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
        # Of a cell of under 11 patients, nothing is used but that it is so small.
        small = few | ((weights == 0) & ~at_least(whole * people, MIN_PATIENTS))
        shares = np.where(small, np.minimum(whole, (MIN_PATIENTS - 1) / people), shares)
        shares = shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-12)
        variance = np.maximum(scaled(whole) * (1 - scaled(whole)), 0.01) if cumulative else np.ones(size)
        return scaled(shares) - scaled(whole), variance / people

    return figures, None if cumulative else _angle(whole)


@dataclass(frozen=True, eq=False)
class Seasons:
    """How far a column's figures ordinarily lie from those of the whole reference, on the scale of its drift test."""

    months: Pattern
    weekdays: Pattern
    month_sd: float
    day_sd: float

    @classmethod
    def steady(cls) -> "Seasons":
        return cls(Pattern(np.zeros((12, 0))), Pattern(np.zeros((7, 0))), 0.0, 0.0)

    @classmethod
    def fit(
        cls, calendar: Calendar, figures: Figures, angles: Floats | None = None, *, daily: bool = True
    ) -> "Seasons":
        if not calendar.days:
            return cls.steady()
        return cls(
            Pattern.fit(*figures(calendar.season), 12, angles),
            Pattern.fit(*figures(calendar.weekday), 7, angles),
            _between_period_sd(*figures(calendar.month - calendar.month.min()), lag=1),
            _between_period_sd(*figures(calendar.day - calendar.day.min()), lag=7) if daily else 0.0,
        )

    @classmethod
    def of_numbers(cls, values: Floats, calendar: Calendar, patients: Patients) -> "Seasons":
        """On the scale of the KS distance."""
        known = np.isfinite(values)
        cuts = np.unique(np.quantile(values[known], _CUTS, method="lower")) if known.any() else np.zeros(1)
        bins = np.where(known, (values > cuts[:, None]).sum(axis=0, dtype=np.int8), -1).astype(np.intp)
        return cls.fit(calendar, *_binned(bins, len(cuts) + 1, patients, cumulative=True))

    @classmethod
    def of_levels(cls, values: Any, calendar: Calendar, patients: Patients) -> "Seasons":
        """On the scale of Cohen's h. The rarest levels are pooled."""
        codes, names = level_codes(values)
        counts = np.bincount(codes[codes >= 0], minlength=len(names))
        ranks = np.lexsort((np.array(names, str), -counts)).argsort().clip(max=_MAX_LEVELS)
        size = min(int(np.count_nonzero(counts)), _MAX_LEVELS + 1) or 1
        return cls.fit(calendar, *_binned(np.append(ranks, -1)[codes], size, patients, cumulative=False))

    @classmethod
    def of_rate(cls, holds: Bools | Floats, calendar: Calendar, patients: Patients) -> "Seasons":
        """On the scale of Cohen's h."""
        if holds.all() or not holds.any():
            return cls.steady()
        return cls.fit(calendar, *_binned(holds.astype(np.intp), 2, patients, cumulative=False))

    def weekly(self, calendar: Calendar) -> float:
        """The part of the allowance that is for the days of the week."""
        return self.weekdays.distance(calendar.by_weekday)

    def allowance(self, calendar: Calendar) -> float:
        """How far rows of these times may lie from the whole reference, beyond sampling error, with nothing wrong."""
        if not 0 < calendar.days < _WHOLE_YEAR:
            return 0.0
        patterns = [self.months, *(self.months.shifted(by) for by in (-1, 1) if self.months.deviations.size)]
        season = max(pattern.distance(calendar.by_season) for pattern in patterns)
        month = _MONTH_SDS * self.month_sd * float(np.linalg.norm(calendar.by_season))
        day = _DAY_SDS * self.day_sd * np.linalg.norm(calendar.by_day)
        return round(max(0.0, float(max(season, month) + self.weekly(calendar) + day) - _IN_THE_MARGIN), 3)
