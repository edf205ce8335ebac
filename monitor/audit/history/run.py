"""Bring a model's record up to date, version by version, and derive its current state."""

import hashlib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

from monitor.audit.decide.evaluation import Progress, quiet
from monitor.audit.evidence.pools import Past
from monitor.audit.history.interim import InterimCheck, first_unsettled
from monitor.audit.history.ledger import Entry, Ledger, StoredReference
from monitor.audit.history.probing import Prober
from monitor.audit.history.state import current_state, with_interim
from monitor.audit.history.versions import Run, VersionHistory, VersionRecord
from monitor.audit.reference.plan import Plan
from monitor.audit.reference.validation import local_validation
from monitor.config import Model, Version
from monitor.core.errors import InputError
from monitor.core.periods import DAY, Span, period_of
from monitor.core.record import Audit
from monitor.core.state import ModelState
from monitor.prepare.reader import Reader, Supplied, files_fingerprint
from monitor.tasks import task_of

__all__ = ["Progress", "Result", "audit_model", "check_between_audits", "moment_of", "quiet", "refuse_far_references"]

# A version is not watched until its reference has ended. One of a year, after a start that is planned, fits in this.
_FURTHEST_AHEAD = timedelta(days=731)
_COURSE = 24
# Beyond its delay, a window waits this long for the delivery that fills it: until the next, if they are monthly.
_LONGEST_WAIT = timedelta(days=31)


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
    return entries[-1].basis.complete


def _replaced(run: Run, version: Version, until: date, filled: date) -> VersionRecord:
    """The record of a version that is no longer in use. Nothing that became of its file or columns fails the run."""
    entries = run.recorded(version, until)
    if _is_final(entries, until) and not run.restate:
        return VersionRecord([entry.audit for entry in entries])
    try:
        return VersionHistory(run, version, until).update(filled)
    except InputError as error:
        note = f"Version {version.number} cannot be read any more, and its audits remain as they are: {error}"
        return VersionRecord([entry.audit for entry in run.recorded(version, until)], notes={note})


def _clock(model: Model, moment: datetime, previous: ModelState | None) -> datetime:
    now = model.schedule.local(moment)
    if previous and previous.last_row and now.date() < previous.last_row:
        # Rows of a later day have been seen, so this clock is wrong. The record does not go back with it.
        return previous.as_of or datetime.combine(previous.last_row + DAY, datetime.min.time())
    return now


def _note_filling(run: Run, model: Model, reader: Reader, *, learns: bool = True) -> None:
    """Note a delivery and how it has filled the newest days. A run without a store has nothing to learn from."""
    filling, today = run.ledger.between.filling, run.now.date()
    if learns and model.schedule.row_delay is None:
        filling = filling.counting(reader, today)
    run.ledger.between = run.ledger.between.model_copy(
        update={"filling": filling.seeing(reader.source.last_day, today)}
    )


def _delay(run: Run, model: Model) -> timedelta:
    """The time until a day's rows are complete, in whole days."""
    given = model.schedule.row_delay
    return DAY * (run.ledger.between.filling.delay if given is None else math.ceil(given / DAY))


def _filled(run: Run, model: Model) -> date:
    """The last day whose rows are complete. Days fill with deliveries; once those have stopped, time alone counts."""
    filling, state, today, delay = run.ledger.between.filling, run.ledger.state, run.now.date(), _delay(run, model)
    stopped = state and state.last_row == filling.newest and today > (state.stops_after or date.max)
    known = model.schedule.row_delay is not None or filling.delays
    filled = min(filling.delivered or today, today) if delay and known and not stopped else today
    filled -= delay + DAY
    return today - DAY if filled >= (filling.newest or date.max) else filled


def _auditable(run: Run, model: Model) -> date:
    """The last day on which a window may end, to be audited now."""
    return max(_filled(run, model), run.now.date() - DAY - _delay(run, model) - _LONGEST_WAIT)


