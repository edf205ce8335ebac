"""Dates and times, as wall-clock times in the model's zone or as instants, and the placeholders for none."""

import calendar
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from detectors.core.arrays import Array, Bools, Ints
from detectors.core.disclosure import FEW, enough
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError
from monitor.core.periods import DAY
from monitor.sources.table import NOT_A_VALUE, RawTable

# Day zero of SAS and of Unix, and the days before them, on which they fall west of Greenwich.
_ZEROS = np.array(["1959-12-31", "1960-01-01", "1969-12-31", "1970-01-01"], "datetime64[D]")
# The last smalldatetime, and the usual hand-made end of time. De-identified data has real dates a century later.
_ENDS = np.array(["2079-06-06", "2099-12-31"], "datetime64[D]")
LAST_ZERO = datetime(1970, 1, 2)
_ISO = r"\d{4}-\d\d(?:-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z| ?[-+]\d\d(?::?\d\d)?)?)?)?"
_OFFSET = r":\d\d(?:\.\d+)?(?:Z| ?[-+]\d\d(?::?\d\d)?)$"
_CLOCK = re.compile(
    r"(?:T|[\s,:]+)(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(?:[.,]\d+)?)?\s*(?P<half>[AP])?(?:\.?M\.?)?"
    r"\s*(?P<zone>Z|UTC|GMT)?(?P<offset>[-+]\d\d(?::?\d\d)?)?$"
)
_DAY_THEN_CLOCK = r"^(?P<day>[^:]*\d)(?P<clock>[T ,]+\d\d?:.*)$"
_MONTHS = {
    name.upper(): n for names in (calendar.month_name, calendar.month_abbr) for n, name in enumerate(names) if name
}
_MONTHS["SEPT"] = 9
_WEEKDAYS = {name.upper() for name in (*calendar.day_name, *calendar.day_abbr)}
_EPOCHS = {"excel": ("D", "1899-12-30"), "unix": ("s", "unix")}
# POSIX's rule for two-digit years.
_CENTURY_PIVOT = 69
_ENOUGH_TO_SHOW = 500
_SHORT_DATE = re.compile(r"(\d\d?)([-/. ])(\d\d?)\2(\d\d?)(?!\d)")
# As seconds this is just past 9999-12-31, and as milliseconds in 1978.
_MAX_UNIX_SECONDS = 2.6e11
# Any later, and the wall clock of an eastern zone would pass the year 9999.
_LAST_MOMENT = pd.Timestamp("9999-12-31", tz="UTC")
# Python can give no zone's offset in the first and last days of its calendar, where only placeholders are.
_WITH_OFFSETS = np.datetime64("0001-01-03", "us"), np.datetime64("9999-12-29", "us")
Readings = dict[str, str]


def too_early(times: Array) -> Bools:
    days = times.astype("datetime64[D]")
    return np.asarray((days < np.datetime64("1950-01-01")) | np.isin(days, _ZEROS))


def never(times: Array) -> Bools:
    days = times.astype("datetime64[D]")
    return np.asarray((days >= np.datetime64("2262-01-01")) | np.isin(days, _ENDS))


def has_clock(times: Array) -> Bools:
    """Which have a time of day other than midnight."""
    return np.asarray(times > times.astype("datetime64[D]"))


def future_from(now: datetime) -> datetime:
    """The first midnight that has come in no time zone. An audit as of an earlier day does not move it."""
    return datetime.combine(max(now, datetime.now()).date() + 2 * DAY, datetime.min.time())


def stray_notes(column: str, now: datetime, times: Array, counts: Sequence[int] | Ints | None = None) -> set[str]:
    """Notes on the rows whose times cannot be true. `counts` are the rows at each time, if not one."""
    sizes = np.ones(len(times), np.int64) if counts is None else np.asarray(counts, np.int64)
    causes = {
        "a placeholder date, such as 1900-01-01 or 1970-01-01": too_early(times),
        "in the future": times >= np.datetime64(future_from(now)),
    }
    return {
        f"{f'{size:,}' if enough(size) else f'{FEW.capitalize()}'} rows are in no window, since '{column}' is {cause}."
        for cause, rows in causes.items()
        if (size := int(sizes[rows].sum()))
    }


class AmbiguousDates(InputError):
    """The values are dates, but the order of day and month is not settled."""


def _day(year: str, month: int | str, day: str) -> str | None:
    full = int(year) if len(year) == 4 else int(year) + (1900 if int(year) >= _CENTURY_PIVOT else 2000)
    try:
        return date(full, int(month), int(day)).isoformat() if len(year) in (2, 4) else None
    except (ValueError, OverflowError):
        return None


