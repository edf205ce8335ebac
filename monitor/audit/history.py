"""A model's rows as they stood at one moment: scored, in canonical order, with immature labels hidden."""

import hashlib
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
from scipy.special import expit

from detectors.arrays import Bools
from detectors.logistic import logit
from monitor.config.schema import ModelSpec
from monitor.periods import Span
from monitor.rows import Rows, canonical_order
from monitor.scoring import open_scorer
from monitor.scoring.base import Scorer
from monitor.sources.source import Source, open_source


@dataclass(frozen=True)
class Slice:
    span: Span
    rows: Rows
    mature: Bools
    duplicate: Bools
    """Equal in every column to an earlier row."""
    after_event: int
    """Rows left out because they were scored after their event."""
    digest: str


class History:
    def __init__(
        self, spec: ModelSpec, now: datetime, source: Source | None = None, scorer: Scorer | None = None
    ) -> None:
        """`now` is a wall-clock time in the model's zone."""
        self.spec, self.now = spec, now
        self.scorer = scorer or open_scorer(spec)
        self.source = source or open_source(spec)
        self.matured_by = now - spec.label_delay

    def stamp(self, span: Span) -> str:
        maturity = min(max(self.matured_by, span.opens), span.closes)
        return f"{span}|{self.source.stamp(span)}|{maturity}|{self.matured_by < span.opens}"

    def read(self, span: Span) -> Slice:
        rows = self.source.read(span)
        rows = rows[rows.time < np.datetime64(self.now)]
        after_event = int(rows.void.sum())
        rows = rows[~rows.void]
        # Deaths are recorded before survivals, so an early label says something about its own value.
        labels = rows.labels.copy()
        labels[rows.time > np.datetime64(self.matured_by)] = np.nan
        rows = replace(rows, labels=labels)
        order, hashes = canonical_order(rows)
        rows = rows[order]
        duplicate = np.ones(len(rows), bool)
        duplicate[np.unique(hashes, return_index=True)[1]] = False
        scores = self.scorer.score(rows)
        if correction := self.spec.recalibration:
            scores = expit(correction.intercept + correction.slope * logit(scores))
        rows = replace(rows, scores=scores)
        digest = hashlib.sha256(hashes.tobytes()).hexdigest()
        return Slice(span, rows, rows.time <= np.datetime64(self.matured_by), duplicate, after_event, digest)
