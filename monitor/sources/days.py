"""What a database or a cluster says of each day's rows without sending them."""

from collections.abc import Iterable
from datetime import date, datetime

import numpy as np

from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.sources.placeholders import stray_notes


class Days:
    def __init__(self, summaries: Iterable[tuple[date | None, int, object]], column: str) -> None:
        """Each day, its number of rows, and something that changes when they do."""
        self._days: dict[date, tuple[int, str]] = {}
        for day, count, mark in summaries:
            if day is None:
                raise InputError(f"'{column}' is empty in {count:,} row(s), which belong to no window. Leave them out.")
            self._days[day] = count, str(mark)

    def notes(self, column: str, now: datetime) -> set[str]:
        counts = [count for count, _ in self._days.values()]
        return stray_notes(column, now, np.array(list(self._days), "datetime64[D]"), counts)

    def last_before(self, now: datetime) -> date | None:
        return max((day for day in self._days if datetime.combine(day, datetime.min.time()) < now), default=None)

    def reach(self, now: datetime) -> bool:
        """Whether some rows are of that day or later."""
        return any(day >= now.date() for day in self._days)

    def within(self, span: Span) -> dict[date, tuple[int, str]]:
        return {day: self._days[day] for day in sorted(self._days) if span.start <= day <= span.end}

    def rows(self, span: Span) -> int:
        return sum(count for count, _ in self.within(span).values())
