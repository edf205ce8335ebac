"""A survey by day in SQL that any database runs, for a time column that is typed as a date or a timestamp."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from monitor.core.periods import DAY

# A hash of a group's rows. SQL Server's and Oracle's checksums miss too many changes, so they have none.
_HASHES: dict[str, Callable[[Any], Any]] = {
    "duckdb": lambda columns: sa.func.sum(sa.func.hash(sa.cast(sa.func.row(*columns), sa.Text))),
    "snowflake": lambda columns: sa.func.hash_agg(*columns),
}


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


def summary(rows: Any, dialect: str, sample: date, since: date | None) -> Any:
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
    """The summary by the model's own days. An hour that holds its midnight marks both of them."""
    counts, marks = defaultdict[date | None, int](int), defaultdict[date | None, list[str]](list)
    for earliest, latest, count, *hashed in groups:
        first, last = _day(earliest, ZoneInfo(zone)), _day(latest, ZoneInfo(zone))
        counts[first] += count - 1
        counts[last] += 1
        for day in {first, last}:
            marks[day].append(f"{count}:{hashed}")
    return ((day, counts[day], sorted(marks[day])) for day in counts if not (day and since and day < since))
