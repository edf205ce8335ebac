"""Whether the model seems to have been fitted on its reference, whose results would then be optimistic.

On rows that it was fitted on, a flexible model separates the outcomes better than its own scores claim, so the
calibration slope is above 1. On new rows it is lower, and the model does worse on the same kind of patients.
"""

from datetime import date

from monitor.audit.reference.plan import Plan
from monitor.core.periods import period_of
from monitor.core.record import recorded
from monitor.core.rows import Rows
from monitor.core.words import metric_name

# In simulation, five forests and boosted models had slopes of 1.6 to 9 on their training rows. On new rows four had
# 0.6 to 1.3, and a very shallow forest 2: only `training` tells such a model from one that was fitted on its reference.
_MEMORISED = 1.5
# For a quantity, five such models had 1.13 to 1.21 on their training rows, and 0.89 to 1.01 on new ones.
_OF_A_QUANTITY = 1.05, 1.1
# The first of these that a task has shows the fall.
_FALLING = {"auroc": 1, "macro_auroc": 1, "mae": -1}


def doubt_of_reference(plan: Plan, rows: Rows, began: date) -> str | None:
    """Why a fall in the rows since a day may be the reference's doing. `training` rules it out."""
    periods, metrics, slope = plan.version.periods, plan.reference.record.metrics, plan.reference.slope
    if periods.training or not (slope and slope.low):
        return None
    # A slope within its limit is no sign. Training may have gone on after the reference, but a later fall needs more.
    name, at_once = next(filter(metrics.get, _FALLING)), period_of(periods.first_audited_day, periods.window).end
    bounds = _OF_A_QUANTITY if name == "mae" else (plan.version.checks.harm.slope[1], _MEMORISED)
    if slope.low <= bounds[began > at_once]:
        return None
    then, now = metrics[name], recorded(plan.baseline.metrics(rows, rows))[name]
    lower, higher = (now, then)[:: _FALLING[name]]
    if not (lower.high and higher.low and lower.high < higher.low):
        return None
    return (
        "The model may have been fitted on the rows of its reference, where it did better than its own scores claim "
        f"(calibration slope {slope.value:.1f}, {metric_name(name)} {then.value:.2f}, against {now.value:.2f} since). "
        "The fall would then be no degradation, so no update is advised. Set `training` to the period that it was "
        "fitted on, with a `reference` after that."
    )
