"""Where audits, states and incidents are kept: SQLite or PostgreSQL."""

from monitor.store.store import Store

__all__ = ["Store"]
