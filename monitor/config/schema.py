"""Every key of a model. docs/configuration.md describes them for users."""

import hashlib
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from detectors.concept.stream import RIVER_DETECTORS
from monitor.config.sections import (
    Columns,
    Duration,
    Function,
    HarmSettings,
    Limit,
    MeasurementSettings,
    Query,
    Recalibration,
    Section,
    Table,
    UpdateSettings,
    Values,
)
from monitor.core.cron import standard_cron
from monitor.core.errors import suggestion
from monitor.core.periods import DAY, Length, Span, periods

ALERT_URLS = "DRIFTROUNDS_ALERT_URLS"
# Changing these does not change what an audit says, so it makes no revision.
_OPERATIONAL = {
    "source",
    "engine",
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
_VALUES = {"positive", "negative", "missing"}
ScoreColumns = str | dict[str, str]


def _zone(name: str) -> str:
    if name != "UTC" and name not in available_timezones():
        raise ValueError(f'is not a time zone, such as "Europe/London".{suggestion(name, available_timezones())}')
    return name


def _river_detector(name: str) -> str:
    for known in RIVER_DETECTORS:
        if known.lower() == name.lower().replace("_", ""):
            return known
    raise ValueError(f"is not one of river's detectors: {', '.join(RIVER_DETECTORS)}")


def _listed(columns: ScoreColumns | None) -> list[str]:
    return list(columns.values()) if isinstance(columns, dict) else [columns] if columns else []


class ModelSpec(Section):
    """One version of one model."""

    task: Literal["binary", "multiclass", "ordinal", "multilabel", "regression"] = "binary"
    source: str | Query | Table
    engine: Literal["local", "spark"] = "local"
    time: str
    patient: str | None = None
    id: str | None = None
    stay: str | None = None
    label: ScoreColumns | None = None
    classes: Values = []
    positive: Values = []
    negative: Values = []
    blank_label: Literal["unknown", "negative"] = "unknown"
    label_delay: Duration
    event_time: str | None = None
    horizon: Duration | None = None
    follow_up_end: str | None = None
    reviews: str | None = None

    score: ScoreColumns | None = None
    score_type: Literal["probability", "percent", "logit", "points", "flag"] | None = None
    artifact: str | None = None
    artifact_sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    trusted_types: list[str] = []
    function: Function | None = None
    inputs: dict[str, str] = {}
    output: str | None = None
    recalibration: Recalibration | None = None
    threshold: float | None = None
    shadows: list[str] | dict[str, ScoreColumns] = []
    baseline: bool | None = None

    numeric: list[str] = []
    categorical: list[str] = []
    text: list[str] = []
    sections: dict[str, str] = {}
    embeddings: dict[str, Columns] = {}
    measurements: MeasurementSettings | None = None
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
    max_window_rows: int = Field(1_000_000, ge=1000)

    # Set by the loader, not by users.
    folder: Path = Path()
    since: date | None = None
    number: int = 1

    @field_validator("threshold")
    @classmethod
    def _as_probability(cls, threshold: float | None, given: ValidationInfo) -> float | None:
        in_percent = threshold is not None and threshold >= 1 and given.data.get("score_type") == "percent"
        return threshold / 100 if threshold and in_percent else threshold

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if empty := [key for key, value in self if value == "" or (key not in _VALUES and value == [""])]:
            raise ValueError(f"has an empty {empty[0]}: give it a value, or remove it")
        if sum(model is not None for model in (self.score, self.artifact, self.function)) != 1:
            raise ValueError("needs exactly one of score (logged scores), artifact (a model file) and function")
        if not self.score and not self.features:
            raise ValueError("has a model to run but no inputs for it: list them under numeric, categorical or text")
        if self.training and self.training.overlaps(self.reference):
            raise ValueError(
                "has a reference that overlaps training. A model looks better than it is on rows that it was "
                "fitted to, so choose a later reference"
            )
        if repeated := [name for name in self.features if self.features.count(name) > 1]:
            raise ValueError(f"lists '{repeated[0]}' twice among numeric, categorical and text")
        special = {"patient": self.patient, "id": self.id, "stay": self.stay, "time": self.time}
        for key, column in [*special.items(), *(("label", column) for column in self.label_columns)]:
            if column in [*self.features, *self.subgroups]:
                raise ValueError(f"uses its {key} column '{column}' as a feature or a subgroup; remove it from there")
        if unknown := set(self.sections) - set(self.text):
            raise ValueError(f"has a section for '{unknown.pop()}', which is not listed under text")
        if self.measurements and not self.stay:
            raise ValueError('has measurements but no column to join them by: add stay = "..."')
        if isinstance(self.source, Table) and self.engine != "spark":
            raise ValueError('reads a catalog table, which needs engine = "spark"')
        return self

    @model_validator(mode="after")
    def _labels_can_be_had(self) -> Self:
        if self.horizon is None and (self.label is None or self.follow_up_end):
            raise ValueError('needs label = "outcome", the column of outcomes; or else event_time and a horizon')
        if self.horizon is not None:
            if self.label or self.reviews or not self.event_time or not (self.stay or self.patient):
                raise ValueError("has a horizon, so it needs event_time and stay (or patient), and takes no label")
            if self.label_delay < self.horizon:
                raise ValueError("has a label_delay shorter than its horizon; until then an outcome is not known")
        if self.reviews and not self.id:
            raise ValueError("has reviews but no id: name the column that identifies each row")
        if self.reviews and self.blank_label == "negative":
            raise ValueError('has reviews, where a blank is a row not reviewed: remove blank_label = "negative"')
        return self

    @property
    def label_columns(self) -> list[str]:
        return _listed(self.label)

    @property
    def shadow_scores(self) -> dict[str, ScoreColumns]:
        return self.shadows if isinstance(self.shadows, dict) else {name: name for name in self.shadows}

    @property
    def score_columns(self) -> list[str]:
        return [column for columns in [self.score, *self.shadow_scores.values()] for column in _listed(columns)]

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
    def columns(self) -> list[str]:
        """Every column to read from the source."""
        named = [self.time, self.patient, self.id, self.stay, self.event_time, self.follow_up_end]
        features = [*self.numeric, *self.categorical, *self.text, *self.embedding_columns]
        others = [*self.label_columns, *self.score_columns, *features, *self.groupings]
        return list(dict.fromkeys(filter(None, [*named, *others])))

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
