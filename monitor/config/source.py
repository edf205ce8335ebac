"""Where a model's rows are, and how their cells are written."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from monitor.config.values import (
    Section,
    Values,
    Zone,
)


class Query(Section):
    url_env: str
    query: str


class Table(Section):
    """In a Spark catalog."""

    table: str


Location = str | Query | Table


class OutcomesTable(Section):
    """A table with one row a key, whose columns are joined to the source's rows."""

    source: Location
    on: Values = Field(min_length=1)
    key: Values = []
    site: str | None = None
    """These are its own names for the columns in `on` and for the site, where they differ from the source's."""


class EventsTable(Section):
    """A long table of events. Each type becomes a column of times."""

    source: Location
    type: str
    time: str
    value: str | None = None
    """Rows with 0, false or no in this column are not events."""
    stay: str | None = None
    patient: str | None = None
    site: str | None = None
    """These are its own names for the three columns, where they differ from the source's."""


class SourceSettings(Section):
    source: Location
    engine: Literal["local", "spark"] = "local"
    time: str
    patient: str | None = None
    id: str | None = None
    stay: str | None = None
    where: dict[str, Annotated[Values, Field(min_length=1)]] = {}
    outcomes: OutcomesTable | None = None
    events: EventsTable | None = None
    system_wide_ids: bool = False
    """An identifier means the same patient or stay at every site."""
    timezone: Zone = "UTC"
    time_format: str | None = None
    decimal: Literal[".", ","] | None = None
    percent: Literal["fraction", "number"] | None = None
    missing: Values = []
    sheet: str | None = None
    max_window_rows: int = Field(1_000_000, ge=1000)
    folder: Path = Path()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if isinstance(self.source, Table) and self.engine != "spark":
            raise ValueError('reads a catalog table, which needs engine = "spark"')
        if self.events and not (self.stay or self.patient):
            raise ValueError('has events but no column to join them by: add stay = "..." or patient = "..."')
        for key in ("stay", "patient"):
            if self.events and getattr(self.events, key) and not getattr(self, key):
                raise ValueError(f'has events.{key} but no such column in the source: add {key} = "..."')
        if self.outcomes and len(self.outcomes.key) not in (0, len(self.outcomes.on)):
            raise ValueError("needs one column in outcomes.key for each in outcomes.on")
        return self
