"""Evidence accumulates: the latest windows are pooled until they hold enough events to show harm."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

import numpy as np
import pandas as pd

from detectors.core.arrays import Array
from monitor.audit.checkpoint import Pooled
from monitor.core.levels import names_of
from monitor.core.periods import Span
from monitor.core.rows import Rows
from monitor.prepare.reader import Reader, Window

# The usual minimum for validating a risk model (Vergouwe 2005).
ENOUGH_EVENTS = 100
# With this many, odds that are off by 1.25 stand five standard errors out.
AMPLE_EVENTS = 500


@dataclass(frozen=True)
class Pool:
    span: Span
    rows: Rows


def latest(pooled: Sequence[Pooled], *, support: int = 0, labelled: int = 0) -> list[Pooled]:
    """The fewest latest windows that reach both amounts, or all of them."""
    for first in range(len(pooled) - 1, -1, -1):
        support, labelled = support - pooled[first].support, labelled - pooled[first].labelled
        if support <= 0 and labelled <= 0:
            return list(pooled[first:])
    return list(pooled)


def _labels_and_scores(daily_cap: int | None, window: Window) -> Rows:
    return window.rows.without_features().labelled().capped(daily_cap)


def _labelled_patients(daily_cap: int | None, window: Window) -> Array:
    return np.unique(np.asarray(_labels_and_scores(daily_cap, window).patient))


def _sample(span: Span, limit: int, window: Window) -> tuple[Rows, int]:
    """A bounded sample of the labelled rows within a span, and how many there were."""
    rows = window.rows.labelled().since(span.opens)
    return rows.sample(limit), round(len(rows) / window.share)


def sample_labelled(reader: Reader, span: Span | None, limit: int) -> Rows | None:
    return next(reader.apply([span], partial(_sample, span, limit)))[0] if span else None


def _stacked(parts: Sequence[Rows]) -> Rows:
    """Windows' rows together. A level that they spell differently takes the latest spelling."""
    columns = (parts[-1].features | parts[-1].groups).items()
    names = {name: names_of(column) for name, column in columns if isinstance(column, pd.Categorical)}
    return Rows.concat(parts).named(names) if len(parts) > 1 else parts[0]


class Past:
    """The labelled rows of the windows so far. They are read from the source, since the store holds no rows.

    What it remembers only spares a second reading, so it is the same to a step in a first run and after a restart.
    """

    def __init__(self, reader: Reader, daily_cap: int | None, lost: Collection[Span] = ()) -> None:
        self._reader, self._daily_cap, self._lost = reader, daily_cap, lost
        self._rows: dict[Span, Rows] = {}
        self._patients: dict[Span, Array] = {}
        self._training: Rows | None = None

    def holds(self, window: Pooled) -> bool:
        """Whether the source still has the rows that were audited."""
        return window.span not in self._lost

    def remember(self, span: Span, labelled: Rows) -> None:
        self._rows[span] = labelled
        if labelled.patient is not None:
            self._patients[span] = np.unique(labelled.patient)

    def forget(self, pooled: Sequence[Pooled], before: date) -> None:
        """Let go of the rows that the next window cannot need, and of patients last seen before a day."""
        needed = [window.span for window in latest(pooled, support=AMPLE_EVENTS)]
        self._rows = {span: self._rows[span] for span in needed if span in self._rows}
        self._patients = {span: seen for span, seen in self._patients.items() if span.end >= before}

    def _recall(self, span: Span) -> Rows:
        if span not in self._rows:
            self.remember(span, *self._reader.apply([span], partial(_labels_and_scores, self._daily_cap)))
        return self._rows[span]

    def patients(self, spans: Sequence[Span]) -> list[Array]:
        forgotten = [span for span in spans if span not in self._patients]
        found = self._reader.apply(forgotten, partial(_labelled_patients, self._daily_cap))
        self._patients |= zip(forgotten, found, strict=True)
        return [self._patients[span] for span in spans]

    def training(self, span: Span | None, limit: int) -> Rows | None:
        if self._training is None:
            self._training = sample_labelled(self._reader, span, limit)
        return self._training or None

    def pool(self, windows: Sequence[Pooled], since: date | None = None) -> Pool:
        span = Span(start=max(since or date.min, windows[0].span.start), end=windows[-1].span.end)
        rows = _stacked([self._recall(window.span) for window in windows if window.span.overlaps(span)])
        return Pool(span, rows.since(span.opens))

    def pools(self, pooled: Sequence[Pooled], since: date | None = None) -> list[Pool]:
        """The recent rows, then (if they differ) the longer run that reaches back no further than `since`."""
        recent = self.pool(latest(pooled, support=ENOUGH_EVENTS))
        longer = self.pool(latest(pooled, support=AMPLE_EVENTS), since)
        return [recent] if len(longer.rows) in (0, len(recent.rows)) else [recent, longer]

    def with_features(self, pooled: Sequence[Pooled], since: date, limit: int) -> tuple[Pool, int]:
        """About `limit` of the latest labelled rows since a day, and how many there were to choose from."""
        windows = latest([window for window in pooled if window.span.end >= since], labelled=limit)
        span = Span(start=max(since, windows[0].span.start), end=windows[-1].span.end)
        parts = list(self._reader.apply([window.span for window in windows], partial(_sample, span, limit)))
        return Pool(span, _stacked([rows for rows, _ in parts]).sample(limit)), sum(size for _, size in parts)
