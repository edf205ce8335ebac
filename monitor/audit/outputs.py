"""Drift of a model's scores and of the outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.finding import Check
from detectors.core.patients import Patients
from detectors.data.numeric import NumericDrift
from detectors.data.rate import RateDrift
from detectors.data.seasons import Calendar, Seasons
from monitor.core.rows import Rows
from monitor.tasks.protocols import Series


def _known(series: Series, rows: Rows, patients: Patients) -> tuple[Floats, Calendar, Patients]:
    """The values that there are, their times and their patients. Only labels are sampled, so only they are weighted."""
    known = np.isfinite(series.values)
    people = patients[known].reweighted(rows.weights[known]) if series.kind == "label" else patients[known]
    return series.values[known], Calendar(rows.time[known]), people


@dataclass(frozen=True)
class OutputWatch:
    """The reference's outputs: a detector for each of a task's series, in their order."""

    detectors: list[NumericDrift | RateDrift]
    seasons: list[Seasons]

    @classmethod
    def fit(cls, series: Sequence[Series], names: Mapping[str, str], rows: Rows, patients: Patients) -> "OutputWatch":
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
        checks = []
        for detector, seasons, one in zip(self.detectors, self.seasons, series, strict=True):
            values, calendar, people = _known(one, rows, rows.patients)
            checks.append(detector.check(values, people, allowance=seasons.allowance(calendar)))
        return checks
