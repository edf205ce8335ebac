"""What a model predicts, and when it becomes known."""

from typing import Literal, Self

from pydantic import model_validator

from monitor.config.values import (
    ColumnsByOutcome,
    Duration,
    Section,
    Values,
    listed,
)


class OutcomeSettings(Section):
    task: Literal["binary", "multiclass", "ordinal", "multilabel", "regression"] = "binary"
    label: ColumnsByOutcome | None = None
    classes: Values = []
    positive: Values = []
    negative: Values = []
    blank_label: Literal["unknown", "negative"] = "unknown"
    label_delay: Duration
    event_time: str | None = None
    horizon: Duration | None = None
    follow_up_end: str | None = None
    reviews: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.horizon is None and (self.label is None or self.follow_up_end):
            raise ValueError('needs label = "outcome", the column of outcomes; or else event_time and a horizon')
        if self.horizon is not None:
            if self.label or self.reviews or not self.event_time:
                raise ValueError("has a horizon, so it needs event_time, and takes no label")
            if self.label_delay < self.horizon:
                raise ValueError("has a label_delay shorter than its horizon; until then an outcome is not known")
        if self.reviews and self.blank_label == "negative":
            raise ValueError('has reviews, where a blank is a row not reviewed: remove blank_label = "negative"')
        return self

    @property
    def columns(self) -> list[str]:
        """The label columns."""
        return listed(self.label)
