"""How long a day's rows take to arrive and be filled in, as learnt from their growth between deliveries.

A day's age is in days, and yesterday's is 1. A delay of 3 leaves out the days of ages 1 to 3.
"""

import math
from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.data.feed import UNSCORED_RISE
from monitor.audit.checks.inputs import all_gaps
from monitor.core.periods import DAY, Span
from monitor.core.record import Record
from monitor.core.rows import UNMEASURED
from monitor.prepare.reader import Reader
from monitor.sources.extract import Extract

# The days that are counted, as in an interim check's longest run; and the deliveries that are remembered.
_FOLLOWED = 28
# The first delivery's days up to this age are compared with the others. Each half has every weekday twice.
_YOUNG = _FOLLOWED // 2
# As in an interim check's shortest run. An empty column then shows through the rounding.
_PATIENTS_A_BLOCK = 3 * MIN_PATIENTS
# The smallest share of rows that any check of a feed calls a fault.
_MATERIAL = UNSCORED_RISE
# In standard deviations of a count. Chance gives this 1 time in 700.
_BEYOND_CHANCE = 3


class Block(Record):
    """The counts of a day or, at a small site, of a few days."""

    span: Span
    rows: float
    empty: dict[str, float]
    """By column, the rows without a value."""
    age: int = 0
    """Of its last day, at the delivery that was counted."""

    def growth(self, now: "Block") -> float:
        """The rows that have come since, or the most cells of a column that were filled, as a share of its rows."""
        filled = [count - now.empty[name] for name, count in self.empty.items() if name in now.empty]
        return max([now.rows - self.rows, *filled]) / max(now.rows, self.rows)


class _Count(NamedTuple):
    exact: Block
    kept: Block
    """In steps of 11 patients' rows, towards a full day. So it has no small count, and rounding is never growth."""


