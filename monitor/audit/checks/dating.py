"""The day on which an input's feed broke."""

from collections.abc import Callable, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools
from detectors.core.finding import Cause, Finding
from detectors.core.segment import Segment
from monitor.core.rows import Rows

# A fault changes most rows, so the two sides of its first day differ by at least this many SDs. Chance never does.
_APART, _FEWEST = 1.0, 11


def _day_of_step(column: Any, days: Any, cause: Cause | None) -> date | None:
    if cause == Cause.EMPTY:
        values = np.asarray(pd.isna(column) | (np.asarray(column, object) == ""), float).reshape(len(days), -1)[:, 0]
    elif isinstance(column, pd.Categorical):
        values = np.isin(column.codes, column.codes[-5 * _FEWEST :]) * 1.0
    else:
        values = pd.Series(column).rank().fillna(0).to_numpy()
    before = np.flatnonzero(days[1:] != days[:-1]) + 1
    if not len(before := before[(before >= _FEWEST) & (before <= len(days) - _FEWEST)]) or not values.std():
        return None
    gaps = (values - values.mean()).cumsum()[before - 1] * len(days) / (before * (len(days) - before))
    best = int(np.argmax(gaps**2 * before * (len(days) - before)))
    day: date = days[before[best]].item()
    repaired = cause == Cause.EMPTY and gaps[best] > 0
    return day if abs(gaps[best]) > _APART * values.std() and not repaired else None


def first_day_of_fault(
    rows: Rows, findings: Sequence[Finding], score_name: str, among: Callable[[Rows, Segment], Bools]
) -> date | None:
    """The earliest day on which a broken column steps. None if each was broken throughout."""
    days, columns, found = rows.time.astype("datetime64[D]"), {score_name: rows.scores} | rows.features, []
    for fault in findings:
        if fault.is_fault and fault.measure in columns and (inside := among(rows, fault.segment)).any():
            found.append(_day_of_step(columns[fault.measure][inside], days[inside], fault.cause))
    return min(filter(None, found), default=None)
