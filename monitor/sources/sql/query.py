"""A SQL query, run in a read-only transaction that is never committed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from monitor.config.source import Query
from monitor.core.database import open_engine, safe_message
from monitor.core.errors import InputError
from monitor.core.secrets import secret
from monitor.sources.table import RawTable, Request, join_tables, match_columns, to_arrow

ORIGIN = "The query"
# Drivers' names for a 32-bit float. ODBC gives only the bits of its significand.
_SINGLE_TYPES, _SINGLE_BITS = ("FLOAT", "REAL", "DB_TYPE_BINARY_FLOAT"), 24
# oracledb gives these as times without a zone, and has no setting to keep it.
_ZONE_LOST = ("DB_TYPE_TIMESTAMP_TZ", "DB_TYPE_TIMESTAMP_LTZ")
_TOKEN = re.compile(r"""(?P<comment>--[^\n]*|/\*.*?\*/)|'[^']*'|"[^"]*"|\S""", re.DOTALL)


def _stop_with_client(connection: sa.Connection) -> None:
    """Have PostgreSQL end a query whose process was killed. Otherwise it notices only when it has rows to send."""
    try:
        connection.exec_driver_sql("SET LOCAL client_connection_check_interval = '2s'")
    except sa.exc.DBAPIError:  # Before version 14, and on Windows.
        connection.rollback()


@contextmanager
def read_only(source: Query, folder: Path) -> Iterator[sa.Connection]:
    engine = open_engine(secret(source.url_env), folder, source.url_env)
    try:
        if engine.dialect.name == "sqlite" and not Path(engine.url.database or "").is_file():
            raise InputError(f"The SQLite file that {source.url_env} names does not exist.")
        with engine.connect().execution_options(postgresql_readonly=True) as connection:
            if engine.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA query_only = ON")
            elif engine.dialect.name == "postgresql":
                _stop_with_client(connection)
            yield connection
    except sa.exc.SQLAlchemyError as error:
        raise InputError(f"The query on {source.url_env} failed: {safe_message(error, engine.url)}") from None
    finally:
        engine.dispose()


def statement(source: Query) -> sa.TextClause:
    """The user's text, up to its closing semicolon, with no colon taken for a parameter."""
    tokens = [token for token in _TOKEN.finditer(source.query) if not token["comment"]]
    end = len(source.query)
    while tokens and tokens[-1][0] == ";":
        end = tokens.pop().start()
    return sa.text(source.query[:end].strip().replace(":", r"\:") + "\n")


def _type_name(kind: object) -> str:
    return str(getattr(kind, "name", kind)).upper()


def _refuse_lost_zones(result: sa.CursorResult[Any], request: Request) -> None:
    """Raise at a wanted column whose times the driver would give without their zone. Ask before fetching the rows."""
    described = result.cursor.description if result.cursor else ()
    for position in match_columns([column[0] for column in described], request, ORIGIN).values():
        name, kind, *_ = described[position]
        if _type_name(kind) in _ZONE_LOST:
            raise InputError(
                f"{ORIGIN}'s column '{name}' has a time zone, which Oracle's driver drops. Select it as "
                f"""TO_CHAR(SYS_EXTRACT_UTC("{name}"), 'YYYY-MM-DD"T"HH24:MI:SS.FF6"Z"') AS "{name}"."""
            )


def single_precision(result: sa.CursorResult[Any]) -> list[int]:
    """The positions of the columns that the driver describes as 32-bit floats. Ask before fetching the rows."""
    return [
        position
        for position, (_, kind, _, _, precision, *_) in enumerate(result.cursor.description if result.cursor else ())
        if _type_name(kind) in _SINGLE_TYPES or (kind is float and precision == _SINGLE_BITS)
    ]


def _as_single(values: pa.Array) -> pa.Array:
    """Doubles as the 32-bit floats that a driver widened them from, unless that would lose digits."""
    if not pa.types.is_float64(values.type):
        return values
    narrow = values.cast(pa.float32())
    return narrow if narrow.cast(pa.float64()).equals(values) else values


def to_table(
    header: list[str],
    records: Sequence[Any],
    request: Request,
    origin: str = ORIGIN,
    first_row: int = 1,
    singles: Sequence[int] = (),
) -> RawTable:
    found = match_columns(header, request, origin)
    columns = list(zip(*records, strict=True)) or [()] * len(header)
    arrays = {index: to_arrow(columns[index]) for index in found.values()}
    data = pa.table({name: _as_single(arrays[at]) if at in singles else arrays[at] for name, at in found.items()})
    return join_tables([RawTable.of(data, origin, header, first_row)], request)


def chosen_columns(source: Query, names: Sequence[str]) -> Any:
    """Selects some of the query's columns, by the names that the database itself gives them."""
    return sa.select(statement(source).columns(*(sa.column(sa.quoted_name(name, True)) for name in names)).subquery())


def no_rows(source: Query) -> Any:
    return sa.select(sa.text("*")).select_from(statement(source).columns().subquery()).limit(0)


def narrowed(connection: sa.Connection, source: Query, request: Request) -> tuple[Any, object] | None:
    """A statement that selects the wanted columns alone, and the driver's code for the type of the first.

    None if the query cannot stand inside another: a procedure, or on SQL Server one with WITH or ORDER BY.
    """
    try:
        with connection.execute(no_rows(source)) as probe:
            _refuse_lost_zones(probe, request)
            described = list(probe.cursor.description)
    except sa.exc.DBAPIError:
        connection.rollback()
        return None
    header = [column[0] for column in described]
    to_table(header, [], request)  # Names a column that is absent.
    positions = list(dict.fromkeys(match_columns(header, request, ORIGIN).values()))
    return (chosen_columns(source, [header[at] for at in positions]), described[positions[0]][1]) if positions else None


def read_query(source: Query, folder: Path, request: Request) -> RawTable:
    with read_only(source, folder) as connection:
        narrow = narrowed(connection, source, request) if request.columns else None
        result = connection.execute(narrow[0] if narrow else statement(source))
        _refuse_lost_zones(result, request)
        singles = single_precision(result)
        return to_table(list(result.keys()), result.all(), request, singles=singles)
