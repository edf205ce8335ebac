"""Record a committee's decision, and let it take effect at once."""

from datetime import date, datetime, timedelta

from monitor.alerts.incidents import ModelIncidents, signed
from monitor.core.errors import InputError, Outdated
from monitor.core.state import Choice, Decision
from monitor.store import Store, decisions, writing

# A promise to update that names no day does not quiet a degraded model for good.
_TO_UPDATE = timedelta(days=183)


def decide(
    store: Store,
    model: str,
    choice: Choice,
    user: str,
    note: str,
    moment: datetime,
    until: date | None = None,
    seen: str | None = None,
) -> Decision:
    """`seen` is the state's token when the decision was drafted."""
    user, note = signed("A decision", user, note)
    if choice == "defer" and until is None:
        raise InputError("A deferral needs the day until which it lasts.")
    if until and until <= moment.date():
        raise InputError(f"A decision cannot end on {until}, which is not in the future.")
    with store.transaction() as connection:
        if (state := writing.lock_model(connection, model)) is None:
            raise InputError(f"{model} has not been audited, so there is nothing to decide on.")
        if seen and seen != state.token:
            raise Outdated("The model's advice or alerts have changed since this was opened. Look again, then decide.")
        audited = state.window if not state.provisional else None
        decision = Decision(
            decision=choice,
            by=user,
            note=note,
            at=moment,
            until=until or (moment.date() + _TO_UPDATE if choice == "update" else None),
            version=state.version,
            action=state.action,
            window=state.window,
            revision=decisions.current_revision(connection, model, audited.start) if audited else None,
            alerts=state.objections,
        )
        state = ModelIncidents(connection, model, moment).follow_state(
            state, state.model_copy(update={"decision": decision}), audited=False
        )
        decisions.add(connection, model, decision, state.model_dump_json())
    return decision
