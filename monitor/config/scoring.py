"""Where a model's scores come from, and how they are used."""

from datetime import date
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from monitor.config.values import (
    ColumnsByOutcome,
    Function,
    Positive,
    Section,
    listed,
)


class Term(Section):
    """What one input adds to the log-odds: a value for each level, or a line through points, flat beyond them."""

    column: str
    levels: dict[str, float] = {}
    points: list[tuple[float, float]] = []
    missing: float = 0.0

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if bool(self.levels) == bool(self.points) or self.points != sorted(self.points):
            raise ValueError("needs either levels, or points in rising order")
        return self


class Recalibration(Section):
    """A table gives each class or label a value of its own; those that it leaves out stay as they are."""

    intercept: float | dict[str, float]
    slope: Positive | dict[str, Positive] = 1.0
    terms: list[Term] = []
    """With these it is a revision, which is for a binary model's probabilities."""

    def of(self, name: str = "") -> tuple[float, float]:
        intercept, slope = self.intercept, self.slope
        return (
            intercept.get(name, 0.0) if isinstance(intercept, dict) else intercept,
            slope.get(name, 1.0) if isinstance(slope, dict) else slope,
        )

    @property
    def names(self) -> list[str]:
        return [name for values in (self.intercept, self.slope) if isinstance(values, dict) for name in values]

    def as_written(self) -> dict[str, Any]:
        """As the configuration has it."""
        terms = [term.model_dump(mode="json", exclude_defaults=True) for term in self.terms]
        return self.model_dump(exclude={"terms"}) | ({"terms": terms} if terms else {})


class Era(Section):
    """The days from an update's first in use to the next one's."""

    since: date
    recalibration: Recalibration | None
    declared: bool
    """The configuration says that the log holds the update."""
    new_model: bool
    """The log's earlier scores are another model's."""


class ScoringSettings(Section):
    score: ColumnsByOutcome | None = None
    score_type: Literal["probability", "percent", "logit", "points", "flag"] | None = None
    artifact: str | None = None
    artifact_sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    trusted_types: list[str] = []
    function: Function | None = None
    inputs: dict[str, str] = {}
    output: str | None = None
    recalibration: Recalibration | None = None
    update_in_log: bool = False
    threshold: float | None = None
    shadows: list[str] | dict[str, ColumnsByOutcome] = []
    baseline: bool | None = None

    folder: Path = Path()
    eras: tuple[Era, ...] = ()
    """The updates of this model that the log may hold, in order. They are worked out from the versions."""

    @field_validator("threshold")
    @classmethod
    def _as_probability(cls, threshold: float | None, given: ValidationInfo) -> float | None:
        in_percent = threshold is not None and threshold >= 1 and given.data.get("score_type") == "percent"
        return threshold / 100 if threshold and in_percent else threshold

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if not (self.score or self.has_file) or (self.artifact and self.function):
            raise ValueError("needs score (logged scores), or exactly one of artifact (a model file) and function")
        if self.update_in_log and not (self.score and (self.has_file or self.recalibration)):
            raise ValueError("has update_in_log, which needs score and the update: recalibration, artifact or function")
        return self

    @property
    def has_file(self) -> bool:
        return bool(self.artifact or self.function)

    @property
    def name(self) -> str:
        """What findings call the score."""
        return self.score if isinstance(self.score, str) else "score"

    @property
    def shadow_scores(self) -> dict[str, ColumnsByOutcome]:
        return self.shadows if isinstance(self.shadows, dict) else {name: name for name in self.shadows}

    @property
    def columns(self) -> list[str]:
        """The columns of logged scores, the shadows' too."""
        return [column for columns in [self.score, *self.shadow_scores.values()] for column in listed(columns)]
