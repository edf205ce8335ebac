"""A long table of events, as a column of times for each type; and the times at which its feed was silent."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from datetime import datetime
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
from monitor.core.periods import Span
from monitor.core.rows import mix, scramble
from monitor.prepare.joins.keys import KeyColumns, Keys, Spellings, at_site, pairs
from monitor.prepare.parsing.words import common, count_texts, with_synonyms
from monitor.sources.joined import Join, JoinedSources, Key
from monitor.sources.table import NOT_A_VALUE, RawTable, Request, header_key, held
from monitor.sources.times import event_times, has_clock, instants, is_later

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

    def silences(self, reference: Span, until: datetime) -> Array:
        """The start and end of each gap that is too long for chance, from the reference's start to `until`."""
        times, usual = np.column_stack([self.first, self.last]), reference.holds(self.first)
        usual |= self.counts[usual].sum() < 2
        if (count := self.counts[usual].sum()) < 2:
            return np.empty((0, 2), times.dtype)
        gaps, times = np.diff(times[usual].ravel()), times.ravel()
        limit = max(LONG_WEEKEND, MEAN_GAPS * (gaps.sum() / (count - 1)), LONGEST_GAPS * gaps.max())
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
    timed: set[str]
    """The types that have a time of day."""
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
    places: dict[str, Ints]
    """For each type, its events as sorted numbers, owner * len(times) + time; then one that is past them all."""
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
    version: Version, key: KeyColumns, site: str | None, wanted: Sequence[str], table: RawTable
) -> tuple[_Facts, _Events]:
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
    cases = _cases(keys, owners, times, {name: rows & (values == 1) for name, rows in of_type.items()})
    moments = instants(times, main.timezone, is_later(table, settings.time, main, times, unknown=False))
    owners, times, moments = owners[usable], times[usable], moments[usable]
    of_type = {name: (rows & (values == 1))[usable] for name, rows in of_type.items()}
    # The outcome may stop coming while other types go on.
    feeds = [times, *(times[rows] for name, rows in of_type.items() if name == outcome.event_time)]
    hashes, clocked = scramble(mix(owners, moments.view(np.uint64))), has_clock(times)
    digests = {name: int(hashes[rows].sum()) + int(scramble(doubtful).sum()) for name, rows in of_type.items()}
    timed = {name for name, rows in of_type.items() if clocked[rows].any()}
    facts = _Facts(count_texts(codes, names), digests, list(map(Feed.of, feeds)), timed, table.notes, cases)
    (owner, owners), (moments, time) = pd.factorize(owners), np.unique(moments.view(np.int64), return_inverse=True)
    place, clocks = owner * len(moments) + time, np.empty(len(moments), times.dtype)
    clocks[time] = times
    places = {name: np.sort(np.append(place[rows], _PAST_ALL)) for name, rows in of_type.items()}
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
        keys = [name for name in (main.stay, main.patient) if name]
        sites = [site] if (site := version.inputs.site) and site not in keys else []
        columns = [*keys, *sites, settings.type, settings.time, *filter(None, [settings.value])]
        source = sources.open(settings.source, Request(columns, [*keys, *sites]))
        if not (found := held(table := source.no_rows, keys)):
            hint = suggestion(keys[0], table.header)
            raise InputError(f"{table.origins[0]}, the events table, has no column '{keys[0]}' to join by.{hint}")
        self.key, self._by_stay = found[0], found[0] == main.stay
        self._key, self.site = KeyColumns([self.key], main), next(iter(held(table, sites)), None)
        self._horizon, key = version.outcome.horizon, self._key.candidates
        by_day = Key([settings.time], partial(_days, settings.time, main))
        read = partial(_read, version, self._key, self.site, wanted)
        facts, self._lookup = source.joined(Join("events", key, key, read, next, together=by_day))
        types = sum((batch.types for batch in facts), Counter[str]())
        self.columns = [name for name in wanted if header_key(name) in map(header_key, types)]
        if not self.columns:
            name = version.outcome.event_time or version.inputs.treatment_time
            problem = f"has no event of the type '{name}'.{suggestion(name, common(types))}" if name else "is not used."
            raise InputError(f"{table.origins[0]}, the events table, {problem} Name a type as event_time.")
        self._outcomes = {version.outcome.event_time, version.outcome.competing_time, version.outcome.follow_up_end}
        self.whole_days = set(self.columns).difference(*(batch.timed for batch in facts))
        self._feeds = list(map(Feed.concat, zip(*(batch.feeds for batch in facts), strict=True)))
        self.notes = table.notes.union(*(batch.notes for batch in facts))
        self.cases = pd.concat([batch.cases for batch in facts], ignore_index=True)
        """The number of `events` of each `type`, `day` and `owner` (a `key` at a site), with the key's `length`."""
        self.digest = [sum(batch.digests[name] for batch in facts) % 2**64 for name in self.columns]

    def silences(self, reference: Span, until: datetime) -> Array:
        return np.concatenate([feed.silences(reference, until) for feed in self._feeds])

    @property
    def size(self) -> int | None:
        """The stays or patients in the table, if it is held whole."""
        return None if self._lookup.whole is None else len(self._lookup.whole.owners)

    def keys_of(self, table: RawTable, batch: RawTable) -> pd.DataFrame:
        """Each row's `key`, `owner` and `length`, as in `cases`. The rows are from `batch`."""
        written = self._lookup.of(batch).spellings.nearest(keys := self._key.read(table))
        owners = at_site(written, table, self.site, self._key.main)
        return pd.DataFrame({"key": written, "owner": owners, "length": keys.length})

    def _owners(self, table: RawTable, events: _Events) -> Array:
        keys = events.spellings.resolve(table, self._key, self._key.read(table))
        listed = pd.Index(keys).isin(events.spellings.loose.index) if self.site else None
        return at_site(keys, table, self.site, self._key.main, listed)

    def positions(self, table: RawTable, batch: RawTable) -> Ints:
        """Each row's stay or patient among those with an event of any type, or -1. The rows are from `batch`."""
        events = self._lookup.of(batch)
        return np.asarray(events.owners.get_indexer(self._owners(table, events)))

    def join(self, table: Table, time: Array, batch: RawTable) -> tuple[Table, Bools]:
        """The rows with the time of each type, and those whose outcome is in doubt.

        It is the stay's first event, or the patient's next after the prediction. An outcome dated on its day is next.
        """
        events, data, main = self._lookup.of(batch), table.data, self._key.main
        owners, midnight = self._owners(table, events), time.astype("datetime64[D]")
        owner, size = events.owners.get_indexer(owners), max(len(events.times), 1)
        for name in self.columns:
            if self._by_stay:
                passed = np.zeros(len(time), np.intp)
            elif name in self.whole_days & self._outcomes:
                passed = events.instants.searchsorted(instants(midnight, main.timezone))
            else:
                later = is_later(table, main.time, main, time, unknown=True)
                passed = events.instants.searchsorted(instants(time, main.timezone, later), "right")
            place = events.places[name][events.places[name].searchsorted(owner * size + passed)]
            found = np.where((owner >= 0) & (place // size == owner), place % size, -1)
            times, zone = (events.times, None) if name in self.whole_days else (events.instants, "UTC")
            column = pa.array(take(times, found, allow_fill=True), pa.timestamp("us", zone), from_pandas=True)
            data = data.append_column(name, column)
        return replace(table, data=data), pd.Index(owners).isin(events.doubtful) & bool(self._horizon)
