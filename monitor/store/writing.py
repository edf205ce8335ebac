"""Record how a run went."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from monitor.core.state import ModelState
from monitor.store.tables import models


def _update_model(connection: sa.Connection, name: str, **values: Any) -> None:
    """The row stays locked to the end of the transaction, which puts one model's writers in a line."""
    insert = sqlite.insert if connection.dialect.name == "sqlite" else postgresql.insert
    connection.execute(insert(models).values(name=name).on_conflict_do_nothing())
    connection.execute(models.update().where(models.c.name == name).values(**values))


def record_success(connection: sa.Connection, state: ModelState, settings: str, started: datetime) -> None:
    _update_model(
        connection,
        state.model,
        state=state.model_dump_json(),
        settings=settings,
        last_success=started,
        failures_in_a_row=0,
        last_error=None,
    )


def record_failure(connection: sa.Connection, model: str, settings: str, error: str, moment: datetime) -> int:
    """Returns how many runs in a row have failed."""
    _update_model(
        connection,
        model,
        settings=settings,
        last_failure=moment,
        last_error=error,
        failures_in_a_row=models.c.failures_in_a_row + 1,
        failures=models.c.failures + 1,
    )
    return int(connection.execute(sa.select(models.c.failures_in_a_row).where(models.c.name == model)).scalar_one())


def request_audit(connection: sa.Connection, model: str, moment: datetime) -> None:
    _update_model(connection, model, requested_at=moment)
