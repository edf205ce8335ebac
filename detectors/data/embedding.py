"""Drift of an embedding, as one feature: has the cloud of vectors moved, or changed its spread?

Half of the cases choose the direction of the move, and the other half are tested along it. The spread is the
distance from the reference's centre. Both go to the KS margin test, so width costs no false alarms.

>>> import numpy as np
>>> from detectors import judge
>>> rng = np.random.default_rng(0)
>>> detector = EmbeddingDrift(rng.normal(size=(2000, 64)), subject="note")
>>> [f.status for f in judge([detector.check(rng.normal(shift, size=(2000, 64))) for shift in (0, 0.1)])]
['ok', 'alert']
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from detectors.core.arrays import Floats, Sample, first_largest
from detectors.core.disclosure import enough
from detectors.core.finding import Check
from detectors.core.patients import Patients, paired_size
from detectors.core.shares import p_beyond
from detectors.data.base import rows_gone, too_few
from detectors.data.numeric import MATERIAL_KS, NumericDrift
from detectors.data.seasons import Calendar, Seasons

MAX_CASES = 4000
# Added to each variance, as a share of their mean, so that a direction without variance does not dominate.
_RIDGE = 0.1
# In standard deviations: the shifts of a normal variable that give the material KS distance and its margin.
_MATERIAL_SHIFT, _MARGIN_SHIFT = 0.25, 0.125


def _cases(vectors: Any, patients: Any) -> Floats:
    matrix = np.asarray(vectors, float)
    present = np.flatnonzero(np.isfinite(matrix).all(axis=1))
    return np.asarray(matrix[present[Patients.of(patients, len(matrix))[present].one_row_each(MAX_CASES)]])


@dataclass(init=False, eq=False)
class EmbeddingDrift:
    """Tests of an embedding's position and spread. Without the reference's vectors, position is the mean."""

    subject: str
    centre: Floats
    whitening: Floats
    """With `centre`, fitted on one half of the reference. Windows are compared with the other half."""
    held_out_mean: Floats
    spread: NumericDrift
    sample: Sample = None
    """The whitened vectors of the held-out half."""

    def __init__(self, reference: Any, patients: Any = None, *, subject: str = "embedding") -> None:
        self.subject = subject
        cases = _cases(reference, patients)
        has_enough = enough(len(cases) // 2)
        self.centre, self.whitening = np.zeros(cases.shape[1]), np.eye(cases.shape[1])
        if has_enough:
            self.centre = cases[::2].mean(axis=0)
            variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(cases[::2].T)))
            scales = np.sqrt(np.abs(variances) + (_RIDGE * variances.mean() or 1.0))
            self.whitening = np.ascontiguousarray(axes / scales)
        self.sample = self._whitened(cases[1::2])
        self.held_out_mean = self.sample.mean(axis=0) if has_enough else np.zeros(cases.shape[1])
        self.spread = NumericDrift(_distances(self.sample), subject=subject)

    def with_rows(self, reference: Any, patients: Any = None) -> Self:
        """A copy that holds the vectors again. Pass what the detector was fitted on."""
        restored = copy(self)
        restored.sample = self._whitened(_cases(reference, patients)[1::2])
        return restored

    def seasons(self, reference: Any, calendar: Calendar, patients: Patients) -> Seasons:
        """The ordinary variation along the direction in which months and weekdays differ most.

        Half of the rows choose the direction, and the other half measure it.
        """
        vectors = np.asarray(reference, float)
        chooses = np.isfinite(vectors).all(axis=1) & (np.arange(len(vectors)) % 2 == 0)
        moves = [np.zeros(len(self.centre))]
        for period in (calendar.month % 12, calendar.day % 7):
            for number in np.unique(period[chooses]):
                rows = vectors[chooses & (period == number)]
                moves.append(np.sqrt(len(rows)) * self._whitened(rows.mean(axis=0)))
        direction = self.whitening @ np.linalg.svd(moves, full_matrices=False)[2][0]
        direction *= np.sign(direction[first_largest(np.abs(direction))]) or 1.0  # The SVD may give either sign.
        return Seasons.of_numbers(np.where(chooses, np.nan, (vectors @ direction).round(9)), calendar, patients)

    def _whitened(self, cases: Floats) -> Floats:
        return np.asarray((cases - self.centre) @ self.whitening)

    def check(self, window: Any, patients: Any = None, *, allowance: float = 0.0) -> Check:
        cases = self._whitened(_cases(window, patients))
        if refusal := too_few("feature", self.subject, self.spread.reference.patients, Patients(len(cases) // 2)):
            return refusal
        spread = self.spread.check(_distances(cases), allowance=allowance)
        if spread.p is None:
            return spread
        direction = cases[::2].mean(axis=0)
        along = (cases[1::2] @ direction).round(9)
        if self.sample is None:
            moved = self._mean_shift(along, float(self.held_out_mean @ direction), allowance)
            message = f"The mean moved by {moved.effect:.2f} SD; KS distance {spread.effect:.2f} in spread."
            if not (moved.material or spread.material):
                return rows_gone("feature", self.subject, message)
        else:
            moved = NumericDrift((self.sample @ direction).round(9), subject=self.subject).check(
                along, allowance=allowance
            )
            if moved.p is None:
                return moved
            message = f"KS distance {moved.effect:.2f} along the largest move, and {spread.effect:.2f} in spread."
        worst = min(moved, spread, key=lambda check: (not check.material, check.p))
        histogram = (worst.details or spread.details)["histogram"]
        return replace(
            worst,
            message=message,
            p=min(1.0, 2 * (worst.p or 0.0)),
            p_change=min(1.0, 2 * min(moved.p_change, spread.p_change)),
            details={"histogram": histogram, "move": moved.effect, "spread": spread.effect},
        )

    def _mean_shift(self, along: Floats, reference_mean: float, allowance: float) -> Check:
        """The margin z test of a standardised mean difference. With no change, the window's SD is the reference's."""
        shift = abs(float(along.mean()) - reference_mean) / max(float(along.std(ddof=1)), 1e-6)
        usual = allowance * _MATERIAL_SHIFT / MATERIAL_KS
        size = paired_size(self.spread.reference.patients.effective, len(along))
        return Check(
            "feature",
            self.subject,
            "",
            p=p_beyond(shift, _MARGIN_SHIFT + usual, size),
            p_change=p_beyond(shift, usual, size),
            material=shift >= _MATERIAL_SHIFT + usual,
            effect=shift,
            threshold=_MATERIAL_SHIFT + usual,
        )


def _distances(whitened: Floats) -> Floats:
    return np.asarray(np.linalg.norm(whitened, axis=1).round(9))
