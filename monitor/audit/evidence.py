"""Evidence accumulates: the latest windows are pooled until they hold enough events to show harm."""

from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Array
from monitor.audit.checkpoint import Pooled
from monitor.core.levels import names_of
from monitor.core.periods import DAY, Span, periods
from monitor.core.rows import Rows
from monitor.prepare.reader import Made, Reader, Window

Screen = Callable[[Window], Window]
# The usual minimum for validating a risk model (Vergouwe 2005).
ENOUGH_EVENTS = 100
# With this many, odds that are off by 1.25 stand five standard errors out.
AMPLE_EVENTS = 500
# Where months differ, or a group is small, evidence is pooled for longer, but for no more than this.
LONGEST_POOL = timedelta(days=365)
# Each year further back gives a sample of this share of the rows, for this many years.
_A_YEAR_BACK, _YEARS_BACK = 0.7, 12


@dataclass(frozen=True)
class Pool:
    span: Span
    rows: Rows


def latest(pooled: Sequence[Pooled], *, support: float = 0, labelled: int = 0, since: date = date.max) -> list[Pooled]:
    """The fewest latest windows that reach both amounts and go back to a day, or all of them."""
    for first in range(len(pooled) - 1, -1, -1):
        support, labelled = support - pooled[first].support, labelled - pooled[first].labelled
        if support <= 0 and labelled <= 0 and pooled[first].span.start <= since:
            return list(pooled[first:])
    return list(pooled)


def _labels_and_scores(daily_cap: int | None, window: Window) -> Rows:
    return window.rows.without_features().labelled().capped(daily_cap)


def _patients(rows: Rows) -> Array:
    return np.asarray(rows.patient)[rows.patients.first_rows]


def _screened(screen: Screen, use: Callable[[Window], Made], window: Window) -> Made:
    return use(screen(window))


def _sample(span: Span, limit: int, window: Window) -> tuple[Rows, int]:
    """A bounded sample of the labelled rows within a span, and how many there were."""
    rows = window.rows.labelled().since(span.opens)
    return rows.sample(limit), round(len(rows) / window.share)


def sample_labelled(reader: Reader, span: Span | None, limit: int) -> Rows | None:
    return next(reader.apply([span], partial(_sample, span, limit)))[0] if span else None


def _since(rows: Rows, day: date) -> Rows:
    """The rows from a day on. They are in order of time."""
    first = int(rows.time.searchsorted(np.datetime64(day, "us")))
    return rows[first:] if first else rows


def _stacked(parts: Sequence[Rows]) -> Rows:
    """Windows' rows together. A level that they spell differently takes the latest spelling."""
    names: dict[str, dict[str, str]] = {}
    for part in parts if len(parts) > 1 else ():
        for name, column in (part.features | part.groups).items():
            if isinstance(column, pd.Categorical):
                names.setdefault(name, {}).update(names_of(column))
    return Rows.concat(parts).named(names) if names else Rows.concat(parts)


