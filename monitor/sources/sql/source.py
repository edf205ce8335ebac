"""A query read a span at a time. The database summarises each day's rows, and runs the time filter."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import sqlalchemy as sa

from monitor.config.source import Query, SourceSettings
from monitor.core.periods import DAY, Span
from monitor.sources.files.locations import stamp
from monitor.sources.source import Days, Source
from monitor.sources.sql.query import ORIGIN, narrowed, read_only, single_precision, to_table
from monitor.sources.table import RawTable, Request, match_columns
from monitor.sources.times import row_times

# A hash of a group's rows. SQL Server's and Oracle's checksums miss too many changes, so they have none.
_HASHES: dict[str, Callable[[Any], Any]] = {
    "duckdb": lambda columns: sa.func.sum(sa.func.hash(sa.cast(sa.func.row(*columns), sa.Text))),
    "snowflake": lambda columns: sa.func.hash_agg(*columns),
}
_BATCH_CELLS = 1_000_000
# PostgreSQL's type numbers.
_DATE, _TIMESTAMP, _TIMESTAMPTZ = 1082, 1114, 1184
_ISO_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


def can_hash(dialect: str) -> bool:
    return dialect in _HASHES


def any_time(rows: Any) -> Any:
    """Selects one time, whose Python type shows the column's. Drivers agree on no other way to say it."""
    time = rows.selected_columns[0]
    return sa.select(time).where(time.is_not(None)).limit(1)


def _is_zoned(sample: date) -> bool:
    return isinstance(sample, datetime) and sample.tzinfo is not None


def loose_bound(sample: date, moment: datetime, side: int) -> date:
    """A value of the sample's type, a day beyond the moment. Drivers and sessions differ on the zone of a parameter."""
    with suppress(OverflowError):
        moment += side * DAY
    if not isinstance(sample, datetime):
        return moment.date()
    return moment.replace(tzinfo=UTC) if _is_zoned(sample) else moment


def summary_by_day(rows: Any, dialect: str, sample: date, since: date | None) -> Any:
    """Selects the first time, last time, count and hash of each day; of each hour, if the times have a zone."""
    time = rows.selected_columns[0]
    fields = ["year", "month", "day", *(["hour"] if _is_zoned(sample) else [])]
    hashes = [_HASHES[dialect](rows.selected_columns)] if can_hash(dialect) else []
    recent = [time >= loose_bound(sample, datetime.combine(since, datetime.min.time()), -1)] if since else []
    select = sa.select(sa.func.min(time), sa.func.max(time), sa.func.count(), *hashes)
    return select.where(*recent).group_by(*(sa.extract(field, time) for field in fields))


def _day(time: date | None, zone: ZoneInfo) -> date | None:
    if not isinstance(time, datetime):
        return time
    with suppress(OverflowError):  # A placeholder in the year 1 or 9999.
        time = time.astimezone(zone) if time.tzinfo else time
    return time.date()


def by_day(groups: Iterable[Any], zone: str, since: date | None) -> Iterator[tuple[date | None, int, object]]:
    """The summary by the model's own days. An hour that holds its midnight is in the fingerprints of both of them."""
    counts, hashes = defaultdict[date | None, int](int), defaultdict[date | None, list[str]](list)
    for earliest, latest, count, *hashed in groups:
        first, last = _day(earliest, ZoneInfo(zone)), _day(latest, ZoneInfo(zone))
        counts[first] += count - 1
        counts[last] += 1
        for day in {first, last}:
            hashes[day].append(f"{count}:{hashed}")
    return ((day, counts[day], sorted(hashes[day])) for day in counts if not (day and since and day < since))


@dataclass(frozen=True)
class Survey:
    """What a database said of its days, and how to ask it for some of them."""

    days: Iterable[tuple[date | None, int, object]]
    bound: Callable[[datetime, int], object]
    """Makes a moment comparable with the time column, as a lower (-1) or an upper (1) bound."""
    exact: bool = True
    """The bounds let in no row of another day."""
    hashed: bool = True
    """A day's summary changes with any of its cells."""

    def of_span(self, rows: Any, span: Span) -> Any:
        time = rows.selected_columns[0]
        return rows.where(time >= self.bound(span.opens, -1), time < self.bound(span.closes, 1))


