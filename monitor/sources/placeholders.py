"""Dates that systems write where they have none, and notes on the rows that such dates keep out of every window."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from detectors.core.arrays import Array, Bools, Ints
from detectors.core.patients import MIN_PATIENTS
from monitor.core.periods import DAY

# Day zero of SAS and of Unix, and the days before them, on which they fall west of Greenwich.
_ZEROS = np.array(["1959-12-31", "1960-01-01", "1969-12-31", "1970-01-01"], "datetime64[D]")
# The last smalldatetime, and the usual hand-made end of time. De-identified data has real dates a century later.
_ENDS = np.array(["2079-06-06", "2099-12-31"], "datetime64[D]")
LAST_ZERO = datetime(1970, 1, 2)


def too_early(times: Array) -> Bools:
    days = times.astype("datetime64[D]")
    return np.asarray((days < np.datetime64("1950-01-01")) | np.isin(days, _ZEROS))


def never(times: Array) -> Bools:
    days = times.astype("datetime64[D]")
    return np.asarray((days >= np.datetime64("2262-01-01")) | np.isin(days, _ENDS))


def future_from(now: datetime) -> datetime:
    """The first midnight that has come in no time zone. An audit as of an earlier day does not move it."""
    return datetime.combine(max(now, datetime.now()).date() + 2 * DAY, datetime.min.time())


def stray_notes(column: str, now: datetime, times: Array, counts: Sequence[int] | Ints | None = None) -> set[str]:
    """Notes on the rows whose times cannot be true. `counts` are the rows at each time, if not one."""
    sizes = np.ones(len(times), np.int64) if counts is None else np.asarray(counts, np.int64)
    causes = {
        "a placeholder date, such as 1900-01-01 or 1970-01-01": too_early(times),
        "in the future": times >= np.datetime64(future_from(now)),
    }
    return {
        f"{f'{size:,}' if size >= MIN_PATIENTS else f'Fewer than {MIN_PATIENTS}'} rows are in no window, since "
        f"'{column}' is {cause}."
        for cause, rows in causes.items()
        if (size := int(sizes[rows].sum()))
    }
