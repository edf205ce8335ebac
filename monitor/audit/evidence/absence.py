"""Sites and subgroups that have gone from the data, as a ward does when it closes."""

from detectors.core.finding import Cause
from detectors.core.segment import EVERYBODY, Segment
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.reference.plan import Plan

# A quarter, in whole weeks or months. A group with an alert had 11 events in a year, and so some 25 rows or more in a
# quarter at a rate of one in ten: chance does not leave it none.
_GONE_AFTER = 85


def follow_absence(plan: Plan, checkpoint: Checkpoint, window: WindowSummary) -> tuple[Checkpoint, list[Segment]]:
    """The groups that are gone, and the checkpoint without their alerts. A window with few rows shows nothing."""
    since = checkpoint.absent_since
    thin = (Cause.VOLUME, Cause.LOW_VOLUME)
    if not window.audited or any(
        f.cause in thin and f.status == "alert" and f.segment == EVERYBODY for f in window.findings
    ):
        last_day = checkpoint.pooled[-1].span.end if checkpoint.pooled else window.span.start
    else:
        alerted = (subject.segment for subject in checkpoint.degraded)
        groups = [*plan.reference.segments, *plan.reference.subgroups, *alerted, *since]
        known = dict.fromkeys(Segment.of(level) for group in groups for level in group.levels)
        since = {group: since.get(group, window.span.start) for group in known if group not in window.present}
        last_day = window.span.end
    gone = [group for group, day in since.items() if (last_day - day).days >= _GONE_AFTER]
    degraded = {
        subject: measures
        for subject, measures in checkpoint.degraded.items()
        if not any(Segment.of(level) in gone for level in subject.segment.levels)
    }
    return checkpoint.model_copy(update={"absent_since": since, "degraded": degraded}), gone
