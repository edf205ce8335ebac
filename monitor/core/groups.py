"""Divide rows into subgroups so that no group of fewer than 11 patients is shown or can be derived."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Ints
from detectors.core.patients import MIN_PATIENTS, is_small
from detectors.data.categorical import OTHER
from monitor.core.record import group_subject
from monitor.core.rows import Rows

MISSING = "(missing)"
# Keeps records, gauges and the number of tests bounded; smaller levels are pooled.
MAX_LEVELS = 30


@dataclass(frozen=True)
class Group:
    column: str
    level: str
    rows: Ints
    note: str | None = None

    @property
    def subject(self) -> str:
        return group_subject(self.column, self.level)


def groups_of(rows: Rows, columns: Sequence[str]) -> Iterator[Group]:
    for column in columns:
        names = [*rows.groups[column].categories, MISSING]
        codes = rows.groups[column].codes.astype(np.intp) % len(names)
        counts = rows.patients.count_by(codes, len(names))
        ranked = sorted(np.flatnonzero(counts >= MIN_PATIENTS), key=lambda code: (-counts[code], names[code]))
        shown = ranked[:MAX_LEVELS]
        rest = ~np.isin(codes, shown)
        remainder = rows.patients[rest].count
        for code in sorted(shown, key=lambda code: names[code]):
            # A small remainder could be had by subtraction from the whole, so it hides in the largest group.
            if code == shown[0] and is_small(remainder):
                note = f"Includes fewer than {MIN_PATIENTS} patients from levels too small to show."
                yield Group(column, names[code], np.flatnonzero((codes == code) | rest), note)
            else:
                yield Group(column, names[code], np.flatnonzero(codes == code))
        if shown and remainder >= MIN_PATIENTS:
            yield Group(column, OTHER, np.flatnonzero(rest), "Levels too small to show, pooled.")