def _filled_by(run: Run, model: Model, audits: Sequence[Audit]) -> date | None:
    """The day on which the first window that waits for its rows should have them."""
    first = max(_auditable(run, model), audits[-1].window.end if audits else date.min) + DAY
    end = period_of(first, model.schedule.window).end
    end = min([end, *(until - DAY for _, until in model.in_use(run.now.date()) if until and until > first)])
    waits = model.versions[0].periods.first_audited_day <= end < run.now.date() and _delay(run, model)
    return end + DAY + _delay(run, model) if waits else None


def _stops_after(run: Run, model: Model, last_row: date | None) -> date | None:
    """Note a delivery, if there has been one, and say until when the next may take."""
    between, versions = run.ledger.between, [version for version, _ in model.in_use(run.now.date())]
    rhythm = between.rhythm.seeing(last_row, run.now.date())
    run.ledger.between = between.model_copy(update={"rhythm": rhythm})
    stored = next(filter(None, (run.ledger.reference(candidate.number) for candidate in reversed(versions))), None)
    return last_row and rhythm.stops_after(last_row, model.schedule, stored.reference.flow.volume if stored else None)


def _fingerprint(run: Run, model: Model, of_rows: str | None, last_row: date | None) -> str | None:
    """A hash of what an interim check depends on: rows, settings, and how far days have ended and labels matured."""
    today = run.now.date()
    outcome = model.version_on(today).outcome
    days = _filled(run, model) + DAY, outcome.known_by(run.now).date()
    parts = of_rows, model.digest, [min(day, (last_row or date.min) + DAY + outcome.followed_for) for day in days]
    return of_rows and hashlib.sha256(repr(parts).encode()).hexdigest()


def _check(
    run: Run, model: Model, stored: StoredReference, reader: Reader, lost: Collection[Span], past: Past | None = None
) -> None:
    version, between = reader.preparation.version, run.ledger.between
    earlier = (
        between.interim if between.interim and between.interim.version == version.number and not run.restate else None
    )
    plan = Plan(model.name, version, stored.reference, reader.preparation.scorer)
    reader = reader.but(codebook=stored.codebook)
    past = past or plan.past(reader, lost, run.sound(version))
    checked = InterimCheck(run, plan, reader, lost, earlier, past, _filled(run, model)).take()
    run.ledger.between = between.model_copy(update={"interim": checked})


def _result(run: Run, model: Model, audits: list[Audit], state: ModelState, fingerprint: str | None) -> Result:
    run.ledger.between = between = run.ledger.between.model_copy(update={"audited": state, "source": fingerprint})
    if (
        model.schedule.row_delay is None
        and _delay(run, model)
        and (filled := _filled(run, model)) < (state.last_row or date.min)
    ):
        note = f"The rows after {filled} seem to be still filling, and are not judged yet. If not, set row_delay."
        state = state.model_copy(update={"notes": [*state.notes, note]})
    current = between.interim and between.interim.version == state.version
    return Result(audits, with_interim(state, between.interim.interim if between.interim and current else None))


def _lost(run: Run, version: Version, state: ModelState) -> set[Span]:
    spans = [version.periods.reference, *(entry.span for entry in run.recorded(version, None))]
    return {*state.vanished, *(span for span in spans if span.start < (state.aged_out_before or date.min))}


def _unsettled(run: Run, version: Version, state: ModelState) -> Span:
    """The days whose rows an interim check watches for changes. They reach back to the newest row."""
    start = first_unsettled(run, version, _lost(run, version, state))
    return Span(start=min(start, state.last_row or date.max), end=date.max - DAY)


