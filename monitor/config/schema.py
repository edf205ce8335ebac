"""Every key of the configuration. docs/configuration.md describes them for users."""

import hashlib
import re
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from detectors.concept.stream import RIVER_DETECTORS
from detectors.performance.harm import HarmLimits
from monitor.errors import suggestion
from monitor.periods import DAY, Length, Span, periods
from monitor.schedule import standard_cron

ALERT_URLS = "DRIFTROUNDS_ALERT_URLS"
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
# Changing these does not change what an audit says, so it makes no revision.
_OPERATIONAL = {
    "source",
    "reviews",
    "artifact",
    "artifact_sha256",
    "schedule",
    "owner",
    "alert_urls_env",
    "folder",
    "since",
    "number",
}


def _duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if not (match := re.fullmatch(r"(\d{1,5}) ?([smhdw])", str(value).strip())):
        raise ValueError('needs a whole number and a unit (s, m, h, d or w), such as "30d" or "48h"')
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def _zone(name: str) -> str:
    if name != "UTC" and name not in available_timezones():
        raise ValueError(f'is not a time zone, such as "Europe/London".{suggestion(name, available_timezones())}')
    return name


def _river_detector(name: str) -> str:
    for known in RIVER_DETECTORS:
        if known.lower() == name.lower().replace("_", ""):
            return known
    raise ValueError(f"is not one of river's detectors: {', '.join(RIVER_DETECTORS)}")


def _text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else str(value) if isinstance(value, int | float) else value


def _function_name(name: str) -> str:
    if not re.fullmatch(r".+:[A-Za-z_]\w*", name):
        raise ValueError('must name a file or module and a function, such as "training.py:train"')
    return name


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Value = Annotated[str, BeforeValidator(_text)]
Values = Annotated[list[Value], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Function = Annotated[str, AfterValidator(_function_name)]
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
    recall_drop: Drop = HarmLimits.recall_drop
    specificity_drop: Drop = HarmLimits.specificity_drop

    def limits(self) -> HarmLimits:
        return HarmLimits(**self.model_dump())


class Recalibration(Section):
    intercept: float
    slope: float = Field(1.0, gt=0)


class UserEstimator(Section):
    estimator: str = Field(pattern=r"^\w+(\.\w+)+$")
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}


class UpdateSettings(Section):
    max_rows: int = Field(12_000, ge=200)
    max_fits: int = Field(40, ge=6)
    estimators: list[UserEstimator] = []
    train: Function | None = None


class ModelSpec(Section):
    """One version of one model."""

    task: Literal["binary"] = "binary"
    source: str | Query
    time: str
    patient: str | None = None
    id: str | None = None
    label: str
    positive: Values = []
    negative: Values = []
    blank_label: Literal["unknown", "negative"] = "unknown"
    label_delay: Duration
    event_time: str | None = None
    reviews: str | None = None

    score: str | None = None
    score_type: Literal["probability", "percent", "points", "flag"] | None = None
    artifact: str | None = None
    artifact_sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    trusted_types: list[str] = []
    recalibration: Recalibration | None = None
    threshold: float | None = None
    shadows: list[str] = []

    numeric: list[str] = []
    categorical: list[str] = []
    text: list[str] = []
    sections: dict[str, str] = {}
    subgroups: list[str] = []
    treatment: str | None = None

    training: Span | None = None
    reference: Span
    window: Length
    schedule: Annotated[str, AfterValidator(standard_cron)] | None = None
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    owner: str | None = None
    alert_urls_env: list[str] = [ALERT_URLS]

    time_format: str | None = None
    decimal: Literal[".", ","] | None = None
    percent: Literal["fraction", "number"] | None = None
    missing: Values = []
    sheet: str | None = None

    limits: dict[str, Limit] = {}
    harm: HarmSettings = HarmSettings()
    river_detectors: list[Annotated[str, AfterValidator(_river_detector)]] = []
    updates: UpdateSettings = UpdateSettings()

    # Set by the loader, not by users.
    folder: Path = Path()
    since: date | None = None
    number: int = 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.score is None) == (self.artifact is None):
            raise ValueError("needs exactly one of score (a column of logged scores) and artifact (a model file)")
        if self.artifact and not self.features:
            raise ValueError("has an artifact but no inputs for it: list them under numeric, categorical or text")
        if self.training and self.training.overlaps(self.reference):
            raise ValueError(
                "has a reference that overlaps training. A model looks better than it is on rows that it was "
                "fitted to, so choose a later reference"
            )
        if repeated := [name for name in self.features if self.features.count(name) > 1]:
            raise ValueError(f"lists '{repeated[0]}' twice among numeric, categorical and text")
        for key, column in (("label", self.label), ("patient", self.patient), ("id", self.id), ("time", self.time)):
            if column in [*self.features, *self.subgroups]:
                raise ValueError(f"uses its {key} column '{column}' as a feature or a subgroup; remove it from there")
        if unknown := set(self.sections) - set(self.text):
            raise ValueError(f"has a section for '{unknown.pop()}', which is not listed under text")
        if self.reviews and not self.id:
            raise ValueError("has reviews but no id: name the column that identifies each row")
        return self

    @property
    def features(self) -> list[str]:
        return [*self.numeric, *self.categorical, *self.text]

    @property
    def groupings(self) -> list[str]:
        return list(dict.fromkeys([*self.subgroups, *([self.treatment] if self.treatment else [])]))

    @property
    def columns(self) -> list[str]:
        """Every column to read from the source."""
        named = [self.time, self.patient, self.id, self.label, self.event_time, self.score]
        return list(dict.fromkeys(filter(None, [*named, *self.shadows, *self.features, *self.groupings])))

    @property
    def digest(self) -> str:
        settings = self.model_dump_json(exclude=_OPERATIONAL, exclude_defaults=True)
        return hashlib.sha256(f"{settings}{self.reviews is not None}".encode()).hexdigest()

    @property
    def first_audited_day(self) -> date:
        return max(self.reference.end + DAY, self.since or date.min)

    @property
    def reference_periods(self) -> list[Span]:
        return list(periods(self.reference.start, self.reference.end, self.window))

    def local(self, moment: datetime) -> datetime:
        return moment.astimezone(ZoneInfo(self.timezone)).replace(tzinfo=None)
