"""Which segment each row is in. The reference fixes that, so a site is the same set of rows in every window."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from detectors.core.arrays import Bools, Ints
from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.core.segment import Level, Segment
from monitor.core.rows import Rows

# These two keep records, gauges and the number of tests bounded.
MAX_LEVELS, _MAX_PAIRS = 30, 30
# A pair that is this much of either of its groups says nothing that the group does not.
_NEARLY_ALL = 0.9
# The chance that a level which the reference had, too rarely to name, is taken for new in one run of rows.
_NEW_ALPHA = 0.001


def _levels_of(rows: Rows, column: str) -> tuple[list[Level], Ints]:
    """The distinct levels, in the order in which they first come, and each row's place among them."""
    values, places = rows.groups[column], dict[Level, int]()
    spelt = [*(Level(column, name) for name in values.categories), Level.missing(column)]
    table = np.zeros(len(spelt), np.intp)
    for code in pd.unique(values.codes):
        table[code] = places.setdefault(spelt[code], len(places))
    return list(places), table.take(values.codes)


@dataclass(frozen=True)
class Membership:
    """How one column divides rows: a segment for each named level and each new one, and a remainder for the rest."""

    column: str
    named: list[Level]
    pooled: list[Level]
    """The reference's small and further levels, so far as they have enough patients to be stored."""
    patients: int
    """In the reference."""
    joined: list[Level] = field(default_factory=list)
    """New sites that have got a reference of their own."""

    @classmethod
    def fit(cls, reference: Rows, column: str, fewest: int = 0, *, pool_missing: bool = False) -> "Membership":
        """Name the largest levels that have the `fewest` patients. No tie is broken by a name."""
        levels, codes = _levels_of(reference, column)
        counts, pooled = reference.patients.count_by(codes, len(levels)), [Level.missing(column)] * pool_missing
        known = [code for code in np.argsort(-counts, kind="stable") if enough(counts[code])]
        named = [levels[code] for code in known if counts[code] >= fewest and levels[code] not in pooled][:MAX_LEVELS]
        pooled += [levels[code] for code in known if levels[code] not in {*named, *pooled}]
        return cls(column, named, pooled, reference.patients.count)

    def is_new(self, level: Level) -> bool:
        """Whether one of the segments that `assign` gives is of a level that the reference lacks."""
        return level.kind != "other" and level not in self.named

    def _newcomers(self, rows: Rows, levels: list[Level], codes: Ints) -> list[Level]:
        """The unknown levels that are too common to have been among the reference's rare ones."""
        known = {*self.named, *self.pooled, *self.joined}
        if not (unknown := [code for code, level in enumerate(levels) if level not in known]):
            return []
        counts, share = rows.patients.count_by(codes, len(levels)), 1 / (1 + self.patients / rows.patients.count)
        new = [c for c in unknown if bdtrc(counts[c] - 1, counts[c] + MIN_PATIENTS - 1, share) <= _NEW_ALPHA]
        return [levels[code] for code in sorted(new, key=lambda code: -counts[code])[:MAX_LEVELS]]

    def assign(self, rows: Rows) -> tuple[list[Level], Ints]:
        """The segments' levels, with the remainder last, and each row's place among them. Some may have no row."""
        levels, codes = _levels_of(rows, self.column)
        apart = [*self.named, *self.joined, *self._newcomers(rows, levels, codes)]
        places = {level: place for place, level in enumerate(apart)}
        table = np.array([places.get(level, len(apart)) for level in levels], np.intp)
        return [*apart, Level.other(self.column)], table[codes]

    def divide(self, rows: Rows) -> dict[Segment, Ints]:
        """The rows of each segment that has any."""
        levels, codes = self.assign(rows)
        return {Segment.of(levels[code]): np.flatnonzero(codes == code) for code in np.flatnonzero(np.bincount(codes))}

    def present(self, rows: Rows) -> set[Segment]:
        """Every level that has a row, however few; and the remainder, if one of them is not named."""
        levels = _levels_of(rows, self.column)[0]
        others = [Level.other(self.column)] if set(levels) - {*self.named, *self.joined} else []
        return set(map(Segment.of, [*levels, *others]))

    def among(self, rows: Rows, segments: Iterable[Segment]) -> Bools:
        """Which rows are in any of these segments."""
        (levels, codes), chosen = self.assign(rows), set(segments)
        return np.asarray(np.array([Segment.of(level) in chosen for level in levels])[codes])

    def established(self, rows: Rows) -> Bools:
        """Which rows are of the levels that the reference had."""
        levels, codes = self.assign(rows)
        return np.asarray(np.array([not self.is_new(level) for level in levels])[codes])


def rows_of_pair(pair: Segment, groups: Mapping[Segment, Ints]) -> Ints:
    first, second = (groups.get(Segment.of(level), np.arange(0)) for level in pair.levels)
    return np.asarray(first.compress(np.isin(first, second, kind="table")))


def largest_pairs(groups: Mapping[Segment, Ints], size: int) -> list[Segment]:
    """The largest sets of rows that two groups of different columns share, unless that is nearly all of either."""
    segments, members = list(groups), np.zeros((len(groups), size), np.float32)
    for index, rows in enumerate(groups.values()):
        members[index, rows] = 1
    shared = members @ members.T
    pairs = [
        (a, b)
        for a, b in combinations(range(len(segments)), 2)
        if enough(shared[a, b] / 2) and shared[a, b] <= _NEARLY_ALL * min(shared[a, a], shared[b, b])
    ]
    largest = sorted(sorted(pairs, key=lambda pair: -shared[pair])[:_MAX_PAIRS])
    return [Segment(segments[a].levels + segments[b].levels) for a, b in largest]
