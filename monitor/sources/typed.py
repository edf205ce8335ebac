"""Give each configured column its type, and hash each row."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from detectors.arrays import Array
from monitor.config.schema import ModelSpec
from monitor.rows import Rows, mix, scramble
from monitor.sources.numbers import NumberStyle, read_numbers
from monitor.sources.table import RawTable, Request
from monitor.sources.times import read_times
from monitor.sources.words import level_key, read_identifiers, read_levels, read_notes
from monitor.tasks import task_kind


def request_for(spec: ModelSpec) -> Request:
    return Request(spec.columns, [spec.label] if spec.reviews else [], spec.sheet)


def _hashable(column: Any) -> Array:
    if isinstance(column, pd.Categorical):
        keys = np.array([*map(level_key, column.categories), ""], object)
        return np.asarray(pd.util.hash_array(keys, categorize=False)[column.codes])
    return np.asarray(pd.util.hash_array(column) if column.dtype == object else column)


class Typer:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.spellings: dict[str, dict[str, str]] = defaultdict(dict)
        numbers = [*spec.numeric, *([spec.score] if spec.score else []), *spec.shadows]
        # Drift does not care whether 5% is 5 or 0.05, but a model that is given the value does.
        percent = spec.percent or (None if spec.artifact else "fraction")
        self.feature_style = NumberStyle(numbers, spec.decimal, percent, spec.missing)
        self.score_style = NumberStyle(numbers, spec.decimal, "fraction", spec.missing)

    def times(self, table: RawTable, column: str) -> Array:
        return read_times(table, column, self.spec.timezone, self.spec.time_format)

    def rows(self, table: RawTable) -> Rows:
        spec, kind = self.spec, task_kind(self.spec)
        time = self.times(table, spec.time)
        if np.isnat(time).any():
            problem = "the time is empty, so the row belongs to no window. Fill it in, or remove the row."
            raise table.error(spec.time, int(np.isnat(time).argmax()), problem)
        levels = {
            name: read_levels(table, name, spec.missing, self.spellings[name])
            for name in dict.fromkeys([*spec.categorical, *spec.groupings])
        }
        features = {
            **{name: read_numbers(table, name, self.feature_style) for name in spec.numeric},
            **{name: levels[name] for name in spec.categorical},
            **{name: read_notes(table, name, spec.sections.get(name)) for name in spec.text},
        }
        groups = {name: levels[name] for name in spec.groupings}
        labels = kind.read_labels(spec, table)
        scores = kind.read_scores(spec, table, spec.score, self.score_style)
        extras = {name: kind.read_scores(spec, table, name, self.score_style) for name in spec.shadows}
        if spec.id:
            extras[spec.id] = read_identifiers(table, spec.id)

        content = scramble(time.view(np.uint64))
        for column in (scores, *(groups | features | extras).values()):
            content = mix(content, _hashable(column))
        patient = None
        if spec.patient:
            identifiers = read_identifiers(table, spec.patient)
            unnamed = pd.isna(identifiers)
            if unnamed.any():
                table.notes.add(f"'{spec.patient}' is empty in some rows: each counts as a patient of its own.")
            patient = np.where(unnamed, content, _hashable(identifiers))
            content = mix(content, patient)
        void = np.zeros(len(time), bool) if spec.event_time is None else time > self.times(table, spec.event_time)
        return Rows(time, content, patient, labels, scores, np.ones(len(time)), void, features, groups, extras)
