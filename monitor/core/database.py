"""Opening a database, for the store and for sources alike, without letting its URL into a message."""

import re
from pathlib import Path

import sqlalchemy as sa

from monitor.core.errors import InputError

_CONNECT_SECONDS = 10
# Long enough to outwait another process's audit transaction.
_SQLITE_BUSY_SECONDS = 30
# Errors whose text is of the connection or the schema, and never of a row: by SQLSTATE, by MySQL's number, and by
# SQLite's wording.
_SAFE_CODES = re.compile(r"(08|28|3D|3F|53|57|IM)...|25006|42(501|70[23]|P01|S[02]2)|104[459]|1054|114[26]|200[2356]")
_SAFE_IN_SQLITE = re.compile(
    r"no such (table|column|function):|ambiguous column name|unable to open database|database (is|or disk|disk image)"
    r"|file is not a database|attempt to write a readonly|disk I/O error|table \w+ already exists"
)


def open_engine(address: str, folder: Path, setting: str) -> sa.Engine:
    try:
        url = sa.make_url(address)
        options = {}
        if url.drivername in {"postgres", "postgresql", "postgresql+psycopg"}:
            url, options = url.set(drivername="postgresql+psycopg"), {"connect_timeout": _CONNECT_SECONDS}
        elif url.get_backend_name() == "sqlite":
            url, options = url.set(database=str(folder / (url.database or ""))), {"timeout": _SQLITE_BUSY_SECONDS}
        return sa.create_engine(url, connect_args=options, pool_pre_ping=True, hide_parameters=True)
    except sa.exc.NoSuchModuleError:
        raise InputError(
            f"{setting} needs a SQLAlchemy driver for '{url.drivername}', and none is installed. Install its package."
        ) from None
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(f"{setting} is not a database URL, such as postgresql://user@host/name.") from None
    except ImportError as error:
        package = "driftrounds with its postgres extra" if url.drivername == "postgresql+psycopg" else "its package"
        driver = error.name or url.get_driver_name()
        raise InputError(f"{setting} needs the driver '{driver}', which cannot be loaded. Install {package}.") from None


def _code(cause: BaseException) -> str:
    """The SQLSTATE, or the driver's own name or number for the error."""
    first = (*cause.args, "")[0]
    first = getattr(first, "full_code", first)  # As oracledb keeps it.
    code = str(getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None) or first)
    return (
        code
        if re.fullmatch(r"[\dA-Z]{2}[\dP-S]\d\d|HY[CT]\d\d|(ORA|DP[IY])-\d{4,5}|\d{4}|SQLITE_[A-Z_]+", code)
        else ""
    )


def safe_message(error: sa.exc.SQLAlchemyError, url: sa.URL) -> str:
    """The kind of error. The driver's own text can quote a row, so it is given only for kinds that never do."""
    cause = getattr(error, "orig", None) or error
    code, line = _code(cause), str(cause).partition("\n")[0]
    kind = f"{type(cause).__name__} ({code})" if code else type(cause).__name__
    if url.get_backend_name() == "sqlite":
        if line.endswith(": syntax error"):
            return "syntax error."
        safe = bool(_SAFE_IN_SQLITE.match(line))
    elif url.get_backend_name() == "postgresql" and not code:
        safe = isinstance(error, sa.exc.OperationalError) and bool(re.search("connection|resolve host", line))
    else:
        # A stored function can raise any code with any text. PostgreSQL then says where, in the context.
        safe = bool(_SAFE_CODES.fullmatch(code)) and not getattr(getattr(cause, "diag", None), "context", None)
    if not safe:
        return f"{kind}. Its text may quote a row, and is withheld."
    for password in filter(None, [url.password, url.query.get("password")]):
        # An unescaped @ in a password makes the rest of it part of the host's name.
        line = line.replace(str(password), "***")
    return f"{line.replace(url.host, '***') if url.host and '@' in url.host else line}."
