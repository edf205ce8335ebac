"""Record how a run went, and which models are in use."""

from collections.abc import Iterable
from datetime import datetime
from importlib import import_module
from typing import Any

import sqlalchemy as sa

from monitor.core.state import ModelState
from monitor.store.legacy import parsed
from monitor.store.tables import listings, models, probe


def upsert(connection: sa.Connection, table: sa.Table, key: dict[str, Any], /, **values: Any) -> None:
    """Change a row, adding it first if need be."""
    insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert
    connection.execute(insert(table).values(key).on_conflict_do_nothing())
    connection.execute(table.update().filter_by(**key).values(**values))


def _update_model(connection: sa.Connection, name: str, /, **values: Any) -> None:
    """The row stays locked to the end of the transaction, which puts one model's writers in a line."""
    upsert(connection, models, {"name": name}, **values)


def write_probe(connection: sa.Connection) -> None:
    upsert(connection, probe, {"id": 1}, writes=probe.c.writes + 1)


def begin_attempt(connection: sa.Connection, model: str, attempt: str) -> None:
    _update_model(connection, model, attempt=attempt)


def withdraw_attempts(connection: sa.Connection, attempts: Iterable[str]) -> None:
    """These audits were stopped on purpose, and count for nothing."""
    connection.execute(models.update().where(models.c.attempt.in_(attempts)).values(attempt=None))


def lock_model(connection: sa.Connection, name: str) -> ModelState | None:
    """Lock a model's row to the end of the transaction, and return its state."""
    _update_model(connection, name, name=name)
    stored = connection.scalar(sa.select(models.c.state).where(models.c.name == name))
    return parsed(ModelState, stored) if stored else None


def record_success(
    connection: sa.Connection, state: ModelState, settings: str, started: datetime, *, audited: bool = True
) -> None:
    _update_model(
        connection,
        state.model,
        state=state.model_dump_json(),
        settings=settings,
        last_success=started if audited else models.c.last_success,
        last_look=started,
        failures_in_a_row=0,
        last_error=None,
        attempt=None,
        retired_at=None,
    )


def record_failure(connection: sa.Connection, model: str, settings: str, error: str, moment: datetime) -> int:
    """Returns how many runs in a row have failed."""
    _update_model(
        connection,
        model,
        settings=settings,
        last_failure=moment,
        last_error=error,
        attempt=None,
        retired_at=None,
        failures_in_a_row=models.c.failures_in_a_row + 1,
        failures=models.c.failures + 1,
    )
    return int(connection.execute(sa.select(models.c.failures_in_a_row).where(models.c.name == model)).scalar_one())


def request_audit(connection: sa.Connection, model: str, moment: datetime) -> None:
    _update_model(connection, model, requested_at=moment)


def record_listing(connection: sa.Connection, model: str, files: Iterable[str], *, listed: bool) -> None:
    for file in files:
        connection.execute(listings.delete().where(listings.c.model == model, listings.c.file == file))
        connection.execute(listings.insert().values(model=model, file=file, listed=listed))


def record_retirement(connection: sa.Connection, model: str, moment: datetime) -> None:
    _update_model(connection, model, retired_at=moment)


def record_return(connection: sa.Connection, model: str) -> None:
    """A retired model is in use again. Forgetting its settings makes its audit due."""
    _update_model(connection, model, retired_at=None, settings=None)
