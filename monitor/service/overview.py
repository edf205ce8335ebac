"""Every model's state and schedule, read from the store and parsed only when it has changed."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time
from typing import Literal
from zoneinfo import ZoneInfo

from monitor.alerts.incidents import back_off, unless_future
from monitor.config import Config, Model
from monitor.core.cron import next_fire
from monitor.core.periods import DAY, period_of
from monitor.core.record import Record
from monitor.core.state import ModelState
from monitor.store import Store, reading
from monitor.store.reading import Runs

# When audits and interim checks are due. That follows from the store, so time spent down is never lost.


def _next_milestone(model: Model, after: datetime, last_row: date | None) -> datetime:
    """The next time that a window closes or matures."""
    now = model.schedule.local(after)
    length, today = model.schedule.window, now.date()
    moments = [period_of(today, length).closes]
    for spec in model.versions:
        moments.append(period_of((now - spec.outcome.label_delay).date(), length).closes + spec.outcome.label_delay)
        if spec.periods.since:
            moments += [
                datetime.combine(spec.periods.since, datetime.min.time()) + wait
                for wait in (0 * DAY, spec.outcome.label_delay)
            ]
    # Exports land late. Audit again on the next day, and on every day while the last window's rows are incomplete.
    closed = period_of(today, length).opens
    matured = period_of((now - model.version_on(today).outcome.label_delay).date(), length).opens
    just_passed = now - closed < DAY or now - model.version_on(today).outcome.label_delay - matured < DAY
    if just_passed or last_row is None or last_row < closed.date():
        moments.append(now + DAY)
    soonest = min(moment for moment in moments if moment > now)
    return soonest.replace(tzinfo=ZoneInfo(model.schedule.timezone), fold=1).astimezone(UTC)


def credible(runs: Runs, now: datetime) -> Runs:
    """The runs without their times that lie in the future, which would put the next audit off until then."""
    times = ("last_success", "last_look", "last_failure", "requested_at")
    return runs.model_copy(update={name: unless_future(getattr(runs, name), now) for name in times})


def next_due(config: Config, model: Model, runs: Runs, last_row: date | None) -> datetime | None:
    """None means now: no run with these settings is known."""
    last_run = runs.last_failure if runs.failures_in_a_row else runs.last_success
    if last_run is None or runs.settings != model.digest:
        return None
    if runs.requested_at and runs.requested_at > last_run:
        return runs.requested_at
    if runs.failures_in_a_row:
        return last_run + back_off(config.service.retry_after, runs.failures_in_a_row)
    schedule = model.schedule
    return (
        next_fire(schedule.schedule, schedule.timezone, last_run)
        if schedule.schedule
        else _next_milestone(model, last_run, last_row)
    )


def next_interim_check(model: Model, runs: Runs) -> datetime | None:
    """None if there are no interim checks, or while an audit is failing: its retries take their place."""
    every, last = model.schedule.interim, runs.last_look or runs.last_success
    return last + every if every and last and not runs.failures_in_a_row else None


Due = Literal["audit", "look"]


class ModelStatus(Record):
    name: str
    owner: str | None
    state: ModelState | None
    """None until an audit has succeeded."""
    runs: Runs
    next_audit: datetime | None
    """None for a retired model."""
    next_interim_check: datetime | None = None
    """Between audits. None if there are no interim checks."""
    retired: bool = False
    """It has left the configuration. Its state is the last that it had, and says nothing about today."""

    @property
    def retired_on(self) -> date | None:
        return self.runs.retired_at.date() if self.retired and self.runs.retired_at else None

    @property
    def error(self) -> str | None:
        """Why its audit is failing, if it is."""
        return (self.runs.last_error or "The cause is not known.") if self.runs.failures_in_a_row else None

    @property
    def request(self) -> str | None:
        """What has become of the last audit that was asked for, until another run follows it."""
        runs, asked = self.runs, self.runs.requested_at
        if asked is None:
            return None
        if not any(ended and ended >= asked for ended in (runs.last_success, runs.last_failure)):
            return "running" if runs.attempt else "queued"
        if runs.failures_in_a_row:
            return "failed"
        return "done" if runs.last_look == runs.last_success else None

    @property
    def next_run(self) -> datetime | None:
        """The time of the next audit or interim check, whichever is sooner."""
        return min(filter(None, [self.next_audit, self.next_interim_check]), default=None)

    def due(self, now: datetime) -> Due | None:
        if self.next_audit is not None and self.next_audit <= now:
            return "audit"
        return "look" if self.next_interim_check is not None and self.next_interim_check <= now else None


class Overview:
    def __init__(self, config: Config, store: Store, clock: Callable[[], datetime] = lambda: datetime.now(UTC)) -> None:
        self.config, self.store, self.clock = config, store, clock
        self._started = clock()
        self._known: dict[str, tuple[object, ModelStatus]] = {}

    def _status(self, name: str, stored: Runs) -> ModelStatus:
        now = self.clock()
        self._started = min(self._started, now)  # The clock may have gone back.
        runs = credible(stored, now)
        key = stored, runs, self._started
        if name not in self._known or self._known[name][0] != key:
            state = reading.state(self.store, name)
            if model := self.config.models.get(name):
                owner = model.schedule.owner
                due = next_due(self.config, model, runs, state.last_row if state else None) or self._started
                if state and state.decided_until:  # Its end must take effect.
                    due = min(due, datetime.combine(state.decided_until, time(), UTC))
                if state and state.filled_by and runs.last_success and not runs.failures_in_a_row:
                    filled = datetime.combine(state.filled_by, time(), ZoneInfo(model.schedule.timezone))
                    due = min(due, max(filled.astimezone(UTC), runs.last_success + DAY))
            else:
                owner, due = state.owner if state else None, None
            status = ModelStatus(
                name=name,
                owner=owner,
                state=state,
                runs=runs,
                next_audit=due,
                next_interim_check=model and next_interim_check(model, runs),
                retired=not model,
            )
            self._known[name] = key, status
        return self._known[name][1]

    def _names(self, runs: dict[str, Runs]) -> list[str]:
        retired = sorted(name for name, stored in runs.items() if stored.retired_at and name not in self.config.models)
        return [*self.config.models, *retired]

    def live(self) -> list[ModelStatus]:
        """The models in the configuration."""
        runs = reading.runs(self.store)
        return [self._status(name, runs.get(name) or Runs()) for name in self.config.models]

    def all(self) -> list[ModelStatus]:
        """The models in the configuration, and then the retired ones."""
        runs = reading.runs(self.store)
        return [self._status(name, runs.get(name) or Runs()) for name in self._names(runs)]

    def one(self, name: str) -> ModelStatus | None:
        runs = reading.runs(self.store)
        return self._status(name, runs.get(name) or Runs()) if name in self._names(runs) else None
