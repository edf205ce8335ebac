"""Feature encoding: numeric columns as they are, and categorical ones as indicators of their commonest levels.

>>> columns = {"ward": ["A"] * 20 + ["B"] * 15 + ["C"] * 5}
>>> [term.level for term in choose_terms(columns, Patients(40), max_levels=3)]
['A', 'B']
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Floats, Ints
from detectors.core.disclosure import enough
from detectors.core.patients import Patients


def level_codes(column: Any) -> tuple[Ints, list[str]]:
    """Each row's level as a number, or -1 if it has none, and the levels' names."""
    levels = column if isinstance(column, pd.Categorical) else pd.Categorical(column)
    return levels.codes.astype(np.intp), [str(name) for name in levels.categories.tolist()]


@dataclass(frozen=True)
class Term:
    """A numeric column, or the indicator of one level of a categorical column."""

    column: str
    level: str | None = None

    def values(self, columns: Mapping[str, Any], missing_level: float = np.nan) -> Floats:
        """The term for each row. A missing number is NaN."""
        if self.level is None:
            return np.asarray(columns[self.column], float)
        codes, names = level_codes(columns[self.column])
        return np.array([*(name == self.level for name in names), missing_level], float)[codes]


@dataclass(frozen=True)
class ScaledTerm:
    """A term with its mean and standard deviation in the reference."""

    term: Term
    mean: float
    sd: float


def choose_terms(
    columns: Mapping[str, Any], patients: Patients, *, max_levels: int, min_share: float = 0.0, drop_last: bool = False
) -> list[Term]:
    """Every numeric column, and the commonest levels that have 11 patients and `min_share` of the rows.

    `drop_last` leaves out a column's rarest level, which the others determine.
    """
    terms = []
    for name, column in columns.items():
        if not isinstance(column, pd.Categorical) and np.asarray(column).dtype.kind in "fiub":
            terms.append(Term(name))
            continue
        codes, levels = level_codes(column)
        rows = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
        people = patients.count_by(codes + 1, len(levels) + 1)[1:]
        ranked = sorted(np.flatnonzero(rows), key=lambda code: (-rows[code], levels[code]))[: -1 if drop_last else None]
        common = [code for code in ranked if enough(people[code]) and rows[code] >= min_share * len(codes)]
        terms += [Term(name, levels[code]) for code in common[:max_levels]]
    return terms


def scale_terms(terms: Sequence[Term], columns: Mapping[str, Any], patients: Patients) -> list[ScaledTerm]:
    """The terms that vary among 11 patients or more. The mean of any other would describe those few."""
    scaled = []
    for term in terms:
        values = term.values(columns, missing_level=0.0)
        present = np.isfinite(values)
        if present.any() and enough(patients[present & (values != np.median(values[present]))].count):
            scaled.append(ScaledTerm(term, float(values[present].mean()), float(values[present].std())))
    return scaled


def standardise(terms: Sequence[ScaledTerm], columns: Mapping[str, Any], size: int) -> Floats:
    """Z-scores of shape (terms, size), with missing numbers at the reference's mean."""
    scores = np.empty((len(terms), size))
    for row, scaled in zip(scores, terms, strict=True):
        values = scaled.term.values(columns, missing_level=0.0)
        row[:] = np.where(np.isfinite(values), (values - scaled.mean) / scaled.sd, 0.0)
    return scores
