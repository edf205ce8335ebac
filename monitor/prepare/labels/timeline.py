"""How long after its prediction each row's event, end of follow-up or treatment came."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

import numpy as np

from detectors.core.arrays import Array
from monitor.prepare.parsing.codebook import Cells
from monitor.sources.midnights import DATE, MIDNIGHT, UTC_MIDNIGHT, as_days, day_column, slots_of
from monitor.sources.times import instants, is_later

_DAY, _TICK, _NOW = np.timedelta64(1, "D"), np.timedelta64(1, "us"), np.timedelta64(0, "us")


@dataclass(frozen=True)
class Elapsed:
    """The time from each prediction to a column's value, or NaT. The three differ only for a whole day."""

    first: Array
    """To the day's start."""
    last: Array
    """To its end."""
    outcome: Array
    """To an outcome with that date: the day's start or, on the prediction's own day, as late as the horizon allows."""


@dataclass(frozen=True)
class Timeline:
    """Times of day are compared as instants, and whole days by the calendar, in which each has 24 hours.

    A time without an offset in the hour that repeats is taken to follow a prediction only if it surely does.
    """

    cells: Cells
    time: Array
    """The predictions' wall-clock times."""
    horizon: timedelta | None

    def _instants(self, column: str, times: Array, *, unknown: bool) -> Array:
        settings = self.cells.settings
        return instants(times, settings.timezone, is_later(self.cells.table, column, settings, times, unknown=unknown))

    @cached_property
    def _predicted(self) -> Array:
        return self._instants(self.cells.settings.time, self.time, unknown=True)

    def _days(self, column: str, times: Array) -> Array:
        """Those of a column's `times` that are dates, and NaT for the others."""
        table, settings, codebook = self.cells.table, self.cells.settings, self.cells.codebook
        if day_column(column) in table.data.column_names:
            return np.asarray(table.data[day_column(column)].to_numpy(), "datetime64[us]")
        slots = slots_of(table, column, settings, times)
        learnt = {
            DATE: True,
            MIDNIGHT: column in (codebook.whole_days or ()),
            UTC_MIDNIGHT: column in codebook.utc_days,
        }
        dated = np.isin(slots, [slot for slot in learnt if learnt[slot]])
        return np.where(dated, as_days(times, slots, dated, settings.timezone), np.datetime64("NaT", "us"))

    def until(self, column: str | None) -> Elapsed:
        if column is None:
            never = np.full(len(self.time), np.timedelta64("NaT", "us"))
            return Elapsed(never, never, never)
        times = self.cells.times(column)
        exact = self._instants(column, times, unknown=False) - self._predicted
        days = self._days(column, times)
        dated = ~np.isnat(days)
        first = np.where(dated, days - self.time, exact)
        last = np.where(dated, first + _DAY - _TICK, exact)
        today = dated & (first <= _NOW) & (last >= _NOW)
        later_today = np.clip(last, _TICK, np.timedelta64(self.horizon) if self.horizon else _DAY)
        return Elapsed(first, last, np.where(today, later_today, first))
