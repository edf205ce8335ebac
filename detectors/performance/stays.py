"""Metrics per stay, for a score that is repeated until an event or the end of the stay. Rows are in order of time."""

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Floats
from detectors.core.disclosure import FEW, enough
from detectors.core.estimate import Estimate, Metric, Undefined, from_influence, proportion
from detectors.core.outcomes import Outcomes
from detectors.core.patients import Patients
from detectors.performance.metrics import binary_metrics

STAY_METRICS = ("stay_auroc", "stay_recall", "stay_specificity", "lead_time_hours", "alerts_per_100_days")


def _median(values: Floats, patients: Patients) -> Metric:
    """Woodruff's interval: that of the share below the median, turned back into values."""
    if not enough(patients.count):
        return Undefined(f"{FEW} patients were flagged before their event")
    middle = float(np.median(values))
    half = proportion(np.argsort(np.argsort(values, kind="stable")) < len(values) / 2, np.ones(len(values)), patients)

    def bounds(tail: float) -> tuple[float, float]:
        low, high = np.quantile(values, half.bounds(tail))
        return min(float(low), middle), max(float(high), middle)

    return Estimate(middle, bounds)


def stay_metrics(outcomes: Outcomes, stays: Array, hours: Floats, lead_hours: Floats) -> dict[str, Metric]:
    """A stay with the event is judged by its highest score within the horizon, and one without by its highest ever.

    `hours` is each row's time, and `lead_hours` how long after it the event came, if within the horizon.
    Lead time runs from the stay's first flag, however long before its event that was.
    """
    codes, distinct = pd.factorize(stays)
    had_event = np.bincount(codes, outcomes.labels, len(distinct)) > 0
    counts = outcomes.events | ~had_event[codes]
    highest, (onset, first_flag) = np.full(len(distinct), -np.inf), np.full((2, len(distinct)), np.inf)
    np.maximum.at(highest, codes[counts], outcomes.scores[counts])
    np.minimum.at(onset, codes[outcomes.events], (hours + lead_hours)[outcomes.events])
    np.minimum.at(first_flag, codes[outcomes.flags], hours[outcomes.flags])
    warned = had_event & (first_flag < onset)
    owners = (
        None if outcomes.patients.codes is None else outcomes.patients.codes[np.unique(codes, return_index=True)[1]]
    )
    by_stay = Outcomes.of(had_event, highest, threshold=outcomes.threshold, patients=owners)
    metrics = binary_metrics(by_stay, "points", ("auroc", "recall", "specificity"))
    return {
        **{f"stay_{name}": metric for name, metric in metrics.items()},
        "lead_time_hours": _median(onset[warned] - first_flag[warned], by_stay.patients[warned]),
    }


def alert_rate(cases: Outcomes, stays: Array, days: Floats, longest_gap: float) -> Metric:
    """Alerts per 100 patient-days. A run of flags is one alert, and a row stands for the time until the next."""
    order = np.lexsort((days, stays))
    flags, follows = cases.flags[order], np.diff(stays[order]) == 0
    gaps = np.minimum(np.diff(days[order]), longest_gap)
    if not gaps[follows].any():
        return Undefined("no stay was scored twice, so the time under watch is not known")
    usual = np.median(gaps[follows & (gaps > 0)])
    watched = np.append(np.where(follows, gaps, usual), usual) / 100
    alerts = flags & ~np.append(False, flags[:-1] & follows)
    rate = float(alerts.sum() / watched.sum())
    return from_influence(rate, (alerts - rate * watched) / watched.sum(), cases.patients[order], "log")