def check_between_audits(model: Model, moment: datetime, ledger: Ledger, progress: Progress = quiet) -> Result | None:
    """Check what is new, and audit no window. None if only an audit will do: the model or its reference is new."""
    previous = ledger.state
    run = Run(model.name, ledger, _clock(model, moment, previous), progress=progress)
    version = model.version_on(run.now.date())
    stored = ledger.reference(version.number)
    if previous is None or previous.version != version.number or stored is None:
        return None
    last_row, of_files = previous.last_row, files_fingerprint(version)
    if (fingerprint := _fingerprint(run, model, of_files, last_row)) is None or fingerprint != ledger.between.source:
        unsettled = _unsettled(run, version, previous)
        since = min([unsettled.start, *(probe.span.start for probe in stored.probes[:1])])
        reader = Reader.open(version, task_of(version), run.now, stored.codebook, since=since)
        if reader.preparation.scorer.served_digest != (stored.served or stored.model):
            return None
        last_row = max(filter(None, [last_row, reader.source.last_day]), default=None)
        of_rows = of_files or reader.fingerprint(unsettled)
        fingerprint = None if reader.source.has_later else _fingerprint(run, model, of_rows, last_row)
        if fingerprint is None or fingerprint != ledger.between.source:
            if Prober(reader).finds_change(stored):
                return None
            _note_filling(run, model, reader)
            _check(run, model, stored, reader, _lost(run, version, previous))
            fingerprint = fingerprint and _fingerprint(run, model, of_rows, last_row)
    stops_after = _stops_after(run, model, last_row)
    stopped = (previous.source_stopped and last_row == previous.last_row) or run.now.date() > (stops_after or date.max)
    seen = {"last_row": last_row, "source_stopped": stopped, "stops_after": stops_after}
    state = previous.model_copy(update=seen | {"as_of": max(run.now, previous.as_of or run.now)})
    return _result(run, model, [entry.audit for _, entry in sorted(ledger.entries.items())], state, fingerprint)


def audit_model(
    model: Model,
    moment: datetime,
    ledger: Ledger | None = None,
    progress: Progress = quiet,
    *,
    restate: bool = False,
    supplied: Supplied | None = None,
) -> Result:
    learns, ledger = ledger is not None, ledger or Ledger()
    previous = None if restate else ledger.state
    now = _clock(model, moment, previous)
    refuse_far_references(model, max(now.date(), datetime.now(UTC).date()))
    run, (*replaced, (version, _)) = Run(model.name, ledger, now, restate, supplied, progress), model.in_use(now.date())
    progress("reading")
    filled = now.date() - DAY - _delay(run, model)
    records = [_replaced(run, earlier, until, filled) for earlier, until in replaced if until]
    of_files = None if supplied else files_fingerprint(version)
    history = VersionHistory(run, version)
    _note_filling(run, model, history.reader, learns=learns)
    records.append(history.update(_auditable(run, model)))
    audits = [audit for record in records for audit in record.audits]
    ledger.entries = {audit.window.start: ledger.entries[audit.window.start] for audit in audits}
    record = replace(records[-1], audits=audits, notes={note for record in records for note in record.notes})
    stops_after = _stops_after(run, model, record.last_row)
    stopped = now.date() > (stops_after or date.max)
    state = current_state(model.name, model.schedule.owner, version, record, now, stopped=stopped, previous=previous)
    stored = ledger.reference(version.number)
    scorer = history.reader.preparation.scorer
    local = local_validation(Plan(model.name, version, stored.reference, scorer)) if stored else None
    trial = local.limits if local and not state.latest else []
    course = [audit.metrics[audit.key_metrics[0]].value for audit in audits[-_COURSE:]]
    due = {"stops_after": stops_after, "filled_by": _filled_by(run, model, audits)}
    state = state.model_copy(update=due | {"validation": trial, "local_validation": local, "course": course})
    ledger.between = ledger.between.model_copy(
        update={"audited": state} | ({} if model.schedule.interim else {"interim": None})
    )
    if model.schedule.interim and stored:
        _check(run, model, stored, history.reader, history.lost, history.past)
    of_rows = of_files or history.reader.fingerprint(_unsettled(run, version, state))
    fingerprint = None if history.reader.source.has_later else _fingerprint(run, model, of_rows, record.last_row)
    return _result(run, model, audits, state, fingerprint)
