"""Which rows belong to one patient, and how much independent evidence the rows hold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Bools, Floats, Ints
from detectors.core.disclosure import MIN_PATIENTS, is_small


class Patients:
    """The patient of each row. Without codes, every row is a patient of its own.

    >>> patients = Patients.of(["a", "a", "b"], 3)
    >>> patients.count, patients.weights.tolist()
    (2, [0.5, 0.5, 1.0])
    """

    def __init__(
        self,
        size: int,
        codes: Ints | None = None,
        weights: Floats | None = None,
        *,
        identified: bool = False,
        unnamed: float = 1.0,
    ) -> None:
        self.identified = identified or codes is not None
        """Identifiers were given. Otherwise many rows may be of one person."""
        self.unnamed = unnamed
        """The design effect of patients who have several rows though no code says so."""
        self.size = size
        self.codes = codes
        self._weights = weights

    @classmethod
    def of(cls, identifiers: Any, size: int, *, periods: Ints | None = None, unnamed: float = 1.0) -> "Patients":
        """Weight each row by 1 / (its patient's rows in its period).

        A long reference must be weighted period by period. Otherwise frequent visitors count for less in it
        than they do in a short window, and that looks like drift.
        """
        if isinstance(identifiers, Patients):
            return identifiers
        if identifiers is None:
            return cls(size, unnamed=unnamed)
        if len(identifiers) != size:
            raise ValueError(f"{len(identifiers)} patient identifiers were given for {size} rows")
        codes = pd.factorize(np.asarray(identifiers))[0]
        if (codes < 0).any():
            raise ValueError("a patient identifier is missing")
        if codes.max(initial=-1) + 1 == size:
            return cls(size, identified=True)
        visits = codes if periods is None else pd.factorize(periods.astype(np.int64) * size + codes)[0]
        return cls(size, codes, 1 / np.bincount(visits).take(visits))

    def __getitem__(self, rows: Array) -> "Patients":
        if rows.dtype == bool:
            if rows.all():
                return self
            rows = np.flatnonzero(rows)
        if self.codes is None:
            return Patients(len(rows), identified=self.identified, unnamed=self.unnamed)
        return Patients(len(rows), self.codes.take(rows), self.weights.take(rows), unnamed=self.unnamed)

    def reweighted(self, sampling_weights: Floats) -> "Patients":
        if not self.size or sampling_weights.min() == sampling_weights.max():
            return self
        codes = np.arange(self.size) if self.codes is None else self.codes
        return Patients(self.size, codes, self.weights * sampling_weights, unnamed=self.unnamed)

    @cached_property
    def weights(self) -> Floats:
        return np.ones(self.size) if self._weights is None else self._weights

    @cached_property
    def _rows_each(self) -> Ints:
        return np.ones(self.size, np.intp) if self.codes is None else np.bincount(self.codes)

    @cached_property
    def count(self) -> int:
        return self.size if self.codes is None else int(np.count_nonzero(self._rows_each))

    @cached_property
    def ample_rows(self) -> int:
        """Any set of this many rows holds 11 patients or more, so they need not be counted."""
        return (MIN_PATIENTS - 1) * int(self._rows_each.max(initial=1)) + 1

    @cached_property
    def _repeated(self) -> tuple[Ints, Ints]:
        """The rows of the patients who have several, and their codes."""
        assert self.codes is not None
        rows = np.flatnonzero((self._rows_each > 1).take(self.codes))
        return rows, self.codes.take(rows).astype(np.int64)

    @cached_property
    def first_rows(self) -> Ints:
        """The first row of each patient, in order."""
        rows = np.arange(self.size)
        if self.codes is None:
            return rows
        first = np.full(len(self._rows_each), self.size)
        np.minimum.at(first, self.codes, rows)
        return np.flatnonzero(first.take(self.codes) == rows)

    @cached_property
    def effective(self) -> float:
        """Kish's effective sample size, were each patient's rows perfectly correlated."""
        if self.codes is None or self.size == 0:
            return self.size / self.unnamed
        totals = self.totals(self.weights)
        return float(totals.sum() ** 2 / (totals @ totals)) / self.unnamed

    def one_row_each(self, limit: int) -> Ints:
        """The first row of each patient; of more than `limit` patients, an even spread."""
        rows = self.first_rows
        return rows[np.linspace(0, len(rows) - 1, min(len(rows), limit)).astype(np.intp)]

    def totals(self, values: Floats) -> Floats:
        """Sum the rows of each patient. Patients without rows may appear as zeros."""
        return values if self.codes is None else np.asarray(np.bincount(self.codes, values), float)

    @property
    def clustered(self) -> bool:
        return self.codes is not None or self.unnamed > 1

    def cluster_sums(self, terms: Floats) -> Floats:
        """Independent sums, whose squares add up to the variance of all the terms' sum."""
        return np.asarray(self.totals(terms) * self.unnamed**0.5)

    def count_by(self, groups: Ints, size: int) -> Ints:
        """Distinct patients in each of the groups 0 .. size - 1."""
        counts = np.bincount(groups, minlength=size)
        if self.codes is None:
            return counts
        rows, codes = self._repeated
        keys = np.sort(codes * size + groups.take(rows))
        return counts - np.bincount(keys[1:][keys[1:] == keys[:-1]] % size, minlength=size)

    def small_groups(self, groups: Ints, size: int) -> Bools:
        """Which of the groups 0 .. size - 1 have 1 to 10 patients."""
        counts: Ints = np.bincount(groups, minlength=size)
        if (counts[counts > 0] < self.ample_rows).any():
            counts = self.count_by(groups, size)
        return np.asarray((counts > 0) & (counts < MIN_PATIENTS))

    def weight_by(self, groups: Ints, size: int) -> Floats:
        return np.bincount(groups, self._weights, minlength=size).astype(float)

    def variance_of_sum(self, terms: Floats) -> float:
        """Cluster-robust variance of a sum of terms whose mean is zero."""
        totals = self.cluster_sums(terms)
        return float(totals @ totals) * self.count / max(self.count - 1, 1)

    def design_effect(self, terms: Floats) -> float:
        """How many times repeated rows inflate the variance of a sum of terms whose mean is zero; at least 1."""
        if self.codes is None or not terms.any():
            return self.unnamed
        return max(1.0, self.variance_of_sum(terms) / float(terms @ terms))


@dataclass(frozen=True)
class Headcount:
    """How many patients there are, and their effective sample size. Any number from 1 to 10 is kept as 10."""

    count: int
    effective: float

    @classmethod
    def of(cls, patients: Patients) -> "Headcount":
        if is_small(patients.count):
            return cls(MIN_PATIENTS - 1, MIN_PATIENTS - 1.0)
        return cls(patients.count, patients.effective)


def inner_range(values: Floats, patients: Patients) -> tuple[float, float]:
    """The widest range with 11 patients beyond each end. With too few for that, the mean plus and minus one SD."""
    if patients.count > 2 * MIN_PATIENTS + 1:
        order = np.argsort(values, kind="stable")
        ends = order[: 2 * patients.ample_rows], order[::-1][: 2 * patients.ample_rows]
        low, high = (values[rows[patients[rows].first_rows[MIN_PATIENTS]]] for rows in ends)
        return float(low), float(high)
    return float(values.mean() - values.std()), float(values.mean() + values.std())


def paired_size(first: float, second: float) -> float:
    """The effective size of a two-sample comparison."""
    return first * second / (first + second)
