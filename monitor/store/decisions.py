"""The committee's decisions. A record is never changed; what it still covers, or why it ended, is kept beside it."""

from datetime import date, datetime

import sqlalchemy as sa

from monitor.core.state import Decision, ModelState, Standing
from monitor.store.legacy import parsed
from monitor.store.store import Store
from monitor.store.tables import decisions, models, windows

_BESIDE = {"number", "standing", "ended_at", "ending"}


def add(connection: sa.Connection, model: str, decision: Decision) -> Decision:
    """Record a decision, and return it with its number."""
    standing = decision.standing.model_dump_json() if decision.standing else None
    row = decisions.insert().values(model=model, record=decision.model_dump_json(exclude=_BESIDE), standing=standing)
    return decision.model_copy(update={"number": connection.execute(row.returning(decisions.c.id)).scalar_one()})


def revise(connection: sa.Connection, decision: Decision, standing: Standing) -> None:
    connection.execute(decisions.update().filter_by(id=decision.number).values(standing=standing.model_dump_json()))


def end(connection: sa.Connection, decision: Decision, why: str, moment: datetime) -> None:
    ended = {"standing": None, "ended_at": moment, "ending": why}
    connection.execute(decisions.update().filter_by(id=decision.number).values(ended))


def store_state(connection: sa.Connection, state: ModelState, moment: datetime) -> None:
    """The model's state under a change of its decisions."""
    values = {"state": state.model_dump_json(), "decided_at": moment}
    connection.execute(models.update().filter_by(name=state.model).values(values))


def current_revision(connection: sa.Connection, model: str, start: date) -> int | None:
    revision: int | None = connection.scalar(sa.select(windows.c.revision).filter_by(model=model, start=start))
    return revision


def select(connection: sa.Connection, model: str, *, in_force: bool = False) -> list[Decision]:
    """Newest first."""
    query = sa.select(decisions).filter_by(model=model).order_by(decisions.c.id.desc())
    return [
        parsed(Decision, row.record).model_copy(
            update={
                "number": row.id,
                "standing": row.standing and parsed(Standing, row.standing),
                "ended_at": row.ended_at,
                "ending": row.ending,
            }
        )
        for row in connection.execute(query.where(decisions.c.standing.is_not(None)) if in_force else query)
    ]


def list_decisions(store: Store, model: str) -> list[Decision]:
    with store.connect() as connection:
        return select(connection, model)
