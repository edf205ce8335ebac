"""Queries on the messages that wait to be sent."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from monitor.core.record import Record
from monitor.store.store import Store
from monitor.store.tables import incidents, outbox, tries
from monitor.store.writing import upsert

# What a message does to its incident.
Stage = Literal["opens", "updates", "ends"]


class Message(Record):
    title: str
    body: str
    path: str
    severity: str


class Tries(Record):
    attempts: int = 0
    unanswered: int = 0
    last_attempt: datetime | None = None


class Queued(Message):
    id: int
    incident: int
    model: str
    opened_at: datetime
    resolved_at: datetime | None
    stage: Stage
    delivered_to: str
    """Names of destinations, divided by spaces."""
    attempts: int
    tries: dict[str, Tries]
    """By destination."""


def add(connection: sa.Connection, incident: int, message: Message, moment: datetime) -> None:
    connection.execute(outbox.insert().values(incident=incident, created_at=moment, **message.model_dump()))


def pending(store: Store) -> int:
    with store.connect() as connection:
        return int(connection.scalar(sa.select(sa.func.count()).where(outbox.c.done_at.is_(None))) or 0)


def queued(connection: sa.Connection) -> list[Queued]:
    """The messages that have not reached every destination, oldest first."""
    other = outbox.alias()
    earlier, later = (
        sa.exists().where(other.c.incident == outbox.c.incident, order)
        for order in (other.c.id < outbox.c.id, other.c.id > outbox.c.id)
    )
    # However an incident ends, a message says so, and none follows it.
    stage = sa.case((incidents.c.resolved_at.is_not(None) & ~later, "ends"), (earlier, "updates"), else_="opens")
    of_incident = incidents.c.model, incidents.c.opened_at, incidents.c.resolved_at
    query = sa.select(outbox, *of_incident, stage.label("stage")).select_from(outbox.join(incidents))
    rows = connection.execute(query.where(outbox.c.done_at.is_(None)).order_by(outbox.c.id)).all()
    tried: dict[int, dict[str, Tries]] = {}
    for row in connection.execute(sa.select(tries).join(outbox).where(outbox.c.done_at.is_(None))):
        tried.setdefault(row.message, {})[row.destination] = Tries(**row._asdict())
    return [Queued(**row._asdict(), tries=tried.get(row.id, {})) for row in rows]


def reached(connection: sa.Connection, incident: int) -> set[str]:
    """The destinations that have had any message about an incident."""
    lists = connection.scalars(sa.select(outbox.c.delivered_to).where(outbox.c.incident == incident))
    return {name for names in lists for name in names.split()}


def record_attempt(connection: sa.Connection, message: int, destination: str, moment: datetime) -> None:
    connection.execute(
        outbox.update().filter_by(id=message).values(attempts=outbox.c.attempts + 1, last_attempt=moment)
    )
    key = {"message": message, "destination": destination}
    upsert(connection, tries, key, attempts=tries.c.attempts + 1, last_attempt=moment)


def record_silence(connection: sa.Connection, message: int, destination: str) -> None:
    upsert(connection, tries, {"message": message, "destination": destination}, unanswered=tries.c.unanswered + 1)


def record_delivery(connection: sa.Connection, message: Queued, destination: str) -> None:
    """This settles the incident's earlier messages too: "opened" must never follow "resolved"."""
    settled = outbox.c.incident == message.incident, outbox.c.id <= message.id, outbox.c.done_at.is_(None)
    connection.execute(outbox.update().where(*settled).values(delivered_to=outbox.c.delivered_to + f" {destination}"))


def record_done(connection: sa.Connection, messages: Sequence[int], moment: datetime) -> None:
    connection.execute(outbox.update().where(outbox.c.id.in_(messages)).values(done_at=moment))
