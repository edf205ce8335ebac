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

from dataclasses import replace
from typing import Any

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.finding import Check
from detectors.core.patients import MIN_PATIENTS, Patients
from detectors.data.base import too_few
from detectors.data.numeric import NumericDrift

MAX_CASES = 4000
# Added to each variance, as a share of their mean, so that a direction without variance does not dominate.
_RIDGE = 0.1


def _cases(vectors: Any, patients: Any) -> Floats:
    matrix = np.asarray(vectors, float)
    present = np.flatnonzero(np.isfinite(matrix).all(axis=1))
    return np.asarray(matrix[present[Patients.of(patients, len(matrix))[present].one_row_each(MAX_CASES)]])


class EmbeddingDrift:
    def __init__(self, reference: Any, patients: Any = None, *, subject: str = "embedding") -> None:
        self.subject = subject
        cases = _cases(reference, patients)
        self._tested, self._centre, self._whiten = cases[1::2], np.zeros(cases.shape[1]), np.eye(cases.shape[1])
        if len(self._tested) >= MIN_PATIENTS:
            self._centre = cases[::2].mean(axis=0)
            variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(cases[::2].T)))
            self._whiten = axes / np.sqrt(np.abs(variances) + (_RIDGE * variances.mean() or 1.0))
        self._tested = self._white(self._tested)

    def _white(self, cases: Floats) -> Floats:
        return np.asarray((cases - self._centre) @ self._whiten)

    def check(self, window: Any, patients: Any = None) -> Check:
        cases = self._white(_cases(window, patients))
        if refusal := too_few("feature", self.subject, Patients(len(self._tested)), Patients(len(cases) // 2)):
            return refusal
        direction = cases[::2].mean(axis=0)
        moved, spread = (
            NumericDrift(before.round(9), subject=self.subject).check(after.round(9))
            for before, after in (
                (self._tested @ direction, cases[1::2] @ direction),
                (np.linalg.norm(self._tested, axis=1), np.linalg.norm(cases, axis=1)),
            )
        )
        worst = min(moved, spread, key=lambda check: (not check.material, check.p))
        return replace(
            worst,
            message=f"KS distance {moved.effect:.2f} along the largest move, and {spread.effect:.2f} in spread.",
            p=min(1.0, 2 * (worst.p or 0.0)),
            p_change=min(1.0, 2 * min(moved.p_change, spread.p_change)),
            details={"histogram": worst.details["histogram"], "move": moved.effect, "spread": spread.effect},
        )
