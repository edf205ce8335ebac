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
from monitor.config import Version
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError, suggestion
from monitor.core.periods import Span
from monitor.core.rows import mix, scramble
from monitor.prepare.parsing.words import common, count_texts, identifier_key
from monitor.sources.joined import Join, JoinedSources, Key
from monitor.sources.table import RawTable, Request, header_key, held
from monitor.sources.times import event_times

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
    notes: set[str]


@dataclass(frozen=True)
class _Events:
    owners: pd.Index
    times: Array
    places: dict[str, Ints]
    """For each type, its events as sorted numbers, owner * len(times) + time; then one that is past them all."""


def _read(version: Version, key: Key, wanted: Sequence[str], table: RawTable) -> tuple[_Facts, _Events]:
    main, settings = version.source, version.source.events
    assert settings
    codes, names = table.undamaged(settings.type, main.missing)
    (owners, named), times = key.read(table), event_times(table, settings.time, main)
    types, usable = np.array([header_key(name) for name in names], object), named & ~np.isnat(times)
    of_type = {name: (types == header_key(name))[codes] for name in wanted}
    for name in [name for name, rows in of_type.items() if not usable[rows].all()]:
        table.notes.add(f"Some events of the type '{name}' lack a '{key.columns[0]}' or a time, and are not used.")
    owners, times = owners[usable], times[usable]
    of_type = {name: rows[usable] for name, rows in of_type.items()}
    # The outcome may stop coming while other types go on.
    feeds = [times, *(times[rows] for name, rows in of_type.items() if name == version.outcome.event_time)]
    hashes = scramble(mix(owners, times.view(np.uint64)))
    digests = {name: int(hashes[rows].sum()) for name, rows in of_type.items()}
    facts = _Facts(count_texts(codes, names), digests, list(map(Feed.of, feeds)), table.notes)
    (owner, owners), (times, time) = pd.factorize(owners), np.unique(times.view(np.int64), return_inverse=True)
    place = owner * len(times) + time
    places = {name: np.sort(np.append(place[rows], _PAST_ALL)) for name, rows in of_type.items()}
    return facts, _Events(pd.Index(owners), times.view("datetime64[us]"), places)


def _days(column: str, main: SourceSettings, table: RawTable) -> tuple[Array, Bools]:
    days = event_times(table, column, main).astype("datetime64[D]")
    return days.view(np.uint64), ~np.isnat(days)


class EventsJoin:
    def __init__(self, version: Version, sources: JoinedSources, wanted: Sequence[str]) -> None:
        """It gives those of the `wanted` columns that name a type."""
        main, settings = version.source, version.source.events
        assert settings
        keys = [name for name in (main.stay, main.patient) if name]
        source = sources.open(settings.source, Request([*keys, settings.type, settings.time], keys))
        if not (found := held(table := source.no_rows, keys)):
            hint = suggestion(keys[0], table.header)
            raise InputError(f"{table.origins[0]}, the events table, has no column '{keys[0]}' to join by.{hint}")
        self.key, self._by_stay = found[0], found[0] == main.stay
        self._key = key = identifier_key(self.key)
        by_day = Key([settings.time], partial(_days, settings.time, main))
        read = partial(_read, version, key, wanted)
        facts, self._lookup = source.joined(Join("events", key, key, read, next, together=by_day))
        types = sum((batch.types for batch in facts), Counter[str]())
        self.columns = [name for name in wanted if header_key(name) in map(header_key, types)]
        if not self.columns:
            name = version.outcome.event_time or version.inputs.treatment_time
            problem = f"has no event of the type '{name}'.{suggestion(name, common(types))}" if name else "is not used."
            raise InputError(f"{table.origins[0]}, the events table, {problem} Name a type as event_time.")
        self._feeds = list(map(Feed.concat, zip(*(batch.feeds for batch in facts), strict=True)))
        self.notes = table.notes.union(*(batch.notes for batch in facts))
        self.digest = [sum(batch.digests[name] for batch in facts) % 2**64 for name in self.columns]

    def silences(self, reference: Span, until: datetime) -> Array:
        return np.concatenate([feed.silences(reference, until) for feed in self._feeds])

    def matches(self, table: RawTable, batch: RawTable) -> Bools:
        """Whether each row's stay or patient has an event of any type. The rows are from `batch`."""
        return np.asarray(self._lookup.of(batch).owners.get_indexer(self._key.read(table)[0]) >= 0)

    def join(self, table: Table, time: Array, batch: RawTable) -> Table:
        """The rows with the time of each type: the stay's first, or the patient's next after the prediction."""
        events, data = self._lookup.of(batch), table.data
        owner, size = events.owners.get_indexer(self._key.read(table)[0]), max(len(events.times), 1)
        start = owner * size + (0 if self._by_stay else events.times.searchsorted(time, "right"))
        for name in self.columns:
            place = events.places[name][events.places[name].searchsorted(start)]
            found = np.where((owner >= 0) & (place // size == owner), place % size, -1)
            data = data.append_column(name, pa.array(take(events.times, found, allow_fill=True), from_pandas=True))
        return replace(table, data=data)
