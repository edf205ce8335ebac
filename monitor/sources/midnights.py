"""Tell dates from times of day: a date may be written without a time, as midnight, or as midnight in UTC."""

import numpy as np
import pyarrow as pa
from scipy.special import bdtrc

from detectors.core.arrays import Array, Bools, Ints
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError
from monitor.sources.table import RawTable
from monitor.sources.times import event_times, has_clock, instants, read_times

# The slots in which cells are counted. The minutes of the day follow.
EMPTY, DATE, MIDNIGHT, UTC_MIDNIGHT, _FIRST_MINUTE = range(5)
SLOTS = _FIRST_MINUTE + 24 * 60
# Rounding to hours or shifts makes other times as common as midnight. Twice the commonest leaves room for daily cycles.
_TIMES_AS_COMMON, _BY_CHANCE = 2, 1e-3


def slots_of(table: RawTable, column: str, settings: SourceSettings, times: Array) -> Ints:
    """The slot of each of a column's wall-clock `times`."""
    minutes = times.astype("datetime64[m]").view(np.int64) % (24 * 60)
    slots = np.select([np.isnat(times), has_clock(times)], [EMPTY, _FIRST_MINUTE + minutes], MIDNIGHT)
    form, stored = settings.time_format or "", table.data[column].type
    if pa.types.is_date(stored):
        return np.where(slots == EMPTY, EMPTY, DATE)
    if not (pa.types.is_timestamp(stored) or "%" in form) and len(rows := np.flatnonzero(slots == MIDNIGHT)):
        codes, texts = table.take(rows).distinct(column)
        # A count of days or seconds has no way to leave the time out.
        plain = [":" not in text and (form not in ("excel", "unix") or "-" in text) for text in texts]
        slots[rows[np.array(plain)[codes]]] = DATE
    zone = settings.timezone
    if zone != "UTC" and len(rows := np.flatnonzero((slots >= _FIRST_MINUTE) & ~has_clock(instants(times, zone)))):
        # Only a cell with an offset reads differently in UTC. The order of day and month does not change its time.
        in_utc = read_times(table.take(rows), column, "UTC", settings.time_format, "day-first")
        slots[rows[~has_clock(in_utc)]] = UTC_MIDNIGHT
    return slots


def count_slots(table: RawTable, column: str, settings: SourceSettings) -> Ints:
    """The column's cells in each slot."""
    try:
        times = event_times(table, column, settings, "day-first")
    except InputError:  # It is reported when the rows are typed, with the order of day and month known.
        return np.zeros(SLOTS, np.int64)
    return np.bincount(slots_of(table, column, settings, times), minlength=SLOTS)


def dated_slots(counts: Ints) -> set[int]:
    """The slots of a column whose cells are dates. Midnights are, if there is no other time or they are too many."""
    commonest = counts[_FIRST_MINUTE:].max()

    def too_many(count: int) -> bool:
        return bool(count > _TIMES_AS_COMMON * commonest and bdtrc(count - 1, count + commonest, 0.5) < _BY_CHANCE)

    dated = {DATE} | {slot for slot in (MIDNIGHT, UTC_MIDNIGHT) if too_many(counts[slot])}
    if not commonest and counts[DATE:].any():
        dated |= {MIDNIGHT, UTC_MIDNIGHT} if counts[UTC_MIDNIGHT] else {MIDNIGHT}
    return dated


def as_days(times: Array, slots: Ints, dated: Bools, zone: str) -> Array:
    """The times, with each `dated` one at the start of the day that it names."""
    if not (moved := dated & (slots == UTC_MIDNIGHT)).any():
        return times
    return np.where(moved, instants(times, zone), times)


def day_column(column: str) -> str:
    """The name under which a join gives those of a column's values that are dates, since it knows which they are."""
    return f"{column} (day)"
