"""The survival task. Its rows come weighted for their follow-up, so the binary task's updates suit them."""

from copy import copy
from dataclasses import fields
from typing import Self

from detectors.core.censoring import Incidence
from detectors.performance.metrics import ScoreType
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.tasks.binary.baseline import RiskBaseline
from monitor.tasks.binary.task import BinaryTask
from monitor.tasks.protocols import Baseline, Unsuited
from monitor.tasks.survival.baseline import SurvivalBaseline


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
        shared = {own.name: getattr(binary, own.name) for own in fields(binary) if own.name not in ("kind", "horizon")}
        return SurvivalBaseline(
            **shared, horizon=None, horizon_days=self.outcome.horizon_days, incidence=self.incidence
        )
