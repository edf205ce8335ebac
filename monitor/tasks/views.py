"""What tasks with several classes or labels share: they are watched through binary views."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from detectors.concept.cases import Cases
from detectors.core.arrays import Floats
from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.core.estimate import Estimate, Metric
from detectors.paired.difference import Difference, paired_mean
from detectors.performance.curves import calibration_points
from detectors.performance.degradation import Degradation, HarmLimits, Measure
from detectors.performance.metrics import ScoreType, binary_metrics
from detectors.performance.several import macro_auroc
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import Recalibration, ScoringSettings
from monitor.core.errors import InputError
from monitor.core.record import Curves
from monitor.core.rows import Rows
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.correction import own_scores
from monitor.tasks.binary.baseline import FlagBaseline, RiskBaseline, fit_binary, outcomes_of
from monitor.tasks.protocols import Baseline, Breakdown, Series, Unsuited
from monitor.updates.levels import Link
from monitor.updates.strategy import (
    Candidate,
    Complexity,
    Fitted,
    LossStrategy,
    Prediction,
    corrections,
)

# The settings that every task with several classes or labels needs.


def check_names(outcome: OutcomeSettings, scoring: ScoringSettings, names: list[str]) -> None:
    for columns in (scoring.score, *scoring.shadow_scores.values()):
        if isinstance(columns, dict) and set(columns) != set(names):
            raise Unsuited(f"must give a score for each of {', '.join(names)}, and no others")
    if scoring.recalibration and (unknown := set(scoring.recalibration.names) - set(names)):
        raise Unsuited(f"has a recalibration for '{unknown.pop()}', which is not among its classes or labels")
    if outcome.horizon or scoring.score_type == "points":
        raise Unsuited('has a horizon or scores in points, which only task = "binary" takes')


# A reference with several classes or labels, as binary views of it. The views share one error budget.


_SHOWN = ("auroc", "oe_ratio", "recall", "precision", "event_rate")
_CHARTED = 3
# A pool is sized for one label. In all together, beyond this many events the months differ by more than chance does.
_STACKED_EVENTS = 2500


@dataclass(frozen=True)
class View:
    """One yes-or-no question about each row."""

    name: str
    columns: tuple[int, ...] = ()
    """The classes or the label that it is about. Without any, it is about the whole prediction."""
    overall: bool = False
    """It speaks for the whole model, and so is the one that subgroups are judged by."""
    stacked: bool = False
    """It has several cases for each row, so the sequential tests cannot take it."""


@dataclass(frozen=True, eq=False)
class Part:
    view: View
    baseline: RiskBaseline | FlagBaseline


def binary_rows(rows: Rows, labels: Floats, scores: Floats) -> Rows:
    return rows.with_outputs(labels, np.clip(scores, 0, 1))


@dataclass(frozen=True)
class ViewsBaseline(Baseline):
    names: list[str]
    probabilities: bool
    """False if the model gives only its predicted class or labels."""
    threshold: float
    parts: list[Part]

    @abstractmethod
    def seen(self, view: View, rows: Rows) -> Rows:
        """The same rows, with one binary label and one score each."""

    @abstractmethod
    def metrics_of(self, rows: Rows, scores: Floats, *, probabilities: bool) -> dict[str, Metric]: ...

    def with_views(self, views: Sequence[View], reference: Rows) -> Self:
        """The baseline, with a part for each view that has enough patients on both sides."""
        parts = []
        for view in views:
            rows = self.seen(view, reference).labelled()
            if enough(outcomes_of(rows, self.threshold).rarer_class):
                kind: ScoreType = "probability" if self.probabilities else "flag"
                parts.append(Part(view, fit_binary(rows, kind, self.threshold, whole=view.overall)))
        if all(part.view.stacked for part in parts):
            raise InputError(f"No class or label has {MIN_PATIENTS} patients with it and without it in the reference.")
        return replace(self, parts=parts)

    @property
    def tested(self) -> list[Measure]:
        return [(metric, part.view.name) for part in self.parts for metric in part.baseline.tested]

    @property
    def _overall(self) -> list[Part]:
        return [part for part in self.parts if part.view.overall] or self.parts[:1]

    def _each(self, rows: Rows) -> Iterator[tuple[View, RiskBaseline | FlagBaseline, Rows]]:
        """The views that have one case a row."""
        return ((p.view, p.baseline, self.seen(p.view, rows)) for p in self.parts if not p.view.stacked)

    def metrics(self, rows: Rows, scored: Rows | None = None) -> dict[str, Metric]:
        return self.metrics_of(rows, rows.scores, probabilities=self.probabilities)

    def within(self, reference: Rows) -> Self:
        parts = [Part(p.view, p.baseline.within(self.seen(p.view, reference).labelled())) for p in self._overall]
        return replace(self, parts=parts)

    def series(self, rows: Rows) -> list[Series]:
        return [
            replace(one, outcome=view.name) for view, part, viewed in self._each(rows) for one in part.series(viewed)
        ]

    def streams(self, rows: Rows) -> dict[str, Cases]:
        streams = {}
        for view, part, viewed in self._each(rows):
            cases = part.streams(replace(viewed, labels=np.nan_to_num(viewed.labels)))[""]
            # A case whose label is unknown keeps its place in time, and tells the detectors nothing.
            streams[view.name] = replace(cases, design=cases.design * viewed.has_label[:, None])
        return streams

    def _tested(self, view: View, rows: Rows) -> Rows:
        if view.stacked:
            rarer = min(int(np.sum(rows.labels == side)) for side in (0, 1))
            rows = rows.without_features().sample(len(rows) * _STACKED_EVENTS // max(rarer, 1))
        return self.seen(view, rows).labelled()

    def degradations(self, rows: Rows, limits: HarmLimits) -> list[Degradation]:
        # The AUROC of a view of the whole is not the model's: that of the most likely class is about its confidence.
        of_whole, speaking = replace(limits, auroc_floor=0.0), self._overall
        degradations = [
            replace(
                test,
                outcome=part.view.name,
                stream=part.view.name,
                message=f"For {part.view.name}: {test.message}",
                could_hide=f"for {part.view.name}, {test.could_hide}" if test.could_hide and part in speaking else None,
            )
            for part in self.parts
            for test in part.baseline.degradations(
                self._tested(part.view, rows), of_whole if part.view.overall else limits
            )
        ]
        return sorted(degradations, key=lambda test: test.p)

    def slope(self, rows: Rows) -> Metric | None:
        """That of the median class or label."""
        slopes = (part.slope(viewed.labelled()) for view, part, viewed in self._each(rows) if not view.overall)
        known = sorted((slope for slope in slopes if isinstance(slope, Estimate)), key=lambda slope: slope.value)
        return known[len(known) // 2] if known else None

    def confusion(self, rows: Rows) -> dict[str, dict[str, float | None]]:
        return {}

    def breakdown(self, rows: Rows, apart: Sequence[float] = ()) -> Breakdown:
        table, curves, off = {}, Curves(), []
        for view, part, viewed in self._each(rows):
            if enough((outcomes := part.outcomes(viewed.labelled())).rarer_class):
                table[view.name] = binary_metrics(outcomes, part.score_type, only=_SHOWN)
                if self.probabilities and not view.overall:
                    residuals, logits = outcomes.labels - outcomes.scores, outcomes.logits - outcomes.logits.mean()
                    z = max(abs(each.sum()) / (np.linalg.norm(each) or 1) for each in (residuals, residuals * logits))
                    off.append((z, view.name, outcomes))
        for whole in [part for part in self.parts if part.view.overall][:1]:
            outcomes = whole.baseline.outcomes(self.seen(whole.view, rows).labelled())
            points = calibration_points(outcomes) if self.probabilities else []
            curves = Curves(calibration=points, of=whole.view.name)
        worst = sorted(off, key=lambda each: -each[0])[:_CHARTED]
        charted = {name: calibration_points(outcomes) for _, name, outcomes in worst}
        return Breakdown(table, curves.model_copy(update={"by_outcome": charted, "confusion": self.confusion(rows)}))


def has_probabilities(scores: Floats) -> bool:
    return not np.isin(scores, [0, 1]).all()


# Updates for models with several classes or labels, chosen by log loss; without probabilities, by error rate.


# Correcting fifty intercepts to fix one adds more noise than it removes, so only those this far off move.
CLEARLY_OFF = 2.5


class ViewsStrategy(LossStrategy):
    def __init__(self, baseline: ViewsBaseline, outputs: Outputs) -> None:
        self.baseline, self.outputs = baseline, outputs
        self.criterion = "log loss" if baseline.probabilities else "error rate"

    @abstractmethod
    def _correction(self, complexity: Complexity, rows: Rows) -> Recalibration: ...

    @abstractmethod
    def _truth(self, rows: Rows) -> Floats:
        """One column a class or label."""

    def _fit_correction(self, complexity: Complexity, rows: Rows) -> Fitted:
        return Fitted.correcting(self.outputs, self._correction(complexity, replace(rows, scores=own_scores(rows))))

    def deployed(self, rows: Rows, scores: Floats | None = None) -> Prediction:
        scores = rows.scores if scores is None else scores
        return Prediction(
            scores, self.baseline.traits.threshold, "probability" if has_probabilities(scores) else "flag"
        )

    def recalibrations(self, degradations: Sequence[Degradation]) -> list[Candidate]:
        return (
            corrections(lambda complexity: partial(self._fit_correction, complexity))
            if self.baseline.probabilities
            else []
        )

    def link(self, rows: Rows) -> Link | None:
        return Link(self.baseline.names, self._truth) if self.baseline.probabilities else None

    def differences(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, Difference]:
        # As the metric is: a mean over the labels that are known, where candidates are ranked by their sum.
        known = np.isfinite(rows.labels).sum() / len(rows)
        losses = self.losses(rows, baseline) / known, self.losses(rows, candidate) / known
        differences = {
            "log_loss" if self.baseline.probabilities else "error_rate": paired_mean(
                *losses, rows.weights, rows.patients
            )
        }
        first, second = (macro_auroc(self._truth(rows), side.scores, rows.weights) for side in (baseline, candidate))
        if first and second and "flag" not in (baseline.score_type, candidate.score_type):
            variance = rows.patients.variance_of_sum(second[1] - first[1])
            differences["macro_auroc"] = Difference.of(second[0] - first[0], variance)
        return differences

    def metrics(self, rows: Rows, prediction: Prediction) -> dict[str, Metric]:
        metrics = self.baseline.metrics_of(rows, prediction.scores, probabilities=prediction.score_type != "flag")
        return {name: metrics[name] for name in self.baseline.traits.key_metrics}

    def scores_of(self, estimator: Any, inputs: Any) -> Floats:
        return self.outputs.from_estimator(estimator, inputs)[0]
