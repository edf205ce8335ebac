"""The typed table that every audit works on: one row a prediction, held as arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Bools, Floats
from detectors.core.patients import Patients
from detectors.core.segment import level_key
from monitor.core.levels import LevelNames, merged

_ARRAYS = ("time", "content", "patient", "labels", "scores", "weights", "after_event")
_TABLES = ("features", "groups", "extras")
# Keys of `extras`: a hash of the stay, the hours to the event, and a logged score before its recalibration.
STAY, LEAD, LOGGED = "(stay)", "(lead)", "(logged)"
# Another: what `content` would be if no id were configured.
WITHOUT_ID = "(without id)"
# With measurements: 1 if the prediction was made in the second pass of the hour that a change of clocks repeats.
FOLD = "(fold)"
# These are 0 or 1: the row was treated; treatment came then or within its horizon; its label was an empty cell.
TREATED, ACTED_ON, BLANK = "(treated)", "(acted on)", "(blank)"
# The rows that an untreated one stands for.
UNTREATED_WEIGHT = "(untreated weight)"
# These are 0 or 1 too: the outcomes table has no row for it; the events table fell silent within its horizon.
UNMATCHED, SILENT = "(unmatched)", "(silent)"
# So are these: the outcomes table has no row for it, where that is no non-event; its stay has no measurement.
UNLISTED, UNMEASURED = "(unlisted)", "(unmeasured)"
# If it has been silent since its last outcome, that outcome's day, counted from 1970. Otherwise NaN.
LAST_EVENT = "(last event)"
# True where an outcome in the events table lacks its time or value. The parser takes it out again.
IN_DOUBT = "(in doubt)"
# Days of follow-up, up to the horizon; the most that there could be so far; and 1 if it was lost before then.
FOLLOWED, LIMIT, CENSORED = "(followed)", "(limit)", "(censored)"
# The part of a row's weight that is for follow-up, and the shift in log-odds that does its work in a likelihood.
FOLLOW_UP_WEIGHT, OFFSET = "(follow-up weight)", "(offset)"
# The proxy label, as 1, 0 or NaN; the worksheet that a row was reviewed on; and its stratum for review.
PROXY, WORKSHEET, STRATUM = "(proxy)", "(worksheet)", "(stratum)"
# What is learnt only after the prediction.
AFTERWARDS = (LEAD, TREATED, ACTED_ON, BLANK, UNMATCHED, SILENT, FOLLOWED, CENSORED, PROXY)


@dataclass(frozen=True)
class Rows:
    time: Array
    content: Array
    """A hash of all that was known when the prediction was made."""
    patient: Array | None
    """A hash of the identifier."""
    labels: Floats
    """NaN where unknown. One column a label if there are several."""
    scores: Floats
    """NaN where there is none. One column a class or label if there are several."""
    weights: Floats
    after_event: Bools
    """Scored after the event that it predicts."""
    features: dict[str, Any] = field(default_factory=dict)
    """Floats, categoricals, text as objects, or an embedding's matrix."""
    groups: dict[str, pd.Categorical] = field(default_factory=dict)
    extras: dict[str, Array] = field(default_factory=dict)
    """Shadow scores and row identifiers, by column."""
    apart: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By column, the keys of levels whose spellings the model tells apart."""
    unnamed: float = 1.0
    """The design effect of patients who have several rows, if no column names them."""

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Array | slice) -> "Rows":
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        return _combine([self], lambda columns: _picked(columns[0], rows))

    @staticmethod
    def concat(parts: Sequence["Rows"]) -> "Rows":
        def join(columns: list[Any]) -> Any:
            if isinstance(columns[0], pd.Categorical):
                return pd.api.types.union_categoricals(columns)
            return np.concatenate(columns)

        return parts[0] if len(parts) == 1 else _combine(parts, join)

    @cached_property
    def patients(self) -> Patients:
        return self._bare.patients if self.features else Patients.of(self.patient, len(self), unnamed=self.unnamed)

    @property
    def has_label(self) -> Bools:
        return np.asarray(np.isfinite(_columns(self.labels)).any(axis=1))

    @property
    def accounted_for(self) -> Bools:
        """It has a label, or is known to have been lost to follow-up."""
        return self.has_label | (self.extras.get(CENSORED, 0) == 1)

    @property
    def has_score(self) -> Bools:
        return np.asarray(np.isfinite(_columns(self.scores)).all(axis=1))

    @property
    def checksum(self) -> int:
        """The sum of the rows' hashes, so the parts of a table add up to it in any order."""
        hashes = mix(self.content + self.after_event, self.labels)
        for outcome in (self.weights, *(self.extras[key] for key in AFTERWARDS if key in self.extras)):
            hashes = mix(hashes, outcome)
        return int(scramble(hashes).sum())

    def with_outcomes(self) -> "Rows":
        """The rows with a label and a score, treated or not."""
        return self[self.has_label & self.has_score]

    @property
    def judge(self) -> Bools:
        """Which rows `labelled` keeps."""
        known = self.has_label & self.has_score
        return known & (self.extras[TREATED] == 0) if UNTREATED_WEIGHT in self.extras else known

    def labelled(self) -> "Rows":
        """The rows that judge the model: those with a label and a score that were not treated."""
        if UNTREATED_WEIGHT not in self.extras:
            return self.with_outcomes()
        rows = self[self.judge]
        extras = dict(rows.extras)
        return replace(rows, weights=rows.weights * extras.pop(UNTREATED_WEIGHT), extras=extras)

    def as_non_events(self) -> "Rows":
        """For the figures that need no label, and so can be had from every row."""
        return replace(self.unweighted(), labels=np.zeros_like(self.labels))

    def named(self, levels: Mapping[str, LevelNames]) -> "Rows":
        """The rows with one name for each level, however it was spelt."""
        columns = {
            name: merged(column, levels.get(name, {}), self.apart.get(name, ()))
            for name, column in (self.features | self.groups).items()
            if isinstance(column, pd.Categorical)
        }
        features = {
            name: columns[name] if isinstance(feature, pd.Categorical) else feature
            for name, feature in self.features.items()
        }
        return replace(self, features=features, groups={name: columns[name] for name in self.groups})

    def without_features(self) -> "Rows":
        return self._bare if self.features else self

    @cached_property
    def _bare(self) -> "Rows":
        return replace(self, features={})

    def with_outputs(self, labels: Floats, scores: Floats) -> "Rows":
        """The same rows, without features, for another question. Their patients are not counted again."""
        rows = replace(self, labels=labels, scores=scores, features={})
        object.__setattr__(rows, "patients", self.patients)
        return rows

    def unweighted(self) -> "Rows":
        return self if (self.weights == 1).all() else replace(self, weights=np.ones(len(self)))

    def since(self, moment: datetime) -> "Rows":
        return self[self.time >= np.datetime64(moment)]

    def capped(self, patients_a_day: int | None) -> "Rows":
        """Busier days are thinned, without regard to outcome."""
        if patients_a_day is None:
            return self
        day = self.time.astype("datetime64[D]")
        lots = self._lots() if self.patient is None else scramble(self.patient + day.view(np.uint64))
        return self[(pd.Series(lots >> np.uint64(12)).groupby(day).rank(method="dense") <= patients_a_day).to_numpy()]

    def _lots(self) -> Array:
        return scramble(self.content + np.arange(len(self), dtype="u8"))

    def sample(self, size: int) -> "Rows":
        """Without regard to outcome. Rows are drawn, not patients: more patients hold more evidence."""
        if len(self) <= size:
            return self
        keys = self._lots()
        drawn = self[keys <= np.partition(keys, size - 1)[size - 1]]
        return replace(drawn, unnamed=1 + (self.unnamed - 1) * size / len(self))


