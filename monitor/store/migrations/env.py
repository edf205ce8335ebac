"""Alembic's entry point. The store passes in a connection that is already in a transaction."""

from alembic import context

if hasattr(context, "config"):  # Not when merely imported.
    context.configure(connection=context.config.attributes["connection"], version_table="driftrounds_version")
    context.run_migrations()
