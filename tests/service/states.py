"""Model states made by hand."""

from datetime import UTC, date, datetime

from detectors.core.finding import Finding
from monitor.alerts.incidents import ModelIncidents
from monitor.core.periods import period_of
from monitor.core.record import Recommendation
from monitor.core.state import ModelState, OpenAlert
from monitor.store import writing

NOW = datetime(2025, 3, 1, tzinfo=UTC)


def month(number):
    return period_of(date(2024, number, 1), "month")


def state(action, *, at=6, alerts=(), stopped=False, **changes):
    """The state after month `at`; `alerts` are kinds of finding."""
    window = month(at) if action else None
    findings = [Finding(kind=kind, subject="lab", status="alert", message="It moved.") for kind in alerts]
    values = {
        "model": "m",
        "version": 1,
        "owner": None,
        "recommendation": action and Recommendation(action=action, reason="For a reason."),
        "window": window,
        "since": window and window.start,
        "latest": window,
        "since_then": None,
        "measured": None,
        "alerts": [OpenAlert(finding=finding, since=month(at).start) for finding in findings],
        "source_stopped": stopped,
        "last_row": month(at).end,
        "notes": [],
    }
    return ModelState(**values | changes)


def follow(store, *states, settings="", moment=NOW):
    """Record each as the outcome of a run."""
    for current in states:
        with store.transaction() as connection:
            previous = writing.lock_model(connection, current.model)
            kept = ModelIncidents(connection, current.model, moment).follow_state(current, previous)
            writing.record_success(connection, kept, settings, moment)
