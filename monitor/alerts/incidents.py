"""Apply the rules to a model's incidents, and put their messages in the outbox."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from monitor.alerts import messages, rules
from monitor.alerts.messages import News
from monitor.alerts.rules import Grounds, stands
from monitor.config import Model
from monitor.core.errors import InputError, Outdated
from monitor.core.state import Decision, ModelState
from monitor.store import Store, incidents, outbox, writing
from monitor.store.incidents import Event, EventName, Incident, Kind

MAX_NAME, MAX_NOTE = 100, 2000


class ModelIncidents:
    """One model's open incidents, for one change within a transaction that has locked the model's row."""

    def __init__(self, connection: sa.Connection, model: str, moment: datetime) -> None:
        self.connection, self.model, self.moment = connection, model, moment
        self.open = {incident.kind: incident for incident in incidents.select(connection, model=model, open_only=True)}

    def follow_state(
        self, state: ModelState, previous: ModelState | None, *, restated: bool = False, audited: bool = True
    ) -> ModelState:
        """Bring the incidents into line with a state. Returns it, marked as awaiting if an incident is unanswered."""
        # An incident from a store of format 0001 has no grounds, but followed the previous state.
        of_model = self._grounds("model", rules.model_grounds(previous, None) if previous else None)
        of_source = self._grounds("source", rules.source_grounds(previous, None) if previous else None)
        if restated and state.action == "keep":  # The record that the incident rested on has been replaced.
            of_model = None
        state = rules.with_unanswered(state, of_model)
        of_model, of_source = rules.model_grounds(state, of_model), rules.source_grounds(state, of_source)
        decision = previous.decision if previous else None
        decision = decision if decision and stands(decision, state, self.moment.date()) else None
        state = state.model_copy(update={"decision": decision})
        if audited:
            self._resolve("audit")
        self._follow("model", rules.model_level(state), state, of_model, decision)
        self._follow(
            "source", rules.source_level(state, of_source), state, of_source, decision if state.retiring else None
        )
        return state

    def follow_failure(self, error: str) -> None:
        self._raise("audit", rules.FAILING, messages.about_failure(error), None)

    def retire(self) -> None:
        for incident in reversed(self.open.values()):
            self._close(incident, "retired", messages.RETIRED)

    def _grounds(self, kind: Kind, unrecorded: Grounds | None) -> Grounds | None:
        if (incident := self.open.get(kind)) is None:
            return None
        return Grounds.model_validate_json(incident.grounds) if incident.grounds else unrecorded

    def _follow(
        self, kind: Kind, level: str | None, state: ModelState, grounds: Grounds | None, decision: Decision | None
    ) -> None:
        if level is None:
            self._resolve(kind, state.coped_note if kind == "model" else None)
        elif decision is None:
            self._raise(kind, level, messages.about_state(level, state), grounds)
        elif incident := self.open.get(kind):
            self._close(incident, "decided", messages.about_decision(decision))

    def _raise(self, kind: Kind, level: str, news: News, grounds: Grounds | None) -> None:
        incident = self.open.get(kind)
        event = rules.transition([past.level for past in incident.events] if incident else [], level)
        values = {"level": level, "summary": news.what_happened, "grounds": grounds and grounds.model_dump_json()}
        if incident is None:
            number = incidents.insert(self.connection, model=self.model, kind=kind, opened_at=self.moment, **values)
        else:
            # Worse news needs a new acknowledgement; the old one stays among the events.
            renewed = {"acknowledged_by": None} if event == "escalated" else {}
            incidents.update(self.connection, number := incident.id, **values, **renewed)
        if event:
            self._record(number, event, level, news)

    def _resolve(self, kind: Kind, note: str | None = None) -> None:
        if incident := self.open.get(kind):
            withdrawn = bool((grounds := self._grounds(kind, None)) and grounds.interim)
            self._close(incident, "resolved", messages.about_ending(incident.level, note, withdrawn=withdrawn))

    def _close(self, incident: Incident, event: EventName, news: News) -> None:
        incidents.update(self.connection, incident.id, resolved_at=self.moment)
        self._record(incident.id, event, incident.level, news)

    def _record(self, number: int, event: EventName, level: str, news: News) -> None:
        entry = Event(at=self.moment, event=event, level=level, by=None, note=news.what_happened)
        incidents.add_event(self.connection, number, entry)
        if event != "changed":
            outbox.add(self.connection, number, messages.message(self.model, number, event, level, news), self.moment)


def signed(what: str, user: str, note: str) -> tuple[str, str]:
    user, note = user.strip(), note.strip()
    if not 0 < len(user) <= MAX_NAME or not 0 < len(note) <= MAX_NOTE or "\0" in user + note:
        raise InputError(f"{what} needs a name (up to {MAX_NAME} characters) and a note (up to {MAX_NOTE}).")
    return user, note


def acknowledge(
    store: Store, number: int, user: str, note: str, moment: datetime, seen: int | None = None
) -> Incident | None:
    """Record who has taken an incident on. None if there is none such. `seen` is the escalations that they knew of."""
    user, note = signed("An acknowledgement", user, note)
    with store.transaction() as connection:
        if (level := incidents.update(connection, number, acknowledged_by=user)) is None:
            return None
        (incident,) = incidents.select(connection, number=number)
        if incident.resolved_at:
            raise Outdated(f"Incident {number} has ended, so there is nothing to acknowledge.")
        if seen is not None and seen != incident.escalations:
            raise Outdated(f"Incident {number} has escalated since this was opened. Look again, then acknowledge it.")
        incidents.add_event(connection, number, Event(at=moment, event="acknowledged", level=level, by=user, note=note))
        return incidents.select(connection, number=number)[0]


# What happens when a run fails, and when to try again.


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
