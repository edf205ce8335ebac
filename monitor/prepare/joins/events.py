"""A long table of events, as a column of times for each type; and the times at which its feed was silent."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from datetime import date, datetime
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import take

from detectors.core.arrays import Array, Bools, Ints
from detectors.core.segment import level_key
from monitor.config import Version
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError, suggestion
from monitor.core.periods import DAY, Span
from monitor.core.rows import mix, scramble
from monitor.prepare.joins.keys import KeyColumns, Keys, SiteColumn, Spellings, at_site, pairs
from monitor.prepare.parsing.words import common, count_texts, with_synonyms
from monitor.sources.joined import Join, JoinedSources, Key, Lookup
from monitor.sources.midnights import DATE, MIDNIGHT, SLOTS, UTC_MIDNIGHT, as_days, dated_slots, day_column, slots_of
from monitor.sources.table import NOT_A_VALUE, RawTable, Request, header_key, held
from monitor.sources.times import event_times, instants, is_later

Table = TypeVar("Table", bound=RawTable)
_PAST_ALL = np.iinfo(np.int64).max
# A silence outlasts a long weekend, and so many times the reference's mean gap and its longest.
LONG_WEEKEND, MEAN_GAPS, LONGEST_GAPS = np.timedelta64(4, "D"), 20, 2


@dataclass(frozen=True)
class Feed:
    """Each day's first and last event, and its number of distinct times. No gap within a day can matter."""

    first: Array
    last: Array
    counts: Ints

    @classmethod
    def of(cls, times: Array) -> "Feed":
        times = np.sort(pd.unique(times.view(np.int64))).view(times.dtype)
        _, starts, counts = np.unique(times.astype("datetime64[D]"), return_index=True, return_counts=True)
        return cls(times[starts], times[starts + counts - 1], counts)

    @classmethod
    def concat(cls, parts: Sequence["Feed"]) -> "Feed":
        """Of parts that share no day."""
        first, last, counts = map(np.concatenate, zip(*map(astuple, parts), strict=True))
        order = np.argsort(first)
        return cls(first[order], last[order], counts[order])

    def longest_by_chance(self, reference: Span) -> np.timedelta64 | None:
        """The longest gap that is no silence. None if there are too few events to say."""
        usual = reference.holds(self.first)
        usual |= self.counts[usual].sum() < 2
        if (count := self.counts[usual].sum()) < 2:
            return None
        gaps = np.diff(np.column_stack([self.first, self.last])[usual].ravel())
        return np.timedelta64(max(LONG_WEEKEND, MEAN_GAPS * (gaps.sum() / (count - 1)), LONGEST_GAPS * gaps.max()))

    def silences(self, reference: Span, until: datetime) -> Array:
        """The start and end of each gap that is too long for chance, from the reference's start to `until`."""
        times = np.column_stack([self.first, self.last]).ravel()
        if (limit := self.longest_by_chance(reference)) is None:
            return np.empty((0, 2), times.dtype)
        first, last = np.array([reference.opens, until], times.dtype)
        edges = np.concatenate([[min(first, times[0])], times, [max(last, times[-1])]])
        found = np.column_stack([edges[:-1], edges[1:]])[np.diff(edges) > limit]
        # One that has not ended has no end to move with the clock.
        found[found[:, 0] == times[-1], 1] = np.datetime64(datetime.max)
        return np.asarray(found)


@dataclass(frozen=True)
class _Facts:
    """What one batch shows of the whole table."""

    types: Counter[str]
    digests: dict[str, int]
    feeds: list[Feed]
    slots: Mapping[str, Ints]
    """Each type's events in each slot of the day."""
    notes: set[str]
    cases: pd.DataFrame
    """As `EventsJoin.cases`."""


@dataclass(frozen=True)
class _Events:
    owners: pd.Index
    instants: Array
    """Distinct, and in order."""
    times: Array
    """Their wall-clock times."""
    places: dict[tuple[str, bool], Ints]
    """By type and whether they are dates: sorted numbers, owner * len(times) + time; then one past them all."""
    doubtful: Array
    """The owners of an outcome that lacks its time or its value."""
    spellings: Spellings


