"""Fitted references, the rows that each audit rested on, and retired models."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("windows", sa.Column("basis", sa.Text))
    op.add_column("models", sa.Column("retired_at", sa.DateTime))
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
