"""Fitted references, the rows that each audit rested on, retired models, and what notices lost audits and alerts."""

import json
import zlib

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _upgrade_checkpoints() -> None:
    connection, windows = op.get_bind(), sa.table("windows", *map(sa.column, ("model", "start", "checkpoint")))
    for row in connection.execute(sa.select(windows)).all():
        checkpoint = json.loads(zlib.decompress(row.checkpoint))
        checkpoint["metric_history"] = checkpoint.pop("course")
        checkpoint["harmed_groups"] = {group: [] for group in checkpoint["harmed_groups"]}
        packed = zlib.compress(json.dumps(checkpoint).encode())
        connection.execute(windows.update().filter_by(model=row.model, start=row.start).values(checkpoint=packed))


def upgrade() -> None:
    _upgrade_checkpoints()
    op.drop_table("checksums")  # Only a short cut, whose place each window's basis takes.
    op.add_column("windows", sa.Column("basis", sa.Text))
    op.add_column("models", sa.Column("retired_at", sa.DateTime))
    op.add_column("models", sa.Column("attempt", sa.String(32)))
    op.add_column("models", sa.Column("last_look", sa.DateTime))
    op.add_column("models", sa.Column("decided_at", sa.DateTime))
    op.add_column("models", sa.Column("watch", sa.LargeBinary))
    op.create_table(
        "outbox_tries",
        sa.Column("message", sa.Integer, sa.ForeignKey("outbox.id"), primary_key=True),
        sa.Column("destination", sa.Text, primary_key=True),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("unanswered", sa.Integer, nullable=False),
        sa.Column("last_attempt", sa.DateTime),
    )
    op.create_table(
        "write_probe",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("writes", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "decisions",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("model", sa.String(80), nullable=False, index=True),
        sa.Column("record", sa.Text, nullable=False),
    )
    op.add_column("incidents", sa.Column("grounds", sa.Text))
    op.create_table(
        "fitted_references",
        sa.Column("model", sa.String(80), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "listings",
        sa.Column("model", sa.String(80), primary_key=True),
        sa.Column("file", sa.Text, primary_key=True),
        sa.Column("listed", sa.Boolean, nullable=False),
    )
