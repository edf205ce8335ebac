"""Apply the rules to a model's incidents, and put their messages in the outbox."""

import re
from datetime import datetime, timedelta

import sqlalchemy as sa

from monitor.alerts import cover, messages, rules
from monitor.alerts.messages import News
from monitor.alerts.rules import Grounds
from monitor.config import Model
from monitor.core.errors import InputError, Outdated
from monitor.core.state import Decision, ModelState, Standing
from monitor.store import Store, decisions, incidents, outbox, writing
from monitor.store.incidents import Event, EventName, Incident, Kind

MAX_NAME, MAX_NOTE = 100, 2000
# Control characters, those that reverse the direction of what follows, and lone surrogates.
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class ModelIncidents:
    """One model's open incidents and decisions in force, for one change in a transaction that has locked its row."""

    def __init__(self, connection: sa.Connection, model: str, moment: datetime) -> None:
        self.connection, self.model, self.moment = connection, model, moment
        self.open = {incident.kind: incident for incident in incidents.select(connection, model=model, open_only=True)}
        self.decisions = decisions.select(connection, model, in_force=True)

    def follow_state(
        self, state: ModelState, previous: ModelState | None, *, restated: bool = False, audited: bool = True
    ) -> ModelState:
        """Bring the decisions and the incidents into line with a state. Returns it as they leave it."""
        # An incident from a store of format 0001 has no grounds, but followed the previous state.
        of_model = self._grounds("model", rules.model_grounds(previous, None) if previous else None)
        of_source = self._grounds("source", rules.source_grounds(previous, None) if previous else None)
        if restated and state.action == "keep":  # The record that the incident rested on has been replaced.
            of_model = None
        state = rules.with_unanswered(state, of_model)
        for decision in list(self.decisions):
            if isinstance(standing := cover.after(decision, state, self.moment.date()), str):
                self.end_decision(decision, standing)
            elif standing != decision.standing:
                self.revise_decision(decision, standing)
        state = state.model_copy(update={"last_decision": previous.last_decision if previous else None})
        state = cover.under(self.decisions, state)
        if audited and (incident := self.open.get("audit")):
            self._close(incident, "resolved", messages.about_ending(incident.level))
        self._follow_model(state, of_model, restated=restated)
        self._follow_source(state, rules.source_grounds(state, of_source))
        return state

    def follow_failure(self, error: str) -> None:
        self._raise("audit", rules.FAILING, self._event("audit", rules.FAILING), messages.about_failure(error), None)

    def retire(self) -> None:
        for incident in reversed(self.open.values()):
            self._close(incident, "retired", messages.RETIRED)
        for decision in list(self.decisions):
            self.end_decision(decision, "The model left the configuration.")

    def end_decision(self, decision: Decision, why: str) -> None:
        decisions.end(self.connection, decision, why, self.moment)
        self.decisions.remove(decision)

    def revise_decision(self, decision: Decision, standing: Standing) -> None:
        decisions.revise(self.connection, decision, standing)
        self.decisions[self.decisions.index(decision)] = decision.model_copy(update={"standing": standing})

    def _grounds(self, kind: Kind, unrecorded: Grounds | None) -> Grounds | None:
        if (incident := self.open.get(kind)) is None:
            return None
        return Grounds.model_validate_json(incident.grounds) if incident.grounds else unrecorded

    def _follow_model(self, state: ModelState, earlier: Grounds | None, *, restated: bool) -> None:
        level, incident, alerts = rules.model_level(state), self.open.get("model"), state.objections
        dropped = messages.unwatched(earlier.alerts if earlier else [], state)
        if level is None or state.decision:
            if incident and level and state.decision:
                self._close(incident, "decided", messages.about_decision(state.decision, dropped))
            elif incident and dropped:
                self._close(incident, "closed", messages.about_unwatched(dropped))
            elif incident:
                self._close(
                    incident, "resolved", messages.about_health(incident.level, state, earlier, restated=restated)
                )
            return
        if incident and dropped:
            self._note(incident.id, "changed", incident.level, dropped)
        told = [] if earlier is None else alerts if earlier.told is None else earlier.told
        undecided = cover.undecided(self.decisions, state)
        was_of_a_feed = earlier is not None and earlier.of_a_feed
        news, returns = rules.has_news(undecided, told, level), was_of_a_feed and not state.unjudged
        segment, last_segment = rules.advised_segment(state), earlier.segment if earlier else None
        moved = segment != last_segment and bool(state.recommendation and state.recommendation.evidence)
        event = self._event("model", level, news=news, of_a_feed=returns, moved=moved)
        grounds = rules.model_grounds(state, earlier)
        assert grounds, "there is a level"
        if event:  # A fault that was fixed is news when it comes back. Degradation that comes and goes is not.
            subjects = {alert.about for alert in alerts}
            told = [
                *alerts,
                *(f for f in told if f.about not in subjects and f.kind != "quality" and level != rules.DRIFT),
            ]
        remembered = {"alerts": alerts, "told": told, "of_a_feed": state.unjudged if event else was_of_a_feed}
        remembered["segment"] = segment if event else last_segment
        grounds = grounds.model_copy(update=remembered | {"settings": state.scope.settings if state.scope else None})
        self._raise("model", level, event, messages.about_state(level, state, undecided if incident else []), grounds)

    def _follow_source(self, state: ModelState, grounds: Grounds | None) -> None:
        level, incident = rules.source_level(state, grounds), self.open.get("source")
        if level and not state.retiring:
            self._raise("source", level, self._event("source", level), messages.about_state(level, state), grounds)
        elif incident and level and state.decision:
            self._close(incident, "decided", messages.about_decision(state.decision))
        elif incident:
            self._close(incident, "resolved", messages.about_ending(incident.level))

    def _event(self, kind: Kind, level: str, **changes: bool) -> EventName | None:
        events = self.open[kind].events if kind in self.open else []
        sent = [past.level for past in events if past.event not in ("changed", "acknowledged", "noted")]
        return rules.transition(sent, level, **changes)

    def _raise(self, kind: Kind, level: str, event: EventName | None, news: News, grounds: Grounds | None) -> None:
        incident = self.open.get(kind)
        values = {"level": level, "summary": news.what_happened, "grounds": grounds and grounds.model_dump_json()}
        if incident is None:
            number = incidents.insert(self.connection, model=self.model, kind=kind, opened_at=self.moment, **values)
        else:
            # Worse news needs a new acknowledgement; the old one stays among the events.
            renewed = {"acknowledged_by": None} if event == "escalated" else {}
            incidents.update(self.connection, number := incident.id, **values, **renewed)
        if event:
            self._send(number, event, level, news)
        elif incident and incident.level != level:
            self._note(number, "changed", level, news.what_happened)

    def _close(self, incident: Incident, event: EventName, news: News) -> None:
        incidents.update(self.connection, incident.id, resolved_at=self.moment)
        self._send(incident.id, event, incident.level, news)

    def _note(self, number: int, event: EventName, level: str, note: str) -> None:
        incidents.add_event(
            self.connection, number, Event(at=self.moment, event=event, level=level, by=None, note=note)
        )

    def _send(self, number: int, event: EventName, level: str, news: News) -> None:
        self._note(number, event, level, news.what_happened)
        outbox.add(self.connection, number, messages.message(self.model, number, event, level, news), self.moment)


