"""Which rows' labels count as known. They are let in by steps, so that no two audits differ by a few patients."""

import numpy as np
import pandas as pd

from detectors.core.arrays import Array
from detectors.core.disclosure import MIN_PATIENTS, enough
from monitor.core.rows import Rows

# The last step takes all that is left. Some of those rows will never have a label, hence the room.
_LEFT_FOR_LAST = 2 * MIN_PATIENTS
_NEVER = np.datetime64("0001-01-01", "us")


def steps(time: Array, patient: Array) -> Array:
    """The ends of runs of whole days that each have 11 patients or more. The rows are in order of time."""
    days, starts = np.unique(time.astype("datetime64[D]"), return_index=True)
    ends, seen = [], set[int]()
    for day, patients in zip(days, np.split(patient, starts[1:]), strict=False):
        seen.update(pd.unique(patients)[:MIN_PATIENTS].tolist())
        if enough(len(seen)):
            ends.append(day + np.timedelta64(1, "D"))
            seen.clear()
    return np.array(ends, time.dtype)


def mature_before(rows: Rows, matured_by: np.datetime64) -> np.datetime64:
    """The time before which labels are let in, given that those up to `matured_by` are known."""
    if not (waiting := rows.time > matured_by).any():
        return matured_by + np.timedelta64(1, "us")
    if waiting.all():
        return _NEVER
    patient = np.arange(len(rows)) if rows.patient is None else rows.patient
    order = np.argsort(rows.time, kind="stable")
    time, patient, known = rows.time[order], patient[order], rows.has_label[order]
    last_seen = time[~pd.Index(patient).duplicated(keep="last")]
    if len(last_seen) < _LEFT_FOR_LAST:
        return _NEVER
    ends = steps(time[known], patient[known])
    return np.datetime64(ends[ends <= min(rows.time[waiting].min(), last_seen[-_LEFT_FOR_LAST])].max(initial=_NEVER))
