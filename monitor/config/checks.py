"""What counts as degradation, and which updates are tried."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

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


class UserEstimator(Section):
    estimator: str = Field(pattern=r"^\w+(\.\w+)+$")
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}


class UpdateSettings(Section):
    max_rows: int | None = Field(None, ge=200)
    max_fits: int = Field(40, ge=6)
    max_trainings: int = Field(12, ge=4)
    estimators: list[UserEstimator] = []
    train: Function | None = None


class CheckSettings(Section):
    limits: dict[str, Limit] = {}
    harm: HarmSettings = HarmSettings()
    river_detectors: list[Annotated[str, AfterValidator(_river_detector)]] = []
    updates: UpdateSettings = UpdateSettings()