def signed(what: str, user: str, note: str) -> tuple[str, str]:
    """A name and a note, each as one line of text. A line break or an escape could forge part of a message."""
    user, note = (" ".join(text.split()) for text in (user, note))
    if not 0 < len(user) <= MAX_NAME or not 0 < len(note) <= MAX_NOTE:
        raise InputError(f"{what} needs a name (up to {MAX_NAME} characters) and a note (up to {MAX_NOTE}).")
    if odd := _NOT_TEXT.search(user + note):
        raise InputError(f"{what} takes plain text, and this has the character U+{ord(odd[0]):04X}.")
    return user, note


def acknowledge(
    store: Store, number: int, user: str, note: str, moment: datetime, seen: int | None = None, *, take: bool = True
) -> Incident | None:
    """Record a note on an incident and, to `take` it, who has taken it on. None if there is none such.

    `seen` is the escalations that they knew of, on a page where nobody had taken it.
    """
    user, note = signed("An acknowledgement" if take else "A note", user, note)
    with store.transaction() as connection:
        if incidents.update(connection, number, id=number) is None:  # This locks it.
            return None
        (incident,) = incidents.select(connection, number=number)
        event: EventName = "acknowledged" if take else "noted"
        if (last := incident.events[-1]).event == event and (last.by, last.note) == (user, note):
            return incident
        if take and incident.resolved_at:
            raise Outdated(f"Incident {number} has ended, so there is nothing to acknowledge.")
        if take and seen is not None and seen != incident.escalations:
            raise Outdated(f"Incident {number} has escalated since this was opened. Look again, then acknowledge it.")
        if take and seen is not None and incident.acknowledged_by not in (None, user):
            raise Outdated(f"{incident.acknowledged_by} has taken incident {number} on since this was opened.")
        if take:
            incidents.update(connection, number, acknowledged_by=user)
        incidents.add_event(connection, number, Event(at=moment, event=event, level=incident.level, by=user, note=note))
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