def _iso_clock(text: str) -> str | None:
    """What follows the day, in ISO form, if it is a time of day."""
    if not (match := _CLOCK.match(text.upper())):
        return None
    hour = int(match["hour"]) % 12 + 12 * (match["half"] == "P") if match["half"] else int(match["hour"])
    zone = match["offset"] or ("Z" if match["zone"] else "")
    return f"T{hour:02}:{match['minute']}{(match['second'] or '').replace(',', '.')}{zone}"


def _readings(text: str, *, year_first: bool = False) -> Readings:
    """The value in ISO form under each order of day and month that makes sense of it."""
    text, clock = text.upper(), ""
    # SAS writes 01JAN2024:10:30; the search must not start inside the year.
    if match := _CLOCK.search(re.sub(r"(?<=[A-Z]\d{4}):", " ", text)):
        text, clock = text[: match.start()], _iso_clock(match[0]) or ""
    parts = [part for part in re.findall(r"[0-9]+|[^\W\d]+", text) if part not in {*_WEEKDAYS, "ST", "ND", "RD", "TH"}]
    numbers, months = [part for part in parts if part.isdecimal()], [_MONTHS[p] for p in parts if p in _MONTHS]
    if len(parts) == 1 and len(numbers) == 1 and len(parts[0]) == 8:
        parts = numbers = [text[:4], text[4:6], text[6:]]
    days: list[str | None] = [None, None]
    if len(parts) == 3 and len(months) == 1 and len(numbers) == 2:
        day, year = numbers[::-1] if year_first or len(numbers[0]) == 4 else numbers
        days = [_day(year, months[0], day)] * 2
    elif len(parts) == len(numbers) == 3 and (year_first or len(parts[0]) == 4):
        days = [_day(parts[0], parts[1], parts[2])] * 2
    elif len(parts) == len(numbers) == 3:
        days = [_day(parts[2], parts[1], parts[0]), _day(parts[2], parts[0], parts[1])]
    orders = ("year-first",) if year_first else ("day-first", "month-first")
    return {order: day + clock for order, day in zip(orders, days, strict=False) if day}


def _year_may_lead(texts: Iterable[str]) -> bool:
    """Whether dates such as 23-05-17 may have the year first.

    They do not if one makes no sense that way, or if the first part runs through a month while the last hardly moves.
    """
    dates = {match.group(1, 3, 4) for text in texts if (match := _SHORT_DATE.match(text))}
    if not dates or not all(_day(*parts) for parts in dates):
        return False
    first, last = ({int(parts[at]) for parts in dates} for at in (0, 2))
    return not (27 <= max(first) - min(first) <= 30 and len(first) > 2 * len(last))


