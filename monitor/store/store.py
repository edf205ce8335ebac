"""Connections, transactions, locks and migrations."""

import hashlib
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

import sqlalchemy as sa

from monitor.core.database import open_engine, safe_message
from monitor.core.errors import InputError, StoreError

# The newest migration. Knowing it here spares every start the import of Alembic.
FORMAT = "0003"
_LOCK_POLL_SECONDS = 0.2


class Busy(Exception):
    """Another process holds the lock."""


class NoStore(InputError, StoreError):
    """There is no store where the settings point."""


class Store:
    def __init__(
        self, url: str, folder: Path, *, existing: bool = False, if_old: Literal["refuse", "migrate", "keep"] = "refuse"
    ) -> None:
        """Open a store, making or migrating it. With `existing` none is made, and `if_old` decides on an old one."""
        self.engine = open_engine(url, folder, "The store's URL")
        if self.engine.dialect.name not in ("sqlite", "postgresql"):
            raise InputError("The store must be SQLite or PostgreSQL.")
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        if self.is_sqlite and Path(self.engine.url.database or "").name == ":memory:":
            raise InputError("The store must be a file. To keep nothing, use --as-of.")
        file = Path(self.engine.url.database or "")
        if self.is_sqlite and not existing:
            _create_private(file)
        found = None
        if not self.is_sqlite or not existing or file.is_file():
            with self.connect() as connection:
                found = self._format(connection)
        if existing and not found:
            raise NoStore(
                f"There is no store {f'at {file}' if self.is_sqlite else 'in that database'}. If it is elsewhere, set "
                "DRIFTROUNDS_STORE_URL or store.url as the service has it. Otherwise the first audit makes it."
            )
        if self.is_sqlite:
            _make_private(file)
        if found != FORMAT:
            if not existing or if_old == "migrate":
                self._migrate()
            elif if_old == "refuse":
                raise StoreError("The store is in an older format. An audit migrates it.")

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
            while not (self._lock_file(key, stack) if self.is_sqlite else _lock_session(connection, key)):
                if not wait:
                    raise Busy
                time.sleep(_LOCK_POLL_SECONDS)
            # It leaves the pool, so that it starves no reader, and closing it ends the session and its lock.
            connection.detach()
            yield connection

    def _lock_file(self, key: int, stack: ExitStack) -> bool:
        """An empty database beside the store: SQLite's own locking works on every platform."""
        folder = Path(f"{self.engine.url.database}-locks")
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            _create_private(folder / f"{key:x}")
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

    def _migrate(self) -> None:
        from alembic import command, config

        with self.lock("migration", wait=True) as connection:
            if self.is_sqlite:  # Readers, such as a scrape, then never wait for a writer.
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self.transaction(connection):
                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", "monitor.store:migrations")
                command.upgrade(settings, "head")


def _create_private(file: Path) -> None:
    """SQLite gives a database's WAL and SHM files the same permissions, and reports a file that cannot be made."""
    with suppress(OSError):  # Never opens an existing file: closing it would drop this process's locks on it.
        file.touch(mode=0o600, exist_ok=False)


def _make_private(file: Path) -> None:
    real, locks = file.resolve(), Path(f"{file}-locks")
    for path in (real, Path(f"{real}-wal"), Path(f"{real}-shm"), locks):
        with suppress(OSError):  # It is absent, or another user's.
            if (mode := path.stat().st_mode) & 0o077 and path.is_dir() == (path == locks):
                path.chmod(mode & 0o700)


def _lock_session(connection: sa.Connection, key: int) -> bool:
    won = bool(connection.scalar(sa.select(sa.func.pg_try_advisory_lock(sa.cast(key, sa.BigInteger)))))
    if won:  # The session idles for as long as its holder works. Servers before 14 lack the setting.
        connection.exec_driver_sql(
            "SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'"
        )
    connection.commit()
    return won
