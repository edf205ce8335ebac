"""Labs and vitals in a long table, as summaries and as sequences. Nothing from after a prediction gets in."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Bools, Floats, Ints
from detectors.core.segment import level_key
from monitor.config.inputs import MAX_STEPS, MeasurementSettings
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError, suggestion
from monitor.core.rows import mix, scramble
from monitor.prepare.joins.keys import KeyColumns, SiteColumn, Spellings, at_site, hash_sites, pairs
from monitor.prepare.parsing.numbers import NumberStyle, is_text, marks_used, read_results, unread_notes
from monitor.prepare.parsing.words import common, count_texts, identifier_key
from monitor.sources.joined import Join, JoinedSources, Key
from monitor.sources.midnights import DATE, SLOTS, UTC_MIDNIGHT, as_days, dated_slots, slots_of
from monitor.sources.table import RawTable, Request
from monitor.sources.times import has_clock, instants, is_later, never, read_times, too_early

_REDUCERS = {"mean": np.add, "min": np.minimum, "max": np.maximum}
_Typed = tuple[list[tuple[Array, Array, Bools, Floats]], pd.Series, pd.Series]
"""Each variable's owners (stays at a site), times, `is_later` and values; each stay's loose form; each owner's stay."""
_TO_END_OF_DAY = np.timedelta64(1, "D") - np.timedelta64(1, "us")
_TYPES = "uint64", "datetime64[us]", "bool", "float64"


@dataclass(frozen=True)
class Sequences:
    values: Floats
    """Cases by steps by variables: the latest value so far, and 0 before the first."""
    mask: Floats
    """1 where the variable was measured during the step."""
    lengths: Ints
    """The steps from a case's first measurement on; the rest are padding."""


@dataclass(frozen=True)
class _Facts:
    """What one batch shows of the whole table."""

    variables: Counter[str]
    slots: Ints
    """Each variable's results in each slot of the day."""
    digest: int
    notes: set[str]
    unread: Array
    """The stay of each result that is no number."""


def _hashes(variable: Ints | int, stays: Array, times: Array, values: Floats) -> Array:
    return scramble(mix(mix(scramble(stays + np.asarray(variable, np.uint64)), times.view(np.uint64)), values))


@dataclass(frozen=True)
class _Reading:
    """How a batch of the table is typed."""

    settings: MeasurementSettings
    main: SourceSettings
    stay: Key
    loose: Key
    site: str | None
    usual_decimal: str | None
    dated: Bools = field(default_factory=lambda: np.zeros((0, SLOTS), bool))
    """For each variable, the slots that hold dates. Empty until the whole table has been seen."""
    timed: Bools = field(default_factory=lambda: np.zeros(0, bool))
    """For each variable, whether it has times of day too."""

    def _variables(self, table: RawTable) -> tuple[Ints, Counter[str]]:
        """Each row's position among the wanted variables, or -1; and the rows of each name."""
        codes, names = table.undamaged(self.settings.variable, self.main.missing)
        wanted = {level_key(name): index for index, name in enumerate(self.settings.variables)}
        positions = np.array([wanted.get(level_key(name), -1) for name in names], np.int16)
        return positions[codes], count_texts(codes, names)

    def marks(self, table: RawTable) -> set[str]:
        """The decimal marks that the wanted values prove."""
        return marks_used(table.take(np.flatnonzero(self._variables(table)[0] >= 0)), [self.settings.value])

    def keys(self, table: RawTable) -> tuple[Array, Bools]:
        keys, usable = np.zeros(len(table), np.uint64), self._variables(table)[0] >= 0
        rows = np.flatnonzero(usable)
        keys[rows], usable[rows] = self.loose.read(table.take(rows))
        return keys, usable

    def __call__(self, table: RawTable) -> tuple[_Facts, _Typed]:
        settings, main, (variable, counts) = self.settings, self.main, self._variables(table)
        table, variable = table.take(np.flatnonzero(variable >= 0)), variable[variable >= 0]
        style = NumberStyle([settings.value], main.decimal, main.percent or "number", main.missing, self.usual_decimal)
        (values, unread), (stays, named) = read_results(table, settings.value, style), self.stay.read(table)
        unread_stays = stays[unread]
        times = read_times(table, settings.time, main.timezone, main.time_format, missing=main.missing)
        rows = np.flatnonzero(np.isfinite(values) & ~(np.isnat(times) | too_early(times) | never(times)) & named)
        if len(rows) < len(table):
            table.notes.add("Some measurements lack a stay, a time or a value, and are not used.")
        owners = at_site(stays, table, self.site, main, named)
        rows = rows[np.argsort(variable[rows], kind="stable")]
        slots = slots_of(table, settings.time, main, times)
        if len(self.dated):
            dated = self.dated[variable, slots]
            # Among times of day, a result with a date alone is known only as that day ends.
            times = as_days(times, slots, dated, main.timezone) + (dated & self.timed[variable]) * _TO_END_OF_DAY
        owners, later = owners[rows], is_later(table, settings.time, main, times, unknown=True)[rows]
        variable, stays, times, values = variable[rows], stays[rows], times[rows], values[rows]
        counted = np.bincount(variable.astype(np.intp) * SLOTS + slots[rows], minlength=len(settings.variables) * SLOTS)
        digest = int(_hashes(variable, owners, instants(times, main.timezone, later), values).sum())
        ends = pairwise(variable.searchsorted(np.arange(len(settings.variables) + 1)))
        typed = [(owners[a:b], times[a:b], later[a:b], values[a:b]) for a, b in ends]
        return _Facts(counts, counted.reshape(-1, SLOTS), digest, table.notes, unread_stays), (
            typed,
            pairs(stays, self.loose.read(table)[0][rows]),
            pairs(owners, stays),
        )


