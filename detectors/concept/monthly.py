"""Monthly statistics: the score U and the information I of a stream's two watched coefficients.

U / I is a period's estimate of how far a coefficient lies from the reference's, and 1 / I is its sampling variance.
Both add up, so months are kept as weeks, which date a change, and a month may be incomplete.

>>> import numpy as np
>>> from detectors import Outcomes, Spline, risk_cases
>>> rng = np.random.default_rng(0)
>>> risk, days = rng.beta(1, 6, 31_000), np.repeat(np.arange(31), 1000)
>>> outcomes = Outcomes.of(rng.random(31_000) < 1.2 * risk / (1 + 0.2 * risk), risk)
>>> cases = risk_cases(outcomes, Spline.spanning(outcomes.logits))
>>> weeks = Statistics.of(Scores.of(cases, np.zeros(4)), days, outcomes.patients)
>>> weeks.first.tolist(), round(float(weeks.scores[:, 0].sum() / weeks.information[:, 0].sum()), 1)
([0, 7, 15, 23], 0.2)
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.special import expit

from detectors.concept.cases import Cases
from detectors.core.arrays import Array, Floats, Ints, month_numbers
from detectors.core.disclosure import enough
from detectors.core.patients import Patients

# The days of the month, from 0, on which its second, third and fourth weeks begin.
_WEEKS = (7, 15, 23)


def months_of(days: Ints) -> Ints:
    """Days and months both count from January 1970."""
    return month_numbers(days.astype("datetime64[D]"))


def _first_days(months: Ints) -> Ints:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)


def by_month(times: Array) -> tuple[Ints, Ints]:
    """The months from the first to the last of some times, which are in order; and the row on which each begins."""
    first, last = month_numbers(times[[0, -1]])
    months = np.arange(first, last + 1)
    return months, times.searchsorted(months.astype("datetime64[M]").astype(times.dtype))


def weeks_of(days: Ints) -> Ints:
    """Four to a month."""
    months = months_of(days)
    into_month = days - _first_days(months)
    return np.asarray(4 * months + np.searchsorted(_WEEKS, into_month, "right"))


def _starts(periods: Ints) -> Ints:
    return np.flatnonzero(np.diff(periods, prepend=periods[:1] - 1))


def _starts_of_enough(starts: Ints, rows: Ints, patients: Patients) -> Ints:
    """Where periods start among `rows`. One with too few patients to store joins the next, or the last its previous."""
    kept, first = [], 0
    for stop in [*starts[1:].tolist(), len(rows)]:
        if stop - first >= patients.ample_rows or enough(patients[rows[first:stop]].count):
            kept.append(first)
            first = stop
    return np.array(kept, np.intp)


@dataclass(frozen=True)
class Scores:
    """Each case's terms: the scores of the two coefficients, their information, and that which they share."""

    terms: Floats

    @classmethod
    def of(cls, cases: Cases, coefficients: Floats) -> "Scores":
        fitted, watched = expit(cases.offset + cases.design @ coefficients), cases.design[:, :2].T
        variance = fitted * (1 - fitted)
        shared = watched[0] * watched[1] * variance
        return cls(np.vstack([watched * (cases.response - fitted), watched**2 * variance, shared]))

    def sums(self, starts: Ints) -> Floats:
        """Of the runs of cases that start at these places. A run may be empty."""
        return np.add.reduceat(self.terms, starts, axis=1) * (np.diff(starts, append=self.terms.shape[1]) > 0)

    def __getitem__(self, rows: Array) -> "Scores":
        return Scores(self.terms[:, rows])


def _apart(sums: Floats) -> tuple[Floats, Floats]:
    """U and I by cell and coefficient. The second is freed of the first, or a new level would pass for a new slope."""
    first, second, of_first, of_second, shared = sums
    share = shared / np.maximum(of_first, 1e-12)
    return np.stack([first, second - share * first], 1), np.stack([of_first, (of_second - share * shared).clip(0)], 1)


@dataclass(frozen=True)
class Statistics:
    """Consecutive runs of days, each of enough patients to be stored. U and I are by run, and then by coefficient."""

    first: Ints
    last: Ints
    scores: Floats
    information: Floats

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, int), np.zeros(0, int), np.zeros((0, 2)), np.zeros((0, 2)))

    @classmethod
    def of(cls, scores: Scores, days: Ints, patients: Patients, design_effect: float = 1.0) -> Self:
        """Week by week, of cases in order of time. Repeated rows count as `design_effect` says, or as they show."""
        dawns = _starts(days)
        if not len(starts := _starts_of_enough(dawns[_starts(weeks_of(days[dawns]))], np.arange(len(days)), patients)):
            return cls.none()
        score, information = _apart(scores.sums(starts))
        if patients.codes is not None:  # Patients may have come to have more rows than they had in the reference.
            cells = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(days)))
            residuals = scores.terms[0] - scores.terms[2] * (score / np.maximum(information, 1e-12))[cells, 0]
            visits = np.unique(patients.codes.astype(np.int64) * len(starts) + cells, return_inverse=True)[1]
            design_effect = max(design_effect, Patients(len(days), visits).design_effect(residuals))
        last = days[np.append(starts[1:], len(days)) - 1]
        return cls(days[starts], last, (score / design_effect).round(3), (information / design_effect).round(3))

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, runs: Array | slice) -> "Statistics":
        return Statistics(*(getattr(self, part.name)[runs] for part in fields(self)))

    def then(self, later: "Statistics") -> "Statistics":
        """These and some later ones. Parts of one week are added up."""
        first, last, scores, information = (
            np.concatenate([getattr(self, part.name), getattr(later, part.name)]) for part in fields(self)
        )
        if not len(starts := _starts(weeks_of(first))):
            return self
        scores, information = (np.add.reduceat(values, starts).round(3) for values in (scores, information))
        return Statistics(first[starts], np.maximum.reduceat(last, starts), scores, information)

    def latest(self, months: int) -> "Statistics":
        """The latest months that have any cases."""
        return self[_starts(months_of(self.first))[-months:][0] :] if len(self) else self


def contrasts(
    scores: Scores, days: Ints, patients: Patients, groups: Iterable[Ints], design_effect: float
) -> Iterator[Statistics]:
    """Month by month, each group's difference from the other cases. What a month does to everybody cancels."""
    months, begins = by_month(days.astype("datetime64[D]"))
    first_days = np.maximum(_first_days(months), days[0])
    of_all = scores.sums(begins)
    for group in groups:
        if not len(starts := _starts_of_enough(group.searchsorted(begins), group, patients)):
            yield Statistics.none()
            continue
        places = begins.searchsorted(group[starts], "right") - 1
        inside = np.add.reduceat(scores.terms.take(group, axis=1), starts, axis=1)
        together = np.add.reduceat(of_all, np.append(0, places[1:]), axis=1)
        (u, i), (rest_u, rest_i) = _apart(inside), _apart(together - inside)
        total, first = np.maximum(i + rest_i, 1e-12) * design_effect, first_days[places]
        # One decimal hides a few patients from whoever subtracts the groups from the whole.
        score, information = ((u * rest_i - rest_u * i) / total).round(1), (i * rest_i / total).clip(0).round(1)
        yield Statistics(first, np.append(first[1:] - 1, days[-1]), score * (information > 0), information)
