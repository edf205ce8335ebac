"""The groups that may be published: none has fewer than 11 patients, or lets so few be had by subtraction.

Tests are run on the segments themselves. Only what is shown of them is pooled or moved here.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools, Ints
from detectors.core.disclosure import enough, is_small
from detectors.core.patients import Patients
from detectors.core.segment import Level, Segment
from monitor.core.rows import Rows
from monitor.core.segments import Membership

# Each move ends one small difference, so only a division with dozens of them runs out.
_MAX_MOVES = 50


@dataclass(frozen=True)
class Group:
    """A segment as it is published. Its note says how its rows differ from the segment's own."""

    level: Level
    rows: Ints
    note: str | None = None

    @property
    def segment(self) -> Segment:
        return Segment.of(self.level)


def _pooled(codes: Ints, size: int, patients: Patients) -> Ints:
    """Each row's level, with the small ones pooled in the last."""
    counts, other = patients.count_by(codes, size), size - 1
    shown = [code for code in range(other) if enough(counts[code])]
    rest = ~np.isin(codes, shown)
    # A small remainder could be had by subtraction from the whole, so it hides in the largest group.
    return np.where(rest, int(counts[:other].argmax()) if shown and is_small(patients[rest].count) else other, codes)


def _small_cut(weights: Ints) -> Bools | None:
    """One side of a cut of a graph that crosses fewer than 11 patients, but some (Stoer and Wagner 1997)."""
    weights, members = weights.copy(), np.eye(len(weights), dtype=bool)
    left = np.flatnonzero(weights.any(axis=1)).tolist()
    while len(left) > 1:
        order, links = [], np.where(np.isin(np.arange(len(weights)), left), 0.0, -np.inf)
        for _ in left:
            order.append(node := int(links.argmax()))
            links += weights[node]
            links[node] = -np.inf
        before, last = order[-2:]
        if is_small(weights[last, left].sum()):
            return np.asarray(members[last])
        members[before] |= members[last]
        weights[before] += weights[last]
        weights[:, before], weights[before, before] = weights[before], 0
        left.remove(last)
    return None


def _nested(first: Ints, second: Ints, patients: Patients) -> Ints | None:
    """The second grouping with a few rows moved, if it differs from the first by fewer than 11 patients.

    A site less its units, say, leaves the one patient in no unit. In the graph that links the groups of one column
    to those of the other, each such difference is a small cut.
    """
    (a, _), (b, levels) = pd.factorize(first, sort=True), pd.factorize(second, sort=True)
    size, width = int(a.max()) + 1, len(levels)
    cells = patients.count_by(a * width + b, size * width).reshape(size, width)
    graph = np.block([[np.zeros((size, size), int), cells], [cells.T, np.zeros((width, width), int)]])
    if (side := _small_cut(graph)) is None:
        return None
    largest = [np.where(side[size:] == part, cells.sum(axis=0), -1).argmax() for part in (False, True)]
    return np.where(side[a] == side[size + b], second, levels[np.where(side[a], largest[1], largest[0])])


def _assigned(codes: Ints, size: int, earlier: Sequence[Ints], patients: Patients) -> Ints:
    """Each row's group. If no safe division is found, all are pooled, and so none is shown."""
    for _ in range(_MAX_MOVES):
        codes = _pooled(codes, size, patients)
        moved = next((new for other in earlier if (new := _nested(other, codes, patients)) is not None), None)
        if moved is None:
            return codes
        codes = moved
    return np.full(len(codes), size - 1)


def published_groups(rows: Rows, memberships: Sequence[Membership]) -> Iterator[Group]:
    earlier: list[Ints] = []
    for membership in memberships if len(rows) else ():
        levels, exact = membership.assign(rows)
        earlier.append(codes := _assigned(exact, len(levels), earlier, rows.patients))
        shown = np.flatnonzero(np.bincount(codes, minlength=len(levels))[:-1])
        for code in sorted(shown, key=lambda code: levels[code].name):
            members = np.flatnonzero(codes == code)
            note = "Includes a few patients from other levels, who could not be shown apart."
            yield Group(levels[code], members, note if (exact[members] != code).any() else None)
        if len(shown) and len(rest := np.flatnonzero(codes == len(levels) - 1)):
            yield Group(levels[-1], rest, "The small and further levels, pooled.")


def nearly_levels(rows: Rows, among: Bools, memberships: Sequence[Membership]) -> set[str]:
    """The columns with a published group of the rows `among` that is within a few patients of its level in all rows.

    The exact shares of such a column's levels, less the sizes of its groups, would count those patients.
    """
    places, columns = np.flatnonzero(among), set[str]()
    exact = {segment: members for one in memberships for segment, members in one.divide(rows).items()}
    for group in published_groups(rows[among], memberships):
        apart = np.zeros(len(rows), bool)
        apart[places[group.rows]] = True
        apart[exact.get(group.segment, places[:0])] ^= True
        if is_small(rows.patients[apart].count):
            columns.add(group.level.column)
    return columns


def measurable(rows: Rows, groups: Sequence[Group], support: Callable[[Rows], int]) -> list[Group]:
    """The groups whose metrics may be shown: those with 11 patients of each outcome.

    The whole less those shown gives the rest, so the smallest are withheld too until the rest has as many.
    """
    rows, shown = rows.without_features(), set[Level]()
    for column in dict.fromkeys(group.level.column for group in groups):
        sized = sorted(((support(rows[g.rows]), g) for g in groups if g.level.column == column), key=lambda p: p[0])
        hidden = sum(not enough(size) for size, _ in sized)
        while 0 < hidden < len(sized) and is_small(support(rows[np.concatenate([g.rows for _, g in sized[:hidden]])])):
            hidden += 1
        shown |= {group.level for _, group in sized[hidden:]}
    return [group for group in groups if group.level in shown]


def measurable_groups(memberships: Sequence[Membership], support: Callable[[Rows], int], rows: Rows) -> list[Group]:
    return measurable(rows, list(published_groups(rows, memberships)), support)