def _count(span: Span, extract: Extract, score: str) -> _Count:
    rows = extract.rows[span.holds(extract.rows.time)]
    gaps = all_gaps(rows, score) | {name: pd.isna(column) for name, column in rows.groups.items()}
    gaps |= {UNMEASURED: rows.extras[UNMEASURED] == 1} if UNMEASURED in rows.extras else {}
    size, empty = len(rows) / extract.share, {name: gap.sum() / extract.share for name, gap in gaps.items()}
    step = MIN_PATIENTS * round(len(rows) / rows.patients.count if rows else 1)
    steps = {name: empty[name] // step for name, gap in gaps.items() if enough(rows.patients[gap].count)}
    kept = Block(
        span=span,
        rows=math.ceil(size / step or 1) * step,
        empty={name: count * step for name, count in steps.items() if count},
    )
    return _Count(Block(span=span, rows=size, empty=empty), kept)


def _counts(known: Sequence[Span], recent: Span, score: str, read: Span, extract: Extract) -> list[_Count]:
    """The counts of the known blocks that were read, and of new ones that follow them in the recent days."""
    spans = list(filter(read.overlaps, known))
    if read.overlaps(recent):
        rows = extract.rows[recent.holds(extract.rows.time)]
        day = (rows.time.astype("datetime64[D]") - np.datetime64(recent.start)).astype(int)
        daily = rows.patients.count_by(day, recent.days).mean() / extract.share
        days = math.ceil(_PATIENTS_A_BLOCK / max(daily, _PATIENTS_A_BLOCK / _YOUNG))
        first = spans[-1].end + DAY if spans else recent.start + recent.days % days * DAY
        while (span := Span(start=first, end=first + (days - 1) * DAY)).end <= recent.end:
            spans.append(span)
            first = span.end + DAY
    return [_count(span, extract, score) for span in spans]


def _apparent_delay(blocks: Sequence[Block], today: date) -> int:
    """The age up to which the newest days are clearly less full than any of the older ones."""
    older = [block for block in blocks if (today - block.span.end).days > _YOUNG and block.rows]

    def is_short(block: Block) -> bool:
        usual = float(np.median([other.rows for other in older]))
        if block.rows < min(
            (1 - 2 * _MATERIAL) * min(other.rows for other in older), usual - _BEYOND_CHANCE * usual**0.5
        ):
            return True
        worst = {name: block.rows * max(other.empty[name] / other.rows for other in older) for name in block.empty}
        return any(
            count - worst[name] > max(2 * _MATERIAL * block.rows, _BEYOND_CHANCE * (worst[name] + 1) ** 0.5)
            for name, count in block.empty.items()
        )

    delay = 0
    for block in reversed(blocks):
        if not older or (today - block.span.end).days > _YOUNG or not is_short(block):
            break
        delay = (today - block.span.end).days
    return delay


class Filling(Record):
    newest: date | None = None
    """The day of the newest row that has been seen."""
    delivered: date | None = None
    """The last day on which a newer row came, or older days grew."""
    blocks: list[Block] = []
    """Each as it was when it last grew materially, so that slow growth adds up."""
    source: str | None = None
    """While the source gives this fingerprint, the blocks need not be counted again."""
    apparent: int = 0
    """The delay that the first delivery seemed to have. A fault that has just begun looks the same."""
    delays: dict[date, int] = {}
    """By the day of a delivery, the greatest age at which it showed a day to have been incomplete."""

    @property
    def delay(self) -> int:
        """The second longest. An outage that is made good fills old days too, but only once."""
        seen = sorted(self.delays.values() if len(self.delays) > 1 else [self.apparent, *self.delays.values()])
        return seen[-2:][0]

    def seeing(self, last_row: date | None, today: date) -> Self:
        """After a run that saw this newest row."""
        if last_row is None or (self.newest and last_row <= self.newest):
            return self
        return self.model_copy(update={"newest": last_row, "delivered": today})

    def _recount(self, reader: Reader, recent: Span) -> list[_Count]:
        """The blocks as they are now, and then the new ones. Nothing is scored."""
        known, reads = [block.span for block in self.blocks], [recent]
        if known and known[-1].end + DAY < recent.start:
            reads.insert(0, Span(start=known[0].start, end=known[-1].end))
        elif known:
            reads = [Span(start=min(known[0].start, recent.start), end=max(known[-1].end, recent.end))]
        count = partial(_counts, known, recent, reader.preparation.version.scoring.name)
        return [each for counts in reader.source.map(reads, reader.parser, count) for each in counts]

    def counting(self, reader: Reader, today: date) -> Self:
        """After a run that has counted the newest days."""
        seen = self.seeing(reader.source.last_day, today)
        if seen.newest is None or seen.delivered is None or today < seen.delivered:
            return seen
        last = min(seen.newest, today - DAY)
        recent = Span(start=last - (_FOLLOWED - 1) * DAY, end=last)
        source = (of_rows := reader.fingerprint(recent)) and f"{last} {of_rows}"
        if source and source == self.source:
            return seen
        counts, then = self._recount(reader, recent), {block.span: block for block in self.blocks}
        # At the last delivery a block had not grown materially. So twice that much shows it incomplete then, too.
        ages = {
            old.span: ((self.delivered or today) - old.span.end).days if growth > 2 * _MATERIAL else old.age
            for old, now in zip(self.blocks, counts, strict=False)
            if (growth := old.growth(now.exact)) > _MATERIAL
        }
        delivered = today if ages else seen.delivered
        blocks = [
            then[kept.span]
            if kept.span in then and kept.span not in ages
            else kept.model_copy(update={"age": (delivered - kept.span.end).days})
            for _, kept in counts
            if kept.span.end >= recent.start
        ]
        update: dict[str, object] = {"delivered": delivered, "blocks": blocks, "source": source}
        if not self.blocks:
            update["apparent"] = _apparent_delay([exact for exact, _ in counts], today)
        elif ages or seen.newest != self.newest:
            delays = self.delays | {today: max([self.delays.get(today, 0), *ages.values()])}
            update["delays"] = dict(sorted(delays.items())[-_FOLLOWED:])
        return seen.model_copy(update=update)
