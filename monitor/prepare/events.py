"""A long table of events, as a column of times for each type; and the times at which its feed was silent."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from detectors.core.arrays import Array, Bools
from monitor.config import Version
from monitor.core.errors import InputError, suggestion
from monitor.core.periods import Span
from monitor.core.rows import mix, scramble
from monitor.prepare.identifiers import read_identifiers
from monitor.prepare.outcomes import held, read_whole
from monitor.sources.table import RawTable, Request, header_key
from monitor.sources.times import event_times

Table = TypeVar("Table", bound=RawTable)
_NEVER = np.datetime64("NaT", "us")
# A silence outlasts a long weekend, and so many times the reference's mean gap and its longest.
_LONG_WEEKEND, _MEAN_GAPS, _LONGEST_GAPS = np.timedelta64(4, "D"), 20, 2


def silences(times: Array, reference: Span, until: datetime) -> Array:
    """The start and end of each gap that is too long for chance, from the reference's start to `until`."""
    times = np.unique(times)
    usual = times[reference.holds(times)]
    gaps = np.diff(usual if len(usual) > 1 else times)
    if not len(gaps):
        return np.empty((0, 2), times.dtype)
    limit = max(_LONG_WEEKEND, _MEAN_GAPS * gaps.mean(), _LONGEST_GAPS * gaps.max())
    first, last = np.array([reference.opens, until], times.dtype)
    edges = np.concatenate([[min(first, times[0])], times, [max(last, times[-1])]])
    found = np.column_stack([edges[:-1], edges[1:]])[np.diff(edges) > limit]
    # One that has not ended has no end to move with the clock.
    found[found[:, 0] == times[-1], 1] = np.datetime64(datetime.max)
    return np.asarray(found)


class EventsJoin:
    def __init__(self, version: Version, wanted: Sequence[str]) -> None:
        """It gives those of the `wanted` columns that name a type."""
        main, settings = version.source, version.source.events
        assert settings
        keys = [name for name in (main.stay, main.patient) if name]
        table = read_whole(settings.source, main, Request([*keys, settings.type, settings.time], keys))
        if not (found := held(table, keys)):
            hint = suggestion(keys[0], table.header)
            raise InputError(f"{table.origins[0]}, the events table, has no column '{keys[0]}' to join by.{hint}")
        self.key, self._by_stay = found[0], found[0] == main.stay
        codes, names = table.undamaged(settings.type, main.missing)
        types = np.array([header_key(name) for name in names], object)
        self.columns = [name for name in wanted if header_key(name) in types]
        if not self.columns:
            common = [known for known, count in zip(names, np.bincount(codes), strict=False) if count > 100]
            name = version.outcome.event_time or version.inputs.treatment_time
            problem = f"has no event of the type '{name}'.{suggestion(name, common)}" if name else "is not used."
            raise InputError(f"{table.origins[0]}, the events table, {problem} Name a type as event_time.")
        named, times = read_identifiers(table, self.key), event_times(table, settings.time, main)
        usable = ~named.absent & ~np.isnat(times)
        of_type = {name: (types == header_key(name))[codes] for name in self.columns}
        for name in [name for name, rows in of_type.items() if not usable[rows].all()]:
            table.notes.add(f"Some events of the type '{name}' lack a '{self.key}' or a time, and are not used.")
        owners, times = named.hashes[usable], times[usable]
        of_type = {name: rows[usable] for name, rows in of_type.items()}
        self._owners, self._times = pd.Index(np.unique(owners)), np.unique(times)
        places = self._owners.get_indexer(owners) * len(self._times) + self._times.searchsorted(times)
        self._places = {name: np.unique(places[rows]) for name, rows in of_type.items()}
        # The outcome may stop coming while other types go on.
        self._feeds = [times, *(times[rows] for name, rows in of_type.items() if name == version.outcome.event_time)]
        hashes = scramble(mix(owners, times.view(np.uint64)))
        self.notes, self.digest = table.notes, [int(hashes[rows].sum()) for rows in of_type.values()]

    def silences(self, reference: Span, until: datetime) -> Array:
        return np.concatenate([silences(times, reference, until) for times in self._feeds])

    def _owner(self, table: RawTable) -> Array:
        return np.asarray(self._owners.get_indexer(read_identifiers(table, self.key).hashes))

    def matches(self, table: RawTable) -> Bools:
        """Whether each row's stay or patient has an event of any type."""
        return self._owner(table) >= 0

    def join(self, table: Table, time: Array) -> Table:
        """The rows with the time of each type: the stay's first, or the patient's next after the prediction."""
        owner, size, data = self._owner(table), max(len(self._times), 1), table.data
        start = owner * size + (0 if self._by_stay else self._times.searchsorted(time, "right"))
        for name, places in self._places.items():
            place = np.append(places, -1)[places.searchsorted(start)]
            found = np.where((owner >= 0) & (place // size == owner), place % size, -1)
            data = data.append_column(name, pa.array(np.append(self._times, _NEVER)[found], from_pandas=True))
        return replace(table, data=data)
