"""Whether a window's chart review has decided anything yet. It asks the audit's own evaluation, so the two agree."""

from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Literal

from monitor.audit.decide.evaluation import Policy
from monitor.audit.decide.reviewed import BATCH
from monitor.audit.decide.step import evaluate
from monitor.audit.decide.summary import WindowSummary, summarise
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.evidence.pools import LONGEST_POOL
from monitor.audit.history.versions import Run, VersionHistory
from monitor.config import Version
from monitor.core.errors import InputError
from monitor.core.periods import Span, period_of, periods


@dataclass(frozen=True)
class Status:
    result: Literal["degraded", "keep", "continue"]
    next_batch: int
    """0 once it is decided, or if every row has a label."""
    reason: str
    window: WindowSummary


def review_status(run: Run, version: Version, day: date) -> Status:
    """Of the window that holds a day, so far as it has come."""
    first, length = version.periods.first_audited_day, version.periods.window
    if day < first:
        raise InputError(
            f"{day} is not in an audited window: those begin on {first}. For the reference, see review plan."
        )
    history = VersionHistory(run, version)
    plan, reader = history.plan()
    last = min(period_of(day, length).end, run.now.date())
    last = min(last, reader.source.last_day or last) if last == run.now.date() else last
    # Reviews may have been added to any window that is still pooled, so those are judged again.
    kept = [e.span for e in run.recorded(version, None) if e.span.end < last - LONGEST_POOL or e.span in history.lost]
    kept = [span for span in kept if span.end < period_of(day, length).start]
    checkpoint = run.ledger.checkpoint(kept[-1].start) if kept else Checkpoint()
    spans: list[Span] = [span for span in periods(first, last, length) if not kept or span.start > kept[-1].end]
    if not spans:
        raise InputError(f"The source has no row from the window of {day} yet.")
    past, policy = plan.past(reader, history.lost), replace(Policy(length), may_try_updates=False)
    for window in reader.apply(spans, partial(summarise, plan)):
        found, advice = evaluate(plan, checkpoint, [window], past, policy)
        checkpoint = found.checkpoint
    if alerts := [test for test in (*found.whole, *found.groups) if test.status == "alert"]:
        return Status("degraded", 0, " ".join(test.message for test in alerts[:3]), window)
    if advice.action == "keep":
        return Status("keep", 0, advice.reason, window)
    return Status("continue", min(BATCH, window.mature - window.labelled), advice.reason, window)
