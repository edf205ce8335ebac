"""Queries on the messages that wait to be sent."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from monitor.core.record import Record
from monitor.store.store import Store
from monitor.store.tables import incidents, outbox


class Message(Record):
    title: str
    body: str
    path: str
    severity: str


class Queued(Message):
    id: int
    incident: int
    model: str
    resolved_at: datetime | None
    delivered_to: str
    """Names of destinations, divided by spaces."""
    attempts: int
    last_attempt: datetime | None


def add(connection: sa.Connection, incident: int, message: Message, moment: datetime) -> None:
    connection.execute(outbox.insert().values(incident=incident, created_at=moment, **message.model_dump()))


def pending(store: Store) -> int:
    with store.connect() as connection:
        return int(connection.scalar(sa.select(sa.func.count()).where(outbox.c.done_at.is_(None))) or 0)


def queued(connection: sa.Connection) -> list[Queued]:
    """The messages that have not reached every destination, oldest first."""
    query = sa.select(outbox, incidents.c.model, incidents.c.resolved_at).join(incidents)
    rows = connection.execute(query.where(outbox.c.done_at.is_(None)).order_by(outbox.c.id))
    return [Queued(**row._asdict()) for row in rows]


def reached(connection: sa.Connection, incident: int) -> set[str]:
    """The destinations that have had any message about an incident."""
    lists = connection.scalars(sa.select(outbox.c.delivered_to).where(outbox.c.incident == incident))
    return {name for names in lists for name in names.split()}


def record_attempt(
    connection: sa.Connection, message: Queued, delivered_to: Sequence[str], moment: datetime, *, done: bool
) -> None:
    values = {"delivered_to": " ".join(delivered_to), "attempts": message.attempts + 1, "last_attempt": moment}
    connection.execute(
        outbox.update().where(outbox.c.id == message.id).values(**values, done_at=moment if done else None)
    )
