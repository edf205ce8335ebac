"""The periods that are audited, when, and who is told."""

from datetime import date, datetime, timedelta
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, field_validator, model_validator

from monitor.config.values import (
    Duration,
    Section,
    Zone,
)
from monitor.core.cron import standard_cron
from monitor.core.periods import DAY, Length, Span, periods

ALERT_URLS = "DRIFTROUNDS_ALERT_URLS"


class ScheduleSettings(Section):
    """The same for every version of a model."""

    window: Length
    schedule: Annotated[str, AfterValidator(standard_cron)] | None = None
    interim: Duration | None = DAY
    """How often the open window gets an interim check. None for never."""
    max_lag: Duration | None = None
    row_delay: Duration | None = Field(None, repr=False)
    """The time until a day's rows are complete. None to learn it."""
    timezone: Zone = "UTC"
    owner: str | None = None
    alert_urls_env: list[str] = [ALERT_URLS]

    @field_validator("interim", mode="before")
    @classmethod
    def _on_or_off(cls, value: Any) -> Any:
        return (DAY if value else None) if isinstance(value, bool) else value

    @field_validator("interim", "max_lag")
    @classmethod
    def _not_zero(cls, value: timedelta | None) -> timedelta | None:
        if value is not None and not value:
            raise ValueError("must be longer than zero")
        return value

    def local(self, moment: datetime) -> datetime:
        """The wall-clock time in the model's zone."""
        return moment.astimezone(ZoneInfo(self.timezone)).replace(tzinfo=None)


class PeriodSettings(Section):
    """One version's periods."""

    since: date | None = None
    training: Span | None = None
    reference: Span
    window: Length

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.training and self.training.overlaps(self.reference):
            raise ValueError(
                "has a reference that overlaps training. A model looks better than it is on rows that it was "
                "fitted to, so choose a later reference"
            )
        return self

    @property
    def first_audited_day(self) -> date:
        return max(self.reference.end + DAY, self.since or date.min)

    @property
    def reference_periods(self) -> list[Span]:
        return list(periods(self.reference.start, self.reference.end, self.window))
