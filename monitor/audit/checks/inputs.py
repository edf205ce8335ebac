"""Drift and broken feeds in a model's inputs, column by column and together; and drift of its outputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools, Floats, Ints
from detectors.core.disclosure import enough
from detectors.core.finding import Check
from detectors.core.patients import Patients
from detectors.core.shares import Share
from detectors.data import feed
from detectors.data.categorical import CategoricalDrift, Levels
from detectors.data.distribution import Distribution
from detectors.data.embedding import EmbeddingDrift
from detectors.data.multivariate import CorrelationDrift
from detectors.data.numeric import NumericDrift
from detectors.data.rate import RateDrift
from detectors.data.seasons import Calendar, Seasons
from detectors.data.text import TextDrift
from monitor.config.inputs import InputSettings
from monitor.core.rows import Rows
from monitor.tasks.protocols import Series

_WEEK = 7
# With fewer rows, a period of two even levels is constant by chance more than once in a thousand.
_FEWEST_ROWS = 11


def _gaps(column: Any) -> Bools:
    if column.ndim == 2:
        return np.asarray(np.isnan(column).any(axis=1))
    return np.asarray(column == "" if isinstance(column, np.ndarray) and column.dtype == object else pd.isna(column))


def _constant_in_some_period(column: Any, period: Ints) -> bool:
    """One surgeon a day, say: then a constant window is no sign of a fault."""
    values = np.where(column.codes < 0, np.nan, column.codes) if isinstance(column, pd.Categorical) else column
    starts = np.flatnonzero(np.diff(period, prepend=-1))
    constant = np.fmin.reduceat(values, starts) == np.fmax.reduceat(values, starts)
    return bool((constant & (np.diff(starts, append=len(values)) >= _FEWEST_ROWS)).any())


def all_gaps(rows: Rows, score_name: str) -> dict[str, Bools]:
    return {score_name: ~rows.has_score} | {name: _gaps(column) for name, column in rows.features.items()}


@dataclass(frozen=True)
class InputReference:
    """The reference's inputs, as a detector for each."""

    numeric: dict[str, NumericDrift]
    categorical: dict[str, CategoricalDrift]
    text: dict[str, TextDrift]
    embeddings: dict[str, EmbeddingDrift]
    missing: dict[str, RateDrift]
    together: CorrelationDrift | None
    score_name: str
    score: NumericDrift | None
    """The score is a feed too: a vendor's model may come with nothing else."""
    counts: list[str]
    """Counts of measurements. A test that is ordered three times as often has not changed its unit."""
    may_be_constant: list[str]
    constant_for_a_day: list[str]
    seasons: dict[str, Seasons]
    """Of each input's values."""
    seasons_missing: dict[str, Seasons]
    seasons_together: Seasons | None

    @classmethod
    def fit(
        cls, inputs: InputSettings, score_name: str, reference: Rows, patients: Patients, period: Ints
    ) -> "InputReference":
        columns = reference.features
        table = {name: columns[name] for name in inputs.tabular}
        single = reference.scores.ndim == 1 and score_name not in inputs.numbers
        calendar, gaps = Calendar(reference.time), all_gaps(reference, score_name)
        embeddings = {name: EmbeddingDrift(columns[name], patients, subject=name) for name in inputs.embeddings}
        together = CorrelationDrift(table, patients) if len(table) > 1 else None
        fitters: dict[str, Callable[[Any, Calendar, Patients], Seasons]] = {
            **dict.fromkeys(inputs.numbers, Seasons.of_numbers),
            **dict.fromkeys(inputs.categorical, Seasons.of_levels),
            **dict.fromkeys(inputs.text, TextDrift.seasons),
            **{name: vectors.seasons for name, vectors in embeddings.items()},
        }
        return cls(
            numeric={name: NumericDrift(columns[name], patients, subject=name) for name in inputs.numbers},
            categorical={name: CategoricalDrift(columns[name], patients, subject=name) for name in inputs.categorical},
            text={name: TextDrift(columns[name], patients, subject=name) for name in inputs.text},
            embeddings=embeddings,
            missing={
                name: RateDrift(gap, patients, subject=name, kind="missingness", noun="Missing")
                for name, gap in gaps.items()
            },
            together=together,
            score_name=score_name,
            score=NumericDrift(reference.scores, patients, subject=score_name) if single else None,
            counts=inputs.measurements.features("count") if inputs.measurements else [],
            may_be_constant=[name for name, column in table.items() if _constant_in_some_period(column, period)],
            constant_for_a_day=[
                name for name, column in table.items() if _constant_in_some_period(column, calendar.day)
            ],
            seasons={name: fit(columns[name], calendar, patients) for name, fit in fitters.items()},
            seasons_missing={name: Seasons.of_rate(gap, calendar, patients) for name, gap in gaps.items()},
            seasons_together=together.seasons(table, calendar, patients) if together else None,
        )

    @property
    def needs_rows(self) -> bool:
        """Whether some test needs a sample of the reference's rows, which is not stored."""
        return any(detector.sample is None for detector in (self.text | self.embeddings).values())

    def with_rows(self, reference: Rows, patients: Patients) -> "InputReference":
        columns = reference.features
        return replace(
            self,
            text={name: detector.with_rows(columns[name], patients) for name, detector in self.text.items()},
            embeddings={
                name: detector.with_rows(columns[name], patients) for name, detector in self.embeddings.items()
            },
        )

    def checks(self, rows: Rows) -> list[Check]:
        patients, calendar, drift = rows.patients, Calendar(rows.time), []
        usual = {name: season.allowance(calendar) for name, season in self.seasons.items()}
        constant = {*self.may_be_constant, *(self.constant_for_a_day if calendar.days < _WEEK else ())}
        faults: dict[str, Check | None] = {}
        for name, numeric in self.numeric.items():
            distribution = Distribution(rows.features[name], patients)
            drift.append(numeric.check(distribution, allowance=usual[name]))
            if name not in self.counts:
                faults[name] = feed.numeric_fault(
                    numeric, distribution, may_be_constant=name in constant, allowance=usual[name]
                )
        for name, categorical in self.categorical.items():
            levels = Levels.of(rows.features[name], patients)
            drift.append(categorical.check(levels, allowance=usual[name]))
            faults[name] = feed.level_fault(name, categorical.reference, levels, may_be_constant=name in constant)
        if self.score and rows.has_score.any() and np.ptp(rows.scores[rows.has_score]) == 0:
            faults[self.score_name] = feed.numeric_fault(self.score, Distribution(rows.scores, patients))
        for name, detector in (self.text | self.embeddings).items():
            drift.append(detector.check(rows.features[name], patients, allowance=usual[name]))
        for name, gaps in all_gaps(rows, self.score_name).items():
            allowance = self.seasons_missing[name].allowance(calendar)
            drift.append(self.missing[name].check(gaps, patients, allowance=allowance))
            if enough(patients.count) and gaps.any():
                rise = feed.UNSCORED_RISE if name == self.score_name else feed.EMPTIED_RISE
                # A laboratory may close at weekends, but last year's outage does not excuse this year's.
                allowance = self.seasons_missing[name].weekly(calendar) if gaps.all() else allowance
                emptied = feed.emptied(name, self.missing[name].share, Share.of(gaps, patients), rise, allowance)
                faults[name] = emptied or faults.get(name)
        if self.together and self.seasons_together:
            table = {name: rows.features[name] for name in [*self.numeric, *self.categorical]}
            drift.append(self.together.check(table, patients, allowance=self.seasons_together.allowance(calendar)))
        return [*filter(None, faults.values()), *drift]


