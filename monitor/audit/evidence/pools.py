"""Evidence accumulates: the latest windows are pooled until they hold enough events to show degradation."""

from collections.abc import Callable, Collection, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import partial
from itertools import accumulate, groupby
from operator import is_not
from typing import Any

import numpy as np
import pandas as pd

from monitor.audit.evidence.checkpoint import Pooled
from monitor.core.levels import names_of
from monitor.core.periods import DAY, Span, periods
from monitor.core.rows import Rows
from monitor.prepare.reader import Reader, Window

Screen = Callable[[Window], Window]
# The usual minimum for validating a risk model (Vergouwe 2005).
ENOUGH_EVENTS = 100
# With this many, odds that are off by 1.25 stand five standard errors out.
AMPLE_EVENTS = 500
# Where months differ, or a group is small, evidence is pooled for longer, but for no more than this.
LONGEST_POOL = timedelta(days=365)
# Each year further back gives a sample of this share of the rows, for this many years.
_A_YEAR_BACK, _YEARS_BACK = 0.7, 12
# The study, the drivers and the verdict all need the latest rows' features, so up to 32 MB of them are kept.
_CELLS_KEPT, _CELLS_OF_ANY_ROW = 4_000_000, 10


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


def _labelled(window: Window) -> tuple[Rows, float]:
    return window.rows.labelled(), window.share


def _drawn(span: Span, limit: int, labelled: Rows, share: float) -> tuple[Rows, int]:
    rows = labelled.since(span.opens)
    return rows.sample(limit), round(len(rows) / share)


def _sample(span: Span, limit: int, window: Window) -> tuple[Rows, int]:
    """A bounded sample of the labelled rows within a span, and how many there were."""
    return _drawn(span, limit, *_labelled(window))


def sample_labelled(reader: Reader, span: Span | None, limit: int) -> Rows | None:
    return next(reader.apply([span], partial(_sample, span, limit)))[0] if span else None


def _stacked(parts: Sequence[Rows]) -> Rows:
    """Windows' rows together. A level that they spell differently takes the latest spelling."""
    names: dict[str, dict[str, str]] = {}
    for part in parts if len(parts) > 1 else ():
        for name, column in (part.features | part.groups).items():
            if isinstance(column, pd.Categorical):
                names.setdefault(name, {}).update(names_of(column))
    return Rows.concat(parts).named(names) if names else Rows.concat(parts)


