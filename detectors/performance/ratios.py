"""The ratio of one group's metric to another's."""

import math

Interval = tuple[float, float, float]
"""A value, and the two ends of its interval."""


def ratio_of(group: Interval, other: Interval) -> Interval | None:
    """By recovering the variances from the two intervals, on the log scale (Zou and Donner 2008).

    The groups are taken as independent. None if the other's interval reaches zero.

    >>> [round(end, 2) for end in ratio_of((0.15, 0.10, 0.21), (0.56, 0.52, 0.60))]
    [0.27, 0.18, 0.38]
    """
    (value, low, high), (base, base_low, base_high) = group, other
    if base_low <= 0:
        return None
    if low <= 0:
        return value / base, 0.0, high / base_low
    down = math.hypot(math.log(value / low), math.log(base_high / base))
    up = math.hypot(math.log(high / value), math.log(base / base_low))
    return value / base, value / base * math.exp(-down), value / base * math.exp(up)
