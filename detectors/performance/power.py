"""How many cases a test needs, and what size of change a given number can show.

>>> cases_to_see_drop(0.82, 0.72)
276
"""

import math

from scipy.special import ndtri

POWER = 0.8


def standard_errors_needed(alpha: float, power: float = POWER) -> float:
    """How many standard errors a change must span, for a two-sided test."""
    return float(ndtri(1 - alpha / 2) + ndtri(power))


def angle(share: float) -> float:
    """On this scale a share's variance is 1 / n."""
    return 2 * math.asin(math.sqrt(share))


def cases_to_see_drop(
    before: float, after: float, reference: float | None = None, *, alpha: float = 0.05, power: float = POWER
) -> int | None:
    """The cases under a share's denominator: events, for recall. None if a reference of that size is too small.

    Without a reference, two periods of equal size are planned, and this is the size of each.
    """
    variance = ((angle(before) - angle(after)) / standard_errors_needed(alpha, power)) ** 2
    if reference is None:
        return math.ceil(2 / variance)
    return math.ceil(1 / (variance - 1 / reference)) if variance > 1 / reference else None
