"""Connections, transactions, locks and migrations."""

import hashlib
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import sqlalchemy as sa

from monitor.core.database import open_engine, safe_message
from monitor.core.errors import InputError, StoreError

# The newest migration. Knowing it here spares every start the import of Alembic.
FORMAT = "0002"
_LOCK_POLL_SECONDS = 0.2


class Busy(Exception):
    """Another process holds the lock."""


class Store:
    def __init__(self, url: str, folder: Path, *, existing: bool = False) -> None:
        """With `existing`, the store must be there in the current format: nothing is created or migrated."""
        self.engine = open_engine(url, folder, "The store's URL")
        if self.engine.dialect.name not in ("sqlite", "postgresql"):
            raise InputError("The store must be SQLite or PostgreSQL.")
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        if self.is_sqlite and Path(self.engine.url.database or "").name == ":memory:":
            raise InputError("The store must be a file. To keep nothing, use --as-of.")
        if not existing:
            self._migrate()
        elif (self.is_sqlite and not Path(self.engine.url.database or "").is_file()) or not self._is_current():
            raise StoreError("There is no store in the current format. An audit makes or migrates it.")

    @property
    def folder(self) -> Path | None:
        """Where an SQLite store lies."""
        return Path(str(self.engine.url.database)).parent.resolve() if self.is_sqlite else None

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except sa.exc.SQLAlchemyError as error:
            where = f" ({self.engine.url.database})" if self.is_sqlite else ""
            raise StoreError(f"The store{where} cannot be used: {safe_message(error, self.engine.url)}") from None

    @contextmanager
    def transaction(self, connection: sa.Connection | None = None) -> Iterator[sa.Connection]:
        with ExitStack() as stack:
            connection = connection or stack.enter_context(self.connect())
            connection.rollback()
            with connection.begin():
                if self.is_sqlite:  # The driver would begin only at the first write, after reads that it relies on.
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection

    @contextmanager
    def lock(self, name: str, *, wait: bool) -> Iterator[sa.Connection]:
        """A lock that dies with its process. Write through its connection: if the lock is lost, so is the write."""
        key = int.from_bytes(hashlib.sha256(f"driftrounds/{name}".encode()).digest()[:7])
        with self.connect() as connection, ExitStack() as stack:
            while not (self._lock_file(key, stack) if self.is_sqlite else _lock_session(connection, key, stack)):
                if not wait:
                    raise Busy
                time.sleep(_LOCK_POLL_SECONDS)
            yield connection

    def _lock_file(self, key: int, stack: ExitStack) -> bool:
        """An empty database beside the store: SQLite's own locking works on every platform."""
        folder = Path(f"{self.engine.url.database}-locks")
        try:
            folder.mkdir(exist_ok=True)
            with ExitStack() as attempt:
                holder = attempt.enter_context(closing(sqlite3.connect(folder / f"{key:x}", 0, isolation_level=None)))
                holder.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
                stack.enter_context(attempt.pop_all())
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                return False
            raise StoreError(f"The store cannot be locked in {folder}: {error}.") from None
        return True

    def _format(self, connection: sa.Connection) -> str | None:
        if not sa.inspect(connection).has_table("driftrounds_version"):
            return None
        found: str | None = connection.exec_driver_sql("SELECT version_num FROM driftrounds_version").scalar()
        if found and found > FORMAT:
            raise InputError(
                f"The store has format {found}, from a newer driftrounds; this one knows up to {FORMAT}. "
                "Upgrade driftrounds, or restore a backup."
            )
        return found

    def _is_current(self) -> bool:
        with self.connect() as connection:
            return self._format(connection) == FORMAT

    def _migrate(self) -> None:
        if self._is_current():
            return
        from alembic import command, config

        with self.lock("migration", wait=True) as connection:
            if self.is_sqlite:  # Readers, such as a scrape, then never wait for a writer.
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.transaction(connection):
                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", "monitor.store:migrations")
                command.upgrade(settings, "head")


def _lock_session(connection: sa.Connection, key: int, stack: ExitStack) -> bool:
    won = bool(connection.scalar(sa.select(sa.func.pg_try_advisory_lock(sa.cast(key, sa.BigInteger)))))
    connection.rollback()
    if won:
        stack.callback(connection.invalidate)  # Ending the session frees the lock, whatever state it is in.
    return won
