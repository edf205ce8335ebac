"""A query read a span at a time, with the time filter run by the database: PostgreSQL, or SQLite with ISO times."""

from collections.abc import Callable, Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from monitor.config.source import Query, SourceSettings
from monitor.core.periods import Span
from monitor.sources.days import Days
from monitor.sources.folders import stamp
from monitor.sources.source import LocalSource
from monitor.sources.sql import ORIGIN, read_only, statement, to_table
from monitor.sources.table import RawTable, Request, match_columns

_BATCH_CELLS = 1_000_000
# PostgreSQL's type numbers.
_DATE, _TIMESTAMP, _TIMESTAMPTZ = 1082, 1114, 1184
_ISO_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


class SqlSource(LocalSource):
    def __init__(
        self,
        settings: SourceSettings,
        request: Request,
        query: Query,
        now: datetime,
        rows: Any,
        days: Days,
        bound: Callable[[datetime], object],
        since: date | None = None,
    ) -> None:
        """`rows` selects the needed columns, with the time first. `bound` makes a moment comparable with it.

        The days before `since` were not surveyed.
        """
        super().__init__(settings, request)
        self._query, self._rows, self._days, self._bound, self._since = query, rows, days, bound, since or date.min
        self.last_day, self.has_later = days.last_before(now), days.reach(now)
        self.notes |= days.notes(settings.time, now)

    def mark(self, span: Span) -> str | None:
        return repr(self._days.within(span)) if span.start >= self._since else None

    def tables(self, span: Span) -> Iterator[RawTable]:
        time, request = self._rows.selected_columns[0], self.request
        if span.start >= self._since and not self._days.rows(span):
            yield to_table(list(self._rows.selected_columns.keys()), [], request)
            return
        select = self._rows.where(time >= self._bound(span.opens), time < self._bound(span.closes))
        with read_only(self._query, self.settings.folder) as connection:
            result = connection.execution_options(stream_results=True).execute(select)
            header, first = list(result.keys()), 1
            while True:
                records = result.fetchmany(_BATCH_CELLS // len(header))
                yield to_table(header, records, request, f"{ORIGIN} ({span})", first)
                if not records:
                    return
                first += len(records)


def _postgresql(
    connection: sa.Connection, settings: SourceSettings, rows: Any, kind: object, since: date | None
) -> tuple[Any, Any] | None:
    if kind not in (_DATE, _TIMESTAMP, _TIMESTAMPTZ):
        return None
    time, zone = rows.selected_columns[0], ZoneInfo(settings.timezone) if kind == _TIMESTAMPTZ else None
    day: Any = sa.cast(sa.func.timezone(settings.timezone, time) if zone else time, sa.Date)
    # Python has no date for infinity, or for a placeholder that the zone moves out of the years 1 to 9999.
    day = sa.case((day < date.min, date.min), (day > date.max, date.max), else_=day).label("(day)")
    hashes = sa.func.sum(sa.func.hashtextextended(sa.cast(sa.func.row(*rows.selected_columns), sa.Text), 0))
    recent = [time >= datetime.combine(since, datetime.min.time(), zone)] if since else []
    summaries = connection.execute(sa.select(day, sa.func.count(), hashes).where(*recent).group_by(sa.text("1"))).all()
    return summaries, lambda moment: moment.replace(tzinfo=zone)


def _sqlite(connection: sa.Connection, rows: Any) -> tuple[Any, Any] | None:
    time = rows.selected_columns[0]
    # ISO text without an offset sorts as time does.
    plain = time.op("GLOB")(f"{_ISO_DAY}*") & ~sa.func.substr(time, 11).op("GLOB", is_comparison=True)("*[^0-9:. T]*")
    day = sa.case((plain, sa.func.date(sa.func.substr(time, 1, 10))))
    found = connection.execute(sa.select(day, sa.func.count()).group_by(sa.text("1"))).all()
    try:
        days = [(date.fromisoformat(text), count) for text, count in found]
    except (TypeError, ValueError):
        return None
    files = [Path(f"{connection.engine.url.database}{suffix}") for suffix in ("", "-wal")]
    version = [rows, *(stamp(path) for path in files if path.exists() and path.stat().st_size)]
    mark = repr([str(part) for part in version])
    return [(day, count, mark) for day, count in days], lambda moment: moment.date().isoformat()


def open_by_day(
    settings: SourceSettings, request: Request, query: Query, now: datetime, since: date | None = None
) -> SqlSource | None:
    """None if the query has to be read whole. A server is asked only about the days from `since` on."""
    with read_only(query, settings.folder) as connection:
        dialect = connection.dialect.name
        if dialect not in ("postgresql", "sqlite") or settings.time_format:
            return None
        probe = connection.execute(sa.select(sa.text("*")).select_from(statement(query).columns().subquery()).limit(0))
        header, kinds = list(probe.keys()), [column[1] for column in probe.cursor.description]
        to_table(header, [], request)  # Names a column that is absent.
        positions = list(dict.fromkeys(match_columns(header, request, ORIGIN).values()))
        rows = sa.select(statement(query).columns(*(sa.column(header[index]) for index in positions)).subquery())
        if dialect == "sqlite":
            survey = _sqlite(connection, rows)
        else:
            survey = _postgresql(connection, settings, rows, kinds[positions[0]], since)
    return (
        SqlSource(settings, request, query, now, rows, Days(survey[0], settings.time), survey[1], since)
        if survey
        else None
    )