class Past:
    """The labelled rows of the windows so far. They are read from the source, since the store holds no rows.

    What it remembers only spares a second reading, so it is the same to a step in a first run and after a restart.
    """

    def __init__(
        self,
        reader: Reader,
        daily_cap: int | None,
        lost: Collection[Span] = (),
        screen: Screen | None = None,
        sound: Container[Span] = (),
    ) -> None:
        """`screen` drops the rows of broken sites, as an audit does. The `sound` spans have none, and skip it."""
        self._screen, self._sound = screen, sound
        self._reader, self._daily_cap, self._lost = reader, daily_cap, lost
        self._rows: dict[Span, Rows] = {}
        self._patients: dict[Span, Array] = {}
        self._training: Rows | None = None
        self._reference: Rows | None = None
        self._history: dict[tuple[Span, int], tuple[Rows, int]] = {}
        self._stack: tuple[list[Span], Any] = [], None

    def _screen_for(self, span: Span) -> Screen | None:
        return None if span in self._sound else self._screen

    def _apply(self, spans: Sequence[Span], use: Callable[[Window], Made]) -> Iterator[Made]:
        for screen, run in groupby(spans, self._screen_for):
            yield from self._reader.apply(list(run), partial(_screened, screen, use) if screen else use)

    def holds(self, window: Pooled) -> bool:
        """Whether the source still has the rows that were audited."""
        return window.span not in self._lost

    def remember(self, span: Span, labelled: Rows) -> None:
        self._rows[span] = labelled
        if span in self._stack[0]:
            self._stack = [], None
        if labelled.patient is not None:
            self._patients[span] = _patients(labelled)

    def forget(self, pooled: Sequence[Pooled], before: date) -> None:
        """Let go of the rows that are no longer pooled, and of patients last seen before a day."""
        needed = {window.span for window in pooled}
        self._rows = {span: rows for span, rows in self._rows.items() if span in needed}
        self._patients = {span: seen for span, seen in self._patients.items() if span.end >= before}

    def reference(self) -> Rows | None:
        """The reference's labelled rows, if the source still has them."""
        span = self._reader.preparation.version.periods.reference
        if self._reference is None and span not in self._lost:
            (self._reference,) = self._apply([span], partial(_labels_and_scores, self._daily_cap))
        return self._reference

    def _read(self, spans: Sequence[Span]) -> None:
        for span, rows in zip(spans, self._apply(spans, partial(_labels_and_scores, self._daily_cap)), strict=True):
            self.remember(span, rows)

    def _recall(self, spans: Sequence[Span]) -> list[Rows]:
        self._read([span for span in spans if span not in self._rows])
        return [self._rows[span] for span in spans]

    def patients(self, spans: Sequence[Span]) -> list[Array]:
        self._read([span for span in spans if span not in self._patients])
        return [self._patients[span] for span in spans]

    def training(self, span: Span | None, limit: int) -> Rows | None:
        if self._training is None:
            self._training = sample_labelled(self._reader, span, limit)
        return self._training or None

    def pool(self, windows: Sequence[Pooled], since: date | None = None) -> Pool:
        span = Span(start=max(since or date.min, windows[0].span.start), end=windows[-1].span.end)
        spans = [window.span for window in windows if window.span.end >= span.start]
        # Every pool ends with the latest window, so the longest so far is extended and cut, and not stacked again.
        known, rows = self._stack
        if spans[0] not in known or (kept := known[known.index(spans[0]) :]) != spans[: len(kept)]:
            self._stack = spans, _stacked(self._recall(spans))
        elif new := spans[len(kept) :]:
            known = [own for own in known if own in self._rows]
            self._stack = known + new, _stacked([_since(rows, known[0].start), *self._recall(new)])
        return Pool(span, _since(self._stack[1], span.start))

    def with_features(self, pooled: Sequence[Pooled], since: date, limit: int) -> tuple[Pool, int]:
        """About `limit` of the latest labelled rows since a day, and how many there were to choose from."""
        windows = latest([window for window in pooled if window.span.end >= since], labelled=limit)
        span = Span(start=max(since, windows[0].span.start), end=windows[-1].span.end)
        parts = list(self._apply([window.span for window in windows], partial(_sample, span, limit)))
        return Pool(span, _stacked([rows for rows, _ in parts]).sample(limit)), sum(size for _, size in parts)

    def history(self, first: date, pool: Pool, share: float, limit: int, without: Sequence[Span]) -> Rows | None:
        """Labelled rows from a day up to a pool, which holds a `share` of its own. Older years are thinned more."""
        years = list(periods(first, pool.span.start - DAY, "year"))[-_YEARS_BACK:]
        keys = [(span, int(limit * _A_YEAR_BACK**age)) for age, span in enumerate(reversed(years))][::-1]
        self._history = {
            key: self._history.get(key) or next(self._apply([key[0]], partial(_sample, *key))) for key in keys
        }
        parts = [
            replace(rows, weights=rows.weights * min(1.0, share * size / len(rows)))
            for rows, size in self._history.values()
            if rows
        ]
        if not parts:
            return None
        rows = _stacked([*parts, pool.rows])[: sum(map(len, parts))]
        return rows[~np.any([span.holds(rows.time) for span in without], axis=0)] if without else rows
