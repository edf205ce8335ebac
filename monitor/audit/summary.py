"""The summary seam: the reference is summarised once, and each window is judged from its own rows and that summary."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from detectors.concept.batches import daily_cap
from detectors.core.arrays import Floats
from detectors.core.finding import Finding, judge
from detectors.core.patients import MIN_PATIENTS, Patients
from detectors.performance.input_effects import INPUT_EFFECTS
from monitor.audit import budget
from monitor.audit.flow import LABELS, LOW_VOLUME, FlowWatch
from monitor.audit.inputs import InputWatch
from monitor.config import Version
from monitor.core.errors import InputError, suggestion
from monitor.core.groups import groups_of
from monitor.core.periods import Span, period_index
from monitor.core.record import Comparison, Curves, Metric, Metrics, Reference, Split, Subgroup, recorded
from monitor.core.rows import Rows
from monitor.prepare.history import History, Slice
from monitor.tasks import Task, task_kind
from monitor.updates.comparing import compare_shadows
from monitor.updates.ladder import Prediction
from monitor.updates.study import rows_to_study

# Enough rows to rank features by.
FEATURE_SAMPLE = 20_000
# Enough to know an input's effect to 0.04 in log-odds, a tenth of what counts as harm.
_EFFECTS_SAMPLE = 8000


@dataclass(frozen=True)
class WindowSummary:
    span: Span
    rows: int
    audited: int
    sampled: float | None
    mature: int
    left_out: dict[str, int]
    digest: str
    findings: list[Finding]
    metrics: Metrics
    by_outcome: dict[str, Metrics]
    expected: dict[str, float]
    split: dict[str, Split]
    subgroups: list[Subgroup]
    shadows: list[Comparison]
    curves: Curves
    labelled: int
    evidence: Rows
    """The labelled rows without features, and with batches thinned, for the checks that cross windows."""
    input_sums: Floats | None

    @property
    def mature_share(self) -> float:
        return self.mature / self.audited

    @property
    def faults(self) -> list[Finding]:
        """Broken inputs."""
        return [
            f
            for f in self.findings
            if f.kind == "quality" and f.status == "alert" and f.details["cause"] not in (LABELS, LOW_VOLUME)
        ]

    @property
    def label_fault(self) -> Finding | None:
        return next((f for f in self.findings if f.status == "alert" and f.details.get("cause") == LABELS), None)


def _refuse_unusable(spec: Version, reference: Slice) -> None:
    rows = reference.rows.without_features()
    remedy = (
        f". Draw some with: driftrounds review sample --window {spec.periods.reference.start}"
        if spec.outcome.reviews
        else ""
    )
    for count, problem in (
        (len(rows), "has no rows. Check its dates against the time column"),
        (reference.mature.sum(), "has no mature rows yet: label_delay has not passed"),
        (rows.has_score.sum(), "has no scores"),
        (rows.labelled().patients.count >= MIN_PATIENTS, f"has fewer than {MIN_PATIENTS} labelled patients{remedy}"),
    ):
        if not count:
            raise InputError(f"The reference ({reference.span}) {problem}.")


def summarise_reference(history: History) -> "ReferenceSummary":
    (summary,) = history.apply([history.spec.periods.reference], partial(ReferenceSummary, history.spec))
    return summary


class ReferenceSummary:
    def __init__(self, spec: Version, reference: Slice) -> None:
        _refuse_unusable(spec, reference)
        self.spec, self.baseline = spec, dict[str, Callable[[Rows], Prediction]]()
        rows, labelled = reference.rows, reference.rows.labelled()
        self.task: Task = task_kind(spec).learn(spec, labelled.without_features(), reference.score_type)
        first = labelled.without_features()[labelled.patients.one_row_each(len(labelled))]
        self.daily_cap = daily_cap(next(iter(self.task.streams(first).values())), first.time.astype("datetime64[D]"))
        evidence = labelled.capped(self.daily_cap)
        if self.daily_cap and self.task.support(evidence) >= MIN_PATIENTS:
            self.task = task_kind(spec).learn(spec, evidence.without_features(), reference.score_type)
        self.effects = self.task.input_effects(evidence.sample(_EFFECTS_SAMPLE))
        self.harm_metrics = [*self.task.harm_metrics, *([INPUT_EFFECTS] if self.effects else [])]
        for name in set(spec.checks.limits) - set(self.task.metric_names):
            raise InputError(f"limits.{name} is not a metric.{suggestion(name, self.task.metric_names)}")
        period = period_index(rows.time, spec.periods.reference_periods)
        patients = Patients.of(rows.patient, len(rows), periods=period)
        self.inputs = InputWatch(spec, rows, patients, period)
        self.outputs = self.task.watch_outputs(rows, patients)
        self.flow = FlowWatch(spec, self.task, reference)
        self.flaw = self.task.flaw(labelled.without_features())
        self.digest = reference.digest
        self.sample = labelled.sample(FEATURE_SAMPLE)
        self.labelled = evidence.without_features()
        self.study_rows = rows_to_study(spec, self.task, self.labelled)
        self.subgroups = {
            group.subject: self.task.within(self.labelled[group.rows])
            for group in groups_of(self.labelled, spec.inputs.subgroups)
        }
        self.record = Reference(
            period=spec.periods.reference,
            rows=reference.size,
            labelled=len(labelled),
            metrics=self._metrics(rows.without_features(), labelled.without_features()),
        )

    @property
    def doubt(self) -> str | None:
        """Harm is a worsening, so a model that never worked can go unharmed."""
        recall, specificity = (self.record.metrics.get(name) for name in ("recall", "specificity"))
        if (
            "recall" in self.harm_metrics
            and recall
            and specificity
            and (recall.low or 0) + (specificity.value or 0) <= 1
        ):
            return "In the reference, though, its flags were not clearly better than chance."
        return None

    def _metrics(self, rows: Rows, labelled: Rows) -> Metrics:
        return recorded({**self.task.metrics(labelled), **self.task.workload(rows[rows.has_score])})

    def summarise(self, window: Slice) -> WindowSummary:
        spec, task, rows = self.spec, self.task, window.rows
        inputs, light = self.inputs.checks(rows), rows.without_features()
        drift = [*inputs.drift, *self.outputs.checks(light)]
        findings = [
            *judge([*inputs.faults, *self.flow.checks(window)], budget.alpha("feed", spec.periods.window)),
            *judge(drift, budget.alpha("data", spec.periods.window), budget.watch_alpha(spec.periods.window)),
        ]
        scored, labelled = light[light.has_score], light.labelled()
        shown = labelled.patients.count >= MIN_PATIENTS
        reason = f"fewer than {MIN_PATIENTS} patients have a mature label" if len(rows) else "the window has no data"
        withheld = dict.fromkeys(task.metric_names, Metric(value=None, reason=reason))
        metrics = self._metrics(light, labelled) if shown else withheld
        expected = task.expected(scored.unweighted()) if scored.patients.count >= MIN_PATIENTS else {}
        # The split is of the labelled rows' figures, so it needs what was expected of those very rows.
        of_labelled = expected if labelled is scored else task.expected(labelled) if shown else {}
        left_out = {"scored_after_event": window.after_event, "no_score": int(np.sum(~rows.has_score))}
        return WindowSummary(
            span=window.span,
            rows=window.size,
            audited=len(rows),
            sampled=window.share if window.share < 1 else None,
            mature=int(window.mature.sum()),
            left_out={cause: count for cause, count in left_out.items() if count},
            digest=window.digest,
            findings=findings,
            metrics=metrics,
            by_outcome={name: recorded(own) for name, own in task.by_outcome(labelled).items()} if shown else {},
            expected=expected,
            split=self._split(metrics, of_labelled),
            subgroups=[
                Subgroup(
                    column=group.column,
                    level=group.level,
                    labelled=len(group.rows),
                    metrics=recorded(task.metrics(labelled[group.rows])),
                    note=group.note,
                )
                for group in groups_of(labelled, spec.inputs.groupings)
            ],
            shadows=compare_shadows(spec, task, rows.labelled() if self.baseline else labelled, self.baseline),
            curves=task.curves(labelled) if shown else Curves(),
            labelled=len(labelled),
            evidence=labelled.capped(self.daily_cap),
            input_sums=self._input_sums(rows) if shown else None,
        )

    def _input_sums(self, rows: Rows) -> Floats | None:
        if self.effects is None:
            return None
        return self.task.input_sums(self.effects, rows.labelled().capped(self.daily_cap).sample(_EFFECTS_SAMPLE))

    def _split(self, metrics: Metrics, expected: dict[str, float]) -> dict[str, Split]:
        return {
            name: Split(case_mix=value - before, relationship=after - value)
            for name, value in expected.items()
            if (before := self.record.metrics[name].value) is not None and (after := metrics[name].value) is not None
        }
