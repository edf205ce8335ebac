"""What counts as degradation, and which updates are tried."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError, model_validator

from detectors.concept.stream import RIVER_DETECTORS
from detectors.performance.degradation import HarmLimits
from monitor.config.values import (
    Drop,
    Function,
    Positive,
    Section,
)


def _river_detector(name: str) -> str:
    for known in RIVER_DETECTORS:
        if known.lower() == name.lower().replace("_", ""):
            return known
    raise ValueError(f"is not one of river's detectors: {', '.join(RIVER_DETECTORS)}")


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
    discrimination_drop: Drop = HarmLimits.discrimination_drop
    auroc_floor: float = Field(HarmLimits.auroc_floor, ge=0, lt=1)
    threshold_drop: Drop = HarmLimits.threshold_drop
    input_odds_factor: float = Field(HarmLimits.input_odds_factor, gt=1)
    recall_drop: Drop = HarmLimits.recall_drop
    specificity_drop: Drop = HarmLimits.specificity_drop
    mae_rise: Positive = HarmLimits.mae_rise
    bias: Positive = HarmLimits.bias

    def limits(self) -> HarmLimits:
        return HarmLimits(**self.model_dump())


_TEXT_PREFIX = "text__"
_Count = Annotated[int, Field(strict=True, ge=1)]
_Rows = _Count | Annotated[float, Field(strict=True, ge=0, le=1)], "a number of rows, or a share of them"
_Switch = Annotated[bool, Field(strict=True)], "true or false"
# The parameters of TfidfVectorizer that a grid may vary: the type of each, and its words.
_TEXT_KEYS: dict[str, tuple[Any, str]] = {
    "ngram_range": (tuple[_Count, _Count], "the shortest and longest length, as in [[1, 3], [1, 6]]"),
    "analyzer": (Literal["word", "char", "char_wb"], "word, char or char_wb"),
    "min_df": _Rows,
    "max_df": _Rows,
    "max_features": (_Count, "a number of terms"),
    "stop_words": (Literal["english"] | list[str], "english, or a list of words"),
    **dict.fromkeys(["lowercase", "binary", "use_idf", "sublinear_tf"], _Switch),
}


def _text_value(name: str, value: Any) -> Any:
    if name not in _TEXT_KEYS:
        known = ", ".join(_TEXT_PREFIX + key for key in _TEXT_KEYS)
        raise ValueError(f"has the unknown key {_TEXT_PREFIX}{name}; the keys for text are {known}")
    kind, words = _TEXT_KEYS[name]
    with suppress(ValidationError):
        parsed = TypeAdapter(kind).validate_python(value)
        if name != "ngram_range" or parsed[0] <= parsed[1]:
            return parsed
    raise ValueError(f"has {value!r} in {_TEXT_PREFIX}{name}, where each value must be {words}")


def split_settings(settings: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """One point of a grid, as the parameters of the estimator and those of the text encoding."""
    text = {key.removeprefix(_TEXT_PREFIX): value for key, value in settings.items() if key.startswith(_TEXT_PREFIX)}
    model = {key: value for key, value in settings.items() if not key.startswith(_TEXT_PREFIX)}
    return model, {name: _text_value(name, value) for name, value in text.items()}


def _checked_grid(grid: dict[str, list[Any]]) -> dict[str, list[Any]]:
    for key, values in grid.items():
        for value in values:
            split_settings({key: value})
    return grid


class UserEstimator(Section):
    estimator: str = Field(pattern=r"^\w+(\.\w+)+$")
    grid: Annotated[dict[str, Annotated[list[Any], Field(min_length=1)]], AfterValidator(_checked_grid)] = {}

    @property
    def tunes_text(self) -> bool:
        return any(key.startswith(_TEXT_PREFIX) for key in self.grid)


class UpdateSettings(Section):
    max_rows: int | None = Field(None, ge=200)
    max_fits: int = Field(40, ge=6)
    max_trainings: int = Field(12, ge=4)
    estimators: list[UserEstimator] = []
    train: Function | None = None


class CheckSettings(Section):
    limits: dict[str, Limit] = {}
    group_limits: dict[str, Limit] = {}
    compare_thresholds: list[Annotated[float, Field(allow_inf_nan=False)]] = Field([], max_length=20)
    harm: HarmSettings = HarmSettings()
    river_detectors: list[Annotated[str, AfterValidator(_river_detector)]] = []
    updates: UpdateSettings = UpdateSettings()