def _happened(table: RawTable, column: str, wanted: Bools, missing: Sequence[str]) -> Array:
    """1 for an event, 0 for a row that says there was none, and NaN for one that does not say."""
    codes, texts = table.distinct(column)
    meanings = dict.fromkeys(with_synonyms(["yes"]), 1.0) | dict.fromkeys(with_synonyms(["no"]), 0.0)
    meanings |= dict.fromkeys([*NOT_A_VALUE, *map(level_key, missing)], np.nan)
    values = np.array([meanings.get(level_key(text), -1.0) for text in texts])[codes]
    if (unread := wanted & (values < 0)).any():
        raise table.error(column, int(unread.argmax()), "events.value takes only 0/1, true/false or yes/no.")
    return np.where(wanted, values, 1.0)


def _undated(table: RawTable, column: str, times: Array) -> Bools:
    """The rows whose time is empty, and not a placeholder for never."""
    undated = np.isnat(times)
    if len(rows := np.flatnonzero(undated)):
        codes, texts = table.take(rows).distinct(column)
        undated[rows] = np.array([level_key(text) in NOT_A_VALUE for text in texts], bool)[codes]
    return np.asarray(undated)


def _cases(keys: Keys, owners: Array, times: Array, of_type: dict[str, Bools]) -> pd.DataFrame:
    days = times.astype("datetime64[D]").astype("datetime64[us]")
    events = pd.DataFrame({"key": keys.exact, "owner": owners, "length": keys.length, "day": days})
    counts = {name: events[rows].value_counts(sort=False) for name, rows in of_type.items()}
    return pd.concat(counts, names=["type"]).reset_index(name="events") if counts else pd.DataFrame()


def _read(
    version: Version, key: KeyColumns, site: str | None, wanted: Mapping[str, set[int]], table: RawTable
) -> tuple[_Facts, _Events]:
    """`wanted` gives each type's slots that hold dates."""
    main, settings, outcome = version.source, version.source.events, version.outcome
    assert settings
    codes, names = table.undamaged(settings.type, main.missing)
    keys, times = key.read(table), event_times(table, settings.time, main)
    types, nothing = np.array([header_key(name) for name in names], object), np.zeros(len(table), bool)
    of_type = {name: (types == header_key(name))[codes] for name in wanted}
    used, usable = np.any([nothing, *of_type.values()], axis=0), keys.named & ~np.isnat(times)
    values = _happened(table, settings.value, used, main.missing) if settings.value else np.ones(len(table))
    owners = at_site(keys.exact, table, site, main, used & keys.named)
    of_type = {name: rows & (values != 0) for name, rows in of_type.items()}
    for name in [name for name, rows in of_type.items() if not usable[rows].all()]:
        table.notes.add(f"Some events of the type '{name}' lack a '{key.names[0]}' or a time, and are not used.")
    deciding = np.any([of_type.get(str(name), nothing) for name in (outcome.event_time, outcome.competing_time)], 0)
    doubtful = owners[deciding & keys.named & (_undated(table, settings.time, times) | np.isnan(values))]
    if len(doubtful) and outcome.horizon:
        table.notes.add("Some outcomes in the events table lack a time or a value: their rows' labels are unknown.")
    slots = slots_of(table, settings.time, main, times)
    dated = np.any([nothing, *(rows & np.isin(slots, list(wanted[name])) for name, rows in of_type.items())], axis=0)
    written, times = times[usable], as_days(times, slots, dated, main.timezone)
    cases = _cases(keys, owners, times, {name: rows & (values == 1) for name, rows in of_type.items()})
    moments = instants(times, main.timezone, is_later(table, settings.time, main, times, unknown=False))
    owners, times, moments, slots, dated = (column[usable] for column in (owners, times, moments, slots, dated))
    of_type = {name: (rows & (values == 1))[usable] for name, rows in of_type.items()}
    # The outcome may stop coming while other types go on.
    feeds = [written, *(written[rows] for name, rows in of_type.items() if name == outcome.event_time)]
    hashes = scramble(mix(owners, moments.view(np.uint64)) + dated)
    digests = {name: int(hashes[rows].sum()) + int(scramble(doubtful).sum()) for name, rows in of_type.items()}
    counts = {name: np.bincount(slots[rows], minlength=SLOTS) for name, rows in of_type.items()}
    facts = _Facts(count_texts(codes, names), digests, list(map(Feed.of, feeds)), counts, table.notes, cases)
    (owner, owners), (moments, time) = pd.factorize(owners), np.unique(moments.view(np.int64), return_inverse=True)
    place, clocks = owner * len(moments) + time, np.empty(len(moments), times.dtype)
    clocks[time] = times
    places = {
        (name, dates): np.sort(np.append(place[rows & (dated == dates)], _PAST_ALL))
        for name, rows in of_type.items()
        for dates in (False, True)
    }
    spellings = Spellings("events", pairs(keys.exact[keys.named], keys.loose[keys.named]))
    return facts, _Events(pd.Index(owners), moments.view(clocks.dtype), clocks, places, doubtful, spellings)