def _days_and_clocks(texts: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Each value's day as it is written, and its time of day in ISO form. A log has far fewer of either than rows."""
    parts = pc.extract_regex(pa.array(texts), _DAY_THEN_CLOCK)
    days, tails = (pc.struct_field(parts, name).to_pandas().set_axis(texts.index) for name in ("day", "clock"))
    clocks = tails.map({tail: _iso_clock(tail) for tail in tails.dropna().unique()}).astype("str")
    return days.where(clocks.notna(), texts), clocks.fillna("")


def _to_iso(
    table: RawTable, column: str, codes: Ints, texts: pd.Series, order: str | None, usual: str | None
) -> pd.Series:
    days, clocks = _days_and_clocks(texts)
    distinct = days.drop_duplicates()
    if not order and not usual and _year_may_lead(distinct):
        code = next(code for code, text in distinct.items() if _SHORT_DATE.match(text))
        problem = 'may have the year first or last. Set time_format = "day-first", "month-first" or "year-first".'
        raise AmbiguousDates(table.error_at(column, codes, code, texts[code], problem))
    readings = {code: _readings(text, year_first=order == "year-first") for code, text in distinct.items()}
    ruled_out: dict[str, int] = {}
    for code, options in readings.items():
        if not options or (order and order not in options):
            hint = 'Set time_format, such as "%d.%m.%Y %H:%M".'
            if re.fullmatch(r"[\d.]+", texts[code]):
                hint = 'Set time_format = "excel" for day numbers, or "unix" for seconds or milliseconds since 1970.'
            if not re.search(r"\d", texts[code]):
                hint = "If the row is a total, a note or a repeated header, remove it."
            raise table.error_at(
                column, codes, code, texts[code], f"is not a {order + ' ' if order else ''}date. {hint}"
            )
        for other in set() if order else {"day-first", "month-first"} - set(options):
            ruled_out.setdefault(other, code)
    if len(ruled_out) == 2:
        first, second = sorted(int((codes == code).argmax()) for code in ruled_out.values())
        place = f"{table.origins[table.origin[first]]}, row {table.row[first]}"
        problem = f"day and month are in the other order than in {place}. Use one format."
        raise AmbiguousDates(table.error(column, second, problem))
    doubtful = [code for code, options in readings.items() if len(set(options.values())) > 1]
    order = order or (None if ruled_out else usual)
    if doubtful and not order and not ruled_out:
        problem = 'may have the day or the month first. Set time_format = "day-first" or time_format = "month-first".'
        raise AmbiguousDates(table.error_at(column, codes, doubtful[0], texts[doubtful[0]], problem))
    order = order or ("month-first" if "day-first" in ruled_out else "day-first")
    return days.map({distinct[code]: options[order] for code, options in readings.items()}).astype("str") + clocks


def _typed(values: pa.ChunkedArray, missing: Sequence[str] = ()) -> pa.ChunkedArray:
    """Text as timestamps, if all of it is ISO 8601, with an offset everywhere or nowhere. Otherwise the same values."""
    if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
        blank = reduce(pc.or_, (pc.equal(values, text) for text in ("", *missing)))
        filled = pc.if_else(blank, None, values) if pc.any(blank).as_py() else values
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                filled[:_ENOUGH_TO_SHOW].cast(pa.timestamp("us", zone))  # A cast is slow to fail on a long column.
                return filled.cast(pa.timestamp("us", zone))
    return values


def orders_shown(table: RawTable, column: str) -> set[str]:
    """The orders of day and month that some of the column's values need."""
    if pa.types.is_temporal(_typed(table.data[column]).type):
        return set()
    texts = _days_and_clocks(pd.Series(table.encoded(column)[1], dtype="str"))[0].unique().tolist()
    if _year_may_lead(texts):
        return set()
    readings = map(_readings, texts[:: len(texts) // _ENOUGH_TO_SHOW + 1])
    return {order for options in readings if len(options) == 1 for order in options}


def row_times(table: RawTable, settings: SourceSettings, usual: str | None = None) -> Array:
    """When each prediction was made."""
    # A placeholder date stays as it is, so that its rows are counted alike in every kind of source.
    words = [text for text in settings.missing if not _listed_days([text])]
    times = read_times(table, settings.time, settings.timezone, settings.time_format, usual, words)
    if np.isnat(times).any():
        problem = "the time is empty, so the row belongs to no window. Fill it in, or remove the row."
        raise table.error(settings.time, int(np.isnat(times).argmax()), problem)
    return times


def event_times(table: RawTable, column: str, settings: SourceSettings, usual: str | None = None) -> Array:
    """When something happened, and NaT if it did not."""
    times = read_times(table, column, settings.timezone, settings.time_format, usual, settings.missing)
    if (early := too_early(times)).any():
        day = times[early][0].astype("datetime64[D]")
        # Any other day might be a date of birth.
        shown = day if str(day).endswith(("-01-01", "-12-30", "-12-31")) else "YYYY-MM-DD"
        problem = f'the date is a placeholder. If it stands for "never", list it: missing = ["{shown}"].'
        raise table.error(column, int(early.argmax()), problem)
    if (endless := never(times)).any():
        table.notes.add(f"'{column}' has dates such as 9999-12-31: read as never.")
    return np.where(endless, np.datetime64("NaT", "us"), times)


def _listed_days(missing: Sequence[str]) -> list[str]:
    """The days among the values that mean missing."""
    readings = [{iso[:10] for iso in _readings(text).values()} for text in missing if not text.isdecimal()]
    return [days.pop() for days in readings if len(days) == 1]


def _local(moments: pd.Series, zone: str) -> Array:
    moments = moments.dt.as_unit("us").dt.tz_convert("UTC").clip(upper=_LAST_MOMENT)
    return np.asarray(moments.dt.tz_convert(zone).dt.tz_localize(None), "datetime64[us]")


def _in_utc(times: Array, zone: str, ambiguous: Any = "NaT", nonexistent: Any = "NaT") -> Array:
    moments = pd.DatetimeIndex(times.astype("datetime64[us]").clip(*_WITH_OFFSETS))
    return np.array(moments.tz_localize(zone, ambiguous, nonexistent).tz_convert(None), "datetime64[us]")


def instants(times: Array, zone: str, later: Bools | bool = False) -> Array:
    """Wall-clock times in UTC. Where a change of clocks repeats or skips one, `later` says on which side it is."""
    if zone == "UTC":
        return times.astype("datetime64[us]", copy=False)
    found = _in_utc(times, zone)
    doubtful = np.isnat(found) & ~np.isnat(times)
    for rows, first, shift in (doubtful, True, "shift_backward"), (doubtful & later, False, "shift_forward"):
        found[rows] = _in_utc(times[rows], zone, np.full(rows.sum(), first), shift)
    return found


def is_later(table: RawTable, column: str, settings: SourceSettings, times: Array, *, unknown: bool) -> Bools:
    """Which of a column's wall-clock `times` are after the change of clocks that repeats them, as `datetime.fold` says.

    Those without an offset to tell are `unknown`: the caller chooses the side that cannot leak.
    """
    later, zone = np.zeros(len(times), bool), settings.timezone
    if len(rows := np.flatnonzero(np.isnat(_in_utc(times, zone)) & ~np.isnat(times))):
        # Only a time with an offset reads differently in two zones. These few rows may not show the order of day and
        # month, so only the time of day is compared.
        utc, elsewhere = (
            _wall_clock(table.take(rows), column, other, settings.time_format, "day-first", ())
            for other in ("UTC", "Etc/GMT+1")
        )
        second = (utc - instants(times[rows], zone, later=True)) % np.timedelta64(DAY) == np.timedelta64(0, "us")
        later[rows] = np.where(utc == elsewhere, unknown, second)
    return later


def read_times(
    table: RawTable, column: str, zone: str, form: str | None, usual: str | None = None, missing: Sequence[str] = ()
) -> Array:
    """Wall-clock times, and NaT where the cell is empty or `missing`. A time without an offset is in the zone already.

    `usual` is the order of day and month to assume where the column does not show one.
    """
    times = _wall_clock(table, column, zone, form, usual, missing)
    if not (listed := _listed_days(missing)):
        return times
    days = np.array(listed, "datetime64[D]")
    # A placeholder that is stored in UTC falls on another day in some zones.
    moved = _local(pd.Series(days.astype("datetime64[us]")).dt.tz_localize("UTC"), zone)
    absent = np.isin(times.astype(days.dtype), days) | np.isin(times, moved)
    return np.where(absent, np.datetime64("NaT", "us"), times)


def _wall_clock(
    table: RawTable, column: str, zone: str, form: str | None, usual: str | None, missing: Sequence[str]
) -> Array:
    values = table.data[column] if form and "%" in form else _typed(table.data[column], missing)
    if pa.types.is_timestamp(values.type) and values.type.tz:
        return _local(values.to_pandas(), zone)
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return np.asarray(values.to_numpy(zero_copy_only=False), "datetime64[us]")
    codes, distinct = table.encoded(column)
    texts = pd.Series(distinct, dtype="str")
    filled = ~texts.str.lower().isin(NOT_A_VALUE | {text.lower() for text in missing}).to_numpy()
    times = np.full(len(texts), np.datetime64("NaT", "us"))
    written = filled & ~texts.str.fullmatch(_ISO).to_numpy()
    if form in _EPOCHS:
        unit, origin = _EPOCHS[form]
        counts = pd.to_numeric(texts[written].str.replace(",", "."), errors="coerce")
        for _ in ("milliseconds", "microseconds", "nanoseconds"):
            counts = counts.where(counts.abs() < _MAX_UNIX_SECONDS, counts / 1000) if form == "unix" else counts
        moments = pd.to_datetime(counts, unit=unit, origin=origin, utc=True, errors="coerce").dt.round("s")
        times[written] = _local(moments, zone if form == "unix" else "UTC")
    elif form and "%" in form:
        try:
            moments = pd.to_datetime(texts[filled], format=form, utc=True, errors="coerce")
        except ValueError:
            raise table.error(column, 0, f"time_format {form!r} is not a strftime format.") from None
        times[filled] = _local(moments, zone if "%z" in form else "UTC")
    elif written.any():
        texts = texts.mask(written, _to_iso(table, column, codes, texts[written], form, usual))
    pending = filled & np.isnat(times) & texts.str.fullmatch(_ISO).to_numpy()
    with_offset = texts.str.contains(_OFFSET).to_numpy()
    for rows, target in ((pending & with_offset, zone), (pending & ~with_offset, "UTC")):
        times[rows] = _local(pd.to_datetime(texts[rows], format="ISO8601", utc=True, errors="coerce"), target)
    if len(unread := np.flatnonzero(filled & np.isnat(times))):
        problem = f"does not fit time_format {form!r}." if form else "is not a real date."
        raise table.error_at(column, codes, int(unread[0]), distinct[unread[0]].as_py(), problem)
    return times[codes]
