"""Divide rows into subgroups so that no group of fewer than 11 patients is shown or can be derived."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools, Ints
from detectors.core.patients import MIN_PATIENTS, Patients, is_small
from detectors.data.categorical import OTHER
from monitor.core.record import group_subject
from monitor.core.rows import Rows

MISSING = "(missing)"
# Keeps records, gauges and the number of tests bounded; smaller levels are pooled.
MAX_LEVELS = 30
_MAX_MOVES, _MAX_PAIRS, _NEARLY_ALL = 50, 30, 0.9


@dataclass(frozen=True)
class Group:
    column: str
    level: str
    rows: Ints
    note: str | None = None

    @property
    def subject(self) -> str:
        return group_subject(self.column, self.level)


@dataclass(frozen=True)
class Pair:
    """The patients who are in both of two groups."""

    parents: tuple[str, str]
    rows: Ints

    @property
    def subject(self) -> str:
        return " & ".join(self.parents)


def _pooled(codes: Ints, names: list[str], patients: Patients) -> Ints:
    """Each row's level, with the small ones pooled in the last name."""
    counts, other = patients.count_by(codes, len(names)), len(names) - 1
    ranked = sorted(np.flatnonzero(counts[:other] >= MIN_PATIENTS), key=lambda code: (-counts[code], names[code]))
    rest = ~np.isin(codes, ranked[:MAX_LEVELS])
    # A small remainder could be had by subtraction from the whole, so it hides in the largest group.
    return np.where(rest, ranked[0] if ranked and is_small(patients[rest].count) else other, codes)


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
    largest = [np.where(side[size:] == own, cells.sum(axis=0), -1).argmax() for own in (False, True)]
    return np.where(side[a] == side[size + b], second, levels[np.where(side[a], largest[1], largest[0])])


def _assigned(own: Ints, names: list[str], earlier: Sequence[Ints], patients: Patients) -> Ints:
    """Each row's group. If no safe division is found, all are pooled, and so none is shown."""
    for _ in range(_MAX_MOVES):
        own = _pooled(own, names, patients)
        moved = next((codes for other in earlier if (codes := _nested(other, own, patients)) is not None), None)
        if moved is None:
            return own
        own = moved
    return np.full(len(own), len(names) - 1)


def groups_of(rows: Rows, columns: Sequence[str]) -> Iterator[Group]:
    earlier: list[Ints] = []
    for column in columns if len(rows) else ():
        names = [*rows.groups[column].categories, MISSING, OTHER]
        own = rows.groups[column].codes.astype(np.intp) % (len(names) - 1)
        earlier.append(codes := _assigned(own, names, earlier, rows.patients))
        shown = sorted(np.flatnonzero(np.bincount(codes, minlength=len(names))[:-1]), key=lambda code: names[code])
        for code in shown:
            members = np.flatnonzero(codes == code)
            note = "Includes a few patients from other levels, who could not be shown apart."
            yield Group(column, names[code], members, note if (own[members] != code).any() else None)
        if shown and len(rest := np.flatnonzero(codes == len(names) - 1)):
            yield Group(column, OTHER, rest, "Levels too small to show, pooled.")


def pairs_of(groups: Sequence[Group], size: int) -> list[Pair]:
    """The largest sets of rows that two groups of different columns share, unless that is nearly all of either."""
    members = np.zeros((len(groups), size), np.float32)
    for index, group in enumerate(groups):
        members[index, group.rows] = 1
    shared = members @ members.T
    smaller = np.minimum.outer(np.diag(shared), np.diag(shared))
    sizes = np.triu(shared * (shared >= 2 * MIN_PATIENTS) * (shared <= _NEARLY_ALL * smaller), 1)
    largest = np.argsort(-sizes.ravel(), kind="stable")[: min(_MAX_PAIRS, np.count_nonzero(sizes))]
    return [
        Pair((groups[a].subject, groups[b].subject), np.flatnonzero(members[a] * members[b]))
        for a, b in zip(*np.unravel_index(np.sort(largest), sizes.shape), strict=True)
    ]


def measurable(rows: Rows, groups: Sequence[Group], support: Callable[[Rows], int]) -> list[Group]:
    """The groups whose metrics may be shown: those with 11 patients of each outcome.

    The whole less those shown gives the rest, so the smallest are withheld too until the rest has as many.
    """
    rows, shown = rows.without_features(), list[Group]()
    for column in dict.fromkeys(group.column for group in groups):
        sized = sorted(((support(rows[g.rows]), g) for g in groups if g.column == column), key=lambda pair: pair[0])
        hidden = sum(size < MIN_PATIENTS for size, _ in sized)
        while 0 < hidden < len(sized) and is_small(support(rows[np.concatenate([g.rows for _, g in sized[:hidden]])])):
            hidden += 1
        shown += [group for _, group in sized[hidden:]]
    subjects = {group.subject for group in shown}
    return [group for group in groups if group.subject in subjects]


def measurable_groups(columns: Sequence[str], support: Callable[[Rows], int], rows: Rows) -> list[Group]:
    return measurable(rows, list(groups_of(rows, columns)), support)
