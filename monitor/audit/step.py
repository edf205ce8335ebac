"""The step: from the plan, a checkpoint and a window to an audit and the next checkpoint. It changes none of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from detectors.core.finding import Finding
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.attribution import Driver
from monitor.audit.advice import Verdicts, advise
from monitor.audit.checkpoint import Checkpoint
from monitor.audit.concept import NEW_CASE_AFTER, onset
from monitor.audit.coping import follow_drift
from monitor.audit.evidence import AMPLE_EVENTS, Past, Pool, latest
from monitor.audit.harm import Assessment, assess_whole
from monitor.audit.outcomes import advance, judge_whole, unevaluable, why_unusable
from monitor.audit.plan import Plan
from monitor.audit.reference import FEATURE_SAMPLE, tabular_columns
from monitor.audit.studies import Progress, study_again, study_for_information, study_harm, study_site
from monitor.audit.subgroups import assess_subgroups
from monitor.audit.summary import WindowSummary
from monitor.audit.trend import follow_trend, with_metric
from monitor.core.record import DRIFT_KINDS, Audit, Comparison, Provenance
from monitor.core.version import __version__
from monitor.updates.deploying import Update

_MAX_DRIVERS = 10


@dataclass(frozen=True)
class Step:
    audit: Audit
    checkpoint: Checkpoint
    update: Update | None
    """The fit of this window's study, if it made a new one: the winner's, if any won. It can hold patients' data."""


@dataclass(frozen=True)
class _Judged:
    """What the checks that cross windows made of one window's outcomes."""

    checkpoint: Checkpoint
    findings: list[Finding]
    verdicts: Verdicts
    comparisons: Sequence[Comparison] = ()
    update: Update | None = None
    since: date = date.min
    """The first day of the rows that a `keep` would rest on."""


def quiet(message: str) -> None:
    pass


def _why_unusable(plan: Plan, window: WindowSummary) -> str | None:
    return "A feed broke, so this window is left out of the evidence." if window.faults else why_unusable(plan, window)


def _judge_outcomes(
    plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, progress: Progress
) -> _Judged:
    checkpoint, cases = advance(plan, checkpoint, window, past, [window.span])
    whole = judge_whole(plan, checkpoint, window, past, cases)
    held, support_of = list(filter(past.holds, checkpoint.pooled)), plan.baseline.support
    groups = assess_subgroups(whole.tester, past, held, onset(checkpoint), window, checkpoint.harmed_groups)
    subgroups, harmed_groups = groups.findings, groups.standing
    assessment, pools = whole.assessment, whole.pools
    rests_on = pools
    if len(pools) > 1 and any(f.kind in DRIFT_KINDS and f.status == "alert" for f in window.findings):
        # The longer pools may reach back to before the drift, and the shortest may be enough.
        alone = assess_whole(whole.tester, pools[:1], Pool(window.span, window.evidence), [], [], (0.0, 0.0))
        rests_on = pools[:1] if all(own.cleared for own in alone.rulings if own.could_hide) else pools
    # A harm that a group shares with the whole model is held to the stricter limit once, for the whole.
    harmed_groups = {group: sorted(set(own) - set(assessment.standing)) for group, own in harmed_groups.items()}
    checkpoint = whole.checkpoint.model_copy(update={"harmed_groups": harmed_groups})
    site = groups.one_site_off(plan.version.inputs.site)
    if site and (of_site := study_site(plan, checkpoint, past, site.finding.subject, site.look)):
        studied = of_site
    elif assessment.harmed:
        site = None
        studied = study_harm(plan, checkpoint, window, past, assessment.harmed, progress, shown=assessment.shown)
    else:
        site = None
        again = None if assessment.standing else study_again(plan, checkpoint, window, past, progress)
        studied = again or study_for_information(plan, checkpoint.model_copy(update={"offer": None}), pools[0])

    # Patients who return are counted once, so a longer pool may be needed.
    support = max(support_of(pool.rows) for pool in pools)
    alerted = [finding for finding in subgroups if finding.status == "alert"]
    labelled = max(len(pool.rows) for pool in pools)
    verdicts = Verdicts(support, labelled, assessment, alerted, checkpoint.harm_onset, studied.study, site, subgroups)
    since = min(pool.span.start for pool in rests_on)
    findings = [*whole.findings, *subgroups]
    return _Judged(studied.checkpoint, findings, verdicts, studied.comparisons, studied.update, since)


def _unjudged(plan: Plan, checkpoint: Checkpoint, reason: str) -> _Judged:
    groups = [Finding("subgroup", column, "not_evaluable", reason) for column in plan.version.inputs.subgroups]
    labelled = sum(own.labelled for own in latest(checkpoint.pooled, support=AMPLE_EVENTS))
    return _Judged(checkpoint, [*unevaluable(plan, reason), *groups], Verdicts(labelled=labelled))


def _drivers(plan: Plan, checkpoint: Checkpoint, past: Past, whole: Assessment | None) -> list[Driver]:
    named = [name for look in (whole.harmed if whole else ()) for name in look.harm.inputs]
    if (attribution := plan.reference.attribution) is None:
        return []
    pooled = latest(list(filter(past.holds, checkpoint.pooled)), support=AMPLE_EVENTS)
    rows = past.with_features(pooled, onset(checkpoint) or date.min, FEATURE_SAMPLE)[0].rows
    if plan.baseline.support(rows) < MIN_PATIENTS or not (calibration := plan.baseline.calibration(rows)):
        return []
    drivers = attribution.drivers(calibration[1], tabular_columns(plan.version.inputs, rows))
    # The inputs that the advice names come first, in its order.
    return sorted(drivers, key=lambda own: named.index(own.feature) if own.feature in named else len(named))[
        :_MAX_DRIVERS
    ]


def step(plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, progress: Progress = quiet) -> Step:
    """Audit one window. `past` gives the earlier windows' rows, for the tests that pool them."""
    traits = plan.baseline.traits
    past.forget(checkpoint.pooled, window.span.start - NEW_CASE_AFTER)
    past.remember(window.span, window.evidence)
    main = window.metrics[traits.key_metrics[0]]
    if unusable := _why_unusable(plan, window):
        broken = [*checkpoint.broken, *([window.span] if window.faults or window.label_fault or window.gap else [])]
        judged = _unjudged(plan, checkpoint.model_copy(update={"broken": broken}), unusable)
    else:
        judged = _judge_outcomes(plan, with_metric(checkpoint, window.span, main), window, past, progress)
    checkpoint = judged.checkpoint
    trend, on_trend = follow_trend(checkpoint, traits.key_metrics[0], has_value=not unusable and main.value is not None)
    changed = any(f.status in ("alert", "watch") and f.kind in ("concept", "performance") for f in judged.findings)
    advice = advise(plan, window, judged.verdicts, judged.comparisons)
    checkpoint, coped = follow_drift(checkpoint, window, advice.action, judged.since)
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
        drivers=_drivers(plan, checkpoint, past, judged.verdicts.whole) if changed else [],
        site=plan.version.inputs.site,
        subgroups=window.subgroups,
        findings=[*window.findings, *judged.findings, on_trend],
        coped=coped,
        onset=onset(checkpoint),
        comparisons=[*judged.comparisons, *window.shadows],
        study=judged.verdicts.study,
        recommendation=advice,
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

    return Step(audit, checkpoint, judged.update)
