"""Drift of a model's scores and of the outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.finding import Check
from detectors.core.patients import Patients
from detectors.data.numeric import NumericDrift
from detectors.data.rate import RateDrift
from monitor.tasks.protocols import Series


def _known(series: Series, patients: Patients, weights: Floats) -> tuple[Floats, Patients]:
    """The values that there are, and their patients. Only labels are sampled, so only they are weighted."""
    known = np.isfinite(series.values)
    return series.values[known], patients[known].reweighted(weights[known]) if series.kind == "label" else patients[
        known
    ]


@dataclass(frozen=True)
class OutputWatch:
    """The reference's outputs: a detector for each of a task's series, in their order."""

    detectors: list[NumericDrift | RateDrift]

    @classmethod
    def fit(
        cls, series: Sequence[Series], names: Mapping[str, str], patients: Patients, weights: Floats
    ) -> "OutputWatch":
        """`names` says what findings call the score and the label."""
        detectors = list[NumericDrift | RateDrift]()
        for one in series:
            values, subject = _known(one, patients, weights), one.outcome or names[one.kind]
            if one.rate_of:
                detectors.append(RateDrift(*values, subject=subject, kind=one.kind, noun=one.rate_of))
            else:
                detectors.append(NumericDrift(*values, subject=subject, kind=one.kind))
        return cls(detectors)

    def checks(self, series: Sequence[Series], patients: Patients, weights: Floats) -> list[Check]:
        return [own.check(*_known(one, patients, weights)) for own, one in zip(self.detectors, series, strict=True)]
