"""A source gives the rows of any span of days, and says cheaply whether they may have changed. It knows no task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime
from functools import lru_cache
from typing import TypeVar

import numpy as np

from detectors.core.arrays import Array
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError
from monitor.core.parallel import in_parallel
from monitor.core.periods import DAY, Span
from monitor.core.rows import Rows
from monitor.sources.extract import Extract
from monitor.sources.table import RawTable, Request
from monitor.sources.times import row_times, stray_notes

Made = TypeVar("Made")
Parse = Callable[[RawTable, Array], Rows]
"""Types a table, given the time of each row."""
Use = Callable[[Span, Extract], Made]
_CELLS_AT_ONCE = 20_000_000
# Typing a few hundred rows takes nearly as long as typing this many.
_ROWS_OF_A_RUN = 10_000


def _runs(sizes: Mapping[Span, int | None]) -> Iterator[list[Span]]:
    """The spans, with small ones that follow each other together."""
    run, rows = list[Span](), 0.0
    for span, known in sizes.items():
        size = math.inf if known is None else known
        if run and (rows + size > _ROWS_OF_A_RUN or span.start != run[-1].end + DAY):
            yield run
            run, rows = [], 0
        run.append(span)
        rows += size
    yield from filter(None, [run])


class Source(ABC):
    last_day: date | None
    """Of the newest row before the moment at which the source was opened."""
    has_later: bool
    """Some rows are dated after that moment, and so arrive with time alone."""

    def __init__(self, settings: SourceSettings, request: Request) -> None:
        self.settings, self.request, self.notes = settings, request, set[str]()

    @abstractmethod
    def survey(self, span: Span, look: Callable[[RawTable], Made]) -> list[Made]:
        """What `look` makes of each batch of the span's rows, as they are stored."""

    @abstractmethod
    def map(self, spans: Sequence[Span], parse: Parse, use: Use[Made], *, fork: bool = True) -> Iterator[Made]:
        """What `use` makes of each span's rows, in order. It may run on another machine, or in a fork if allowed."""

    def fingerprint(self, span: Span) -> str | None:
        """A text that differs whenever the span's rows do, had without reading them. None if there is no such thing."""
        return None

    def narrowed(self, request: Request) -> "Source | None":
        """The same rows with only some of the columns. None if that would save no reading."""
        return None


class LocalSource(Source):
    """A source whose rows are read into this process."""

    fork_safe = True
    """It needs no connection, which a forked process could not share."""
    _surveyed: tuple[Span, list[RawTable]] | None = None

    @abstractmethod
    def tables(self, span: Span) -> Iterator[RawTable]:
        """The span's rows in any order, in at least one batch."""

    def survey(self, span: Span, look: Callable[[RawTable], Made]) -> list[Made]:
        seen, kept, cells = [], list[RawTable](), 0
        for table in self._tables(span):
            seen.append(look(table))
            cells += len(table) * len(self.request.columns)
            kept = [*kept, table] if cells <= _CELLS_AT_ONCE else []
        self._surveyed = (span, kept) if kept else None
        return seen

    def _tables(self, span: Span) -> Iterable[RawTable]:
        """A span that has just been surveyed is usually typed next, so it is not fetched again."""
        surveyed, self._surveyed = self._surveyed, None
        return surveyed[1] if surveyed and surveyed[0] == span else self.tables(span)

    def _parsed(self, table: RawTable, parse: Parse) -> Rows:
        rows = parse(table, row_times(table, self.settings))
        self.notes |= table.notes
        return rows

    def pieces(self, span: Span, parse: Parse) -> Iterator[Rows]:
        return (self._parsed(table, parse) for table in self._tables(span))

    def size(self, span: Span) -> int | None:
        """The number of the span's rows, by which small spans are read together. None to read it alone."""
        return None

    def map(self, spans: Sequence[Span], parse: Parse, use: Use[Made], *, fork: bool = True) -> Iterator[Made]:
        sizes = {span: self.size(span) if len(spans) > 1 else None for span in spans}
        runs = {span: Span(start=run[0].start, end=run[-1].end) for run in _runs(sizes) for span in run}
        # Each process holds a window, so very large ones are taken one at a time.
        fork &= (
            self.fork_safe
            and max(filter(None, sizes.values()), default=0) * len(self.request.columns) <= _CELLS_AT_ONCE
        )

        @lru_cache(maxsize=1)
        def typed(run: Span) -> list[Rows]:
            pieces = list(self.pieces(run, parse))
            return list(filter(None, pieces)) or pieces

        def extract(span: Span) -> Extract:
            run = runs[span]
            pieces = self.pieces(span, parse) if run == span else (own[span.holds(own.time)] for own in typed(run))
            return Extract.gather(map(Extract.of, pieces), self.settings.max_window_rows)

        def used(span: Span) -> tuple[Made, set[str]]:
            return use(span, extract(span)), self.notes

        for made, notes in in_parallel(used, spans, fork=fork):
            self.notes |= notes
            yield made


class WholeTable(LocalSource):
    """A table held in memory, for formats that cannot be read by period."""

    def __init__(
        self, settings: SourceSettings, request: Request, now: datetime, table: RawTable, date_order: str | None = None
    ) -> None:
        super().__init__(settings, request)
        self._table, self._times = replace(table, whole=True), row_times(table, settings, date_order)
        self._typed: tuple[Parse, Rows, Array, Array] | None = None
        past = self._times[self._times < np.datetime64(now)]
        self.last_day = past.max().item().date() if len(past) else None
        self.has_later = len(past) < len(self._times)
        self.notes |= stray_notes(settings.time, now, self._times)

    def tables(self, span: Span) -> Iterator[RawTable]:
        yield self._table.take(np.flatnonzero(span.holds(self._times)))

    def survey(self, span: Span, look: Callable[[RawTable], Made]) -> list[Made]:
        return list(map(look, self.tables(span)))  # There is no fetching to spare, so no copy is kept.

    def pieces(self, span: Span, parse: Parse) -> Iterator[Rows]:
        # Typed in one go, since any value of a file may show how its others are written.
        if self._typed is None or self._typed[0] is not parse:
            rows = parse(self._table, self._times)
            # The rows share their numbers with the table, so only their positions are sorted.
            order = np.argsort(rows.time, kind="stable")
            self._typed = parse, rows, order, rows.time[order]
            self.notes |= self._table.notes
        _, rows, order, times = self._typed
        yield rows[order[slice(*times.searchsorted(np.array([span.opens, span.closes], times.dtype)))]]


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
