"""Cases of one day can be alike: a batch from one sender, one coder's shift. Tests that took them for independent
would see a busy day as a change.

>>> import numpy as np
>>> from detectors import Outcomes, Spline, risk_cases
>>> rng = np.random.default_rng(0)
>>> day, risk = np.repeat(np.arange(200), 100), rng.beta(2, 6, 20_000)
>>> def cap(wobble):
...     outcomes = Outcomes.of(rng.random(20_000) < risk + rng.normal(0, wobble, 200)[day], risk)
...     return daily_cap(risk_cases(outcomes, Spline.spanning(outcomes.logits)), day)
>>> cap(0.0), 40 < cap(0.05) < 110
(None, True)
"""

import numpy as np

from detectors.concept.cases import Cases
from detectors.core.arrays import Array

# With fewer, as when times are given by the month, a day's effect cannot be told from a trend.
_MIN_DAYS = 60
# A few large days make the statistic heavy-tailed.
_CLEAR_Z = 5.0
_MIN_CAP = 30


def daily_cap(reference: Cases, days: Array) -> int | None:
    """How many cases a day should count for: 1 over their correlation. None if the reference shows none."""
    distinct, day = np.unique(days, return_inverse=True)
    if len(distinct) < _MIN_DAYS:
        return None
    fitted, known = reference.fit().fitted, reference.design.any(axis=1)
    residuals, variances = known * (reference.response - fitted), known * fitted * (1 - fitted)

    def over_pairs(values: Array) -> float:
        return float(np.sum(np.bincount(day, values) ** 2 - np.bincount(day, values**2)))

    alike = over_pairs(residuals)
    if alike <= _CLEAR_Z * np.sqrt(2 * max(over_pairs(variances), 1.0)):
        return None
    return max(round(over_pairs(np.sqrt(variances)) / alike), _MIN_CAP)