class _Series:
    """One variable, by stay, then by instant, then by value."""

    def __init__(
        self, variable: int, known: pd.Series, zone: str, owners: Array, times: Array, later: Array, values: Array
    ) -> None:
        self._times, time = np.unique(instants(times, zone, later).view(np.int64), return_inverse=True)
        keys = known.index.get_indexer(owners)
        stays, keys = known.to_numpy()[keys], keys * (len(self._times) + 1) + time + 1
        order = np.argsort(keys)
        self._keys = keys = keys[order]
        # Ties are few, and a sort by two keys is slow.
        same = keys[1:] == keys[:-1]
        tied = np.flatnonzero(np.append(same, False)[: len(keys)] | np.append(False, same)[: len(keys)])
        order[tied] = order[tied][np.lexsort((values[order[tied]], keys[tied]))]
        self.values = np.append(values[order], np.nan)  # A spare, for positions that point past the end.
        self.running_hash = np.cumsum(np.append(np.uint64(0), _hashes(variable, stays, times, values)[order]))

    def seen(self, stays: Ints, edges: Array) -> Ints:
        """For each stay and each of its instants, the position after its measurements up to then."""
        keys = stays[:, None] * (len(self._times) + 1) + self._times.searchsorted(edges.view(np.int64), "right")
        return np.asarray(self._keys.searchsorted(keys, "right"))

    def summary(self, name: str, bounds: Ints) -> Floats:
        """Of the values between each pair of positions."""
        start, stop = bounds.T
        if name == "count":
            return np.asarray(stop - start, float)
        if reducer := _REDUCERS.get(name):
            order, values = np.argsort(start), np.empty(len(bounds))  # In order, so that no gap is reduced twice.
            values[order] = reducer.reduceat(self.values, bounds[order].ravel())[::2]
        else:
            values = self.values[stop - 1]
        return np.where(stop > start, values / np.maximum(stop - start, 1) if name == "mean" else values, np.nan)


class _Chart:
    """Typed batches, made searchable."""

    def __init__(self, zone: str, batches: Iterator[_Typed]) -> None:
        # Buffers that grow in place: the memory of many small arrays would not be given back.
        buffers = defaultdict[int, list[bytearray]](lambda: [bytearray() for _ in _TYPES])
        found = []
        for typed, *keys in batches:
            found.append(keys)
            for variable, columns in enumerate(typed):
                for buffer, column in zip(buffers[variable], columns, strict=True):
                    buffer.extend(column.tobytes())
        loose, known = (keys[~keys.index.duplicated()] for keys in map(pd.concat, zip(*found, strict=True)))
        self.spellings, self.stays = Spellings("measurements", loose), known.index
        self._series = [
            _Series(variable, known, zone, *map(np.frombuffer, buffers.pop(variable), _TYPES))
            for variable in list(buffers)
        ]

    def seen(self, stays: Array, edges: list[Array]) -> Iterator[tuple[_Series, Ints]]:
        """Each variable's series, and the positions of its edges in it. An unknown stay comes before all others."""
        numbers = self.stays.get_indexer(stays)
        return ((series, series.seen(numbers, times)) for series, times in zip(self._series, edges, strict=True))


