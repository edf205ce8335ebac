"""Labs and vitals in a long table, as summaries and as sequences. Nothing from after a prediction gets in."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa

from detectors.core.arrays import Array, Floats, Ints
from monitor.config.inputs import MAX_STEPS, MeasurementSettings
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError, suggestion
from monitor.core.levels import level_key
from monitor.core.rows import mix, scramble
from monitor.prepare.identifiers import read_identifiers
from monitor.prepare.numbers import NumberStyle, read_numbers
from monitor.prepare.outcomes import read_whole
from monitor.sources.placeholders import never, too_early
from monitor.sources.table import Request
from monitor.sources.times import read_times

_REDUCERS = {"mean": np.add, "min": np.minimum, "max": np.maximum}


@dataclass(frozen=True)
class Sequences:
    values: Floats
    """Cases by steps by variables: the latest value so far, and 0 before the first."""
    mask: Floats
    """1 where the variable was measured during the step."""
    lengths: Ints
    """The steps from a case's first measurement on; the rest are padding."""


@dataclass(frozen=True)
class _Series:
    """One variable, by stay and then by time."""

    keys: Ints
    values: Floats
    running_hash: Array


class Measurements:
    def __init__(self, settings: MeasurementSettings, main: SourceSettings) -> None:
        """The table is written as the model's `main` one is."""
        if main.engine == "spark":
            raise InputError("measurements cannot be joined on Spark. Summarise them into columns of the table first.")
        self.settings, stay, source = settings, str(settings.stay or main.stay), settings.source
        request = Request([stay, settings.time, settings.variable, settings.value])
        table = read_whole(source, main, request)
        codes, names = table.undamaged(settings.variable, main.missing)
        wanted = {level_key(name): index for index, name in enumerate(settings.variables)}
        variable = np.array([wanted.get(level_key(name), -1) for name in names])[codes]
        for name in [name for index, name in enumerate(settings.variables) if index not in variable]:
            common = [known for known, count in zip(names, np.bincount(codes), strict=False) if count > 100]
            raise InputError(f"No measurement is of the variable '{name}'.{suggestion(name, common)}")
        table, variable = table.where(pa.chunked_array([variable >= 0])), variable[variable >= 0]
        style = NumberStyle([settings.value], main.decimal, main.percent or "number", main.missing)
        values, named = read_numbers(table, settings.value, style), read_identifiers(table, stay)
        times = read_times(table, settings.time, main.timezone, main.time_format, missing=main.missing)
        usable = np.isfinite(values) & ~(np.isnat(times) | too_early(times) | never(times)) & ~named.absent
        if not usable.all():
            table.notes.add(f"{np.sum(~usable):,} measurement(s) lack a stay, a time or a value, and are not used.")
        self.notes = table.notes
        variable, values, stays, times = variable[usable], values[usable], named.hashes[usable], times[usable]
        self._stays, self._times = pd.Index(np.unique(stays)), np.unique(times)
        self._dates_only = bool((self._times == self._times.astype("datetime64[D]")).all())
        keys = self._keys(stays, times)
        hashes = scramble(mix(mix(scramble(stays + variable.astype(np.uint64)), times.view(np.uint64)), values))
        self.digest = int(hashes.sum())
        order = np.lexsort((values, keys, variable))
        self._series = [
            # The last value is a spare, for positions that point past the end.
            _Series(keys[rows], np.append(values[rows], np.nan), np.cumsum(np.append(np.uint64(0), hashes[rows])))
            for rows in np.split(order, variable[order].searchsorted(np.arange(1, len(settings.variables))))
        ]

    def _keys(self, stays: Array, times: Array) -> Ints:
        """Sorts by stay and then by time. An unknown stay comes before all others."""
        stay = self._stays.get_indexer(stays).reshape(-1, *[1] * (times.ndim - 1))
        return np.asarray(stay * (len(self._times) + 1) + self._times.searchsorted(times, "right"))

    def _edges(self, stays: Array, times: Array, ago: list[timedelta]) -> Ints:
        if self._dates_only:  # A result dated today may have come after a prediction made at some hour of today.
            midnight = times.astype("datetime64[D]").astype(times.dtype)
            times = np.where(times > midnight, midnight - np.timedelta64(1, "us"), times)
        return self._keys(stays, times[:, None] - np.array(ago, "timedelta64[us]"))

    def summarise(self, stays: Array, times: Array) -> tuple[dict[str, Floats], Array]:
        """The features, and a hash of the measurements behind each row."""
        edges = self._edges(stays, times, [self.settings.look_back, timedelta(0)])
        order = np.argsort(edges[:, 0], kind="stable")
        edges, back = edges[order], np.argsort(order)
        features, hashes = {}, np.zeros(len(times), np.uint64)
        for name, series in zip(self.settings.variables, self._series, strict=True):
            bounds = series.keys.searchsorted(edges, "right")
            start, stop = bounds.T
            hashes += (series.running_hash[stop] - series.running_hash[start])[back]
            for summary in self.settings.summaries:
                if summary == "count":
                    values = (stop - start).astype(float)
                else:
                    reducer = _REDUCERS.get(summary)
                    values = (
                        reducer.reduceat(series.values, bounds.ravel())[::2] if reducer else series.values[stop - 1]
                    )
                    values = np.where(stop > start, values, np.nan)
                features[f"{name}_{summary}"] = (values / np.maximum(stop - start, 1) if summary == "mean" else values)[
                    back
                ]
        return features, hashes

    def sequences(self, stays: Array, times: Array) -> Sequences:
        settings, steps = self.settings, self.settings.steps
        if steps > MAX_STEPS:
            raise InputError(f"look_back holds more than {MAX_STEPS:,} steps. Set a longer measurements.step.")
        edges = self._edges(stays, times, [min(n * settings.step, settings.look_back) for n in range(steps, -1, -1)])
        values, mask = np.zeros((2, len(times), steps, len(self._series)), np.float32)
        for index, series in enumerate(self._series):
            seen = series.keys.searchsorted(edges, "right")
            values[:, :, index] = np.where(seen[:, 1:] > seen[:, :1], series.values[seen[:, 1:] - 1], 0)
            mask[:, :, index] = np.diff(seen) > 0
        lengths = np.maximum((np.cumsum(mask.any(axis=2), axis=1) > 0).sum(axis=1), 1)
        if settings.padding == "after":
            shifted = ((np.arange(steps) + (steps - lengths)[:, None]) % steps)[:, :, None]
            values, mask = (np.take_along_axis(side, shifted, axis=1) for side in (values, mask))
        return Sequences(values, mask, lengths)
