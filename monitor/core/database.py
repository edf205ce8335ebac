"""Opening a database, for the store and for sources alike, without letting its URL into a message."""

from pathlib import Path

import sqlalchemy as sa

from monitor.core.errors import InputError

_CONNECT_SECONDS = 10
# Long enough to outwait another process's audit transaction.
_SQLITE_BUSY_SECONDS = 30


def open_engine(address: str, folder: Path, setting: str) -> sa.Engine:
    try:
        url = sa.make_url(address)
        options = {}
        if url.drivername in {"postgres", "postgresql", "postgresql+psycopg"}:
            url, options = url.set(drivername="postgresql+psycopg"), {"connect_timeout": _CONNECT_SECONDS}
        elif url.get_backend_name() == "sqlite":
            url, options = url.set(database=str(folder / (url.database or ""))), {"timeout": _SQLITE_BUSY_SECONDS}
        return sa.create_engine(url, connect_args=options, pool_pre_ping=True, hide_parameters=True)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(f"{setting} is not a database URL, such as postgresql://user@host/name.") from None
    except ImportError as error:
        raise InputError(
            f"{setting} needs the driver '{error.name}'. For PostgreSQL, install driftrounds with its postgres extra."
        ) from None


def safe_message(error: sa.exc.SQLAlchemyError, url: sa.URL) -> str:
    """The driver's first line, unless it may quote a value."""
    if not isinstance(error, sa.exc.OperationalError | sa.exc.ProgrammingError | sa.exc.InternalError):
        return f"{type(getattr(error, 'orig', error)).__name__}."
    line = str(error.orig).partition("\n")[0].partition(" with text ")[0]
    for password in filter(None, [url.password, url.query.get("password")]):
        # An unescaped @ in a password makes the rest of it part of the host's name.
        line = line.replace(str(password), "***")
    return f"{line.replace(url.host, '***') if url.host and '@' in url.host else line}."
