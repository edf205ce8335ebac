"""When a source has stopped. It is judged by how old its newest row has grown before, between deliveries."""

import math
from datetime import date, timedelta

from monitor.audit.checks.volume import Volume
from monitor.config.schedule import ScheduleSettings
from monitor.core.periods import DAY, period_of
from monitor.core.record import Record

# Any five deliveries in a row of an export on working days span a weekend.
_KNOWN_AFTER = 5
# From this many on, the longest wait is taken for an outage, of the source or of ours.
_ONE_MAY_BE_ODD = 10
_REMEMBERED = 40
_ROOM = 1.25
# In days, until a reference shows how often there are rows.
_WITHOUT_REFERENCE = 31
# In days. Until deliveries show otherwise, an export comes at least once a quarter, within a month of its end.
_QUARTER, _TO_DELIVER = 92, 31


class Rhythm(Record):
    newest: date | None = None
    """The day of the newest row that has been seen."""
    came_late_by: int = 0
    """That row's age in days when it was first seen."""
    waits: list[int] = []
    """The age that the newest row had reached when each delivery was first seen, oldest first."""

    def seeing(self, last_row: date | None, today: date) -> "Rhythm":
        if last_row is None or (self.newest and last_row <= self.newest):
            return self
        # Several deliveries on one day are one, as when years are loaded in turn.
        wait = (today - self.newest).days if self.newest else 0
        waits = [*self.waits, wait][-_REMEMBERED:] if self.newest and wait > self.came_late_by else self.waits
        return Rhythm(newest=last_row, came_late_by=(today - last_row).days, waits=waits)

    def _lag(self, window: int) -> int:
        """A row that was overdue when it was first seen earns no more time."""
        return self.came_late_by if self.came_late_by <= min(window, _QUARTER) else 0

    def _patience(self, window: int, closed_days: int = 0) -> float:
        waits = sorted(self.waits)
        if len(waits) >= _KNOWN_AFTER:
            return _ROOM * waits[-2 if len(waits) >= _ONE_MAY_BE_ODD else -1]
        presumed = min(window, max(_QUARTER + _TO_DELIVER, _ROOM * closed_days))
        return max([presumed, min(window, _QUARTER) + self._lag(window), *(_ROOM * wait for wait in waits)])

    def stops_after(self, last_row: date, schedule: ScheduleSettings, volume: Volume | None) -> date:
        """The last day on which a source whose newest row is of that day has not stopped."""
        if schedule.max_lag:
            return last_row + math.ceil(schedule.max_lag / DAY) * DAY
        window = period_of(last_row + DAY, schedule.window).days
        if volume:  # Days without patients come on top of the wait for a delivery.
            days = max(self._patience(window, volume.closed_days), volume.quiet_for(last_row) + self._lag(window))
        else:
            days = max(self._patience(window), _WITHOUT_REFERENCE)
        return last_row + timedelta(days=int(days) + 1)
