"""A source gives the rows of any span of days in batches, and a fingerprint of them. It knows no task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import TypeVar

import numpy as np

from detectors.core.arrays import Array
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError
from monitor.core.periods import DAY, Span
from monitor.core.rows import Rows
from monitor.sources.extract import Copies, Extract
from monitor.sources.table import RawTable, Request
from monitor.sources.times import row_times, stray_notes

Made = TypeVar("Made")
Parse = Callable[[RawTable, Array], Rows]
"""Types a table, given the time of each row."""
Use = Callable[[Span, Extract], Made]
# The most that is read for several spans at once: about 80 MB of numbers.
_CELLS_OF_A_RUN = 10_000_000
# A typed row also has a time, two hashes, a weight and the like, however few columns it came from.
_CELLS_OF_ANY_ROW = 6


class _ByTime:
    """Typed rows, from which any span's are cut. Only their positions are sorted, to spare a copy."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._order = rows, np.argsort(rows.time, kind="stable")
        self._times = rows.time[self._order]

    def cut(self, span: Span) -> Rows:
        first, last = self._times.searchsorted(np.array([span.opens, span.closes], self._times.dtype))
        rows = self._order[first:last]
        in_order = len(rows) and (np.diff(rows) == 1).all()
        return self._rows[slice(rows[0], rows[-1] + 1) if in_order else rows]


def _cut(batches: Sequence[_ByTime], span: Span) -> Iterator[Rows]:
    yield batches[0].cut(span)
    yield from filter(None, (batch.cut(span) for batch in batches[1:]))


class Source(ABC):
    """A new kind of source implements `batches` and, if it can do so cheaply, `fingerprint` and `size`.

    The surveys and `map` run work on the batches in this process. Spark overrides them to run it where the rows are.
    """

    last_day: date | None
    """Of the newest row before the moment at which the source was opened."""
    has_later: bool
    """Some rows are dated after that moment, and so arrive with time alone."""
    remote = False
    """Its rows are on other machines, and only results come back."""

    def __init__(self, settings: SourceSettings, request: Request) -> None:
        self.settings, self.request, self.notes = settings, request, set[str]()

    @abstractmethod
    def batches(self, span: Span, columns: Sequence[str]) -> Iterator[RawTable]:
        """The span's rows in any order, in at least one batch. `columns` are of the request, and include the time."""

    def fingerprint(self, span: Span) -> str | None:
        """A text that differs whenever the span's rows do, had without reading them. None if there is no such thing."""
        return None

    def size(self, span: Span) -> int | None:
        """The number of the span's rows, by which adjacent spans are read together. None to read it alone."""
        return None

    def survey(self, span: Span, inspect: Callable[[RawTable], Made]) -> list[Made]:
        """What `inspect` makes of each batch of the span's rows, as they are stored."""
        return list(map(inspect, self.batches(span, self.request.columns)))

    def survey_dated(
        self, span: Span, columns: Sequence[str], inspect: Callable[[RawTable, Array], Made]
    ) -> list[Made]:
        """As `survey`, with each row's time. Only `columns`, which include the time, need be read."""
        return [inspect(table, row_times(table, self.settings)) for table in self.batches(span, columns)]

    def map(self, spans: Sequence[Span], parse: Parse, use: Use[Made]) -> Iterator[Made]:
        """What `use` makes of each span's typed rows, in order."""
        for run in self._runs(spans):
            typed: Callable[[Span], Iterator[Rows]] = partial(self._typed, parse=parse)
            if len(run) > 1:
                typed = partial(_cut, list(map(_ByTime, typed(Span(start=run[0].start, end=run[-1].end)))))
            for span in run:
                yield use(span, self._extract(span, typed))

    def _runs(self, spans: Sequence[Span]) -> Iterator[list[Span]]:
        """The spans, with as many adjacent ones together as memory allows."""
        run, rows = list[Span](), 0.0
        limit = _CELLS_OF_A_RUN // (len(self.request.columns) + _CELLS_OF_ANY_ROW)
        for span in spans:
            size = math.inf if len(spans) == 1 or (known := self.size(span)) is None else known
            if run and (rows + size > limit or span.start != run[-1].end + DAY):
                yield run
                run, rows = [], 0
            run.append(span)
            rows += size
        yield from filter(None, [run])

    def _typed(self, span: Span, parse: Parse) -> Iterator[Rows]:
        for table in self.batches(span, self.request.columns):
            rows = parse(table, row_times(table, self.settings))
            self.notes |= table.notes
            yield rows

    def _extract(self, span: Span, typed: Callable[[Span], Iterator[Rows]]) -> Extract:
        limit = self.settings.max_window_rows
        extract = Extract.gather(map(Extract.of, typed(span)), limit)
        return Copies.gather(map(Copies.of, typed(span)), limit) if extract.mostly_copies else extract


class WholeTable(Source):
    """A table held in memory, for formats that cannot be read by period."""

    def __init__(
        self, settings: SourceSettings, request: Request, now: datetime, table: RawTable, date_order: str | None = None
    ) -> None:
        super().__init__(settings, request)
        self._table, self._times = replace(table, whole=True), row_times(table, settings, date_order)
        self._rows: tuple[Parse, _ByTime] | None = None
        past = self._times[self._times < np.datetime64(now)]
        self.last_day = past.max().item().date() if len(past) else None
        self.has_later = len(past) < len(self._times)
        self.notes |= stray_notes(settings.time, now, self._times)

    def batches(self, span: Span, columns: Sequence[str]) -> Iterator[RawTable]:
        yield self._table.select(columns).take(np.flatnonzero(span.holds(self._times)))

    def survey_dated(
        self, span: Span, columns: Sequence[str], inspect: Callable[[RawTable, Array], Made]
    ) -> list[Made]:
        return [inspect(table, self._times[span.holds(self._times)]) for table in self.batches(span, columns)]

    def _typed(self, span: Span, parse: Parse) -> Iterator[Rows]:
        # Typed in one go, since any value of a file may show how its others are written.
        if self._rows is None or self._rows[0] is not parse:
            self._rows = parse, _ByTime(parse(self._table, self._times))
            self.notes |= self._table.notes
        yield self._rows[1].cut(span)


class Days:
    """What a database or a cluster says of each day's rows without sending them."""

    def __init__(self, summaries: Iterable[tuple[date | None, int, object]], column: str) -> None:
        """Each day, its number of rows, and something that changes when they do."""
        self._days: dict[date, tuple[int, str]] = {}
        for day, count, fingerprint in summaries:
            if day is None:
                raise InputError(f"'{column}' is empty in {count:,} row(s), which belong to no window. Leave them out.")
            self._days[day] = count, str(fingerprint)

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
