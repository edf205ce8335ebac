"""Calendar periods. Times are wall-clock times in the model's time zone."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from detectors.core.arrays import Array, Bools, Ints

Length = Literal["year", "quarter", "month", "week", "day"]
WINDOWS_A_YEAR: dict[Length, int] = {"year": 1, "quarter": 4, "month": 12, "week": 53, "day": 366}
DAY = timedelta(days=1)
_MONTHS = {"year": 12, "quarter": 3, "month": 1}


class Span(BaseModel):
    """Both days are included."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    start: date
    end: date

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.end < self.start:
            raise ValueError("ends before it starts")
        return self

    def __str__(self) -> str:
        return f"{self.start} to {self.end}"

    @property
    def opens(self) -> datetime:
        return datetime.combine(self.start, time())

    @property
    def closes(self) -> datetime:
        return datetime.combine(self.end + DAY, time())

    @property
    def days(self) -> int:
        return (self.end - self.start).days + 1

    @property
    def years(self) -> float:
        return self.days / 365.25

    def holds(self, times: Array) -> Bools:
        return np.asarray((times >= np.datetime64(self.opens)) & (times < np.datetime64(self.closes)))

    def lasting(self, days: int) -> "Span":
        return Span(start=self.start, end=self.start + (days - 1) * DAY)

    def overlaps(self, other: "Span") -> bool:
        return self.start <= other.end and other.start <= self.end


def period_of(day: date, length: Length) -> Span:
    """Weeks start on Monday."""
    if length == "day":
        return Span(start=day, end=day)
    if length == "week":
        return Span(start=day - day.weekday() * DAY, end=day + (6 - day.weekday()) * DAY)
    first = (day.month - 1) // _MONTHS[length] * _MONTHS[length]
    years, after = divmod(first + _MONTHS[length], 12)
    return Span(start=date(day.year, first + 1, 1), end=date(day.year + years, after + 1, 1) - DAY)


def periods(first: date, last: date, length: Length) -> Iterator[Span]:
    """The calendar periods from `first` to `last`; those at the two ends are cut to fit."""
    while first <= last:
        span = Span(start=first, end=min(period_of(first, length).end, last))
        yield span
        first = span.end + DAY


def period_index(times: Array, spans: list[Span]) -> Ints:
    return np.searchsorted(np.array([span.opens for span in spans], "datetime64[us]"), times, "right") - 1


def window_name(span: Span) -> str:
    """The shortest plain name: 2024, 2024 Q2, 2024-03, or the days."""
    if span == period_of(span.start, "year"):
        return str(span.start.year)
    if span == period_of(span.start, "quarter"):
        return f"{span.start.year} Q{(span.start.month + 2) // 3}"
    if span == period_of(span.start, "month"):
        return f"{span.start:%Y-%m}"
    return str(span.start) if span.days == 1 else str(span)