def _columns(values: Floats) -> Floats:
    return values if values.ndim == 2 else values[:, None]


def _picked(column: Any, rows: Array | slice) -> Any:
    """`take` is the quicker on a matrix."""
    return column[rows] if isinstance(rows, slice) or column.ndim == 1 else column.take(rows, axis=0)


def _combine(parts: Sequence[Rows], combine: Callable[[list[Any]], Any]) -> Rows:
    first = parts[0]
    fields: dict[str, Any] = {
        name: None if getattr(first, name) is None else combine([getattr(part, name) for part in parts])
        for name in _ARRAYS
    }
    for table in _TABLES:
        fields[table] = {
            name: combine([getattr(part, table)[name] for part in parts]) for name in getattr(first, table)
        }
    return Rows(**fields, apart=first.apart, unnamed=first.unnamed)


def scramble(hashes: Array) -> Array:
    """SplitMix64's finaliser: every bit of the input reaches every bit of the output."""
    hashes = (hashes ^ (hashes >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    hashes = (hashes ^ (hashes >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(hashes ^ (hashes >> np.uint64(31)))


def hash_texts(texts: Array) -> Array:
    return np.asarray(np.where(pd.isna(texts), ~np.uint64(0), pd.util.hash_array(texts, categorize=False)))


def hashable(column: Any) -> Array:
    """A column as numbers that `mix` takes. Spellings of a level hash alike."""
    if isinstance(column, pd.Categorical):
        return np.asarray(hash_texts(np.array([*map(level_key, column.categories), ""], object))[column.codes])
    return np.asarray(hash_texts(column) if column.dtype == object else column)


def mix(hashes: Array, values: Array) -> Array:
    """Fold one more column, or each column of a matrix, into the rows' hashes."""
    for column in values.T if values.ndim == 2 else [values]:
        if column.dtype.kind == "f":  # Zero has two forms, and NaN many.
            column = column + 0.0
            np.copyto(column, np.nan, where=np.isnan(column))
        hashes = hashes ^ column.view(np.uint64)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    return hashes


def canonical_order(rows: Rows) -> tuple[Array, Array]:
    """An order by time that owes nothing to the order of the file, and each row's hash in that order.

    Ties are shuffled by hash. Identical rows are numbered first, so that they scatter: side by side they would
    form runs of one outcome, which a sequential test would take for drift.
    """
    hashes = scramble(mix(rows.content, rows.labels))
    by_hash = np.argsort(hashes)
    ordered, keys = hashes[by_hash], hashes.copy()
    if (ordered[1:] == ordered[:-1]).any():
        keys[by_hash] = scramble(ordered + (np.arange(len(rows)) - ordered.searchsorted(ordered)).astype(np.uint64))
        by_hash = np.argsort(keys)
    order = by_hash[np.argsort(rows.time[by_hash], kind="stable")]
    return order, hashes[order]
