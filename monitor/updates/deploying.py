"""An advised update as the next version of its model."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from monitor.config import Version
from monitor.config.scoring import Recalibration
from monitor.core.periods import DAY, Span
from monitor.core.record import Study
from monitor.updates.study import Tournament


@dataclass(frozen=True)
class Update:
    """The very fit that was confirmed. It never saw the confirming rows, so they can be its reference."""

    estimator: Any
    """None if the model stays."""
    recalibration: Recalibration | None
    threshold: float | None
    score_type: str | None
    training: Span
    reference: Span | None
    """None if the confirming rows share their day with the others."""

    @classmethod
    def of(cls, tournament: Tournament, study: Study) -> "Update":
        trial = study.winning_trial
        assert trial
        spec, fitted = tournament.spec, tournament.fitted[trial.candidate]
        correction = spec.scoring.recalibration if fitted.estimator is None else None
        if "intercept" in fitted.parameters:
            correction = Recalibration(**fitted.parameters).after(correction)
        last_fitted: date = tournament.final.earlier.time[-1].item().date()
        confirmed = tournament.final.later.time[-1].item().date() > last_fitted
        old_rows = spec.periods.training if tournament.entries[trial.candidate].candidate.augmented else None
        return cls(
            fitted.estimator,
            correction,
            trial.parameters.get("threshold", spec.scoring.threshold),
            spec.scoring.score_type if fitted.estimator is None else None,
            Span(start=(old_rows or study.period).start, end=last_fitted),
            Span(start=last_fitted + DAY, end=study.period.end) if confirmed else None,
        )

    def settings(self, artifact: str) -> dict[str, Any]:
        """The keys of a [[versions]] table, without its dates."""
        model = {"artifact": artifact, "score_type": self.score_type} if self.estimator is not None else {}
        correction = self.recalibration.model_dump() if self.recalibration else None
        keys = model | {"recalibration": correction, "threshold": self.threshold}
        return {key: value for key, value in keys.items() if value is not None}

    def next_spec(self, spec: Version, since: date, reference: Span) -> Version:
        scoring: dict[str, Any] = {"recalibration": self.recalibration, "threshold": self.threshold}
        periods: dict[str, Any] = {"since": since, "reference": reference}
        if self.estimator is not None:
            scoring |= {"artifact": "The update", "score_type": self.score_type}
            periods |= {"training": self.training}
        changes = {
            "scoring": spec.scoring.model_copy(update=scoring),
            "periods": spec.periods.model_copy(update=periods),
        }
        return spec.model_copy(update=changes | {"number": spec.number + 1})
