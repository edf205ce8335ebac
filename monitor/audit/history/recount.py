"""Compare audited rows with the source as it is now, to tell a correction from a loss or a rewriting."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

from detectors.core.disclosure import enough, is_small
from monitor.core.periods import DAY, Span
from monitor.prepare.sketches import Rescoring
from monitor.prepare.tally import Block, Tally

# Records are merged and cancelled all the time. So small a share of the rows is no reason to call a person.
_SLIGHT, _SLIGHT_IF_FEW = 0.01, 0.1
# Under other settings, or in another sample, the same source gives somewhat other counts.
_SLIGHT_IF_UNLIKE = 0.05
# As for a feed of labels: nearly every patient now has the same outcome.
_OUTCOMES_VANISHED = 0.1
# An export that keeps a year. And it may be cut by another date than the prediction's, such as the discharge.
_KEEPS_A_YEAR, _RAGGED_EDGE = timedelta(days=330), timedelta(days=31)


def _beyond_slight(counts: Sequence[tuple[int, int]]) -> bool:
    """Whether these blocks, then and now, lost many. Rows that only moved to a neighbour are not lost."""
    before = sum(then for then, _ in counts)
    lost = max(sum(then - now for then, now in counts), sum(then - now for then, now in counts if now < then / 2))
    return lost > before * (_SLIGHT_IF_FEW if not enough(lost) else _SLIGHT)


@dataclass(frozen=True)
class Recount:
    """One period's tally when it was audited, and now."""

    then: Tally
    now: Tally
    same_settings: bool = True
    broken: bool = False
    """Its feed was broken, and fixing that may take rows away."""
    same_scores: bool = True
    """The logged scores are read as they were."""
    excused: bool = False
    """Its scores were in doubt, and a fix may change them."""
    waiting: bool = False
    """It was not read, since the source is as it was when a few corrections were found."""

    @property
    def span(self) -> Span:
        return Span(start=self.then.blocks[0].span.start, end=self.then.blocks[-1].span.end)

    def _blocks(self, since: date = date.min) -> list[tuple[Block, Block]]:
        return [pair for pair in zip(self.then.blocks, self.now.blocks, strict=True) if pair[0].span.start >= since]

    def lost(self, since: date = date.min) -> bool:
        """Whether so many rows or labels are gone, from that day on, that the record must stand."""
        blocks = self._blocks(since)
        if self.broken:
            return any(then.rows and not now.rows for then, now in blocks)
        if not self.same_settings or self.then.share != self.now.share:
            rows = sum(now.rows for _, now in blocks) / self.now.share
            return rows < (1 - _SLIGHT_IF_UNLIKE) * sum(then.rows for then, _ in blocks) / self.then.share
        uniform = enough(self.then.varied) and self.now.varied <= _OUTCOMES_VANISHED * self.then.varied
        return (
            (uniform and since <= self.span.start)
            or _beyond_slight([(then.rows, now.rows) for then, now in blocks])
            or _beyond_slight([(then.labelled, now.labelled) for then, now in blocks])
        )

    @property
    def gained(self) -> tuple[int, int]:
        """The rows and the labels that there are now, less those that there were."""
        pairs = self._blocks()
        return sum(now.rows - then.rows for then, now in pairs), sum(
            now.labelled - then.labelled for then, now in pairs
        )

    @property
    def _comparable(self) -> bool:
        return self.same_settings and self.then.checksum != self.now.checksum and self.then.share == self.now.share

    @cached_property
    def _changed(self) -> int | None:
        then, now = self.then.sketch, self.now.sketch
        return then.changed(now) if self._comparable and then and now else None

    @property
    def many(self) -> bool:
        """Whether the audited rows of 11 patients or more are known to differ."""
        return enough(self._changed or 0)

    @property
    def few(self) -> bool:
        """Whether some audited rows differ, of too few patients for a revision to hide them."""
        if self.waiting:
            return True
        if self._changed is not None:
            return is_small(self._changed)
        # In a period too small for a sketch, corrections cannot be counted, and only rows and labels that come can.
        uncounted = self.then.sketch is not None and not (self.then.sketch.sums or self.then.few or self.broken)
        had_rows = any(block.rows for block in self.then.blocks)
        return self._comparable and uncounted and had_rows and not enough(max(map(abs, self.gained)))

    @property
    def rescored(self) -> Rescoring:
        """Whether the source now gives the audited rows other scores."""
        then, now = self.then.scores, self.now.scores
        if not self.same_scores or self.then.checksum == self.now.checksum or not (then and now):
            return "no"
        if self.few and self._changed:
            return "no"
        found = then.rewritten(now, sum(block.rows for block in self.then.blocks))
        return "possibly" if found == "surely" and self.excused else found

    @property
    def only_fewer(self) -> bool:
        """Whether rows or labels were taken away and none added. That is no ground for a revision."""
        if self.many and not enough(-sum(self.gained)):  # Others were corrected.
            return False
        changes = [
            change for then, now in self._blocks() for change in (now.rows - then.rows, now.labelled - then.labelled)
        ]
        return self.same_settings and not self.broken and min(changes) < 0 and max(changes) <= 0


def rewritten(recounts: Sequence[Recount]) -> list[Span]:
    """The periods whose scores were rewritten. Once one surely was, no other has the benefit of the doubt."""
    found = {recount.span: recount.rescored for recount in recounts if not recount.lost()}
    return [span for span, verdict in found.items() if verdict != "no"] if "surely" in found.values() else []


def aged_out_before(
    recounts: Sequence[Recount], last_row: date | None, earlier_last_row: date | None, known: date | None
) -> date | None:
    """The day before which the source has let its oldest rows go, if it is an export that keeps only recent ones.

    Such an export still holds about a year, or has moved on since the last run, or did so before (`known`).
    The recounts are in order of time.
    """
    blocks = [pair for recount in recounts for pair in zip(recount.then.blocks, recount.now.blocks, strict=True)]
    audited = [(then, now) for then, now in blocks if then.rows]
    if not audited or last_row is None or audited[0][1].rows >= audited[0][0].rows:
        return None
    first = next((then.span.start for then, now in audited if now.rows), audited[-1][0].span.end + DAY)
    moved_on = earlier_last_row is not None and last_row > earlier_last_row
    rolling = last_row - first >= _KEEPS_A_YEAR or moved_on or (known is not None and first <= known)
    return first if rolling and first <= last_row else None


def vanished(recounts: Sequence[Recount], aged_out: date | None) -> list[Span]:
    """The periods whose loss needs a person."""
    return [recount.span for recount in recounts if recount.lost(aged_out + _RAGGED_EDGE if aged_out else date.min)]