def _days(column: str, main: SourceSettings, table: RawTable) -> tuple[Array, Bools]:
    days = event_times(table, column, main).astype("datetime64[D]")
    return days.view(np.uint64), ~np.isnat(days)


class EventsJoin:
    def __init__(self, version: Version, sources: JoinedSources, wanted: Sequence[str]) -> None:
        """It gives those of the `wanted` columns that name a type."""
        main, settings = version.source, version.source.events
        assert settings
        named = {str(main.stay): settings.stay} if settings.stay else {}
        named = named or ({str(main.patient): settings.patient} if settings.patient else {})
        # Each key's name in the table, by its name in the source.
        keys = named or {name: name for name in (main.stay, main.patient) if name}
        site = None if version.inputs.site in keys else version.inputs.site
        sites = SiteColumn.of("events", site, settings.site)
        columns = [*keys.values(), *sites.wanted, settings.type, settings.time, *filter(None, [settings.value])]
        source = sources.open(settings.source, Request(columns, [*keys.values(), *sites.optional]))
        table = source.no_rows
        if not (found := [name for name, column in keys.items() if held(table, [column])]):
            name, column = next(iter(keys.items()))
            hint = (
                suggestion(column, table.header) or f" Name it as events.{'stay' if name == main.stay else 'patient'}."
            )
            raise InputError(f"{table.origins[0]}, the events table, has no column '{column}' to join by.{hint}")
        self.key, self._by_stay = KeyColumns(found[:1], main), found[0] == main.stay
        self.site, self._horizon = site if sites.held_by(table) else None, version.outcome.horizon
        in_table, by_day = KeyColumns([keys[found[0]]], main), Key([settings.time], partial(_days, settings.time, main))

        def joined(dated: Mapping[str, set[int]]) -> tuple[list[_Facts], Lookup[_Events]]:
            read = partial(_read, version, in_table, sites.held_by(table), dated)
            return source.joined(Join("events", in_table.candidates, self.key.candidates, read, next, together=by_day))

        facts, self._lookup = joined({name: {DATE} for name in wanted})
        slots = {name: np.sum([batch.slots[name] for batch in facts], axis=0) for name in wanted}
        dated = {name: dated_slots(counts) for name, counts in slots.items()}
        # Only the whole table shows whether its midnights are dates.
        if any(slots[name][slot] for name in wanted for slot in dated[name] & {MIDNIGHT, UTC_MIDNIGHT}):
            facts, self._lookup = joined(dated)
        self.utc_days = [name for name in wanted if UTC_MIDNIGHT in dated[name]]
        types = sum((batch.types for batch in facts), Counter[str]())
        self.columns = [name for name in wanted if header_key(name) in map(header_key, types)]
        if not self.columns:
            name = version.outcome.event_time or version.inputs.treatment_time or ""
            problem = f"has no event of the type '{name}'.{suggestion(name, common(types))}" if name else "is not used."
            raise InputError(f"{table.origins[0]}, the events table, {problem} Name a type as event_time.")
        self._outcomes = {version.outcome.event_time, version.outcome.competing_time, version.outcome.follow_up_end}
        self._feeds = list(map(Feed.concat, zip(*(batch.feeds for batch in facts), strict=True)))
        self.notes = table.notes.union(*(batch.notes for batch in facts))
        self.cases = pd.concat([batch.cases for batch in facts], ignore_index=True)
        """The number of `events` of each `type`, `day` and `owner` (a `key` at a site), with the key's `length`."""
        self.digest = [sum(batch.digests[name] for batch in facts) % 2**64 for name in self.columns]

    def silences(self, reference: Span, until: datetime, last_row: date, outcomes: Callable[[], Feed]) -> Array:
        """After the last row, an extract may hold only its rows' `outcomes`, so a gap there is judged by their rate."""
        found = np.concatenate([feed.silences(reference, until) for feed in self._feeds])
        late = found[:, 0] >= np.datetime64(last_row + DAY)
        if late.any() and (limit := outcomes().longest_by_chance(reference)) is not None:
            found = found[~late | (np.minimum(found[:, 1], np.datetime64(until)) - found[:, 0] > limit)]
        return np.asarray(found)

    @property
    def last_day(self) -> float:
        """Of the last outcome, counted from 1970. NaN if there is none."""
        days = self._feeds[-1].last.astype("datetime64[D]").astype(float)
        return float(days[-1]) if len(days) else np.nan

    @property
    def size(self) -> int | None:
        """The stays or patients in the table, if it is held whole."""
        return None if self._lookup.whole is None else len(self._lookup.whole.owners)

    def keys_of(self, table: RawTable, batch: RawTable) -> pd.DataFrame:
        """Each row's `key`, `owner` and `length`, as in `cases`. The rows are from `batch`."""
        written = self._lookup.of(batch).spellings.nearest(keys := self.key.read(table))
        owners = at_site(written, table, self.site, self.key.main)
        return pd.DataFrame({"key": written, "owner": owners, "length": keys.length})

    def _owners(self, table: RawTable, events: _Events) -> Array:
        keys = events.spellings.resolve(table, self.key, self.key.read(table))
        listed = pd.Index(keys).isin(events.spellings.loose.index) if self.site else None
        return at_site(keys, table, self.site, self.key.main, listed)

    def lists_any(self, table: RawTable, batch: RawTable) -> bool:
        """Whether it has any of these rows' keys, at whatever site. The rows are from `batch`."""
        return self._lookup.of(batch).spellings.lists_any(self.key.read(table))

    def positions(self, table: RawTable, batch: RawTable) -> Ints:
        """Each row's stay or patient among those with an event of any type, or -1. The rows are from `batch`."""
        events = self._lookup.of(batch)
        return np.asarray(events.owners.get_indexer(self._owners(table, events)))

    def join(self, table: Table, time: Array, batch: RawTable) -> tuple[Table, Bools]:
        """The rows with the time of each type, and those whose outcome is in doubt.

        It is the stay's first event, or the patient's next after the prediction. An outcome dated on its day is next.
        """
        events, data, main = self._lookup.of(batch), table.data, self.key.main
        owners = self._owners(table, events)
        owner, size = events.owners.get_indexer(owners), max(len(events.times), 1)
        passed = before_today = np.zeros(len(time), np.intp)
        if not self._by_stay:
            later = is_later(table, main.time, main, time, unknown=True)
            passed = events.instants.searchsorted(instants(time, main.timezone, later), "right")
            before_today = events.instants.searchsorted(instants(time.astype("datetime64[D]"), main.timezone))

        def following(places: Ints, skipped: Ints) -> Ints:
            return np.asarray(places[places.searchsorted(owner * size + skipped)])

        for name in self.columns:
            dated = following(events.places[name, True], before_today if name in self._outcomes else passed)
            place = np.minimum(dated, following(events.places[name, False], passed))
            found = np.where((owner >= 0) & (place // size == owner), place % size, -1)
            moments = take(events.instants, found, allow_fill=True)
            days = take(events.times, np.where(place == dated, found, -1), allow_fill=True)
            data = data.append_column(name, pa.array(moments, pa.timestamp("us", "UTC"), from_pandas=True))
            data = data.append_column(day_column(name), pa.array(days, pa.timestamp("us"), from_pandas=True))
        return replace(table, data=data), pd.Index(owners).isin(events.doubtful) & bool(self._horizon)
