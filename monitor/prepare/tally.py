"""A span's row counts and checksum, kept so that a later run can tell a correction from a loss. It holds no row."""

from datetime import date, datetime

import numpy as np
import pandas as pd

from detectors.core.disclosure import MIN_PATIENTS, enough, is_small
from monitor.core.periods import DAY, Span
from monitor.core.record import Record
from monitor.core.rows import Rows
from monitor.prepare.sketches import RowSketch, ScoreSketch
from monitor.sources.extract import Extract

_MAX_BLOCKS = 24


class Block(Record):
    """A run of days with 11 patients or more, unless the whole span has fewer."""

    span: Span
    rows: int
    labelled: int


class Tally(Record):
    checksum: str
    share: float
    """Of the span's patients, the share that the blocks count."""
    blocks: list[Block]
    varied: int
    """Labels that differ from the commonest: for a rare outcome, the events."""
    few: bool = False
    """It is of fewer than 11 patients."""
    sketch: RowSketch | None = None
    scores: ScoreSketch | None = None
    """Releases before 0.3 stored neither sketch."""

    def coarsened(self) -> "Tally":
        """The counts as they may be stored: of a few patients, they say only that there were some."""
        blocks = [
            Block(span=block.span, rows=min(block.rows, 1), labelled=min(block.labelled, 1)) for block in self.blocks
        ]
        varied = 0 if self.few or is_small(self.varied) else self.varied
        return self.model_copy(update={"blocks": blocks if self.few else self.blocks, "varied": varied})


def _block_starts(span: Span, rows: Rows) -> list[date]:
    days = rows.time.astype("datetime64[D]")
    count = min(_MAX_BLOCKS, rows.patients.count // (2 * MIN_PATIENTS))
    cuts = np.unique(np.sort(days)[np.arange(1, count) * len(days) // max(count, 1)])
    while len(cuts):
        patients = rows.patients.count_by(cuts.searchsorted(days, "right"), len(cuts) + 1)
        if enough(patients.min()):
            break
        cuts = np.delete(cuts, min(int(patients.argmin()), len(cuts) - 1))
    return [span.start, *cuts.tolist()]


def take_tally(span: Span, extract: Extract, known_before: datetime, like: Tally | None = None) -> Tally:
    """A span's row counts, in the blocks of an earlier tally, or else in blocks of about equal size.

    Labels are audited for the rows before `known_before`.
    """
    rows = extract.rows
    starts = [block.span.start for block in like.blocks] if like else _block_starts(span, rows)
    block = np.array(starts, rows.time.dtype).searchsorted(rows.time, "right") - 1
    sizes, labelled = (
        np.bincount(of_rows, minlength=len(starts)).tolist() for of_rows in (block, block[rows.has_label])
    )
    ends = [*(start - DAY for start in starts[1:]), span.end]
    labels = pd.Series(rows.labels.ravel()).value_counts()
    return Tally(
        checksum=f"{extract.checksum:x}",
        share=extract.share,
        blocks=[
            Block(span=Span(start=start, end=end), rows=size, labelled=known)
            for start, end, size, known in zip(starts, ends, sizes, labelled, strict=True)
        ],
        few=is_small(rows.patients.count),
        varied=int(labels.iloc[1:].sum()),
        sketch=RowSketch.of(rows, min(known_before, span.closes)),
        scores=ScoreSketch.of(rows, like.scores if like else None),
    )