class Measurements:
    def __init__(
        self,
        settings: MeasurementSettings,
        main: SourceSettings,
        sources: JoinedSources | None = None,
        site: str | None = None,
    ) -> None:
        """The table is written as the model's `main` one is."""
        self.settings, stay = settings, str(settings.stay or main.stay)
        sites = SiteColumn.of("measurements", site, settings.site)
        request = Request([stay, settings.time, settings.variable, settings.value, *sites.wanted], sites.optional)
        source = (sources or JoinedSources(main)).open(settings.source, request, settings.time)
        self.site = site if (column := sites.held_by(source.no_rows)) else None
        reading = _Reading(settings, main, identifier_key(stay), KeyColumns([stay], main).candidates, column, None)
        if is_text(source.no_rows.data[settings.value]) and not main.decimal:
            marks = set[str]().union(*source.survey(reading.marks))
            reading = replace(reading, usual_decimal=marks.pop() if len(marks) == 1 else None)
        self.key = KeyColumns([str(main.stay)], main)
        key = Key([stay, settings.variable], reading.keys)
        chart = partial(_Chart, main.timezone)
        join = Join("measurements", key, self.key.candidates, reading, chart)
        facts, self._lookup = source.joined(join)
        slots = np.sum([batch.slots for batch in facts], axis=0)
        dated = np.array([np.isin(np.arange(SLOTS), list(dated_slots(counts))) for counts in slots])
        self._timed = (slots * ~dated)[:, DATE:].any(axis=1)
        if (slots * dated)[self._timed].any() or (slots * dated)[:, UTC_MIDNIGHT].any():  # Some times have to move.
            facts, self._lookup = source.joined(replace(join, read=replace(reading, dated=dated, timed=self._timed)))
        counts = sum((batch.variables for batch in facts), Counter[str]())
        for name in [name for name in settings.variables if level_key(name) not in map(level_key, counts)]:
            raise InputError(f"No measurement is of the variable '{name}'.{suggestion(name, common(counts))}")
        self.notes = source.no_rows.notes.union(*(batch.notes for batch in facts))
        self.notes |= unread_notes(settings.value, np.concatenate([batch.unread for batch in facts]))
        self.digest = sum(batch.digest for batch in facts) % 2**64

    @property
    def size(self) -> int | None:
        """The stays in the table, if it is held whole."""
        return None if self._lookup.whole is None else len(self._lookup.whole.stays)

    def positions(self, table: RawTable, batch: RawTable) -> Ints:
        """Each row's stay among those with a measurement, or -1. The rows are from `batch`.

        It raises at a stay that the table writes in another way, since a model's inputs are found by the row's own.
        """
        chart, stays = self._lookup.of(batch), identifier_key(self.key.names[0]).read(table)[0]
        chart.spellings.resolve(table, self.key, replace(self.key.read(table), exact=stays), strict=True)
        return np.asarray(chart.stays.get_indexer(at_site(stays, table, self.site, self.key.main)))

    def lists_any(self, table: RawTable, batch: RawTable) -> bool:
        """Whether it has any of these rows' stays, at whatever site. The rows are from `batch`."""
        return self._lookup.of(batch).spellings.lists_any(self.key.read(table))

    def owners(self, stays: Array, groups: Mapping[str, pd.Categorical]) -> Array:
        """The stays as `summarise` and `sequences` take them: with their site, if the table has one."""
        return mix(stays, hash_sites(groups[self.site])) if self.site else stays

    def _edges(self, times: Array, later: Bools | bool, ago: list[timedelta]) -> list[Array]:
        """For each variable, the instants so long before each prediction. Whole days go by the calendar."""
        times, back, zone = times.astype("datetime64[us]"), np.array(ago, "timedelta64[us]"), self.key.main.timezone
        by_time = by_day = instants(times, zone, later)[:, None] - back
        if not self._timed.all():
            # A result dated today may have come after a prediction made at some hour of today.
            known = np.where(has_clock(times), times.astype("datetime64[D]") - np.timedelta64(1, "us"), times)
            by_day = instants((known[:, None] - back).ravel(), zone, later=True).reshape(by_time.shape)
        return [by_time if timed else by_day for timed in self._timed]

    def summarise(
        self, stays: Array, times: Array, batch: RawTable | None = None, later: Bools | bool = False
    ) -> tuple[dict[str, Floats], Array]:
        """The features, and a hash of the measurements behind each row. The rows are from `batch`.

        `times` are on the wall clock, and `later` is as `instants` takes it.
        """
        edges = self._edges(times, later, [self.settings.look_back, timedelta(0)])
        features, hashes = dict[str, Floats](), np.zeros(len(times), np.uint64)
        chart = self._lookup.of(batch)
        for name, (series, bounds) in zip(self.settings.variables, chart.seen(stays, edges), strict=True):
            hashes += series.running_hash[bounds[:, 1]] - series.running_hash[bounds[:, 0]]
            features |= {f"{name}_{summary}": series.summary(summary, bounds) for summary in self.settings.summaries}
        return features, hashes

    def sequences(self, stays: Array, times: Array, later: Bools | bool = False) -> Sequences:
        settings, steps = self.settings, self.settings.steps
        if steps > MAX_STEPS:
            raise InputError(f"look_back holds more than {MAX_STEPS:,} steps. Set a longer measurements.step.")
        if (chart := self._lookup.whole) is None:
            raise InputError("Spark joins measurements as summaries only. For sequences, audit the model locally.")
        edges = self._edges(times, later, [min(n * settings.step, settings.look_back) for n in range(steps, -1, -1)])
        values, mask = np.zeros((2, len(times), steps, len(settings.variables)), np.float32)
        for index, (series, seen) in enumerate(chart.seen(stays, edges)):
            values[:, :, index] = np.where(seen[:, 1:] > seen[:, :1], series.values[seen[:, 1:] - 1], 0)
            mask[:, :, index] = np.diff(seen) > 0
        lengths = np.maximum((np.cumsum(mask.any(axis=2), axis=1) > 0).sum(axis=1), 1)
        if settings.padding == "after":
            shifted = ((np.arange(steps) + (steps - lengths)[:, None]) % steps)[:, :, None]
            values, mask = (np.take_along_axis(side, shifted, axis=1) for side in (values, mask))
        return Sequences(values, mask, lengths)
