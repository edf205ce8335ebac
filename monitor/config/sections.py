"""The small tables of the configuration, and the kinds of value in them."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from detectors.performance.harm import HarmLimits

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
MAX_STEPS = 2000


def _duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if not (match := re.fullmatch(r"(\d{1,5}) ?([smhdw])", str(value).strip())):
        raise ValueError('needs a whole number and a unit (s, m, h, d or w), such as "30d" or "48h"')
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def _text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else str(value) if isinstance(value, int | float) else value


def _function_name(name: str) -> str:
    if not re.fullmatch(r".+:[A-Za-z_]\w*", name):
        raise ValueError('must name a file or module and a function, such as "training.py:train"')
    return name


def _expand(columns: Any) -> Any:
    """As a shell would: "e{0..2}" is e0, e1 and e2."""
    if not isinstance(columns, str):
        return columns
    if not (match := re.fullmatch(r"(.*)\{(\d{1,4})\.\.(\d{1,4})\}(.*)", columns)):
        raise ValueError('must list its columns, or give a range such as "dim_{0..63}"')
    numbers = range(int(match[2]), int(match[3]) + 1)
    return [f"{match[1]}{number:0{len(match[2])}}{match[4]}" for number in numbers]


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Value = Annotated[str, BeforeValidator(_text)]
Values = Annotated[list[Value], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Function = Annotated[str, AfterValidator(_function_name)]
Positive = Annotated[float, Field(gt=0)]
Columns = Annotated[list[str], BeforeValidator(_expand), Field(min_length=2)]
Drop = Annotated[float, Field(gt=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class StoreSettings(Section):
    url: str = "sqlite:///driftrounds.db"


class ServiceSettings(Section):
    public_url: str = Field("http://127.0.0.1:8000", pattern=r"^https?://[^/@\s]+/?$")
    allowed_hosts: list[str] = []
    workers: int = Field(2, ge=1, le=64)
    audit_timeout: Duration = Field(timedelta(hours=1), gt=timedelta(0))
    retry_after: Duration = Field(timedelta(minutes=1), gt=timedelta(0))


class Query(Section):
    url_env: str
    query: str


class Table(Section):
    """In a Spark catalog."""

    table: str


class MeasurementSettings(Section):
    source: str | Query
    stay: str | None = None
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


class Limit(Section):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs min or max, such as { min = 0.8 }")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("has min above max")
        return self


class HarmSettings(Section):
    odds_factor: float = Field(HarmLimits.odds_factor, gt=1)
    slope: tuple[Drop, Annotated[float, Field(gt=1)]] = HarmLimits.slope
    auroc_drop: Drop = HarmLimits.auroc_drop
    input_odds_factor: float = Field(HarmLimits.input_odds_factor, gt=1)
    recall_drop: Drop = HarmLimits.recall_drop
    specificity_drop: Drop = HarmLimits.specificity_drop
    mae_rise: Positive = HarmLimits.mae_rise
    bias: Positive = HarmLimits.bias

    def limits(self) -> HarmLimits:
        return HarmLimits(**self.model_dump())


class Recalibration(Section):
    """A table gives each class or label a value of its own; those that it leaves out stay as they are."""

    intercept: float | dict[str, float]
    slope: Positive | dict[str, Positive] = 1.0

    def of(self, name: str = "") -> tuple[float, float]:
        intercept, slope = self.intercept, self.slope
        return (
            intercept.get(name, 0.0) if isinstance(intercept, dict) else intercept,
            slope.get(name, 1.0) if isinstance(slope, dict) else slope,
        )

    @property
    def names(self) -> list[str]:
        return [name for values in (self.intercept, self.slope) if isinstance(values, dict) for name in values]

    def after(self, earlier: "Recalibration | None") -> "Recalibration":
        """The one correction that does both."""
        if earlier is None:
            return self
        pairs = {name: (self.of(name), earlier.of(name)) for name in ["", *self.names, *earlier.names]}
        intercepts = {name: round(a + b * c, 6) for name, ((a, b), (c, _)) in pairs.items()}
        slopes = {name: round(b * d, 6) for name, ((_, b), (_, d)) in pairs.items()}
        intercept, slope = intercepts.pop(""), slopes.pop("")
        return Recalibration(
            intercept=intercepts or intercept, slope=slopes if set(slopes.values()) - {slope} else slope
        )


class UserEstimator(Section):
    estimator: str = Field(pattern=r"^\w+(\.\w+)+$")
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}


class UpdateSettings(Section):
    max_rows: int | None = Field(None, ge=200)
    max_fits: int = Field(40, ge=6)
    estimators: list[UserEstimator] = []
    train: Function | None = None
