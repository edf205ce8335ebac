"""Whether the model seems to have been fitted on its reference, whose results would then be optimistic.

On rows that it was fitted on, a flexible model separates the outcomes better than its own risks claim, so the
calibration slope is above 1. On new rows it is lower, and the AUROC falls, with nothing changed in the patients.
"""

from datetime import date

from monitor.audit.reference.plan import Plan
from monitor.core.periods import period_of
from monitor.core.record import recorded
from monitor.core.rows import Rows

# In simulation, five forests and boosted models had slopes of 1.6 to 9 on their training rows. On new rows four had
# 0.6 to 1.3, and a very shallow forest 2: only `training` tells such a model from one that was fitted on its reference.
_MEMORISED = 1.5


def doubt_of_reference(plan: Plan, rows: Rows, began: date) -> str | None:
    """Why a fall in the rows since a day may be the reference's doing. `training` rules it out."""
    periods, metrics = plan.version.periods, plan.reference.record.metrics
    slope, then = metrics.get("calibration_slope"), metrics.get("auroc")
    if periods.training or not (slope and slope.low and then and then.low):
        return None
    # A slope within its limit is no sign. Training may have gone on after the reference, but a later fall needs more.
    at_once = began <= period_of(periods.first_audited_day, periods.window).end
    if slope.low <= (plan.version.checks.harm.slope[1] if at_once else _MEMORISED):
        return None
    now = recorded(plan.baseline.metrics(rows, rows)).get("auroc")
    if not (now and now.high and now.high < then.low):
        return None
    return (
        "The model may have been fitted on the rows of its reference, where it did better than its own risks claim "
        f"(calibration slope {slope.value:.1f}, AUROC {then.value:.2f}, against {now.value:.2f} since). The fall would "
        "then be no degradation, so no update is advised. Set `training` to the period that it was fitted on, with a "
        "`reference` after that."
    )
