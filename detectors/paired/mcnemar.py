"""McNemar's exact test (McNemar 1947).

With repeated rows the patient, not the row, is the unit whose sign is flipped. With one row a patient that is the
usual binomial test.

>>> baseline, candidate = [True] * 2 + [False] * 10, [False] * 2 + [True] * 10
>>> result = mcnemar(baseline, candidate)
>>> result.baseline_only, result.candidate_only, round(result.p, 4)
(2, 10, 0.0386)
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import bdtr, ndtr, ndtri

from detectors.core.arrays import Floats
from detectors.core.patients import Patients

# Beyond this many discordant rows the normal approximation is as good, and much faster.
_MAX_EXACT = 5000


@dataclass(frozen=True)
class McNemar:
    baseline_only: int
    candidate_only: int
    p: float
    gain: float
    """The candidate's share right, less the baseline's."""


def _sign_flip_p(totals: Floats) -> float:
    totals = totals[np.abs(totals) > 1e-9]
    sizes = np.abs(totals)
    if not len(totals):
        return 1.0
    if np.ptp(sizes) < 1e-9:
        wins = int((totals > 0).sum())
        return min(1.0, 2 * float(bdtr(min(wins, len(totals) - wins), len(totals), 0.5)))
    if sizes.sum() > _MAX_EXACT or (sizes != sizes.round()).any():
        return 2 * float(ndtr(-abs(totals.sum()) / np.sqrt(sizes @ sizes)))
    chances = np.ones(1)
    for size in sizes.astype(int):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    return min(1.0, 2 * float(chances[: int(min(sizes[totals > 0].sum(), sizes[totals < 0].sum())) + 1].sum()))


def mcnemar(baseline_right: Any, candidate_right: Any, patients: Any = None, weights: Any = None) -> McNemar:
    """McNemar's test. Pass the events to compare recall, and the non-events to compare specificity."""
    difference = np.asarray(candidate_right, float) - np.asarray(baseline_right, float)
    mass = np.ones(len(difference)) if weights is None else np.asarray(weights, float)
    p = _sign_flip_p((people := Patients.of(patients, len(difference))).totals(difference * mass))
    if people.unnamed > 1:  # Their rows cannot be flipped together, so the normal deviate is scaled.
        p = float(2 * ndtr(ndtri(p / 2) / people.unnamed**0.5))
    gain = float(mass @ difference / mass.sum()) if len(difference) else 0.0
    return McNemar(int((difference < 0).sum()), int((difference > 0).sum()), p, gain)