class SqlSource(Source):
    def __init__(
        self,
        settings: SourceSettings,
        request: Request,
        query: Query,
        now: datetime,
        rows: Any,
        survey: Survey,
        since: date | None = None,
    ) -> None:
        """`rows` selects the needed columns, with the time first. The days before `since` were not surveyed."""
        super().__init__(settings, request)
        self._query, self._rows, self._survey, self._since = query, rows, survey, since or date.min
        self._days = days = Days(survey.days, settings.time)
        self.last_day, self.has_later = days.last_before(now), days.reach(now)
        self.notes |= days.notes(settings.time, now)

    def fingerprint(self, span: Span) -> str | None:
        return repr(self._days.within(span)) if self._survey.hashed and span.start >= self._since else None

    def size(self, span: Span) -> int | None:
        return self._days.rows(span) if span.start >= self._since else None

    def batches(self, span: Span, columns: Sequence[str]) -> Iterator[RawTable]:
        request, stored = replace(self.request, columns=columns), self._rows.selected_columns
        positions = sorted(set(match_columns(stored.keys(), request, ORIGIN).values()))
        rows = self._rows.with_only_columns(*(stored[at] for at in positions))
        if span.start >= self._since and not self._days.rows(span):
            yield to_table(list(rows.selected_columns.keys()), [], request)
            return
        select = self._survey.of_span(rows, span)
        with read_only(self._query, self.settings.folder) as connection:
            result = connection.execution_options(stream_results=True).execute(select)
            header, first, singles = list(result.keys()), 1, single_precision(result)
            while True:
                records = result.fetchmany(_BATCH_CELLS // len(header))
                table = to_table(header, records, request, f"{ORIGIN} ({span})", first, singles)
                if records and not self._survey.exact:
                    table = table.take(np.flatnonzero(span.holds(row_times(table, self.settings))))
                yield table
                if not records:
                    return
                first += len(records)


def _postgresql(
    connection: sa.Connection, settings: SourceSettings, rows: Any, kind: object, since: date | None
) -> Survey | None:
    if kind not in (_DATE, _TIMESTAMP, _TIMESTAMPTZ):
        return None
    time, zone = rows.selected_columns[0], ZoneInfo(settings.timezone) if kind == _TIMESTAMPTZ else None
    day: Any = sa.cast(sa.func.timezone(settings.timezone, time) if zone else time, sa.Date)
    # Python has no date for infinity, or for a placeholder that the zone moves out of the years 1 to 9999.
    day = sa.case((day < date.min, date.min), (day > date.max, date.max), else_=day).label("(day)")
    hashes = sa.func.sum(sa.func.hashtextextended(sa.cast(sa.func.row(*rows.selected_columns), sa.Text), 0))
    recent = [time >= datetime.combine(since, datetime.min.time(), zone)] if since else []
    summaries = connection.execute(sa.select(day, sa.func.count(), hashes).where(*recent).group_by(sa.text("1"))).all()
    return Survey([tuple(summary) for summary in summaries], lambda moment, _: moment.replace(tzinfo=zone))


def _sqlite(connection: sa.Connection, rows: Any) -> Survey | None:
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
    fingerprint = repr([str(part) for part in version])
    return Survey([(day, count, fingerprint) for day, count in days], lambda moment, _: moment.date().isoformat())


def _any_database(connection: sa.Connection, settings: SourceSettings, rows: Any, since: date | None) -> Survey | None:
    dialect = connection.dialect.name
    try:
        if not isinstance(sample := connection.scalar(any_time(rows)), date):
            return None
        groups = connection.execute(summary_by_day(rows, dialect, sample, since)).all()
    except (sa.exc.DBAPIError, sa.exc.CompileError):  # No EXTRACT. If the query is at fault, reading it whole says so.
        return None
    days, bound = by_day(groups, settings.timezone, since), partial(loose_bound, sample)
    return Survey(days, bound, exact=False, hashed=can_hash(dialect))


def open_by_day(
    settings: SourceSettings, request: Request, query: Query, now: datetime, since: date | None = None
) -> SqlSource | None:
    """None if the query has to be read whole. A server is asked only about the days from `since` on."""
    with read_only(query, settings.folder) as connection:
        if settings.time_format or not (narrow := narrowed(connection, query, request)):
            return None
        rows, kind = narrow
        if connection.dialect.name == "sqlite":
            survey = _sqlite(connection, rows)
        elif connection.dialect.name == "postgresql":
            survey = _postgresql(connection, settings, rows, kind, since)
        else:
            survey = _any_database(connection, settings, rows, since)
    return SqlSource(settings, request, query, now, rows, survey, since) if survey else None
