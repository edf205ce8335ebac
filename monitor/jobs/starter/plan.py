"""A window length and a reference that suit the number of events."""

import numpy as np

from detectors.core.arrays import Array, Floats
from monitor.audit.evidence import AMPLE_EVENTS, ENOUGH_EVENTS
from monitor.core.errors import InputError
from monitor.core.periods import WINDOWS_A_YEAR, Length, Span, period_index, periods

_USUAL: tuple[Length, ...] = ("month", "quarter", "year")
_SHORT: tuple[Length, ...] = ("week", "day")


def choose_periods(times: Array, events: Floats) -> tuple[Length, Span]:
    """The shortest usual window with enough events; then a year or more as the reference, but at most half."""
    early, late = np.quantile(times[~np.isnat(times)].astype(np.int64), [0.02, 0.98])
    # Placeholders such as 1900-01-01 and 9999-12-31 lie far from the rest.
    real = np.abs(times.astype(np.int64) - (early + late) / 2) <= 1.5 * (late - early)
    times, events = times[real], events[real]
    first, last = times.min().item().date(), times.max().item().date()
    rarer = events == (np.nanmean(events) <= 0.5)
    spans = {length: list(periods(first, last, length)) for length in (*_USUAL, *_SHORT)}
    index = {length: period_index(times, own) for length, own in spans.items()}
    possible = [length for length in _USUAL if len(spans[length]) >= 4]
    filled = [length for length in possible if len(np.unique(index[length])) >= 0.9 * len(spans[length])]
    ample = [length for length in filled if rarer.sum() / len(spans[length]) >= ENOUGH_EVENTS]
    brief = [length for length in _SHORT if len(spans[length]) >= (4 if length == "week" else 2)]
    if not (choices := [*ample, *possible[::-1], *brief]):
        raise InputError("All rows are from one day. An audit needs a reference period, and later rows.")
    length = choices[0]
    running = np.cumsum(np.bincount(index[length], rarer, len(spans[length])))
    wanted = max(WINDOWS_A_YEAR[length], int(running.searchsorted(AMPLE_EVENTS)) + 1)
    return length, Span(start=first, end=spans[length][min(wanted, len(running) // 2) - 1].end)
