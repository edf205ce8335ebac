"""Bring a model's audits up to date, computing only those that have changed."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

from monitor import __version__
from monitor.audit.auditor import Auditor, Progress
from monitor.audit.checkpoint import Checkpoint
from monitor.audit.flow import Volume
from monitor.audit.history import History
from monitor.audit.ledger import Computed, Ledger, MemoryLedger
from monitor.audit.state import ModelState, current_state
from monitor.audit.summary import ReferenceSummary, read_reference
from monitor.config import Model, ModelSpec
from monitor.errors import InputError
from monitor.periods import DAY, Span, period_of, periods
from monitor.record import Audit


@dataclass(frozen=True)
class Result:
    audits: list[Audit]
    state: ModelState


def quiet(message: str) -> None:
    pass


def moment_of(model: Model, as_of: datetime | None) -> datetime:
    if as_of is None:
        return datetime.now(UTC)
    moment = as_of.replace(tzinfo=ZoneInfo(model.versions[0].timezone))
    if moment > datetime.now(UTC):
        raise InputError("--as-of is in the future, where labels would count as mature before they are.")
    return moment


def closed_windows(spec: ModelSpec, now: datetime, until: date | None) -> list[Span]:
    """`until` is the day on which the next version took over."""
    today = now.date()
    last = until if until and until <= today else period_of(today, spec.window).start
    return list(periods(spec.first_audited_day, last - DAY, spec.window))


def _chain(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def audit_windows(
    name: str, history: History, windows: list[Span], ledger: Ledger, progress: Progress = quiet
) -> Iterator[Audit]:
    spec, known = history.spec, ledger.fingerprints()
    stamps = [history.stamp(span) for span in (spec.reference, spec.training) if span]
    fingerprint = _chain(__version__, spec.digest, spec.number, history.scorer.digest, stamps)
    auditor, previous = None, None
    for span in windows:
        fingerprint = _chain(fingerprint, history.stamp(span))
        if auditor is None and known.get(span.start) == fingerprint:
            previous = span
            yield ledger.audit(span.start)
            continue
        if auditor is None:
            progress("reference")
            checkpoint = ledger.checkpoint(previous.start) if previous else Checkpoint()
            auditor = Auditor(name, history, checkpoint, progress)
        progress(str(span))
        audit = auditor.audit(auditor.reference.summarise(history.read(span)))
        yield ledger.save(Computed(audit, fingerprint, auditor.checkpoint.snapshot()))


def _has_stopped(history: History, silent: list[Span]) -> bool:
    # A nightly export lands some hours after midnight.
    overdue = [span for span in silent if span.closes + DAY <= history.now]
    return bool(overdue) and Volume(history.spec, read_reference(history).rows).has_stopped(overdue)


def audit_model(
    model: Model,
    moment: datetime,
    ledger: Ledger | None = None,
    progress: Progress = quiet,
    open_history: Callable[[ModelSpec, datetime], History] = History,
) -> Result:
    ledger, now = ledger or MemoryLedger(), model.versions[0].local(moment)
    versions = [spec for spec in model.versions if spec.since is None or spec.since <= now.date()]
    audits: list[Audit] = []
    notes: set[str] = set()
    for spec, successor in zip(versions, [*versions[1:], None], strict=True):
        progress("reading")
        history = open_history(spec, now)
        closed = closed_windows(spec, now, successor.since if successor else None)
        last_row = history.source.last_time(now)
        windows = [span for span in closed if last_row and span.opens <= last_row]
        if not windows and spec.reference.closes + spec.label_delay <= now:
            ReferenceSummary(history)  # A mistake in the reference should not wait for the first window to close.
        audits += audit_windows(model.name, history, windows, ledger, progress)
        notes |= history.source.notes
    stopped = _has_stopped(history, closed[len(windows) :])
    last_day = last_row.date() if last_row else None
    return Result(audits, current_state(model.name, spec, audits, last_day, stopped=stopped, notes=sorted(notes)))
