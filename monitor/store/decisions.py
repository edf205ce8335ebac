"""The committee's decisions, which are only ever added to."""

from datetime import date

import sqlalchemy as sa

from monitor.core.state import Decision
from monitor.store.legacy import parsed
from monitor.store.store import Store
from monitor.store.tables import decisions, models, windows


def add(connection: sa.Connection, model: str, decision: Decision, state: str) -> None:
    """Record a decision, and the model's state under it."""
    connection.execute(decisions.insert().values(model=model, record=decision.model_dump_json()))
    connection.execute(models.update().filter_by(name=model).values(state=state, decided_at=decision.at))


def current_revision(connection: sa.Connection, model: str, start: date) -> int | None:
    revision: int | None = connection.scalar(sa.select(windows.c.revision).filter_by(model=model, start=start))
    return revision


def list_decisions(store: Store, model: str) -> list[Decision]:
    """Newest first."""
    query = sa.select(decisions.c.record).filter_by(model=model).order_by(decisions.c.id.desc())
    with store.connect() as connection:
        return [parsed(Decision, record) for record in connection.scalars(query)]
