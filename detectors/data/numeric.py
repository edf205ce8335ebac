"""Drift of a numeric column: the Kolmogorov-Smirnov distance, tested against a margin.

The p-value is the Dvoretzky-Kiefer-Wolfowitz bound (Massart 1990), which also holds with ties.

>>> import numpy as np
>>> from detectors import judge
>>> rng = np.random.default_rng(0)
>>> detector = NumericDrift(rng.normal(size=2000), subject="age")
>>> [finding.status for finding in judge([detector.check(rng.normal(shift, size=2000)) for shift in (0, 0.5)])]
['ok', 'alert']
"""

from typing import Any

import numpy as np
from scipy.special import ndtri

from detectors.core.finding import Check, Kind
from detectors.core.patients import MIN_PATIENTS, paired_size
from detectors.data.base import too_few
from detectors.data.distribution import Distribution, decile_edges, familiar_distances, paired_histogram, rounded

# A tenth of the patients have crossed some cut-off; for a normal variable, a shift of 0.25 SD.
MATERIAL_KS = 0.10
# Testing against half of that, not zero, keeps a million rows from alerting on trivia.
MARGIN_KS = 0.05
# Comparing at this many reference quantiles understates the distance by at most its reciprocal.
_MAX_POINTS = 2048
# 0.84 standard errors of at most 0.5, less the upward bias of a largest gap.
_POWER_ROOM = 0.15
_PERCENTILES = np.arange(0.5, 100) / 100


def ks_p(distance: float, margin: float, size: float) -> float:
    return min(1.0, 2 * float(np.exp(-2 * size * max(distance - margin, 0) ** 2)))


def visible_shift(size: float, alpha: float) -> float | None:
    """The shift of a normal variable, in SD, that alerts four times in five. None if none would."""
    needed = max(MARGIN_KS + np.sqrt(np.log(2 / alpha) / (2 * size)), MATERIAL_KS)
    distance = needed + _POWER_ROOM / np.sqrt(size)
    return float(2 * ndtri((1 + distance) / 2)) if distance < 1 else None


class NumericDrift:
    def __init__(self, reference: Any, patients: Any = None, *, subject: str = "value", kind: Kind = "feature") -> None:
        self.subject, self.kind = subject, kind
        self.reference = Distribution(reference, patients)
        points = self.reference.values
        if len(points) > _MAX_POINTS:
            points = self.reference.quantiles(np.linspace(0, 1, _MAX_POINTS + 1))
        self._points = np.unique(points)
        self._below, self._up_to = self.reference.below(self._points), self.reference.up_to(self._points)
        self._edges = decile_edges(self.reference)
        self._percentiles = self.reference.quantiles(_PERCENTILES) if len(points) else points

    def distance(self, window: Distribution, scale: float = 1.0) -> float:
        """The KS distance, after dividing the window's values by `scale`."""
        points = self._points * scale
        gaps = np.concatenate([window.below(points) - self._below, window.up_to(points) - self._up_to])
        return float(np.abs(gaps).max())

    def check(self, window: Any, patients: Any = None) -> Check:
        current = window if isinstance(window, Distribution) else Distribution(window, patients)
        if refusal := too_few(self.kind, self.subject, self.reference.patients, current.patients):
            return refusal
        distance = self.distance(current)
        size = paired_size(self.reference.patients.effective, current.patients.effective)
        histogram = paired_histogram(self.reference, current, self._edges)
        # The outer twentieths are left out, so that no extreme value shows in the figure.
        gaps = np.abs(current.quantiles(_PERCENTILES) - self._percentiles)[5:-5]
        before, after = (rounded(float(side.quantiles(0.5))) for side in (self.reference, current))
        return Check(
            self.kind,
            self.subject,
            f"Median {after:g}, against {before:g} in the reference; KS distance {distance:.2f}.",
            p=ks_p(distance, MARGIN_KS, size),
            p_change=ks_p(distance, 0, size),
            material=distance >= MATERIAL_KS,
            effect=distance,
            threshold=MATERIAL_KS,
            details={
                "histogram": histogram,
                "wasserstein": rounded(float(gaps.mean())) if current.patients.count >= 20 * MIN_PATIENTS else None,
                **familiar_distances(histogram["reference"], histogram["window"]),
            },
        )
