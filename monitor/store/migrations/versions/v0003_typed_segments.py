"""Typed segments in what a run goes on from, and what each decision still covers. Records stay as they were written."""

import json
import zlib
from typing import Any

import sqlalchemy as sa
from alembic import op

from monitor.store import legacy

revision = "0003"
down_revision = "0002"


def _table(name: str, *columns: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, columns))


def _unpacked(packed: bytes) -> Any:
    return json.loads(zlib.decompress(packed))


def _packed(value: Any) -> bytes:
    return zlib.compress(json.dumps(value).encode())


def _follow_decisions(connection: sa.Connection) -> None:
    """Only a model's newest decision could be in force, and its state says whether it is."""
    for name, kind in (("standing", sa.Text()), ("ended_at", sa.DateTime()), ("ending", sa.Text())):
        op.add_column("decisions", sa.Column(name, kind))
    decisions, models = (
        _table("decisions", "id", "model", "standing", "ending"),
        _table("models", "name", "state", "retired_at"),
    )
    connection.execute(decisions.update().values(ending="It ended under an earlier release."))
    for row in connection.execute(sa.select(models).where(models.c.retired_at.is_(None))).all():
        if row.state and (standing := legacy.standing_of(json.loads(row.state))):
            newest = connection.scalar(sa.select(sa.func.max(decisions.c.id)).filter_by(model=row.name))
            connection.execute(
                decisions.update().filter_by(id=newest).values(standing=json.dumps(standing), ending=None)
            )


def upgrade() -> None:
    connection, latest = op.get_bind(), {}
    _follow_decisions(connection)
    references = _table("fitted_references", "model", "version", "record")
    for row in connection.execute(sa.select(references).order_by(references.c.version)).all():
        latest[row.model] = record = legacy.upgraded_reference(_unpacked(row.record))
        change = references.update().filter_by(model=row.model, version=row.version)
        connection.execute(change.values(record=_packed(record)))
    windows = _table("windows", "model", "start", "checkpoint", "basis")
    for row in connection.execute(sa.select(windows)).all():
        checkpoint = legacy.upgraded_checkpoint(_unpacked(row.checkpoint), latest.get(row.model))
        basis = row.basis and json.dumps(legacy.upgraded_basis(json.loads(row.basis)))
        change = windows.update().filter_by(model=row.model, start=row.start)
        connection.execute(change.values(checkpoint=_packed(checkpoint), basis=basis))
    models = _table("models", "name", "watch")
    for row in connection.execute(sa.select(models).where(models.c.watch.is_not(None))).all():
        watch = legacy.upgraded_watch(_unpacked(row.watch))
        connection.execute(models.update().filter_by(name=row.name).values(watch=_packed(watch)))
