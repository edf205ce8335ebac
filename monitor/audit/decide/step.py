"""The one way from rows to advice, and the audit that it makes of a closed window. Neither changes its arguments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from detectors.core.disclosure import enough
from detectors.performance.attribution import Driver
from monitor.audit.decide.advice import advise
from monitor.audit.decide.evaluation import Evaluation, Policy, Progress, quiet
from monitor.audit.decide.outcomes import advance, judge_outcomes, unjudged
from monitor.audit.decide.reviewed import follow_signals, with_request
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.decide.updates import try_updates
from monitor.audit.evidence.absence import follow_absence
from monitor.audit.evidence.benign_drift import follow_drift
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.evidence.concept import onset
from monitor.audit.evidence.pools import AMPLE_EVENTS, Past, latest
from monitor.audit.evidence.trend import follow_trend, with_metric
from monitor.audit.reference.fit import FEATURE_SAMPLE, tabular_columns
from monitor.audit.reference.plan import Plan
from monitor.audit.verdict.reasons import too_few_labels, under_a_fault
from monitor.core.record import OF_OUTCOMES, Audit, DespiteFaults, Provenance, Recommendation
from monitor.core.version import __version__
from monitor.updates.deploying import Update

_MAX_DRIVERS = 10


@dataclass(frozen=True)
class Step:
    audit: Audit
    checkpoint: Checkpoint
    update: Update | None
    """The fit of this window's study, if it made a new one: the winner's, if any won. It can hold patients' data."""


def _why_unusable(plan: Plan, window: WindowSummary) -> str | None:
    if window.faults:
        return "A feed broke, so this window is left out of the evidence."
    unusable = window.label_fault or window.gap or not enough(window.evidence.patients.count)
    return too_few_labels(plan, window) if unusable else None


def _evaluate(
    plan: Plan, checkpoint: Checkpoint, windows: Sequence[WindowSummary], past: Past, policy: Policy
) -> tuple[Evaluation, Recommendation]:
    judged, reason = None, ""
    for window in windows:
        past.forget(checkpoint.pooled)
        checkpoint = follow_signals(plan, checkpoint, window, policy)
        began = (checkpoint.broken_since or window.broke_on) if window.faults or window.site_faults else None
        checkpoint = checkpoint.model_copy(update={"broken_since": began})
        if unusable := _why_unusable(plan, window):
            past.remember(window.span, window.evidence)
            broken = [window.span] if window.faults or window.label_fault or window.gap else []
            checkpoint, reason = checkpoint.model_copy(update={"broken": [*checkpoint.broken, *broken]}), unusable
        else:
            checkpoint, judged = advance(plan, checkpoint, window, past, policy), window
    if judged is None:
        found = with_request(plan, unjudged(plan, checkpoint, reason, policy), windows[-1], judged=False)
        return found, advise(plan, windows[-1], found, past)
    found = try_updates(plan, judge_outcomes(plan, checkpoint, judged, past, policy), judged, past, policy)
    found = with_request(plan, found, windows[-1], judged=judged is windows[-1])
    return found, advise(plan, judged, found, past)


def evaluate(
    plan: Plan, checkpoint: Checkpoint, windows: Sequence[WindowSummary], past: Past, policy: Policy
) -> tuple[Evaluation, Recommendation]:
    """Carry one or more windows into the evidence, judge the latest that has usable outcomes, and advise.

    Rows with a broken feed are no evidence of how the model will do once that is fixed. But it may never be, so they
    are judged too, apart, and no update learns from them.
    """
    apart, checkpoint = checkpoint.despite_faults, checkpoint.model_copy(update={"despite_faults": None})
    found, advice = _evaluate(plan, checkpoint, windows, past, policy)
    if not any(finding.is_fault for finding in windows[-1].findings):
        return found, advice
    whole = [window.despite_faults() for window in windows]
    past, policy = replace(past, despite_faults=True), replace(policy, may_try_updates=False)
    served, for_served = _evaluate(plan, apart or checkpoint, whole, past, policy)
    findings = [finding for finding in served.findings if finding.kind in OF_OUTCOMES]
    return replace(
        found,
        checkpoint=found.checkpoint.model_copy(update={"despite_faults": served.checkpoint}),
        despite_faults=DespiteFaults(recommendation=under_a_fault(for_served), findings=findings),
    ), advice


def _drivers(plan: Plan, found: Evaluation, past: Past) -> list[Driver]:
    changed = any(f.status in ("alert", "watch") and f.kind in ("concept", "performance") for f in found.findings)
    if not changed or (attribution := plan.reference.attribution) is None:
        return []
    pooled = latest(past.held(found.checkpoint.pooled), support=AMPLE_EVENTS)
    rows = past.with_features(pooled, onset(found.checkpoint) or date.min, FEATURE_SAMPLE)[0].rows
    if not enough(plan.baseline.support(rows)) or not (calibration := plan.baseline.calibration(rows)):
        return []
    drivers = attribution.drivers(calibration[1], tabular_columns(plan.version.inputs, rows))
    # The inputs that the advice names come first, in its order.
    named = [name for test in found.degraded for name in test.inputs]
    drivers.sort(key=lambda driver: named.index(driver.feature) if driver.feature in named else len(named))
    return drivers[:_MAX_DRIVERS]


def step(plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, progress: Progress = quiet) -> Step:
    """Audit one closed window. `past` gives the earlier windows' rows, for the tests that pool them."""
    traits = plan.baseline.traits
    checkpoint, gone = follow_absence(plan, checkpoint, window)
    found, advice = evaluate(plan, checkpoint, [window], past, Policy(plan.version.periods.window, progress=progress))
    main = window.metrics[name := traits.key_metrics[0]]
    checkpoint = found.checkpoint if found.unusable else with_metric(found.checkpoint, window.span, main)
    trend, on_trend = follow_trend(checkpoint, name, has_value=not found.unusable and main.value is not None)
    checkpoint, coped = follow_drift(checkpoint, window, advice.action, found.since)
    if advice.action != "insufficient_evidence" or not found.unusable:
        waiting = advice.action == "insufficient_evidence"
        checkpoint = checkpoint.model_copy(update={"labels_needed": advice.labels_needed if waiting else None})
    audit = Audit(
        model=plan.model,
        version=plan.version.number,
        since=plan.version.periods.since,
        task=plan.version.outcome.task,
        window=window.span,
        rows=window.counts.rows,
        mature=window.counts.mature,
        labelled=window.counts.labelled,
        left_out=window.counts.left_out,
        sampled=window.sampled,
        treatment=window.treatment,
        threshold=traits.threshold,
        key_metrics=list(traits.key_metrics),
        metrics=window.metrics,
        by_outcome=window.by_outcome,
        trend=trend,
        expected=window.expected,
        split=window.split,
        drivers=_drivers(plan, found, past),
        site=plan.version.inputs.site,
        subgroups=window.subgroups,
        thresholds=window.thresholds,
        findings=[*window.findings, *found.findings, on_trend],
        coped=coped,
        onset=onset(checkpoint),
        comparisons=[*found.comparisons, *window.shadows],
        study=found.study,
        recommendation=advice,
        despite_faults=found.despite_faults,
        gone=gone,
        curves=window.curves,
        reference=plan.reference.record,
        provenance=Provenance(
            data=window.digest,
            reference=plan.reference.digest,
            settings=plan.version.digest,
            model=plan.scorer.digest,
            product=__version__,
        ),
    )
    return Step(audit, checkpoint, found.update)
