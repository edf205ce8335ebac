"""Incidents: opened once, escalated when the advice worsens, acknowledged and resolved. Messages go to the outbox."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from urllib.parse import quote

import sqlalchemy as sa

from monitor.core.errors import InputError
from monitor.core.record import PAGING_ACTIONS, Record
from monitor.core.state import ModelState
from monitor.core.words import ACTIONS
from monitor.store.store import Store
from monitor.store.tables import incident_events, incidents, outbox

Kind = Literal["model", "source", "audit"]
# Alerts stand, but the advice is not to act.
DRIFT = "drift"
_LEVELS = (DRIFT, *PAGING_ACTIONS)
MAX_NAME, MAX_NOTE = 100, 2000
_MAX_ALERTS_LISTED = 5


class Event(Record):
    at: datetime
    event: Literal["opened", "escalated", "changed", "eased", "acknowledged", "resolved"]
    level: str
    by: str | None
    note: str


class Incident(Record):
    id: int
    model: str
    kind: Kind
    level: str
    summary: str
    opened_at: datetime
    resolved_at: datetime | None
    acknowledged_by: str | None
    events: list[Event]


@dataclass(frozen=True)
class Trouble:
    level: str
    headline: str
    what_happened: str
    what_to_do: str
    path: str = ""


def _model_trouble(state: ModelState) -> Trouble | None:
    if state.recommendation and state.window and state.action in PAGING_ACTIONS:
        name, meaning = ACTIONS[state.recommendation.action]
        path = f"/audits/{state.window.start}"
        return Trouble(state.recommendation.action, name.lower(), state.recommendation.reason, meaning, path)
    if not state.alerts:
        return None
    listed = [f"{alert.finding.subject} ({alert.finding.kind}): {alert.finding.message}" for alert in state.alerts]
    more = [f"And {len(listed) - _MAX_ALERTS_LISTED} more."] if len(listed) > _MAX_ALERTS_LISTED else []
    to_do = "No update is advised. Check that the change is real, and not a fault in the data."
    return Trouble(DRIFT, "its data have changed", "\n".join([*listed[:_MAX_ALERTS_LISTED], *more]), to_do)


def follow_state(connection: sa.Connection, state: ModelState, moment: datetime) -> None:
    stopped = Trouble(
        "stopped",
        "its source has stopped",
        f"No row has arrived since {state.last_row}, so the model is not being watched.",
        "Check the export or the query. If the model is retired, remove it from the configuration.",
    )
    _follow(connection, state.model, "audit", None, moment)
    _follow(connection, state.model, "model", _model_trouble(state), moment)
    _follow(connection, state.model, "source", stopped if state.source_stopped else None, moment)


def follow_failure(connection: sa.Connection, model: str, error: str, moment: datetime) -> None:
    to_do = "Mend the cause. The service retries by itself, and the earlier advice stands until then."
    _follow(connection, model, "audit", Trouble("failing", "its audit is failing", error, to_do), moment)


def _event_for(connection: sa.Connection, incident: sa.Row[tuple[object, ...]], level: str) -> str | None:
    """Advice that flickers between levels already announced is recorded, and not announced again."""
    if level == incident.level:
        return None
    if level == DRIFT:
        return "eased"
    history = sa.select(incident_events.c.level).where(incident_events.c.incident == incident.id)
    levels = list(connection.scalars(history.order_by(incident_events.c.id.desc())))
    announced = levels[: levels.index(DRIFT)] if DRIFT in levels else levels
    worse = _LEVELS.index(level) > _LEVELS.index(incident.level) or incident.level == "investigate"
    return "escalated" if worse and level not in announced else "changed"


def _follow(connection: sa.Connection, model: str, kind: Kind, trouble: Trouble | None, moment: datetime) -> None:
    mine = sa.and_(incidents.c.model == model, incidents.c.kind == kind, incidents.c.resolved_at.is_(None))
    incident = connection.execute(sa.select(incidents).where(mine)).one_or_none()
    event: str | None
    if incident is None:
        if trouble is None:
            return
        values = {"model": model, "kind": kind, "level": trouble.level, "summary": trouble.what_happened}
        event = "opened"
        number = connection.scalar(incidents.insert().values(**values, opened_at=moment).returning(incidents.c.id))
    elif trouble is None:
        event, number = "resolved", incident.id
        connection.execute(incidents.update().where(mine).values(resolved_at=moment))
        over = {"model": "No alert stands now.", "source": "Rows are arriving again.", "audit": "Audits run again."}
        trouble = Trouble(incident.level, "resolved", over[kind], "Nothing.")
    else:
        event, number = _event_for(connection, incident, trouble.level), incident.id
        # Worse news needs a new acknowledgement; the old one stays among the events.
        renewed = {"acknowledged_by": None} if event == "escalated" else {}
        connection.execute(
            incidents.update().where(mine).values(level=trouble.level, summary=trouble.what_happened, **renewed)
        )
    if event:
        note = trouble.what_happened
        connection.execute(
            incident_events.insert().values(incident=number, at=moment, event=event, level=trouble.level, note=note)
        )
    if event and event != "changed":
        calm = "warning" if trouble.level == DRIFT else "failure"
        connection.execute(
            outbox.insert().values(
                incident=number,
                created_at=moment,
                title=f"driftrounds: {model}: {trouble.headline} (incident {number} {event})",
                body=f"Model: {model}\nWhat happened: {trouble.what_happened}\nWhat to do: {trouble.what_to_do}",
                path=f"/models/{quote(model)}{trouble.path}",
                severity="success" if event == "resolved" else calm,
            )
        )


def list_incidents(
    store: Store, *, model: str | None = None, number: int | None = None, open_only: bool = False
) -> list[Incident]:
    """Newest first."""
    conditions = [
        *([incidents.c.model == model] if model is not None else []),
        *([incidents.c.id == number] if number is not None else []),
        *([incidents.c.resolved_at.is_(None)] if open_only else []),
    ]
    events: dict[int, list[Event]] = {}
    with store.connect() as connection:
        rows = connection.execute(sa.select(incidents).where(*conditions).order_by(incidents.c.id.desc())).all()
        history = sa.select(incident_events).join(incidents).where(*conditions).order_by(incident_events.c.id)
        for event in connection.execute(history):
            events.setdefault(event.incident, []).append(Event(**event._asdict()))
    return [Incident(**row._asdict(), events=events[row.id]) for row in rows]


def acknowledge(store: Store, number: int, user: str, note: str, moment: datetime) -> Incident | None:
    """None if there is no such incident."""
    user, note = user.strip(), note.strip()
    if not 0 < len(user) <= MAX_NAME or not 0 < len(note) <= MAX_NOTE or "\0" in user + note:
        raise InputError(
            f"An acknowledgement needs a name (up to {MAX_NAME} characters) and a note (up to {MAX_NOTE})."
        )
    with store.transaction() as connection:
        update = incidents.update().where(incidents.c.id == number).values(acknowledged_by=user)
        if (level := connection.scalar(update.returning(incidents.c.level))) is None:
            return None
        values = {"incident": number, "at": moment, "event": "acknowledged", "level": level, "by": user, "note": note}
        connection.execute(incident_events.insert().values(values))
    return list_incidents(store, number=number)[0]


def count_open(store: Store) -> Counter[tuple[str, bool]]:
    """By model, and by whether they are acknowledged."""
    query = sa.select(incidents.c.model, incidents.c.acknowledged_by).where(incidents.c.resolved_at.is_(None))
    with store.connect() as connection:
        return Counter((row.model, row.acknowledged_by is not None) for row in connection.execute(query))
