"""Give each configured column its type, and hash each row."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Floats
from monitor.config import Version
from monitor.core.rows import LEAD, STAY, Rows, hash_texts, mix, scramble
from monitor.prepare.measurements import Measurements
from monitor.prepare.numbers import NumberStyle, read_numbers
from monitor.prepare.reviews import Reviews
from monitor.prepare.words import level_key, read_identifiers, read_levels, read_notes
from monitor.sources.table import RawTable, Request
from monitor.sources.times import read_times
from monitor.tasks import task_kind


def request_for(spec: Version) -> Request:
    return Request(spec.columns, spec.outcome.columns if spec.outcome.reviews else [], spec.source.sheet)


def _hashable(column: Any) -> Array:
    if isinstance(column, pd.Categorical):
        return np.asarray(hash_texts(np.array([*map(level_key, column.categories), ""], object))[column.codes])
    return np.asarray(hash_texts(column) if column.dtype == object else column)


def _within_horizon(time: Array, horizon: np.timedelta64, event: Array, follow_up_end: Array) -> Floats:
    """1 if the event came within the horizon; unknown if follow-up ended before either; otherwise 0."""
    censored = np.isnat(event) & (follow_up_end < time + horizon)
    return np.where(event <= time + horizon, 1.0, np.where(censored, np.nan, 0.0))


class Typer:
    def __init__(self, spec: Version) -> None:
        self.spec = spec
        self.spellings: dict[str, dict[str, str]] = defaultdict(dict)
        numbers = [*spec.inputs.numeric, *spec.scoring.columns, *spec.inputs.embedding_columns[:3]]
        # Drift does not care whether 5% is 5 or 0.05, but a model that is given the value does.
        percent = spec.source.percent or ("fraction" if spec.scoring.score else None)
        self.feature_style = NumberStyle(numbers, spec.source.decimal, percent, spec.source.missing)
        self.score_style = NumberStyle(numbers, spec.source.decimal, "fraction", spec.source.missing)
        self.reviews = Reviews(spec) if spec.outcome.reviews else None
        self.measurements = Measurements(spec) if spec.inputs.measurements else None
        self.notes = set(self.measurements.notes if self.measurements else ())
        self.digest = [joined.digest for joined in (self.reviews, self.measurements) if joined]

    def _times(self, table: RawTable, column: str | None) -> Array:
        if column is None:
            return np.full(len(table), np.datetime64("NaT", "us"))
        return read_times(table, column, self.spec.source.timezone, self.spec.source.time_format)

    def row_times(self, table: RawTable) -> Array:
        time = self._times(table, self.spec.source.time)
        if np.isnat(time).any():
            problem = "the time is empty, so the row belongs to no window. Fill it in, or remove the row."
            raise table.error(self.spec.source.time, int(np.isnat(time).argmax()), problem)
        return time

    def _identified(self, table: RawTable, column: str, content: Array) -> Array:
        identifiers = read_identifiers(table, column)
        unnamed = pd.isna(identifiers)
        if unnamed.any():
            table.notes.add(f"'{column}' is empty in some rows: each counts as a patient of its own.")
        return np.where(unnamed, content, hash_texts(identifiers))

    def _inputs(self, table: RawTable) -> tuple[dict[str, Any], dict[str, pd.Categorical]]:
        spec = self.spec
        levels = {
            name: read_levels(table, name, spec.source.missing, self.spellings[name])
            for name in dict.fromkeys([*spec.inputs.categorical, *spec.inputs.groupings])
        }
        features = {
            **{name: read_numbers(table, name, self.feature_style) for name in spec.inputs.numeric},
            **{name: levels[name] for name in spec.inputs.categorical},
            **{name: read_notes(table, name, spec.inputs.sections.get(name)) for name in spec.inputs.text},
        }
        for name, columns in spec.inputs.embeddings.items():
            features[name] = np.stack([read_numbers(table, column, self.feature_style) for column in columns], axis=1)
        return features, {name: levels[name] for name in spec.inputs.groupings}

    def rows(self, table: RawTable) -> Rows:
        spec, kind, time = self.spec, task_kind(self.spec), self.row_times(table)
        features, groups = self._inputs(table)
        scores = kind.read_scores(spec, table, spec.scoring.score, self.score_style)
        extras = {
            name: kind.read_scores(spec, table, own, self.score_style)
            for name, own in spec.scoring.shadow_scores.items()
        }
        if spec.source.id:
            extras[spec.source.id] = read_identifiers(table, spec.source.id)

        content = scramble(time.view(np.uint64))
        for column in (scores, *(groups | features | extras).values()):
            content = mix(content, _hashable(column))
        identified = [
            self._identified(table, name, content) for name in (spec.source.patient, spec.source.stay) if name
        ]
        for hashes in identified:
            content = mix(content, hashes)
        if spec.source.stay or spec.outcome.horizon:
            extras[STAY] = identified[-1]
        if self.measurements:
            summaries, hashes = self.measurements.summarise(extras[STAY], time)
            features, content = features | summaries, mix(content, hashes)

        event = self._times(table, spec.outcome.event_time)
        if spec.outcome.horizon:
            labels = _within_horizon(
                time, np.timedelta64(spec.outcome.horizon), event, self._times(table, spec.outcome.follow_up_end)
            )
            extras[LEAD] = np.where(labels == 1, (event - time) / np.timedelta64(1, "h"), np.nan)
        else:
            labels = kind.read_labels(spec, table)
        patient = identified[0] if identified else None
        rows = Rows(time, content, patient, labels, scores, np.ones(len(time)), time > event, features, groups, extras)
        self.notes |= table.notes
        return self.reviews.join(rows) if self.reviews else rows
