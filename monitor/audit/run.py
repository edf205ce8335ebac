"""Bring a model's audits up to date, computing only those that have changed."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import partial
from itertools import islice
from zoneinfo import ZoneInfo

from monitor.audit.auditor import Auditor, Progress
from monitor.audit.checkpoint import Checkpoint
from monitor.audit.flow import Volume
from monitor.audit.ledger import Computed, Ledger, MemoryLedger
from monitor.audit.state import current_state
from monitor.audit.summary import summarise_reference
from monitor.config import Model, Version
from monitor.core.errors import InputError
from monitor.core.periods import DAY, Span, period_of, periods
from monitor.core.record import Audit
from monitor.core.state import ModelState
from monitor.core.version import __version__
from monitor.prepare.history import Checksums, History


@dataclass(frozen=True)
class Result:
    audits: list[Audit]
    state: ModelState


def quiet(message: str) -> None:
    pass


def moment_of(model: Model, as_of: datetime | None) -> datetime:
    if as_of is None:
        return datetime.now(UTC)
    moment = as_of.replace(tzinfo=ZoneInfo(model.schedule.timezone))
    if moment > datetime.now(UTC):
        raise InputError("--as-of is in the future, where labels would count as mature before they are.")
    return moment


def closed_windows(spec: Version, now: datetime, until: date | None) -> list[Span]:
    """`until` is the day on which the next version took over."""
    today = now.date()
    last = until if until and until <= today else period_of(today, spec.periods.window).start
    return list(periods(spec.periods.first_audited_day, last - DAY, spec.periods.window))


def windows_with_rows(history: History, until: date | None = None) -> list[Span]:
    """The closed windows up to the last row."""
    last = history.source.last_day
    return [span for span in closed_windows(history.spec, history.now, until) if last and span.start <= last]


def _chain(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _fingerprints(history: History, windows: list[Span], checksums: Checksums) -> Iterator[str]:
    """Each covers all that its window's audit depends on. They are made lazily, since one may need a read."""
    spec = history.spec
    stamps = [history.stamp(span, checksums) for span in (spec.periods.reference, spec.periods.training) if span]
    fingerprint = _chain(__version__, spec.digest, spec.number, history.scorer.digest, stamps)
    for span in windows:
        yield (fingerprint := _chain(fingerprint, history.stamp(span, checksums)))


def audit_windows(
    name: str, history: History, windows: list[Span], ledger: Ledger, progress: Progress = quiet
) -> Iterator[Audit]:
    known, standing = ledger.fingerprints(), 0
    fingerprints = _fingerprints(history, windows, ledger.checksums)
    for span in windows:
        if span.start not in known or known[span.start] != next(fingerprints):
            break
        standing += 1
        yield ledger.audit(span.start)
    if standing == len(windows):
        return
    progress("reference")
    checkpoint = ledger.checkpoint(windows[standing - 1].start) if standing else Checkpoint()
    auditor = Auditor(name, history, checkpoint, progress)
    fingerprints = islice(_fingerprints(history, windows, ledger.checksums), standing, None)
    for audit, fingerprint in zip(auditor.audits(windows[standing:]), fingerprints, strict=True):
        yield ledger.save(Computed(audit, fingerprint, auditor.checkpoint.snapshot()))


def _has_stopped(histories: list[History], last_row: date | None) -> bool:
    """Going by the latest reference that has rows."""
    history = next(
        (own for own in reversed(histories) if last_row and own.spec.periods.reference.start <= last_row), None
    )
    if history is None or last_row is None:
        return False
    length, today = history.spec.periods.window, history.now.date()
    silent = periods(period_of(last_row, length).end + DAY, period_of(today, length).start - DAY, length)
    # A nightly export lands some hours after midnight.
    overdue = [span for span in silent if span.closes + DAY <= history.now]
    if not overdue:
        return False
    (volume,) = history.apply([history.spec.periods.reference], partial(Volume, history.spec))
    return volume.has_stopped(overdue)


def audit_model(
    model: Model,
    moment: datetime,
    ledger: Ledger | None = None,
    progress: Progress = quiet,
    open_history: Callable[[Version, datetime], History] = History,
) -> Result:
    ledger, now = ledger or MemoryLedger(), model.schedule.local(moment)
    audits: list[Audit] = []
    histories: list[History] = []
    for spec, until in model.in_use(now.date()):
        progress("reading")
        histories.append(history := open_history(spec, now))
        windows, last_row = windows_with_rows(history, until), history.source.last_day
        if not windows and spec.periods.reference.closes + spec.outcome.label_delay <= now:
            summarise_reference(history)  # A mistake in the reference should not wait for the first window to close.
        audits += audit_windows(model.name, history, windows, ledger, progress)
    notes = {note for own in histories for note in own.source.notes}
    stopped = _has_stopped(histories, last_row)
    return Result(
        audits,
        current_state(model.name, model.schedule.owner, spec, audits, last_row, stopped=stopped, notes=sorted(notes)),
    )
