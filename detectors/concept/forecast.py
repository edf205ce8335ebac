"""A forecast of the calibration level over the coming year, from its monthly estimates.

It is the change-point model's account of a month, with a part that lasts: a random walk, or a step at a known onset.
Seasons and waves are ordinary variation, so they move the forecast of a year's mean little.

>>> import numpy as np
>>> months, known = np.arange(30), np.full(30, 100.0)
>>> winters = forecast_level(months, 0.5 * np.cos(np.pi * (months - 5) / 6), known)
>>> step = forecast_level(months, 0.5 * (months >= 24), known, onsets=[24])
>>> round(abs(float(winters.by_month.mean())), 1), round(float(step.by_month.mean()), 1), step.chance_above(0) > 0.99
(0.0, 0.5, True)
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, softmax

from detectors.concept.cases import RISK_STEPS
from detectors.concept.change_point import FOUND_SD, KINDS_OF_VARIATION, ordinary_variation
from detectors.core.arrays import Floats, Ints

# What lasts, with its prior weight: the SD of a random walk over a year, in log-odds, and whether there are steps too.
# The walks run from a model that keeps for decades to one that an epidemic overtakes. They were fixed beforehand.
_LASTING = ((0.03, False, 0.36), (0.08, False, 0.24), (0.25, False, 0.16), (0.8, False, 0.04), (0.05, True, 0.2))
# The prior variance of the level itself, which is unknown.
_LEVEL = 4.0
# The months that are read. Five years hold each season five times, and the cost grows with their cube.
_MEMORY = 60


@dataclass(frozen=True)
class LevelForecast:
    by_month: Floats
    """For each month of the year, from January."""
    weights: Floats
    means: Floats
    sds: Floats
    """These three give the year's mean, as a mixture of normal distributions."""

    def chance_above(self, level: float) -> float:
        return float(self.weights @ ndtr((self.means - level) / self.sds))


def forecast_level(
    months: Ints, estimates: Floats, information: Floats, onsets: Sequence[int] = (), grain: float = 1.0
) -> LevelForecast:
    """For the 12 months after the last. `grain` is the months that each stands for, where dates were rounded."""
    months, estimates, information = months[-_MEMORY:], estimates[-_MEMORY:], information[-_MEMORY:]
    seen, every = len(months), np.concatenate([months, months[-1] + 1 + np.arange(12)])
    since = every[:, None] >= np.array(onsets, int)
    walk, steps = (np.minimum.outer(every, every) - every[0]) / 12, (FOUND_SD * RISK_STEPS[0]) ** 2 * since @ since.T
    lasting = np.array([_LEVEL + sd**2 * walk + stepped * steps for sd, stepped, _ in _LASTING])
    passing = RISK_STEPS[0] ** 2 / grain * ordinary_variation(every, KINDS_OF_VARIATION)
    joint = (lasting[:, None] + passing).reshape(-1, len(every), len(every))
    past, cross = joint[:, :seen, :seen] + np.diag(1 / information), joint[:, seen:, :seen]
    solved = np.linalg.solve(past, np.stack(np.broadcast_arrays(estimates, cross.mean(axis=1)), axis=2))
    prior = np.outer([weight for *_, weight in _LASTING], KINDS_OF_VARIATION[:, 3]).ravel()
    weights = softmax(np.log(prior) - (np.linalg.slogdet(past)[1] + solved[..., 0] @ estimates) / 2)
    ahead = (cross @ solved[..., :1])[..., 0]
    variances = joint[:, seen:, seen:].mean(axis=(1, 2)) - (cross.mean(axis=1) * solved[..., 1]).sum(axis=1)
    return LevelForecast(np.roll(weights @ ahead, months[-1] + 1), weights, ahead.mean(axis=1), np.sqrt(variances))
