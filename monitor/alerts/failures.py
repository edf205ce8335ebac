"""What happens when a run fails, and when to try again."""

from datetime import datetime, timedelta

from monitor.alerts.incidents import ModelIncidents
from monitor.config import Model
from monitor.store import Store, writing

# One failure may be a passing network fault. It is retried and shown, but only the next one alerts.
_FAILURES_TO_ALERT = 2
# At most this many doublings: with the default first wait of a minute, about an hour.
_MAX_DOUBLINGS = 6
# The clocks of replicas may differ by this much.
_CLOCK_SKEW = timedelta(seconds=5)

CUT_SHORT = "The audit left no result: the service was killed during it, or lost its store. Did it run out of memory?"


def timed_out(limit: timedelta) -> str:
    return f"The audit was stopped after {limit} (service.audit_timeout). Is its source answering?"


def unless_future(moment: datetime | None, now: datetime) -> datetime | None:
    """A stored time, or None if it is in the future: a clock was wrong then or is now, so it says nothing."""
    return moment if moment and moment <= now + _CLOCK_SKEW else None


def back_off(first_wait: timedelta, failures: int) -> timedelta:
    return first_wait * (1 << min(failures - 1, _MAX_DOUBLINGS)) if failures else timedelta(0)


def report_failure(store: Store, model: Model, error: str, moment: datetime) -> None:
    with store.transaction() as connection:
        if writing.record_failure(connection, model.name, model.digest, error, moment) >= _FAILURES_TO_ALERT:
            ModelIncidents(connection, model.name, moment).follow_failure(error)
