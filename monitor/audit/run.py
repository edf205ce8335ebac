"""Bring a model's record up to date, version by version, and derive its current state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from monitor.audit.history import Run, Standing, VersionHistory
from monitor.audit.ledger import Entry, Ledger
from monitor.audit.state import current_state
from monitor.audit.step import quiet
from monitor.audit.studies import Progress
from monitor.config import Model, Version
from monitor.core.errors import InputError
from monitor.core.periods import DAY, period_of, periods
from monitor.core.record import Audit
from monitor.core.state import ModelState
from monitor.prepare.reader import Supplied

__all__ = ["Progress", "Result", "audit_model", "moment_of", "quiet", "refuse_far_references"]

# A version is not watched until its reference has ended. One of a year, after a start that is planned, fits in this.
_FURTHEST_AHEAD = timedelta(days=731)
# Until a reference shows the source's own rhythm.
_LONGEST_SILENCE = 31


@dataclass(frozen=True)
class Result:
    audits: list[Audit]
    state: ModelState


def moment_of(model: Model, as_of: datetime | None) -> datetime:
    if as_of is None:
        return datetime.now(UTC)
    moment = as_of.replace(tzinfo=ZoneInfo(model.schedule.timezone))
    if moment > datetime.now(UTC):
        raise InputError("--as-of is in the future, where labels would count as mature before they are.")
    return moment


def refuse_far_references(model: Model, today: date) -> None:
    """Refuse a date so far ahead that it must be mistyped: the model would go unwatched until then."""
    for version in model.versions:
        for key, day in (("since", version.periods.since), ("reference", version.periods.reference.end)):
            if day and day - today > _FURTHEST_AHEAD:
                raise InputError(
                    f"The {key} of version {version.number} reaches to {day}, more than two years from now, and "
                    "nothing would be audited until then. Check the year."
                )


def _is_final(entries: Sequence[Entry], until: date) -> bool:
    """Whether a replaced version has been audited to its last day, on mature labels."""
    if not entries or entries[-1].span.end + DAY != until:
        return False
    last = entries[-1]
    return last.basis.complete if last.basis else last.audit.mature == last.audit.rows


def _replaced(run: Run, version: Version, until: date) -> Standing:
    """The record of a version that is no longer in use. Nothing that became of its file or columns fails the run."""
    entries = run.recorded(version, until)
    if _is_final(entries, until) and not run.restate:
        return Standing([entry.audit for entry in entries])
    try:
        return VersionHistory(run, version, until).update()
    except InputError as error:
        note = f"Version {version.number} cannot be read any more, and its audits stand as they are: {error}"
        return Standing([entry.audit for entry in run.recorded(version, until)], notes={note})


def _has_stopped(run: Run, versions: Sequence[Version], last_row: date | None) -> bool:
    """Whether the source has been silent for longer than the latest fitted reference explains."""
    if last_row is None:
        return False
    length, today = versions[0].periods.window, run.now.date()
    silent = periods(period_of(last_row, length).end + DAY, period_of(today, length).start - DAY, length)
    # A nightly export lands some hours after midnight.
    if not (overdue := [span for span in silent if span.closes + DAY <= run.now]):
        return False
    if stored := next(filter(None, (run.ledger.reference(own.number) for own in reversed(versions))), None):
        return stored.reference.flow.volume.has_stopped(overdue)
    return sum(span.days for span in overdue) >= _LONGEST_SILENCE


def audit_model(
    model: Model,
    moment: datetime,
    ledger: Ledger | None = None,
    progress: Progress = quiet,
    *,
    restate: bool = False,
    supplied: Supplied | None = None,
) -> Result:
    ledger, now = ledger or Ledger(), model.schedule.local(moment)
    previous = None if restate else ledger.state
    if previous and previous.last_row and now.date() < previous.last_row:
        # Rows of a later day have been seen, so this clock is wrong. The record does not go back with it.
        now = previous.as_of or datetime.combine(previous.last_row + DAY, datetime.min.time())
    refuse_far_references(model, max(now.date(), datetime.now(UTC).date()))
    run, in_use = Run(model.name, ledger, now, restate, supplied, progress), model.in_use(now.date())
    records = []
    for version, until in in_use:
        progress("reading")
        records.append(_replaced(run, version, until) if until else VersionHistory(run, version).update())
    audits = [audit for record in records for audit in record.audits]
    ledger.entries = {audit.window.start: ledger.entries[audit.window.start] for audit in audits}
    record = replace(records[-1], audits=audits, notes={note for record in records for note in record.notes})
    versions = [version for version, _ in in_use]
    stopped = _has_stopped(run, versions, record.last_row)
    ledger.state = current_state(
        model.name, model.schedule.owner, versions[-1].number, record, now, stopped=stopped, previous=previous
    )
    return Result(audits, ledger.state)
