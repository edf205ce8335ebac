"""Record a committee's decision, and let it take effect at once."""

from datetime import date, datetime, timedelta

from monitor.alerts import cover
from monitor.alerts.incidents import ModelIncidents, signed
from monitor.core.errors import InputError, Outdated
from monitor.core.state import Choice, Decision, ModelState
from monitor.store import Store, decisions, writing

# A promise to update or to retire that names no day does not quiet a degraded model for good.
_TO_ACT = timedelta(days=183)


def _repeats(decision: Decision, last: Decision, state: ModelState, seen: str | None) -> bool:
    """Whether a decision is the last one sent again, as by a double click."""
    said = [(each.decision, each.by, each.note, each.until) for each in (decision, last)]
    if said[0] != said[1]:
        return False
    if seen:
        return seen == last.token
    return state.decision is not None and state.decision.number == last.number


def _make_way(incidents: ModelIncidents, decision: Decision) -> None:
    """End the decision that is withdrawn, or those that a new one replaces. They keep what its page did not show."""
    if decision.decision == "withdraw":
        if not incidents.decisions:
            raise Outdated(f"No decision on {incidents.model} is in force, so there is none to withdraw.")
        incidents.end_decision(incidents.decisions[0], f"{decision.by} withdrew it.")
        return
    assert decision.standing
    shown = {each.finding.about for each in decision.covers}
    for earlier in list(incidents.decisions):
        assert earlier.standing
        hidden = [each for each in earlier.covers if each.finding.about not in shown and not each.ended]
        if hidden and not decision.standing.advice:
            incidents.revise_decision(earlier, earlier.standing.model_copy(update={"covers": hidden}))
        else:
            incidents.end_decision(earlier, f"A decision by {decision.by} replaced it.")


def decide(
    store: Store,
    model: str,
    choice: Choice,
    user: str,
    note: str,
    moment: datetime,
    until: date | None = None,
    seen: str | None = None,
) -> tuple[Decision, ModelState]:
    """The decision, and the state under it. `seen` is the state's token when the decision was drafted."""
    user, note = signed("A decision", user, note)
    if choice == "defer" and until is None:
        raise InputError("A deferral needs the day until which it lasts.")
    if until and choice == "withdraw":
        raise InputError("A withdrawal takes effect at once, and has no last day.")
    if until and until <= moment.date():
        raise InputError(f"A decision cannot end on {until}, which is not in the future.")
    with store.transaction() as connection:
        if (state := writing.lock_model(connection, model)) is None:
            raise InputError(f"{model} has not been audited, so there is nothing to decide on.")
        audited = state.window if not state.provisional else None
        standing = None if choice == "withdraw" else cover.standing_on(state)
        decision = Decision(
            decision=choice,
            by=user,
            note=note,
            at=moment,
            until=until or (moment.date() + _TO_ACT if choice in ("update", "retire") else None),
            version=state.version,
            action=state.action,
            window=state.window,
            revision=decisions.current_revision(connection, model, audited.start) if audited else None,
            alerts=[each.finding for each in standing.covers] if standing else [],
            token=state.token,
            standing=standing,
        )
        last = next(iter(decisions.select(connection, model)), None)
        if last and _repeats(decision, last, state, seen):
            return last, state
        if seen and seen != state.token:
            by = f" The latest decision is by {last.by}." if last else ""
            raise Outdated(
                f"The model's advice, alerts or decisions have changed since this was opened.{by} Look again."
            )
        _make_way(ModelIncidents(connection, model, moment), decision)
        decision = decisions.add(connection, model, decision)
        numbered = state.model_copy(update={"last_decision": decision.number})
        state = ModelIncidents(connection, model, moment).follow_state(numbered, numbered, audited=False)
        decisions.store_state(connection, state, moment)
    return decision, state
