"""Bring a model's tables together: join outcomes and events to the source's rows, and keep the cohort."""

from collections.abc import Callable
from datetime import date, datetime, timedelta

import numpy as np

from detectors.core.arrays import Array, Bools
from detectors.core.segment import level_key
from monitor.config import Version
from monitor.core.rows import IN_DOUBT, LAST_EVENT, SILENT, UNLISTED, UNMATCHED, UNMEASURED
from monitor.prepare.joins.events import EventsJoin, Feed
from monitor.prepare.joins.measurements import Measurements
from monitor.prepare.joins.outcomes import JoinedTable, OutcomesJoin
from monitor.sources.joined import JoinedSources
from monitor.sources.table import RawTable, Request


class Joins:
    def __init__(self, version: Version, sources: JoinedSources | None = None) -> None:
        self.version, source, outcome = version, version.source, version.outcome
        sources = sources or JoinedSources(source)
        known = {source.time, source.patient, source.id, source.stay, *version.scoring.columns, *version.inputs.columns}
        known |= {*source.where, *(source.outcomes.on if source.outcomes else [])}
        later = [name for name in version.columns if name not in known or name == version.inputs.treatment_time]
        types = [name for name in later if name not in outcome.columns]
        self.events = EventsJoin(version, sources, types) if source.events else None
        wanted = [name for name in version.columns if not (self.events and name in self.events.columns)]
        self.outcomes = (
            OutcomesJoin(source.outcomes, sources, wanted, later, version.inputs.site) if source.outcomes else None
        )
        charted = version.inputs.measurements
        self.measurements = Measurements(charted, source, sources, version.inputs.site) if charted else None
        offered = self.outcomes.columns if self.outcomes else []
        self.request = Request(
            [name for name in wanted if not (name in offered and name in later)],
            [*offered, *(outcome.columns if outcome.reviews else [])],
            source.sheet,
        )
        # Elsewhere a row without a match has no label.
        self.absent_is_negative = bool(outcome.horizon or outcome.blank_label == "negative") and any(
            name in (*outcome.columns, outcome.event_time) for name in offered
        )
        self._silences = np.empty((0, 2), "datetime64[us]")

    def find_silences(self, last_row: date | None, now: datetime, outcomes: Callable[[], Feed]) -> None:
        """Note where events are missing that the rows need, and that should have been recorded by now."""
        if self.events and last_row:
            outcome = self.version.outcome
            horizon = outcome.horizon or timedelta(0)
            lag = outcome.label_delay - (horizon if outcome.task == "binary" else timedelta(0))
            until = min(now - lag, datetime.combine(last_row, datetime.min.time()) + horizon)
            self._silences = self.events.silences(self.version.periods.reference, until, last_row, outcomes)

    def distrust(self, stretches: Array) -> None:
        """Treat the events table as silent from each start to its end."""
        self._silences = np.concatenate([self._silences, stretches])

    @property
    def digest(self) -> list[object]:
        """It differs whenever the joined tables would give any row other values."""
        of_events = [self.events.digest, self._silences.tolist()] if self.events else []
        return [*(table.digest for table in (self.measurements, self.outcomes) if table), *of_events]

    def _in_cohort(self, table: RawTable) -> Bools:
        kept = np.ones(len(table), bool)
        for column, levels in self.version.source.where.items():
            (codes, texts), keys = table.undamaged(column, self.version.source.missing), set(map(level_key, levels))
            kept &= np.array([level_key(text) in keys for text in texts])[codes]
        return kept

    def cohort(self, table: RawTable) -> tuple[RawTable, Bools]:
        """The cohort's rows with their outcomes, and which of the table's they are."""
        joined = self.outcomes.join(table) if self.outcomes else table
        if (kept := self._in_cohort(joined)).all():
            return joined, kept
        table = table.take(np.flatnonzero(kept))
        return self.outcomes.join(table) if self.outcomes else table, kept

    def __call__(self, batch: RawTable, time: Array) -> tuple[RawTable, Array, dict[str, Array]]:
        """The cohort's rows with every column, their times, and the extras that show a feed's faults."""
        table, kept = self.cohort(batch)
        time, extras = time[kept], {}
        table.notes.update(*(join.notes for join in (self.outcomes, self.events, self.measurements) if join))
        if isinstance(table, JoinedTable):
            extras[UNMATCHED if self.absent_is_negative else UNLISTED] = (table.positions < 0).astype(float)
        if self.measurements:
            extras[UNMEASURED] = (self.measurements.positions(table, batch) < 0).astype(float)
        if self.events:
            table, extras[IN_DOUBT] = self.events.join(table, time, batch)
            extras[SILENT], extras[LAST_EVENT] = np.zeros(len(time)), np.full(len(time), np.nan)
            reach = time + np.timedelta64(self.version.outcome.horizon or timedelta(0))
            for start, end in self._silences:
                extras[SILENT][touched := (reach > start) & (time < end)] = 1
                if end == np.datetime64(datetime.max):
                    extras[LAST_EVENT][touched] = self.events.last_day
        return table, time, extras
