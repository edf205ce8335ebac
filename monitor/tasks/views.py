"""A task with several classes or labels, watched through binary views of it. The views share one error budget."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from detectors.concept.cases import Cases
from detectors.core.arrays import Floats
from detectors.core.estimate import Metric
from detectors.core.finding import Check
from detectors.core.patients import MIN_PATIENTS, Patients
from detectors.performance.harm import Harm
from detectors.performance.metrics import binary_metrics
from monitor.config import Version
from monitor.core.errors import InputError
from monitor.core.record import Curves
from monitor.core.rows import Rows
from monitor.tasks.base import OutputWatch, Task
from monitor.tasks.binary import BinaryOutputs, BinaryTask, FlagTask, RiskTask

_SHOWN = ("auroc", "oe_ratio", "recall", "precision", "event_rate")


@dataclass(frozen=True)
class View:
    name: str
    of: Callable[[Rows], Rows]
    """The same rows, with one binary label and one score each."""
    overall: bool = False
    """It speaks for the whole model, and so is the one that subgroups are judged by."""
    stacked: bool = False
    """It has several cases for each row, so the sequential tests cannot take it."""


def binary_rows(rows: Rows, labels: Floats, scores: Floats) -> Rows:
    return replace(rows.without_features(), labels=labels, scores=np.clip(scores, 0, 1))


class _Outputs(OutputWatch):
    def __init__(self, watched: list[tuple[View, OutputWatch]]) -> None:
        self.watched = watched

    def checks(self, rows: Rows) -> list[Check]:
        return [check for view, watch in self.watched for check in watch.checks(view.of(rows))]


class ViewsTask(Task):
    def __init__(self, spec: Version, reference: Rows, names: list[str]) -> None:
        self.spec, self.names = spec, names
        self.hard = bool(np.isin(reference.scores, [0, 1]).all())
        self.parts: list[tuple[View, BinaryTask]] = []
        for view in self.views(reference):
            rows = view.of(reference).labelled()
            part = FlagTask(spec, "flag", rows) if self.hard else RiskTask(spec, rows) if len(rows) else None
            if part and part.support(rows) >= MIN_PATIENTS:
                self.parts.append((view, part))
        if all(view.stacked for view, _ in self.parts):
            raise InputError(f"No class or label has {MIN_PATIENTS} patients with it and without it in the reference.")
        self.harm_metrics = tuple(f"{metric}:{view.name}" for view, part in self.parts for metric in part.harm_metrics)

    @abstractmethod
    def views(self, reference: Rows) -> list[View]: ...

    def within(self, reference: Rows) -> Task:
        task = copy(self)
        overall = [pair for pair in self.parts if pair[0].overall] or self.parts[:1]
        task.parts = [(view, part.within(view.of(reference).labelled())) for view, part in overall]
        return task

    def watch_outputs(self, reference: Rows, patients: Patients) -> OutputWatch:
        return _Outputs(
            [
                (view, BinaryOutputs(part, view.of(reference), patients, view.name, view.name))
                for view, part in self.parts
                if not view.stacked
            ]
        )

    def streams(self, rows: Rows) -> dict[str, Cases]:
        streams = {}
        for view, part in self.parts:
            if not view.stacked:
                own = view.of(rows)
                cases = part.streams(replace(own, labels=np.nan_to_num(own.labels)))[""]
                # A case whose label is unknown keeps its place in time, and tells the detectors nothing.
                streams[view.name] = replace(cases, design=cases.design * own.has_label[:, None])
        return streams

    def harms(self, rows: Rows) -> list[Harm]:
        harms = [
            replace(harm, metric=f"{harm.metric}:{view.name}", message=f"For {view.name}: {harm.message}")
            for view, part in self.parts
            for harm in part.harms(view.of(rows).labelled())
        ]
        return sorted(harms, key=lambda harm: harm.p)

    def by_outcome(self, rows: Rows) -> Mapping[str, Mapping[str, Metric]]:
        table = {}
        for view, part in self.parts:
            outcomes = part.outcomes(view.of(rows).labelled())
            if not view.stacked and outcomes.rarer_class >= MIN_PATIENTS:
                table[view.name] = binary_metrics(outcomes, part.score_type, only=_SHOWN)
        return table

    def curves(self, rows: Rows) -> Curves:
        for view, part in self.parts:
            if view.overall:
                return Curves(calibration=part.curves(view.of(rows).labelled()).calibration, of=view.name)
        return Curves()


def mistake_in_names(spec: Version, names: list[str]) -> str | None:
    for columns in (spec.scoring.score, *spec.scoring.shadow_scores.values()):
        if isinstance(columns, dict) and set(columns) != set(names):
            return f"must give a score for each of {', '.join(names)}, and no others"
    if spec.scoring.recalibration and (unknown := set(spec.scoring.recalibration.names) - set(names)):
        return f"has a recalibration for '{unknown.pop()}', which is not among its classes or labels"
    if spec.outcome.horizon or spec.scoring.score_type == "points":
        return 'has a horizon or scores in points, which only task = "binary" takes'
    return None