def _known(series: Series, rows: Rows, patients: Patients) -> tuple[Floats, Calendar, Patients]:
    """The values that there are, their times and their patients. Only labels are sampled, so only they are weighted."""
    known = np.isfinite(series.values)
    people = patients[known].reweighted(rows.weights[known]) if series.kind == "label" else patients[known]
    return series.values[known], Calendar(rows.time[known]), people


@dataclass(frozen=True)
class OutputReference:
    """The reference's outputs: a detector for each of a task's series, in their order."""

    detectors: list[NumericDrift | RateDrift]
    seasons: list[Seasons]

    @classmethod
    def fit(
        cls, series: Sequence[Series], names: Mapping[str, str], rows: Rows, patients: Patients
    ) -> "OutputReference":
        """`names` says what findings call the score and the label."""
        detectors, seasons = list[NumericDrift | RateDrift](), []
        for one in series:
            (values, calendar, people), subject = _known(one, rows, patients), one.outcome or names[one.kind]
            if one.rate_of:
                detectors.append(RateDrift(values, people, subject=subject, kind=one.kind, noun=one.rate_of))
            else:
                detectors.append(NumericDrift(values, people, subject=subject, kind=one.kind))
            seasons.append((Seasons.of_rate if one.rate_of else Seasons.of_numbers)(values, calendar, people))
        return cls(detectors, seasons)

    def checks(self, series: Sequence[Series], rows: Rows) -> list[Check]:
        checks, kinds = [], {detector.kind for detector in self.detectors}
        series = [one for one in series if one.kind in kinds]
        for detector, seasons, one in zip(self.detectors, self.seasons, series, strict=True):
            values, calendar, people = _known(one, rows, rows.patients)
            checks.append(detector.check(values, people, allowance=seasons.allowance(calendar)))
        return checks
