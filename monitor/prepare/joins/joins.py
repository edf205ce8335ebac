"""Bring a model's tables together: join outcomes and events to the source's rows, and keep the cohort."""

from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta

import numpy as np

from detectors.core.arrays import Array, Bools, Ints
from detectors.core.segment import level_key
from monitor.config import Version
from monitor.config.source import Query
from monitor.core.errors import InputError
from monitor.core.periods import Span, periods
from monitor.core.rows import IN_DOUBT, SILENT, UNMATCHED
from monitor.prepare.joins.events import EventsJoin
from monitor.prepare.joins.measurements import Measurements
from monitor.prepare.joins.outcomes import JoinedTable, OutcomesJoin
from monitor.sources.joined import JoinedSources
from monitor.sources.source import Source
from monitor.sources.table import RawTable, Request

_ROWS, _COHORT, _OUTCOMES, _EVENTS, _MEASUREMENTS = "rows", "cohort", "outcomes", "events", "measurements"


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
        # Elsewhere a row without a match has no label, which the check of labels sees.
        self._absent_is_negative = bool(outcome.horizon or outcome.blank_label == "negative") and any(
            name in (*outcome.columns, outcome.event_time) for name in offered
        )
        self._silences = np.empty((0, 2), "datetime64[us]")

    def find_silences(self, last_row: date | None, now: datetime) -> None:
        """Note where events are missing that the rows need, and that should have been recorded by now."""
        if self.events and last_row:
            outcome = self.version.outcome
            horizon = outcome.horizon or timedelta(0)
            lag = outcome.label_delay - (horizon if outcome.task == "binary" else timedelta(0))
            until = min(now - lag, datetime.combine(last_row, datetime.min.time()) + horizon)
            self._silences = self.events.silences(self.version.periods.reference, until)

    def find_mismatches(self, source: Source) -> None:
        """Note the windows whose events have stopped matching. It reads every key, so a query or Spark is spared."""
        settings, last = self.version.periods, source.last_day
        if not (self.events and self.events.size and last) or isinstance(self.version.source.source, Query):
            return
        if self.version.source.where:  # The events of patients outside the cohort rightly match no row.
            return
        if (name := self.version.outcome.event_time) is None or name not in self.events.columns:
            return
        if windows := list(periods(settings.first_audited_day, last, settings.window)):
            # An event after the last row may be of a patient who has yet to be scored.
            windows = [Span(start=span.start, end=min(span.end, last)) for span in windows]
            batches = source.survey(Span(start=settings.reference.start, end=last), self.matched)
            matched = np.concatenate([np.empty(0, np.intp), *(batch[_EVENTS] for batch in batches)])
            found = self.events.mismatches(name, matched, settings.reference, windows)
            self._silences = np.concatenate([self._silences, found])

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
        if isinstance(table, JoinedTable) and self._absent_is_negative:
            extras[UNMATCHED] = (table.positions < 0).astype(float)
        if self.measurements:
            self.measurements.positions(table, batch)
        if self.events:
            table, extras[IN_DOUBT] = self.events.join(table, time, batch)
            extras[SILENT] = np.zeros(len(time))
            reach = time + np.timedelta64(self.version.outcome.horizon or timedelta(0))
            for start, end in self._silences:
                extras[SILENT][(reach > start) & (time < end)] = 1
        return table, time, extras

    @property
    def active(self) -> bool:
        return bool(self.outcomes or self.events or self.measurements or self.version.source.where)

    def _positions(self, cohort: RawTable, batch: RawTable) -> dict[str, Ints]:
        """For each joined table, the number of each row's match in it, or -1."""
        long = {_EVENTS: self.events, _MEASUREMENTS: self.measurements}
        found = {_OUTCOMES: cohort.positions} if isinstance(cohort, JoinedTable) else {}
        return found | {name: join.positions(cohort, batch) for name, join in long.items() if join}

    def count(self, table: RawTable) -> Counter[str]:
        """A batch's rows, those in the cohort, and those of the cohort that each table matches."""
        cohort, _ = self.cohort(table)
        matches = {name: int(np.sum(found >= 0)) for name, found in self._positions(cohort, table).items()}
        return Counter({_ROWS: len(table), _COHORT: len(cohort)} | matches)

    def matched(self, table: RawTable) -> dict[str, Ints]:
        """For each joined table, the numbers of its keys that the cohort's rows in a batch match."""
        positions = self._positions(self.cohort(table)[0], table)
        return {name: np.unique(found[found >= 0]) for name, found in positions.items()}

    def describe_unmatched(self, batches: list[dict[str, Ints]]) -> list[str]:
        """The other side of the account: the share of each table's keys that no row matches."""
        notes, joins = [], {_OUTCOMES: self.outcomes, _EVENTS: self.events, _MEASUREMENTS: self.measurements}
        for name, join in joins.items():
            if join and join.size and batches:
                share = 1 - len(np.unique(np.concatenate([batch[name] for batch in batches]))) / join.size
                notes.append(f"{share:.0%} of the keys in the {name} table match no row from the reference on.")
        return notes

    def _tables(self) -> dict[str, tuple[str, str]]:
        """Each joined table's key and the columns that it has to give, in words."""
        outcomes, events = self.outcomes, self.events
        tables = {_OUTCOMES: (_quoted(outcomes.on), _quoted(outcomes.columns))} if outcomes else {}
        if events:
            tables[_EVENTS] = _quoted(filter(None, [events.key, events.site])), _quoted(events.columns)
        if self.measurements:
            tables[_MEASUREMENTS] = (
                _quoted([str(self.version.source.stay)]),
                _quoted(self.measurements.settings.variables),
            )
        return tables

    def refuse_empty(self, reference: Iterable[Counter[str]]) -> None:
        """Raise if the cohort or a join leaves nothing of the reference's batches."""
        counts = sum(reference, Counter[str]())
        if counts[_ROWS] and not counts[_COHORT]:
            columns = _quoted(self.version.source.where)
            raise InputError(f"No row of the reference is in the cohort. Check the values that where gives {columns}.")
        for name, (key, _) in self._tables().items():
            if counts[_COHORT] and not counts[name]:
                raise InputError(
                    f"No row of the reference matches the {name} table by {key}. Check that the table covers the "
                    "reference, and that both write the key alike."
                )

    def describe(self, period: str, batches: Iterable[Counter[str]]) -> list[str]:
        """What the cohort and the joins made of a period's rows. Shares are rounded, so as to count no few."""
        counts, notes = sum(batches, Counter[str]()), []
        if self.version.source.where and counts[_ROWS]:
            notes.append(f"{period}, where keeps {counts[_COHORT] / counts[_ROWS]:.0%} of the rows.")
        for name, (key, columns) in self._tables().items() if counts[_COHORT] else ():
            share = counts[name] / counts[_COHORT]
            notes.append(f"{period}, {share:.0%} of the rows match the {name} table by {key}. It has {columns}.")
        return notes


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
