"""Queries on incidents and their events."""

from collections import Counter
from datetime import datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import Field

from monitor.core.record import Record
from monitor.store.store import Store
from monitor.store.tables import incident_events, incidents

Kind = Literal["model", "source", "audit"]
EventName = Literal[
    "opened",
    "escalated",
    "changed",
    "eased",
    "returned",
    "revised",
    "awaiting",
    "acknowledged",
    "noted",
    "resolved",
    "closed",
    "retired",
    "decided",
]
ENDINGS: dict[EventName, str] = {
    "resolved": "resolved",
    "closed": "closed, no longer monitored",
    "decided": "closed by a decision",
    "retired": "closed, model retired",
}


class Event(Record):
    at: datetime
    event: EventName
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
    """When it ended. Its events say whether it was resolved, or closed for another reason."""
    acknowledged_by: str | None
    events: list[Event]
    grounds: str | None = Field(None, exclude=True)

    @property
    def ending(self) -> str | None:
        """How it ended, in a few words. Only "resolved" says that its cause was seen to end."""
        return next((ENDINGS[event.event] for event in self.events if event.event in ENDINGS), None)

    @property
    def escalations(self) -> int:
        return sum(event.event == "escalated" for event in self.events)


def select(
    connection: sa.Connection, *, model: str | None = None, number: int | None = None, open_only: bool = False
) -> list[Incident]:
    """The matching incidents with their events, newest first."""
    conditions = [
        *([incidents.c.model == model] if model is not None else []),
        *([incidents.c.id == number] if number is not None else []),
        *([incidents.c.resolved_at.is_(None)] if open_only else []),
    ]
    rows = connection.execute(sa.select(incidents).where(*conditions).order_by(incidents.c.id.desc())).all()
    history = sa.select(incident_events).join(incidents).where(*conditions).order_by(incident_events.c.id)
    events: dict[int, list[Event]] = {}
    for event in connection.execute(history):
        events.setdefault(event.incident, []).append(Event(**event._asdict()))
    return [Incident(**row._asdict(), events=events.get(row.id, [])) for row in rows]


def list_incidents(
    store: Store, *, model: str | None = None, number: int | None = None, open_only: bool = False
) -> list[Incident]:
    with store.connect() as connection:
        return select(connection, model=model, number=number, open_only=open_only)


def count_open(store: Store) -> Counter[tuple[str, bool]]:
    """Open incidents by model, and by whether they are acknowledged."""
    query = sa.select(incidents.c.model, incidents.c.acknowledged_by).where(incidents.c.resolved_at.is_(None))
    with store.connect() as connection:
        return Counter((row.model, row.acknowledged_by is not None) for row in connection.execute(query))


def insert(connection: sa.Connection, **values: Any) -> int:
    """Add an incident, and return its number."""
    return int(connection.execute(incidents.insert().values(values).returning(incidents.c.id)).scalar_one())


def update(connection: sa.Connection, number: int, **values: Any) -> str | None:
    """Change an incident, and return its level; None if there is no such incident."""
    change = incidents.update().where(incidents.c.id == number).values(values)
    level: str | None = connection.scalar(change.returning(incidents.c.level))
    return level


def add_event(connection: sa.Connection, number: int, event: Event) -> None:
    connection.execute(incident_events.insert().values(incident=number, **event.model_dump()))
