"""The account of both sides of each join: the rows that match a table, and the table's keys that match a row."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import betainccinv

from detectors.core.arrays import Array, Bools, Ints
from detectors.core.disclosure import FEW, enough, is_small
from monitor.core.errors import InputError
from monitor.core.periods import DAY, Span
from monitor.prepare.joins.events import LONG_WEEKEND, EventsJoin, Feed
from monitor.prepare.joins.joins import Joins
from monitor.prepare.joins.keys import KeyColumns
from monitor.prepare.joins.measurements import Measurements
from monitor.prepare.joins.numbering import collisions, sightings_in
from monitor.prepare.joins.outcomes import JoinedTable, OutcomesJoin
from monitor.prepare.joins.reviews import KEY, Reviews
from monitor.prepare.parsing.words import read_identifiers
from monitor.sources.source import Source
from monitor.sources.table import RawTable

_ROWS, _COHORT = "rows", "cohort"
_OUTCOMES, _EVENTS, _MEASUREMENTS, _REVIEWS = "outcomes", "events", "measurements", "reviews"
# A joined feed is broken if its unmatched share rises by so much, with a p-value below this.
UNMATCHED_EXTRA, STOPPED = 0.1, 1e-3
# A CUSUM of log-likelihood ratios passes h by chance with probability under exp(-h). It may restart 1,000 times a year.
_CUSUM_LIMIT = math.log(1000 / STOPPED)
# Losing under 1% of the outcomes moves no figure materially, and so many keys may be test patients' or typing errors.
_STRAY = 0.01
# An event this long after its key's last horizon may be another patient's, whose key was cut short.
_STALE = 91 * DAY
# Rows dated earlier are placeholders, and in no window.
_FIRST_DAY = date(1950, 1, 1)
_Joined = OutcomesJoin | EventsJoin | Measurements


@dataclass(frozen=True)
class Account:
    """What the cohort and the joined tables make of a source's rows. Its methods may be sent to other machines."""

    joins: Joins
    reviews: Reviews | None = None

    @property
    def _joined(self) -> dict[str, _Joined]:
        joins = self.joins
        tables = {_OUTCOMES: joins.outcomes, _EVENTS: joins.events, _MEASUREMENTS: joins.measurements}
        return {name: table for name, table in tables.items() if isinstance(table, _Joined)}

    def _positions(self, cohort: RawTable, batch: RawTable) -> dict[str, Ints]:
        """For each joined table, the number of each row's match in it, or -1."""
        long = {_EVENTS: self.joins.events, _MEASUREMENTS: self.joins.measurements}
        found = {_OUTCOMES: cohort.positions} if isinstance(cohort, JoinedTable) else {}
        found |= {name: join.positions(cohort, batch) for name, join in long.items() if join}
        if self.reviews and self.reviews.size:
            found[_REVIEWS] = self.reviews.positions(read_identifiers(cohort, self.reviews.column).texts)
        return found

    def count(self, table: RawTable) -> Counter[str]:
        """A batch's rows, those in the cohort, and those of the cohort that each table matches."""
        cohort, _ = self.joins.cohort(table)
        matches = {name: int(np.sum(found >= 0)) for name, found in self._positions(cohort, table).items()}
        for name, join in self._joined.items():
            if join.site and not matches[name]:
                matches[f"{name} elsewhere"] = join.lists_any(cohort, table)
        return Counter({_ROWS: len(table), _COHORT: len(cohort)} | matches)

    def _matched(self, table: RawTable) -> dict[str, Ints]:
        """For each joined table, the numbers of its keys that the cohort's rows in a batch match."""
        positions = self._positions(self.joins.cohort(table)[0], table)
        return {name: np.unique(found[found >= 0]) for name, found in positions.items()}

    def _tables(self) -> dict[str, tuple[str, str]]:
        """Each joined table's key and the columns that it has to give, in words."""
        outcomes, events, measurements = self.joins.outcomes, self.joins.events, self.joins.measurements
        tables = {_OUTCOMES: (_quoted(outcomes.on), _quoted(outcomes.columns))} if outcomes else {}
        if events:
            tables[_EVENTS] = _quoted([*events.key.names, events.site]), _quoted(events.columns)
        if measurements:
            key = [self.joins.version.source.stay, measurements.site]
            tables[_MEASUREMENTS] = _quoted(key), _quoted(measurements.settings.variables)
        if self.reviews and self.reviews.size:
            tables[_REVIEWS] = _quoted([self.reviews.column]), _quoted(self.joins.version.outcome.columns)
        return tables

    def refuse_empty(self, reference: Iterable[Counter[str]]) -> None:
        """Raise if the cohort or a join leaves nothing of the reference's batches."""
        counts = sum(reference, Counter[str]())
        if counts[_ROWS] and not counts[_COHORT]:
            columns = _quoted(self.joins.version.source.where)
            raise InputError(f"No row of the reference is in the cohort. Check the values that where gives {columns}.")
        for name, (key, _) in self._tables().items():
            if counts[f"{name} elsewhere"] and not counts[name]:
                raise InputError(
                    f"The {name} table has keys of the reference's rows, but never at the same site. Write the sites "
                    f"in '{self.joins.version.inputs.site}' alike in both."
                )
            if counts[_COHORT] and not counts[name]:
                raise InputError(
                    f"No row of the reference matches the {name} table by {key}. Check that the table covers the "
                    "reference, and that both write the key alike."
                )

    def describe_rows(self, period: str, batches: Iterable[Counter[str]]) -> list[str]:
        """What the cohort and the joins made of a period's rows. Shares are rounded, so as to count no few."""
        counts, notes = sum(batches, Counter[str]()), []
        if self.joins.version.source.where and counts[_ROWS]:
            notes.append(f"{period}, where keeps {counts[_COHORT] / counts[_ROWS]:.0%} of the rows.")
        for name, (key, columns) in self._tables().items() if counts[_COHORT] else ():
            share = _share(counts[name], counts[_COHORT])
            notes.append(f"{period}, {share} of the rows match the {name} table by {key}. It has {columns}.")
        return notes

    def _describe_keys(self, batches: list[dict[str, Ints]]) -> Iterator[str]:
        """The share of each table's keys that no row of the cohort matches."""
        for name, table in (self._joined | {_REVIEWS: self.reviews}).items():
            if table and table.size and batches:
                unmatched = table.size - len(np.unique(np.concatenate([batch[name] for batch in batches])))
                share = _share(unmatched, table.size).capitalize()
                yield f"{share} of the keys in the {name} table match no row from the reference on."

    def _describe_events(self, source: Source, spans: dict[str, Span]) -> Iterator[str]:
        for name, cases in self._cases(source):
            for period, span in spans.items():
                if len(within := cases[span.holds(cases["day"].to_numpy())]):
                    early = within["early"].sum()
                    share = _share(within["unmatched"].sum() - early, len(within))
                    rest = f"; {_share(early, len(within))} came before their key's first row, and so are no outcomes"
                    yield f"{period}, {share} of the '{name}' events match no row of the source{rest if early else ''}."
            if moved := cases.loc[cases["elsewhere"], "key"].nunique():
                yield (
                    f"The '{name}' events of {f'{moved:,}' if enough(moved) else FEW} keys are recorded at another "
                    "site than their rows, and do not count for them. If these are transfers, leave the site out of "
                    "the events table."
                )

    def describe(self, source: Source) -> set[str]:
        """The whole account, of the reference and of the time since."""
        if not (self._tables() or self.joins.version.source.where):
            return set()
        periods, last = self.joins.version.periods, source.last_day or date.min
        spans = {"In the reference": periods.reference}
        if last >= periods.first_audited_day:
            spans["Since the reference"] = Span(start=periods.first_audited_day, end=last)
        whole = Span(start=periods.reference.start, end=max(last, periods.reference.end))
        notes = {*self._describe_keys(source.survey(whole, self._matched)), *self._describe_events(source, spans)}
        return notes.union(*(self.describe_rows(name, source.survey(span, self.count)) for name, span in spans.items()))

    def _key_columns(self, *names: str | None) -> list[str]:
        """The source's columns that give these. Any of them may come from the outcomes table."""
        joins = self.joins
        needed = {joins.version.source.time, *names, *(joins.outcomes.on if joins.outcomes else [])}
        return [name for name in joins.request.columns if name in needed]

    def _with_outcomes(self, batch: RawTable, *names: str | None) -> RawTable:
        outcomes = self.joins.outcomes
        return outcomes.join(batch) if outcomes and set(names) & set(outcomes.columns) else batch

    def _claims(self, batch: RawTable, times: Array) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The days on which a batch has each key of the events table, and each length of key. `where` is ignored."""
        events = self.joins.events
        assert events
        rows = events.keys_of(self._with_outcomes(batch, *events.key.names, events.site), batch)
        rows["day"] = times.astype("datetime64[D]").astype("datetime64[us]")
        rows = rows[rows["length"] > 0]  # Two empty keys are no match.
        return rows[rows["key"].isin(events.cases["key"])].drop_duplicates(), rows[["length", "day"]].drop_duplicates()

    def _cases(self, source: Source) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each type's events from the reference to the last row, by key and day, and how they fail to match."""
        events, reference, last = self.joins.events, self.joins.version.periods.reference, source.last_day
        if not (events and last and last >= reference.start):
            return
        horizon = self.joins.version.outcome.horizon or timedelta(0)
        span = Span(start=reference.start - horizon, end=last)
        columns = self._key_columns(*events.key.names, events.site)
        if not (batches := source.survey_dated(span, columns, self._claims)):
            return
        rows, lengths = (pd.concat(parts).sort_values("day") for parts in zip(*batches, strict=True))
        # An event after the last row may be of a patient who has yet to be scored.
        cases = events.cases[Span(start=reference.start, end=last).holds(events.cases["day"].to_numpy())]
        cases = cases.sort_values("day", ignore_index=True)
        unmatched = ~_follows(cases, rows, "owner")
        cases = cases.assign(
            unmatched=unmatched,
            early=unmatched & cases["owner"].isin(rows["owner"]),
            # One on the day of a row may be the admission at which it was scored.
            outcome=_follows(cases, rows.assign(day=rows["day"] + DAY), "owner", horizon),
            elsewhere=unmatched & _follows(cases, rows, "key"),
            misshapen=~_follows(cases, lengths, "length"),
            stale=~_follows(cases, rows, "owner", horizon + _STALE),
        )
        yield from ((str(name), of_type) for name, of_type in cases.groupby("type", observed=True))

    def outcomes_feed(self, source: Source) -> Feed:
        """The events that are some row's outcome, by day."""
        of_outcome = dict(self._cases(source)).get(str(self.joins.version.outcome.event_time))
        days = np.array([] if of_outcome is None else of_outcome.loc[of_outcome["outcome"], "day"], "datetime64[us]")
        days, counts = np.unique(days, return_counts=True)
        return Feed(days, days, counts)

    def _sightings(self, key: KeyColumns, site: str, batch: RawTable, times: Array) -> pd.DataFrame:
        return sightings_in(self._with_outcomes(batch, *key.names, site), times, key, site)

    def refuse_collisions(self, source: Source) -> None:
        """Raise if a table has no site, and its key may mean another patient at each."""
        version, site, last = self.joins.version, self.joins.version.inputs.site, source.last_day
        if not (site and last and last >= version.periods.reference.start) or version.source.system_wide_ids:
            return
        span, tested = Span(start=version.periods.reference.start, end=last), set[tuple[str, ...]]()
        for name, table in self._joined.items():
            if table.site or site in (key := tuple(table.key.names)) or key in tested:
                continue
            tested.add(key)
            inspect = partial(self._sightings, table.key, site)
            batches = source.survey_dated(span, self._key_columns(*key, site), inspect)
            stays = version.source.stay in key and version.source.stay != version.source.patient
            if batches and (sign := collisions(batches, stays=stays)):
                raise InputError(
                    f"The {name} table has no column '{site}', and {_quoted(key)} alone may join one site's rows to "
                    f'another\'s patients: {sign}. Add that column, or name it as {name}.site = "...". If an '
                    "identifier means the same patient at every site, set system_wide_ids = true."
                )

    def mismatches(self, source: Source) -> Array:
        """The start and end of each stretch in which far more events than in the reference match no row."""
        reference, found = self.joins.version.periods.reference, list[tuple[Array, Array]]()
        reach = (self.joins.version.outcome.horizon or timedelta(0)) + _STALE
        for _, cases in self._cases(source):
            usual = cases[reference.holds(cases["day"].to_numpy())]
            # A table that follows patients for years has ever more late events. A long enough reference shows that.
            prompt = 2 * reach.days <= reference.days and usual["stale"].equals(usual["unmatched"])
            # A key counts once a day here. Below, each event does, since keys that were cut short merge.
            lost = _rises(cases.assign(lost=cases["stale" if prompt else "unmatched"], events=1), reference)
            # A short gap in the source leaves events unmatched too, but does no harm to the other rows.
            found += [(start, end) for start, end in lost if end - start > LONG_WEEKEND]
            # Other patients' events can hide a rise, but their keys have the usual lengths.
            found += _rises(cases.assign(lost=cases["misshapen"]), reference)
        return np.array(found, "datetime64[us]").reshape(-1, 2)

    def refuse_misshapen(self, source: Source) -> None:
        """Raise at damaged keys in a table that has no times, and whose losses the rows would not show."""
        joins, outcomes, reviews = self.joins, self.joins.outcomes, self.reviews
        if source.last_day is None or source.last_day < _FIRST_DAY:
            return
        span = Span(start=_FIRST_DAY, end=source.last_day)

        def misshapen(lengths: Counter[int], batches: list[set[int]]) -> bool:
            known = set[int]().union(*batches)
            count = sum(keys for length, keys in lengths.items() if length not in known)
            return enough(count) and count > _STRAY * lengths.total()

        if outcomes and joins.absent_is_negative:
            batches = source.survey_dated(span, self._key_columns(), lambda batch, _: outcomes.lengths_in(batch))
            if misshapen(outcomes.lengths, batches):
                counts = sum(source.survey(joins.version.periods.reference, self.count), Counter[str]())
                if counts[_OUTCOMES] < (1 - UNMATCHED_EXTRA) * counts[_COHORT]:  # Otherwise it lists everyone.
                    raise _damaged("The outcomes table", outcomes.on, "Write the keys alike in both")
        if reviews and enough(reviews.lengths.total()):
            column = reviews.column

            def lengths_in(batch: RawTable, _: Array) -> set[int]:
                return set(read_identifiers(self._with_outcomes(batch, column), column).names.dropna().str.len())

            if misshapen(reviews.lengths, source.survey_dated(span, self._key_columns(column), lengths_in)):
                raise _damaged("A worksheet", [column], f"Restore them or their {KEY}")


