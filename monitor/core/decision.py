"""A committee's decision about a model. It quiets pages, and never alters an audit."""

from datetime import date, datetime
from typing import Literal

from pydantic import Field

from detectors.core.finding import Finding
from monitor.core.periods import Span
from monitor.core.record import Action, Record

Choice = Literal["accept", "defer", "update", "retire"]
# The name of each, and what it means.
CHOICES: dict[Choice, tuple[str, str]] = {
    "accept": ("Accepted", "This is the new normal. It pages again only when materially worse."),
    "defer": ("Deferred", "Quiet until a date, unless it gets materially worse."),
    "update": ("To be updated", "The advice will be followed."),
    "retire": ("To be retired", "The model will be taken out of use."),
}


class Decision(Record):
    decision: Choice
    by: str
    note: str
    at: datetime
    until: date | None = None
    """The first day on which it no longer stands."""
    version: int
    action: Action | None
    window: Span | None
    revision: int | None
    """These four are what the committee saw. Provisional advice has no revision."""
    alerts: list[Finding] = Field(default=[], repr=False)
    """Those that stood, which it covers."""

    @property
    def summary(self) -> str:
        until = f", until {self.until}" if self.until else ""
        return f"{CHOICES[self.decision][0]} by {self.by} on {self.at.date()}{until}: {self.note}"
