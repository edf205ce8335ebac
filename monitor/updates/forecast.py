"""What an update is forecast to gain over the coming year.

A correction has a level, its intercept, and a shape: its slope, and terms for the inputs. Seasons and waves move the
level, so that is forecast from its monthly history. The shape is judged forward in time, without the months' levels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np

from detectors.concept.forecast import forecast_level
from detectors.core.arrays import Bools, Floats, Ints, month_numbers
from detectors.core.segment import Level
from monitor.config.scoring import Recalibration, Term
from monitor.core.rows import Rows
from monitor.prepare.protocols import Outputs
from monitor.updates.levels import Levels, Link
from monitor.updates.strategy import Fitted

# A first wave looks just like a lasting step until it has outlasted a season. In days, that is half a month more.
SEASON_MONTHS, OUTLASTS_A_SEASON = 3, timedelta(days=105)
# The direction of a new level must be this sure.
_SURE = 0.9
# The months before the last three must show this share of it, and those that follow a season this share. Each lies
# about midway between a wave, which shows none, and a step, which shows all.
_SHOWN_EARLIER, _SHOWN_LATELY = 0.5, 0.6
# They must also differ from a wave that has passed, by this many standard errors: 2.5% one-sided.
_Z_NOT_PASSED = 2.0
# An update need not wait if it gains this many times the material loss, even should its cause pass within a season.
URGENT = 10
# The latest evidence is that of the latest months that give the level a standard error of 0.2, about its limit.
LATEST_INFORMATION = 25.0
# This gives a standard error of half that, and so tells a level at its limit from none.
_AMPLE_INFORMATION = 100.0
# Classes' probabilities are rescaled to add up, which can double the effect of a step, so steps are damped.
_DAMPING, _STEPS = 0.6, 16


def _month(day: date) -> int:
    return int(month_numbers(np.array([day], "datetime64[D]"))[0])


def _last_day(rows: Rows) -> date:
    day: date = rows.time[-1].item().date()
    return day


def opposes(levels: Levels, names: Sequence[str], shifts: Mapping[str, float]) -> bool:
    """Whether the latest evidence points against any of the shifts that an update would make."""
    latest = dict(zip(names, levels.latest(LATEST_INFORMATION), strict=True))
    return any(shift * latest[name] < 0 for name, shift in shifts.items() if name in latest)


@dataclass(frozen=True)
class Forecast:
    link: Link
    outputs: Outputs
    rows: Rows
    """The labelled rows from the reference on, in order of time."""
    began: date
    """When the error to be corrected did."""
    limit: float
    """The level's, in log-odds. The loss that it causes is the material one."""
    in_use: Recalibration | None = None
    onsets: Sequence[date] = ()
    design_effect: float = 1.0
    grain: float = 1.0
    advised: bool = False
    """An update is already advised, and so needs only that the latest months do not point against it."""
    recorded: Levels | None = None
    """Months whose rows the source may have let go."""
    only: Level | None = None
    """The one site or group that these rows are of, and that alone is corrected."""

    @cached_property
    def _year(self) -> Rows:
        return self.rows[month_numbers(self.rows.time) > _month(_last_day(self.rows)) - 12]

    @cached_property
    def levels(self) -> Levels:
        return self.link.monthly(self.rows, self.rows.scores, self.design_effect).after(self.recorded)

    def _ahead(self, levels: Levels, scores: Floats) -> tuple[Floats, Floats]:
        """The intercepts that suit the coming year, for these scores of the last; and how sure each direction is."""
        onsets = [_month(day) for day in self.onsets]
        each = [
            forecast_level(levels.months, estimates, information, onsets, self.grain)
            for estimates, information in zip(levels.estimates.T, levels.information.T, strict=True)
        ]
        # The best constant is not the mean of the months' levels: those with more events count for more.
        coming = np.array([forecast.by_month for forecast in each]).T[month_numbers(self._year.time) % 12]
        best = self.link.matching(scores, self.link.mean(self.link.linear(scores) + coming), self._year.weights)
        above = np.array([f.chance_above(f.by_month.mean() - shift) for f, shift in zip(each, best, strict=True)])
        return best, np.where(best > 0, above, 1 - above)

    @cached_property
    def _deployed(self) -> tuple[Floats, Floats]:
        return self._ahead(self.levels, self._year.scores)

    def _gains(self, truth: Floats, shift: Floats) -> Floats:
        """By outcome, the loss that a shift saves if the true level is this."""
        linear = self.link.linear(self._year.scores)
        mean = self.link.mean(linear + truth)
        saved = self.link.loss(mean, linear) - self.link.loss(mean, linear + shift)
        return np.asarray(np.average(saved, axis=0, weights=self._year.weights))

    @cached_property
    def _material(self) -> Floats:
        limit = np.full(len(self.link.names), self.limit)
        return (self._gains(limit, limit) + self._gains(-limit, -limit)) / 2

    @property
    def material(self) -> float:
        """The loss from a level that is at its limit, for a typical class or label."""
        return float(np.median(self._material))

    @property
    def spans_a_season(self) -> bool:
        """Whether the error has been seen in three months, so that a shape can be judged on later ones."""
        return bool(self.levels.months[-1] + round(self.grain) - _month(self.began) >= SEASON_MONTHS)

    @cached_property
    def _course(self) -> tuple[Ints, Ints]:
        """The latest months of the error that come before the last season, and the latest that follow its first."""
        # An onset is often dated a little early, so the season counts from its first whole month.
        months, first = self.levels.months, _month(self.began - timedelta(days=1)) + (self.grain == 1)
        if self.grain > SEASON_MONTHS:  # One date stands for more than a season.
            return np.array([-1]), np.array([-1])
        recent = months > months[-1] - SEASON_MONTHS
        return self._last_of(~recent & (months >= first)), self._last_of(months >= first + SEASON_MONTHS)

    def _last_of(self, among: Bools) -> Ints:
        """The last season of some months, or more where that has few events."""
        at = np.flatnonzero(among)[::-1]
        held = np.median(self.levels.information[at], axis=1).cumsum()
        return at[: max(SEASON_MONTHS, int(held.searchsorted(_AMPLE_INFORMATION)) + 1)]

    @cached_property
    def _outlasted(self) -> Bools:
        best, earlier = self._deployed[0], self.levels.mean(self._course[0])
        urgent = self._gains(best, best) * SEASON_MONTHS / 12 > URGENT * self._material
        return np.asarray(urgent | (earlier * best > _SHOWN_EARLIER * best**2))

    @cached_property
    def shifts(self) -> Floats:
        """The levels to correct for: those that are sure, have outlasted a season and are still there. Others are 0."""
        (best, sure), latest = self._deployed, self.levels.latest(LATEST_INFORMATION)
        lately = self._course[1] if len(self._course[1]) else np.array([-1])
        needed = np.maximum(_SHOWN_LATELY * np.abs(best), _Z_NOT_PASSED * self.levels.error(lately))
        still = self.levels.mean(lately) * np.sign(best) > needed
        return np.where((sure > _SURE) & self._outlasted & (still | self.advised) & (latest * best > 0), best, 0.0)

    @property
    def by_outcome(self) -> dict[str, float]:
        """The material ones of `shifts`."""
        each = zip(self.link.names, self.shifts.round(3).tolist(), strict=True)
        return {name: shift for name, shift in each if abs(shift) > self.limit / 2}

    @property
    def waits(self) -> bool:
        """Whether a level is materially off, and may yet be a wave."""
        off = (np.abs(self._deployed[0]) > self.limit) & (self._deployed[1] > _SURE)
        if not len(self._course[0]):
            since = np.flatnonzero(self.levels.months >= _month(self.began))
            off |= np.abs(self.levels.mean(since)) > np.maximum(self.limit, _Z_NOT_PASSED * self.levels.error(since))
        return bool((off & ~self._outlasted).any())

    def level_gain(self, rows: Rows | None = None, scores: Floats | None = None) -> float:
        """Of a correction, which takes the forecast level; or of a new fit, whose level shows in these scores."""
        if rows is None or scores is None:
            return float(self._gains(self.shifts, self.shifts).sum())
        offset = self.link.matching(rows.scores, self.link.mean(self.link.linear(scores)), rows.weights)
        return float(self._gains(self.shifts, offset).sum())

    def _shifted(self, correction: Recalibration, shifts: Floats) -> Fitted:
        shifts, names = shifts * (self.link.unit or 1), self.link.names
        if self.only:
            term = Term(column=self.only.column, levels={self.only.name: round(float(shifts[0]), 6)})
            return Fitted.correcting(self.outputs, correction.model_copy(update={"terms": [*correction.terms, term]}))
        each = {name: float(f"{correction.of(name)[0] + shift:.6g}") for name, shift in zip(names, shifts, strict=True)}
        intercept = each[""] if len(names) == 1 else {name: value for name, value in each.items() if value}
        return Fitted.correcting(self.outputs, correction.model_copy(update={"intercept": intercept}))

    def _reaching(self, correction: Recalibration, rows: Rows, shifts: Floats) -> Fitted:
        """The correction with other intercepts, such that its level on these rows moves by `shifts`."""
        link, total = self.link, shifts.copy()
        if len(shifts) > 1:
            rows = rows.without_features()
            wanted = link.mean(link.linear(Fitted.correcting(self.outputs, correction).score(rows)) + shifts)
            for _ in range(_STEPS):
                short = link.matching(self._shifted(correction, total).score(rows), wanted, rows.weights) * (
                    shifts != 0
                )
                total += _DAMPING * short
                if np.abs(short).max() < 0.01:
                    break
        return self._shifted(correction, total)

    def fit_level(self, rows: Rows) -> Fitted:
        """The correction in use, moved to these rows' level. Of many outcomes, only those move that are due to."""
        moves = (self.shifts != 0) | (not self.shifts.any())
        return self._reaching(
            self.in_use or Recalibration(intercept=0), rows, self.link.overall(rows, rows.scores) * moves
        )

    def at_level(self, shape: Fitted | None) -> Fitted:
        """A correction with the intercept that is forecast for it. Without a new shape, that in use is kept."""
        if shape is None or shape.recalibration is None:
            return self._reaching(self.in_use or Recalibration(intercept=0), self._year, self.shifts)
        correction, scores = shape.recalibration, shape.score(self.rows)
        levels = self.link.monthly(self.rows, scores, self.design_effect)
        moves = (self.shifts != 0) | np.isin(self.link.names, ["", *correction.names])
        return self._reaching(correction, self._year, self._ahead(levels, scores[-len(self._year) :])[0] * moves)