def _damaged(table: str, key: Iterable[str], remedy: str) -> InputError:
    return InputError(
        f"{table} has keys in {_quoted(key)} of a length that no key in the source has, as if they were cut short, "
        f"prefixed or hashed. Their outcomes would be lost. {remedy}, or leave those rows out if they are of other "
        "patients."
    )


def _follows(cases: pd.DataFrame, rows: pd.DataFrame, by: str, within: timedelta | None = None) -> Bools:
    """Which events have a row with the same `by`, on their day or earlier. Both frames are in order of day."""
    rows = rows[["day", by]].assign(found=True)
    return np.asarray(pd.merge_asof(cases[["day", by]], rows, on="day", by=by, tolerance=within)["found"].notna())


def _rises(cases: pd.DataFrame, reference: Span) -> Iterator[tuple[Array, Array]]:
    """The stretches after the reference in which the share of `events` that are `lost` has risen, by a CUSUM.

    The sum is held to its limit. A stretch runs from its last zero to the last day at the limit; or to the last event,
    if the sum has yet to fall back to zero.
    """
    counts = cases[["day", "events"]].assign(lost=cases["events"] * cases["lost"], cases=cases["lost"].astype(int))
    days = counts.groupby("day").sum()
    total, lost, _ = days[reference.holds(days.index.to_numpy())].sum()
    if lost == total:
        return
    # The two shares lie on either side of the rise that matters, above the reference's Clopper-Pearson bound.
    bound = float(betainccinv(lost + 1, total - lost, STOPPED))
    rise = min(UNMATCHED_EXTRA, (1 - bound) / 2)  # Where few events match, it is the loss of half of them.
    sound, broken = bound + rise / 2, bound + 3 * rise / 2
    days = days[days.index >= reference.closes]
    against, matched = math.log(broken / sound), days["events"] - days["lost"]
    steps = against * days["lost"] + math.log((1 - broken) / (1 - sound)) * matched
    level, first, last, times = 0.0, 0, -1, days.index.to_numpy()
    for index, step in enumerate(steps):
        level = min(max(level + step, 0.0), _CUSUM_LIMIT)
        if level == _CUSUM_LIMIT or (level and last >= first and index == len(steps) - 1):
            last = index
        if level == 0 or index == len(steps) - 1:
            if last >= first and enough(days["cases"].iloc[first : last + 1].sum()):
                yield times[first], times[last] + np.timedelta64(1, "D")
            first = index + 1


def _share(part: int, whole: int) -> str:
    if is_small(part):
        return FEW
    return f"all but {FEW}" if is_small(whole - part) else f"{part / whole:.0%}"


def _quoted(names: Iterable[str | None]) -> str:
    return ", ".join(f"'{name}'" for name in names if name)
