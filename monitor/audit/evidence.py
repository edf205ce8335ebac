"""Evidence accumulates: the latest windows are pooled until they hold enough events to show harm."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

import numpy as np

from detectors.core.arrays import Array
from monitor.audit.checkpoint import Pooled
from monitor.core.periods import Span
from monitor.core.rows import Rows
from monitor.prepare.history import History, Slice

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


def _labels_and_scores(daily_cap: int | None, window: Slice) -> Rows:
    return window.rows.without_features().labelled().capped(daily_cap)


def _labelled_patients(daily_cap: int | None, window: Slice) -> Array:
    return np.unique(np.asarray(_labels_and_scores(daily_cap, window).patient))


def sample_labelled(span: Span, limit: int, window: Slice) -> tuple[Rows, int]:
    """A bounded sample of the labelled rows within a span, and how many there were."""
    rows = window.rows.labelled().since(span.opens)
    return rows.sample(limit), round(len(rows) / window.share)


class Evidence:
    """Earlier windows' labelled rows, kept in memory while they are needed and read again after a restart."""

    def __init__(self, history: History, daily_cap: int | None) -> None:
        self.history, self.daily_cap = history, daily_cap
        self._rows: dict[Span, Rows] = {}
        self._patients: dict[Span, Array] = {}

    def remember(self, span: Span, labelled: Rows) -> None:
        self._rows[span] = labelled
        if labelled.patient is not None:
            self._patients[span] = np.unique(labelled.patient)

    def forget_except(self, rows: Sequence[Span], patients: Sequence[Span]) -> None:
        self._rows = {span: self._rows[span] for span in rows if span in self._rows}
        self._patients = {span: self._patients[span] for span in patients if span in self._patients}

    def _recall(self, span: Span) -> Rows:
        if span not in self._rows:
            self.remember(span, *self.history.apply([span], partial(_labels_and_scores, self.daily_cap)))
        return self._rows[span]

    def patients(self, spans: Sequence[Span]) -> list[Array]:
        forgotten = [span for span in spans if span not in self._patients]
        found = self.history.apply(forgotten, partial(_labelled_patients, self.daily_cap))
        self._patients |= zip(forgotten, found, strict=True)
        return [self._patients[span] for span in spans]

    def pool(self, windows: Sequence[Pooled], since: date | None = None) -> Pool:
        span = Span(start=max(since or date.min, windows[0].span.start), end=windows[-1].span.end)
        rows = Rows.concat([self._recall(window.span) for window in windows if window.span.overlaps(span)])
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
        parts = list(self.history.apply([window.span for window in windows], partial(sample_labelled, span, limit)))
        return Pool(span, Rows.concat([rows for rows, _ in parts]).sample(limit)), sum(size for _, size in parts)
