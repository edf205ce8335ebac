"""A model's features, and the groups of patients that are judged apart."""

from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from monitor.config.source import Location
from monitor.config.values import (
    Columns,
    Duration,
    Section,
    Values,
)

MAX_STEPS = 2000


class MeasurementSettings(Section):
    source: Location
    stay: str | None = None
    site: str | None = None
    time: str
    variable: str
    value: str
    variables: Values = Field(min_length=1)
    look_back: Duration = Field(gt=timedelta(0))
    summaries: list[Literal["last", "mean", "min", "max", "count"]] = Field(["last", "count"], min_length=1)
    step: Duration = Field(timedelta(hours=1), gt=timedelta(0))
    padding: Literal["before", "after"] = "before"

    @property
    def steps(self) -> int:
        return -(-self.look_back // self.step)

    def features(self, *summaries: str) -> list[str]:
        return [f"{variable}_{summary}" for variable in self.variables for summary in summaries or self.summaries]


class InputSettings(Section):
    numeric: list[str] = []
    categorical: list[str] = []
    text: list[str] = []
    sections: dict[str, str] = {}
    embeddings: dict[str, Columns] = {}
    measurements: MeasurementSettings | None = None
    site: str | None = None
    subgroups: list[str] = []
    """The site comes first among them."""
    treatment: str | None = None
    untreated: Values = []
    treatment_time: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _site_is_a_subgroup(cls, values: Any) -> Any:
        site, groups = (values.get("site"), values.get("subgroups", [])) if isinstance(values, dict) else (None, None)
        if isinstance(site, str) and isinstance(groups, list):
            return values | {"subgroups": [site, *(group for group in groups if group != site)]}
        return values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if repeated := [name for name in self.features if self.features.count(name) > 1]:
            raise ValueError(f"lists '{repeated[0]}' twice among numeric, categorical and text")
        if unknown := set(self.sections) - set(self.text):
            raise ValueError(f"has a section for '{unknown.pop()}', which is not listed under text")
        if self.untreated and not self.treatment:
            raise ValueError('lists untreated levels, but not their column: add treatment = "..."')
        if self.treatment and self.treatment_time:
            raise ValueError("has both treatment and treatment_time; keep one")
        return self

    @property
    def numbers(self) -> list[str]:
        """The numeric columns, then the summaries of measurements."""
        return [*self.numeric, *(self.measurements.features() if self.measurements else [])]

    @property
    def features(self) -> list[str]:
        return [*self.numbers, *self.categorical, *self.text, *self.embeddings]

    @property
    def embedding_columns(self) -> list[str]:
        return [column for columns in self.embeddings.values() for column in columns]

    @property
    def groupings(self) -> list[str]:
        return list(dict.fromkeys([*self.subgroups, *([self.treatment] if self.treatment else [])]))

    @property
    def tabular(self) -> list[str]:
        return [*self.numbers, *self.categorical]

    @property
    def leveled(self) -> list[str]:
        """Every column that holds levels."""
        return list(dict.fromkeys([*self.categorical, *self.groupings]))

    @property
    def columns(self) -> list[str]:
        """The source's columns that hold them."""
        times = [self.treatment_time] if self.treatment_time else []
        return [*self.numeric, *self.categorical, *self.text, *self.embedding_columns, *self.groupings, *times]