@dataclass
class _Stack:
    """The latest windows' rows together. A pool is mostly the end of the one before, and perhaps one window more."""

    parts: Sequence[Rows] = ()
    rows: Rows | None = None
    reach: int = 0

    def of(self, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        self.reach = max(self.reach, len(parts))
        first = next((index for index, part in enumerate(self.parts) if part is parts[0]), len(self.parts))
        shared = self.parts[first:]
        if self.rows is None or not 0 < len(shared) <= len(parts) or any(map(is_not, shared, parts)):
            self.parts, self.rows = parts, _stacked(parts)
        elif later := parts[len(shared) :]:
            self.parts, self.rows = [*self.parts, *later], _stacked([self.rows, *later])
        return self.rows[len(self.rows) - sum(map(len, parts)) :]

    def trim(self) -> None:
        """Let go of the windows that no pool has reached since this was last done."""
        dropped, self.reach = self.parts[: max(len(self.parts) - self.reach, 0)], 0
        if self.rows is not None and dropped:
            self.parts = self.parts[len(dropped) :]
            self.rows = self.rows[sum(map(len, dropped)) :] if self.parts else None


@dataclass(frozen=True)
class _Use:
    """What is made of a window. Equal ones share an entry of the reader's cache."""

    make: Callable[..., Any]
    arguments: tuple[Hashable, ...]
    despite_faults: bool
    screen: Screen | None = field(default=None, compare=False)

    def __call__(self, window: Window) -> Any:
        return self.make(*self.arguments, self.screen(window) if self.screen else window)


@dataclass(frozen=True)
class Past:
    """The labelled rows of the windows so far. They are read from the source, since the store holds no rows.

    The reader's cache only spares a second reading, so a step sees the same in a first run and after a restart.
    """

    reader: Reader
    daily_cap: int | None
    lost: Collection[Span] = ()
    screen: Callable[[bool, Window], Window] | None = None
    """Drops the rows of broken sites, as an audit does."""
    sound: Container[Span] = ()
    """The spans that are known to have no broken site."""
    settled: bool = False
    """A later export has shown that outcomes do not go on arriving after `label_delay`."""
    despite_faults: bool = False
    """It keeps the rows of sites whose inputs are broken, and so has entries of its own in the cache."""
    _stack: _Stack = field(default_factory=_Stack, init=False)

    def _use(self, make: Callable[..., Any], *arguments: Hashable) -> _Use:
        return _Use(make, arguments, self.despite_faults)

    @property
    def _evidence(self) -> _Use:
        return self._use(_labels_and_scores, self.daily_cap)

    def _read(
        self, read: Callable[[Sequence[Span], _Use], Iterable[Any]], spans: Iterable[Span], use: _Use
    ) -> list[Any]:
        runs, screen = (
            groupby(spans, self.sound.__contains__),
            self.screen and partial(self.screen, self.despite_faults),
        )
        return [made for sound, run in runs for made in read(list(run), replace(use, screen=None if sound else screen))]

    def _recall(self, spans: Sequence[Span], use: _Use) -> list[Any]:
        return self._read(self.reader.recall, spans, use)

    def _kept_with_features(self, windows: Sequence[Pooled]) -> list[Span]:
        inputs = self.reader.preparation.version.inputs
        most = _CELLS_KEPT // (len({*inputs.features, *inputs.embedding_columns}) + _CELLS_OF_ANY_ROW)
        totals = accumulate(window.labelled for window in reversed(windows))
        return [window.span for window in windows[sum(total > most for total in totals) :]]

    def held(self, pooled: Sequence[Pooled]) -> list[Pooled]:
        """The windows whose audited rows the source still has."""
        return [window for window in pooled if window.span not in self.lost] if self.lost else list(pooled)

    def remember(self, span: Span, labelled: Rows) -> None:
        self.reader.cache[span, self._evidence] = labelled

    def forget(self, pooled: Sequence[Pooled]) -> None:
        """Let go of the evidence of the windows that are no longer pooled, and of all but the latest features."""
        needed: dict[Hashable, Container[Span]] = {
            self._evidence: {window.span for window in pooled},
            self._use(_labelled): set(self._kept_with_features(pooled)),
        }
        self._stack.trim()
        for span, use in list(self.reader.cache):
            if (spans := needed.get(use)) is not None and span not in spans:
                del self.reader.cache[span, use]

    def training(self, span: Span | None, limit: int) -> Rows | None:
        return (self.reader.recall([span], self._use(_sample, span, limit))[0][0] or None) if span else None

    def pool(self, windows: Sequence[Pooled], since: date | None = None) -> Pool:
        span = Span(start=max(since or date.min, windows[0].span.start), end=windows[-1].span.end)
        parts = self._recall([window.span for window in windows if window.span.end >= span.start], self._evidence)
        return Pool(span, self._stack.of(parts).since(span.opens))

    def before(self, windows: Sequence[Pooled], since: date, later: Rows) -> Rows:
        """Every labelled row of some windows since a day, however busy its day was, and then some later ones."""
        earlier = replace(self, daily_cap=None).pool(windows, since).rows
        return _stacked([earlier, later])

    def with_features(self, pooled: Sequence[Pooled], since: date, limit: int) -> tuple[Pool, int]:
        """About `limit` of the latest labelled rows since a day, and how many there were to choose from."""
        windows = latest([window for window in pooled if window.span.end >= since], labelled=limit)
        span = Span(start=max(since, windows[0].span.start), end=windows[-1].span.end)
        spans, kept = [window.span for window in windows], self._kept_with_features(windows)
        whole = dict(zip(kept, self._recall(kept, self._use(_labelled)), strict=True))
        unread = [each for each in spans if each not in whole]
        read = dict(zip(unread, self._read(self.reader.apply, unread, self._use(_sample, span, limit)), strict=True))
        parts = [_drawn(span, limit, *whole[each]) if each in whole else read[each] for each in spans]
        return Pool(span, _stacked([rows for rows, _ in parts]).sample(limit)), sum(size for _, size in parts)

    def history(self, first: date, pool: Pool, share: float, limit: int, without: Sequence[Span]) -> Rows | None:
        """Labelled rows from a day up to a pool, which holds a `share` of its own. Older years are thinned more."""
        years = list(periods(first, pool.span.start - DAY, "year"))[-_YEARS_BACK:]
        uses = {
            span: self._use(_sample, span, int(limit * _A_YEAR_BACK**age)) for age, span in enumerate(reversed(years))
        }
        # A year's sample shrinks as the year recedes, and the larger one is not needed again.
        for key in [
            (span, use) for span, use in self.reader.cache if span in uses and use not in (uses[span], self._evidence)
        ]:
            del self.reader.cache[key]
        samples = [self._recall([span], uses[span])[0] for span in years]
        parts = [
            replace(rows, weights=rows.weights * min(1.0, share * size / len(rows))) for rows, size in samples if rows
        ]
        if not parts:
            return None
        rows = _stacked([*parts, pool.rows])[: sum(map(len, parts))]
        return rows[~np.any([span.holds(rows.time) for span in without], axis=0)] if without else rows
