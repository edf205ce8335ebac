"""A model's rows as they stood at one moment: scored, in canonical order, with immature labels hidden."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools
from detectors.performance.metrics import ScoreType
from monitor.config import Version
from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.core.rows import LOGGED, Rows, canonical_order
from monitor.core.version import __version__
from monitor.prepare.scoring import open_scorer
from monitor.prepare.scoring.base import Scorer
from monitor.prepare.weighting import rebalanced
from monitor.sources.extract import Extract
from monitor.sources.opening import open_source
from monitor.sources.source import Source
from monitor.tasks import task_kind

Made = TypeVar("Made")


@dataclass(frozen=True)
class Slice:
    span: Span
    rows: Rows
    size: int
    """The span's rows, sampled or not."""
    share: float
    """Of its patients, the share that `rows` holds."""
    mature: Bools
    duplicate: Bools
    """Equal in every column to an earlier row."""
    after_event: int
    """Rows left out because they were scored after their event."""
    digest: str
    score_type: ScoreType | None
    """What the model file gives, if there is one."""


@dataclass(frozen=True)
class Checksums:
    """By the mark of the files or table that they were read from, so that an untouched span is not read again."""

    known: Mapping[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)


def _scored(spec: Version, scorer: Scorer, rows: Rows) -> Rows:
    scores = scorer.score(rows)
    if spec.scoring.recalibration is None:
        return replace(rows, scores=scores)
    corrected = task_kind(spec).recalibrate(spec, scores, spec.scoring.recalibration)
    return replace(rows, scores=corrected, extras=rows.extras | {LOGGED: scores})


def _prepare(
    spec: Version, now: datetime, scorer: Scorer, use: Callable[[Slice], Made], span: Span, extract: Extract
) -> Made:
    rows, matured_by = extract.rows, np.datetime64(now - spec.outcome.label_delay)
    rows = rows[~rows.void & (rows.time < np.datetime64(now))]
    # Deaths are recorded before survivals, so an early label says something about its own value.
    labels = rows.labels.copy()
    labels[rows.time > matured_by] = np.nan
    rows = replace(rows, labels=labels)
    order, hashes = canonical_order(rows)
    duplicate = pd.Index(hashes).duplicated()
    if extract.share < 1 and rows.patient is None and duplicate.mean() > 0.9:
        raise InputError(
            f"{span} has more rows than max_window_rows, and too little to tell them apart for a fair sample. "
            "Name a patient or id column, or raise max_window_rows."
        )
    rows = _scored(spec, scorer, rows[order])
    size = len(rows) if extract.share == 1 else extract.total - extract.void
    digest = hashlib.sha256(hashes.tobytes()).hexdigest()
    mature = rows.time <= matured_by
    if spec.outcome.reviews:
        rows = rebalanced(rows, mature, task_kind(spec).strata(spec, rows, scorer.score_type))
    return use(Slice(span, rows, size, extract.share, mature, duplicate, extract.void, digest, scorer.score_type))


class History:
    def __init__(
        self, spec: Version, now: datetime, source: Source | None = None, scorer: Scorer | None = None
    ) -> None:
        """`now` is a wall-clock time in the model's zone."""
        self.spec, self.now = spec, now
        self.source = source or open_source(spec, now)
        self.scorer = scorer or open_scorer(spec, self.source.typer.measurements)

    def stamp(self, span: Span, checksums: Checksums) -> str:
        """Differs whenever the span's rows, or how many of them are mature, do."""
        key = None
        if mark := self.source.mark(span):
            parts = [__version__, self.spec.digest, self.source.typer.digest, span, mark]
            key = hashlib.sha256(repr(parts).encode()).hexdigest()
        checksum = checksums.known[key] if key and key in checksums.known else self.source.checksum(span)
        if key:
            checksums.used[key] = checksum
        matured_by = self.now - self.spec.outcome.label_delay
        return f"{span}|{checksum}|{min(max(matured_by, span.opens), span.closes)}|{matured_by < span.opens}"

    def apply(self, spans: Sequence[Span], use: Callable[[Slice], Made]) -> Iterator[Made]:
        """Runs `use` where the rows are, which may be another machine: it should return little."""
        return self.source.map(spans, partial(_prepare, self.spec, self.now, self.scorer, use))

    def read(self, span: Span) -> Slice:
        (whole,) = self.apply([span], lambda window: window)
        return whole

    def scored(self, rows: Rows) -> Rows:
        return _scored(self.spec, self.scorer, rows)
