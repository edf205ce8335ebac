"""Time to an event, with censoring and competing events, from a model that gives the risk by a horizon."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Literal, Self

import numpy as np

from detectors.core.arrays import Bools
from detectors.core.censoring import Incidence
from detectors.core.disclosure import enough
from detectors.core.estimate import Metric, Undefined
from detectors.core.outcomes import Outcomes
from detectors.performance.calibration import Curve
from detectors.performance.censored import c_index
from detectors.performance.degradation import Degradation, HarmLimits
from detectors.performance.metrics import ScoreType
from detectors.performance.risk_degradation import DISCRIMINATION, risk_harms
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.core.rows import FOLLOWED, LIMIT, Rows
from monitor.tasks.binary.baseline import RiskBaseline, censored_of
from monitor.tasks.binary.task import BinaryTask
from monitor.tasks.protocols import Baseline, Breakdown, Series, Traits, Unsuited

# A survival model's reference: a binary one's at the horizon, and how the risk builds up before it.


_BEFORE_THE_HORIZON = ("oe_ratio", "calibration_intercept", "calibration_slope")
_TOO_EARLY = Undefined("most patients have not been followed to the horizon")
_UNANCHORED = "any error at the horizon, which the reference's own follow-up has not reached"


@dataclass(frozen=True, kw_only=True)
class SurvivalBaseline(RiskBaseline):
    horizon_days: float
    incidence: Incidence | None = None
    kind: Literal["survival"] = "survival"  # type: ignore[assignment]
    key_metrics = ("auroc", "oe_ratio", "calibration_slope", "c_index", "brier")

    @property
    def traits(self) -> Traits:
        return replace(super().traits, metric_names=(*super().traits.metric_names, "c_index"))

    @property
    def _anchored(self) -> bool:
        return self.incidence is None or self.incidence.anchored

    def _early(self, rows: Rows) -> Bools:
        return np.asarray(rows.extras[LIMIT] < self.horizon_days)

    def _mostly_early(self, rows: Rows) -> bool:
        return bool(2 * self._early(rows).sum() > len(rows))

    def metrics(self, rows: Rows, scored: Rows | None = None) -> dict[str, Metric]:
        metrics = super().metrics(rows, scored)
        if not self._mostly_early(rows):
            return metrics | {"c_index": c_index(self.outcomes(rows), rows.extras[FOLLOWED])}
        known = _BEFORE_THE_HORIZON if self._anchored and enough(self.support(rows)) else ()
        return {name: metrics[name] if name in known else _TOO_EARLY for name in self.traits.metric_names}

    def breakdown(self, rows: Rows, apart: Sequence[float] = ()) -> Breakdown:
        return Breakdown() if self._mostly_early(rows) else super().breakdown(rows, apart)

    def series(self, rows: Rows) -> list[Series]:
        return super().series(replace(rows, labels=np.where(self._early(rows), np.nan, rows.labels)))

    def degradations(self, rows: Rows, limits: HarmLimits) -> list[Degradation]:
        if self.incidence is None or not self._early(rows).any() or not (censored := censored_of(rows, self.threshold)):
            return super().degradations(rows, limits)
        degradations = censored.degradations(self.curve, limits, self.incidence.inflation(rows.extras[LIMIT]))
        if self._anchored and self.discrimination:  # The weights carry raw AUROC forward to the horizon.
            weighted = risk_harms(self.curve, self.outcomes(rows), limits, self.discrimination)
            degradations += [test for test in weighted if test.metric == DISCRIMINATION]
        degradations = [replace(test, message=f"Over the follow-up so far: {test.message}") for test in degradations]
        if self._anchored:
            return degradations
        return [replace(test, ruled_out=False, could_hide=_UNANCHORED) for test in degradations]

    def calibration(self, rows: Rows) -> tuple[Curve, Outcomes] | None:
        return None if self._early(rows).any() else super().calibration(rows)


# The survival task. Its rows come weighted for their follow-up, so the binary task's updates suit them.


class SurvivalTask(BinaryTask):
    incidence: Incidence | None = None

    def __init__(self, outcome: OutcomeSettings, scoring: ScoringSettings) -> None:
        super().__init__(outcome, scoring)
        if scoring.score_type in ("points", "flag"):
            raise Unsuited("is a survival task, so its score must be the risk of the event by the horizon")

    def with_incidence(self, incidence: Incidence | None) -> Self:
        task = copy(self)
        task.incidence = incidence
        return task

    def fit(self, reference: Rows, score_type: ScoreType | None) -> Baseline:
        if not reference.labels.any():
            raise InputError("The reference has no event so far. If it should, name the event's value under positive.")
        if not isinstance(binary := super().fit(reference, score_type), RiskBaseline):
            raise InputError("In a survival task the score must be the risk of the event by the horizon.")
        shared = {
            field.name: getattr(binary, field.name) for field in fields(binary) if field.name not in ("kind", "horizon")
        }
        return SurvivalBaseline(
            **shared, horizon=None, horizon_days=self.outcome.horizon_days, incidence=self.incidence
        )
