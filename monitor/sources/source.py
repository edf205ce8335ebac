"""A source gives the typed rows of any span of days, and says cheaply whether they may have changed."""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import date, datetime
from typing import TypeVar

import numpy as np

from monitor.config import Version
from monitor.core.periods import Span
from monitor.core.rows import Rows
from monitor.prepare.parser import Typer
from monitor.sources.extract import Extract
from monitor.sources.table import RawTable

Made = TypeVar("Made")

# NumPy frees the interpreter only in work on large arrays, and beyond a few threads the reading cannot keep up.
_ROWS_FOR_A_THREAD = 20_000
_THREADS = min(os.cpu_count() or 1, 3)
_CELLS_AT_ONCE = 20_000_000


class Source(ABC):
    last_day: date | None
    """Of the newest row before the moment at which the source was opened."""

    def __init__(self, spec: Version) -> None:
        self.spec, self.typer = spec, Typer(spec)
        self._checksums: dict[Span, str] = {}

    @property
    def notes(self) -> set[str]:
        return self.typer.notes

    @abstractmethod
    def _map(self, spans: Sequence[Span], use: Callable[[Span, Extract], Made]) -> Iterator[Made]: ...

    def mark(self, span: Span) -> str | None:
        """Had without reading the rows, and differs whenever they do. None if there is no such thing."""
        return None

    def map(self, spans: Sequence[Span], use: Callable[[Span, Extract], Made]) -> Iterator[Made]:
        """In the order of the spans."""

        def with_checksum(span: Span, extract: Extract) -> tuple[Made, str]:
            return use(span, extract), f"{extract.total}:{extract.checksum}"

        for span, (made, checksum) in zip(spans, self._map(spans, with_checksum), strict=True):
            self._checksums.setdefault(span, checksum)
            yield made

    def checksum(self, span: Span) -> str:
        if span not in self._checksums:
            next(self.map([span], lambda span, extract: None))
        return self._checksums[span]


class LocalSource(Source):
    @abstractmethod
    def pieces(self, span: Span) -> Iterator[Rows]:
        """The span's rows in any order, in at least one piece."""

    def _map(self, spans: Sequence[Span], use: Callable[[Span, Extract], Made]) -> Iterator[Made]:
        """Large spans are used on other threads while this one reads on. Reading stays here, and so in order."""
        running: deque[tuple[int, Future[Made]]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:
            for span in spans:
                extract = Extract.gather(map(Extract.of, self.pieces(span)), self.spec.source.max_window_rows)
                cells = len(extract.rows) * len(self.spec.columns)
                # A user's function may not be safe on another thread.
                threaded = len(extract.rows) >= _ROWS_FOR_A_THREAD and len(spans) > 1 and not self.spec.scoring.function
                if threaded:
                    running.append((cells, pool.submit(use, span, extract)))
                    del extract
                while running and not (threaded and _has_room(running)):
                    yield running.popleft()[1].result()
                if not threaded:
                    yield use(span, extract)
            while running:
                yield running.popleft()[1].result()


def _has_room(running: Sequence[tuple[int, object]]) -> bool:
    return len(running) <= _THREADS and sum(cells for cells, _ in running) <= _CELLS_AT_ONCE


class WholeTable(LocalSource):
    """Held in memory, for formats that cannot be read by period."""

    def __init__(self, spec: Version, now: datetime, table: RawTable) -> None:
        super().__init__(spec)
        rows = self.typer.rows(table)
        self._rows = rows[np.argsort(rows.time, kind="stable")]
        position = self._position(now)
        self.last_day = self._rows.time[position - 1].item().date() if position else None
        if self.typer.reviews and (unmatched := self.typer.reviews.unmatched(rows)):
            self.notes.add(
                f"{unmatched:,} reviewed row(s) match no '{spec.source.id}' in the source, and are not used."
            )

    def _position(self, moment: datetime) -> int:
        return int(self._rows.time.searchsorted(np.datetime64(moment, "us")))

    def pieces(self, span: Span) -> Iterator[Rows]:
        yield self._rows[self._position(span.opens) : self._position(span.closes)]
