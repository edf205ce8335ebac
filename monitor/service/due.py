"""When audits and interim checks are due. That follows from the store, so time spent down is never lost."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

from monitor.alerts.failures import back_off, unless_future
from monitor.config import Config, Model
from monitor.core.cron import next_fire
from monitor.core.periods import DAY, period_of
from monitor.store.reading import Runs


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


def next_look(model: Model, runs: Runs) -> datetime | None:
    """None if there are no interim checks, or while an audit is failing: its retries take their place."""
    every, last = model.schedule.interim, runs.last_look or runs.last_success
    return last + every if every and last and not runs.failures_in_a_row else None
