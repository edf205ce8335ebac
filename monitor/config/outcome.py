"""What a model predicts, and when it becomes known."""

from datetime import datetime, timedelta
from typing import Literal, Self

from pydantic import model_validator

from monitor.config.values import (
    ColumnsByOutcome,
    Duration,
    Section,
    Values,
    listed,
)

# From this horizon on, follow-up is taken in once a month: each time, every unfinished window is audited again.
_LONG_HORIZON = timedelta(days=180)


class OutcomeSettings(Section):
    task: Literal["binary", "multiclass", "ordinal", "multilabel", "regression", "survival"] = "binary"
    label: ColumnsByOutcome | None = None
    classes: Values = []
    positive: Values = []
    negative: Values = []
    blank_label: Literal["unknown", "negative"] = "unknown"
    label_delay: Duration
    outcome_name: str | None = None
    """What a committee calls the outcome."""
    outcome_unit: str | None = None
    """Of a quantity."""
    event_time: str | None = None
    horizon: Duration | None = None
    follow_up_end: str | None = None
    duration: str | None = None
    competing: Values = []
    competing_time: str | None = None
    reviews: str | None = None
    proxy_label: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.proxy_label and (self.task != "binary" or not self.reviews or self.proxy_label == self.label):
            raise ValueError(
                'has a proxy_label, which needs task = "binary", reviews, and a column other than the label'
            )
        if self.task == "survival":
            return self._followed()
        if self.duration or self.competing:
            raise ValueError('has a duration or competing, which only task = "survival" takes')
        if self.horizon is None and (self.label is None or self.follow_up_end or self.competing_time):
            raise ValueError('needs label = "outcome", the column of outcomes; or else event_time and a horizon')
        if self.horizon is not None:
            if self.label or self.reviews or not self.event_time:
                raise ValueError("has a horizon, so it needs event_time, and takes no label")
            if self.label_delay < self.horizon:
                raise ValueError("has a label_delay shorter than its horizon; until then an outcome is not known")
        if self.reviews and self.blank_label == "negative":
            raise ValueError('has reviews, where a blank is a row not reviewed: remove blank_label = "negative"')
        return self

    def _followed(self) -> Self:
        by_status = self.duration and self.label and not (self.event_time or self.follow_up_end or self.competing_time)
        by_times = self.event_time and self.follow_up_end and not (self.duration or self.label or self.competing)
        if not self.horizon:
            raise ValueError('is a survival task, so it needs the time that its risk is for, as in horizon = "1826d"')
        if not (by_status or by_times) or self.reviews:
            raise ValueError(
                "is a survival task, so it needs either duration and label (with competing, if any), or event_time "
                "and follow_up_end (with competing_time, if any); and it takes no reviews"
            )
        return self

    @property
    def yes_or_no(self) -> bool:
        """Whether a row has one score, for one event."""
        return self.task in ("binary", "survival")

    @property
    def hourly(self) -> bool:
        """Whether a stay is scored again and again, for an event within a horizon."""
        return self.task == "binary" and self.horizon is not None

    @property
    def has_follow_up(self) -> bool:
        return bool(self.duration or self.follow_up_end or self.competing_time)

    @property
    def horizon_days(self) -> float:
        return (self.horizon or timedelta()) / timedelta(days=1)

    @property
    def followed_for(self) -> timedelta:
        """How long after label_delay a row's outcome can still change."""
        return self.horizon if self.horizon and self.task == "survival" else timedelta()

    def known_by(self, now: datetime) -> datetime:
        """The time up to which outcomes count as recorded."""
        return (datetime(now.year, now.month, 1) if self.followed_for >= _LONG_HORIZON else now) - self.label_delay

    @property
    def columns(self) -> list[str]:
        """The label columns."""
        return listed(self.label)
