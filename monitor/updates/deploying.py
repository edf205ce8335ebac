"""An advised update as the next version of its model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from typing import Any

from detectors.core.segment import Level
from monitor.config import Version
from monitor.config.scoring import Recalibration, ScoringSettings
from monitor.core.periods import DAY, Span
from monitor.core.record import Impact, Study
from monitor.updates.comparing import impact_of
from monitor.updates.selection import ModelSelection


@dataclass(frozen=True)
class Update:
    """A fit to deploy.

    A new model is the very fit that was confirmed. It never saw the confirming rows, so they can be its reference.
    A correction has too few parameters to flatter itself, so all the rows of its study can.
    """

    estimator: Any
    """None if the model stays."""
    recalibration: Recalibration | None
    threshold: float | None
    score_type: str | None
    training: Span | None
    """For a correction, the rows before its reference, which the next one will learn from too."""
    reference: Span | None
    """None if the confirming rows share their day with the others."""
    impact: Impact | None = None
    rescaled: bool = False
    """A new model takes over from flags or points."""
    only: Level | None = None
    """The one site or group that it corrects, and that its impact is of."""
    instead: "Callable[[str], Update] | None" = field(default=None, compare=False, repr=False)
    """Another candidate of the same study, by name."""

    @classmethod
    def of(cls, selection: ModelSelection, study: Study, scoring: ScoringSettings, name: str | None = None) -> "Update":
        """The study's winner, or the candidate that is named."""
        name = name or study.winner
        trial = next(tried for tried in study.trials if tried.candidate == name and not tried.declined)
        fitted, impact = selection.for_use(trial.candidate), study.impact
        if name != study.winner:
            rows = selection.rows if fitted.recalibration else selection.final.later
            use = replace(selection.entries[trial.candidate].held_out, scores=fitted.score(rows))
            impact = impact_of(selection.strategy, rows, use)
        deployed = selection.strategy.deployed(selection.final.later)
        candidate, history = selection.entries[trial.candidate].candidate, selection.history
        correction = fitted.recalibration or (scoring.recalibration if fitted.estimator is None else None)
        last_fitted: date = selection.final.earlier.time[-1].item().date()
        confirmed = selection.final.later.time[-1].item().date() > last_fitted
        first = history.time[0].item().date() if history else study.period.start
        if fitted.estimator is None:
            reference: Span | None = study.period
            training = Span(start=first, end=study.period.start - DAY) if first < study.period.start else None
        else:
            old_rows = selection.space.training_period if selection.space and candidate.augmented else None
            training = Span(start=first if candidate.half_life else (old_rows or study.period).start, end=last_fitted)
            reference = Span(start=last_fitted + DAY, end=study.period.end) if confirmed else None
        # A new model, or a corrected score, would not carry the threshold inside the deployed one.
        model_threshold = selection.space.scorer.threshold if selection.space else None
        return cls(
            fitted.estimator,
            correction,
            trial.parameters.get("threshold", scoring.threshold if model_threshold is None else model_threshold),
            None if hasattr(fitted.estimator, "predict") else scoring.score_type,
            training,
            reference,
            impact,
            fitted.estimator is not None and deployed.score_type in ("points", "flag"),
            selection.forecast.only if selection.forecast else None,
            partial(cls.of, selection, study, scoring),
        )

    def settings(self, artifact: str, version: Version) -> dict[str, Any]:
        """The keys of the [[versions]] table that follows `version`, without its dates. It reads the same log."""
        scoring = version.scoring
        model: dict[str, Any] = {}
        if self.estimator is not None:
            model = {"score": scoring.score, "score_type": scoring.score_type if scoring.score else None}
            if scoring.score and self.rescaled:  # One column cannot hold scores of two kinds.
                model = {"score": f"{scoring.name}_v{version.number + 1}"}
                model["score_type"] = None if hasattr(self.estimator, "predict_proba") else "points"
            if not hasattr(self.estimator, "predict"):  # A function or a network is read as the study read it.
                model["score_type"] = None if self.score_type == "flag" else self.score_type
                model |= {"inputs": scoring.inputs or None, "output": scoring.output}
            model["artifact"] = artifact
        if scoring.score and (model or self.recalibration not in (None, scoring.recalibration)):
            model["update_in_log"] = True
        correction = self.recalibration.as_written() if self.recalibration else None
        keys = model | {"recalibration": correction, "threshold": self.threshold}
        return {key: value for key, value in keys.items() if value is not None}

    def next_version(self, version: Version, since: date, reference: Span) -> Version:
        scoring: dict[str, Any] = {"recalibration": self.recalibration, "threshold": self.threshold}
        periods: dict[str, Any] = {"since": since, "reference": reference, "training": self.training}
        if self.estimator is not None:
            scoring |= {"artifact": "The update", "function": None, "score_type": self.score_type}
        changes = {
            "scoring": version.scoring.model_copy(update=scoring),
            "periods": version.periods.model_copy(update=periods),
        }
        return version.model_copy(update=changes | {"number": version.number + 1})
