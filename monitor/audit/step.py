"""The step: from the plan, a checkpoint and a window to an audit and the next checkpoint. It changes none of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from detectors.core.finding import Finding
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.attribution import Driver
from monitor.audit import budget
from monitor.audit.advice import Verdicts, advise, too_few_labels
from monitor.audit.checkpoint import Checkpoint, Pooled
from monitor.audit.concept import BUDGETED, NEW_CASE_AFTER, SEQUENTIAL, ConceptWatch, new_cases, onset
from monitor.audit.coping import follow_drift
from monitor.audit.evidence import AMPLE_EVENTS, LONGEST_POOL, Past, latest
from monitor.audit.harm import assess_whole, follow_inputs, whole_pools
from monitor.audit.looks import Tester
from monitor.audit.plan import Plan
from monitor.audit.reference import FEATURE_SAMPLE, tabular_columns
from monitor.audit.studies import Progress, study_for_information, study_harm
from monitor.audit.subgroups import assess_subgroups
from monitor.audit.summary import WindowSummary
from monitor.audit.trend import follow_trend, with_metric
from monitor.config.schedule import PeriodSettings
from monitor.core.periods import DAY, Span, periods
from monitor.core.record import DRIFT_KINDS, Audit, Comparison, Provenance
from monitor.core.version import __version__
from monitor.updates.deploying import Update

_MAX_DRIVERS = 10
_FOLLOW_UP = timedelta(days=183)
# With fewer new patients than this share, each is compared with their own past.
_MOSTLY_RETURNING = 0.5


@dataclass(frozen=True)
class Step:
    audit: Audit
    checkpoint: Checkpoint
    update: Update | None
    """The fit that this window's study confirmed, if it made a new study. It can hold patients' data."""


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


def _concept_watch(plan: Plan) -> ConceptWatch:
    return ConceptWatch(plan.baseline, plan.reference.detectors, plan.version.checks.river_detectors)


def _past_year(settings: PeriodSettings, day: date) -> list[Span]:
    """The periods of the reference and the windows that lie within a year before a day."""
    spans = [*settings.reference_periods, *periods(settings.first_audited_day, day - DAY, settings.window)]
    return [span for span in spans if span.end >= day - NEW_CASE_AFTER]


def _why_unusable(plan: Plan, window: WindowSummary) -> str | None:
    if window.faults:
        return "A feed broke, so this window is left out of the evidence."
    if window.label_fault or window.gap or window.evidence.patients.count < MIN_PATIENTS:
        return too_few_labels(plan, window)
    return None


def _unjudged(plan: Plan, checkpoint: Checkpoint, reason: str) -> _Judged:
    findings = [
        *_concept_watch(plan).unevaluable(reason),
        *(Finding("performance", name, "not_evaluable", reason) for name in plan.reference.harm_metrics),
        *(Finding("subgroup", column, "not_evaluable", reason) for column in plan.version.inputs.subgroups),
    ]
    return _Judged(
        checkpoint,
        findings,
        Verdicts(labelled=sum(own.labelled for own in latest(checkpoint.pooled, support=AMPLE_EVENTS))),
    )


def _crossed(checkpoint: Checkpoint, window: Span) -> set[str]:
    """The detectors that have crossed so lately that the question of harm is still open."""
    since = min(latest(checkpoint.pooled, support=AMPLE_EVENTS)[0].span.start, window.end - _FOLLOW_UP)
    return {name for name, change in checkpoint.changes.items() if name in BUDGETED and change.detected >= since}


def _judge_outcomes(
    plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, progress: Progress
) -> _Judged:
    span, support_of, watch = window.span, plan.baseline.support, _concept_watch(plan)
    seen = [] if window.evidence.patient is None else past.patients(_past_year(plan.version.periods, span.start))
    cases = new_cases(window.evidence, seen)
    if len(cases) >= MIN_PATIENTS:
        checkpoint = watch.advance(checkpoint, cases, span.years * window.mature_share)
    this = Pooled(span=span, support=support_of(window.evidence), labelled=window.labelled)
    pooled = latest(
        [*checkpoint.pooled, this], support=AMPLE_EVENTS, labelled=plan.study_rows, since=span.end + DAY - LONGEST_POOL
    )
    checkpoint, of_inputs = follow_inputs(plan, checkpoint.model_copy(update={"pooled": pooled}), window)

    held, changed = list(filter(past.holds, pooled)), onset(checkpoint)
    standing = checkpoint.harms or (checkpoint.study.harms if checkpoint.study else [])
    returning = len(cases) < _MOSTLY_RETURNING * window.evidence.patients.count
    tester = Tester(plan, watch.band_weights(checkpoint), past.reference() if returning else None, window.unknowable)
    subgroups, harmed_groups = assess_subgroups(tester, past, held, changed, window, checkpoint.harmed_groups)
    # After a detector has crossed, harm is tested at 0.05, because the crossing bore the error.
    crossed = _crossed(checkpoint, span)
    suspect = bool(standing or crossed)
    sequential_share = support_of(cases) / this.support if this.support and len(cases) else float(bool(len(cases)))
    alpha = budget.pooled_alpha(plan.version.periods.window, sequential_share)
    if suspect:
        alpha = budget.FOLLOW_UP_ALPHA if standing or SEQUENTIAL in crossed else max(alpha, budget.AFTER_ADWIN_ALPHA)
    pools = whole_pools(past, held, changed, suspect=suspect)
    whole = assess_whole(tester, pools, window, of_inputs, standing, alpha)
    rests_on = pools
    if len(pools) > 1 and any(f.kind in DRIFT_KINDS and f.status == "alert" for f in window.findings):
        # The longer pools may reach back to before the drift, and the shortest may be enough.
        alone = assess_whole(tester, pools[:1], window, of_inputs, standing, alpha)
        rests_on = pools[:1] if all(own.cleared for own in alone.rulings if own.could_hide) else pools
    # While harm stands, it is as new as it was when it was shown.
    moved = [
        look.harm for look in whole.harmed if look.harm.newly or (checkpoint.harm_onset and not look.harm.material)
    ]

    # A harm that a group shares with the whole model is held to the stricter limit once, for the whole.
    harmed_groups = {group: sorted(set(own) - set(whole.standing)) for group, own in harmed_groups.items()}
    carried: dict[str, object] = {"harms": whole.standing, "harmed_groups": harmed_groups}
    carried["harm_onset"] = (checkpoint.harm_onset or changed) if moved else None
    carried |= {} if whole.standing else {"harmed_since": None, "study": None}
    checkpoint = checkpoint.model_copy(update=carried)
    if whole.harmed:
        shown = any(ruling.shown for ruling in whole.rulings)
        studied = study_harm(plan, checkpoint, window, past, whole.harmed, progress, shown=shown)
    else:
        studied = study_for_information(plan, checkpoint, pools[0])

    # Patients who return are counted once, so a longer pool may be needed.
    support = max(support_of(pool.rows) for pool in pools)
    alerted = [finding for finding in subgroups if finding.status == "alert"]
    labelled = max(len(pool.rows) for pool in pools)
    verdicts = Verdicts(support, labelled, whole, alerted, checkpoint.harm_onset, studied.study)
    findings = [*watch.findings(checkpoint, span, len(cases), moved), *whole.findings, *subgroups]
    since = min(pool.span.start for pool in rests_on)
    return _Judged(studied.checkpoint, findings, verdicts, studied.comparisons, studied.update, since)


def _drivers(plan: Plan, checkpoint: Checkpoint, past: Past) -> list[Driver]:
    if (attribution := plan.reference.attribution) is None:
        return []
    pooled = latest(list(filter(past.holds, checkpoint.pooled)), support=AMPLE_EVENTS)
    rows = past.with_features(pooled, onset(checkpoint) or date.min, FEATURE_SAMPLE)[0].rows
    if plan.baseline.support(rows) < MIN_PATIENTS or not (calibration := plan.baseline.calibration(rows)):
        return []
    return attribution.drivers(calibration[1], tabular_columns(plan.version.inputs, rows))[:_MAX_DRIVERS]


def step(plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, progress: Progress = quiet) -> Step:
    """Audit one window. `past` gives the earlier windows' rows, for the tests that pool them."""
    traits = plan.baseline.traits
    past.forget(checkpoint.pooled, window.span.start - NEW_CASE_AFTER)
    past.remember(window.span, window.evidence)
    main = window.metrics[traits.key_metrics[0]]
    if unusable := _why_unusable(plan, window):
        judged = _unjudged(plan, checkpoint, unusable)
    else:
        judged = _judge_outcomes(plan, with_metric(checkpoint, window.span, main), window, past, progress)
    checkpoint = judged.checkpoint
    trend, on_trend = follow_trend(checkpoint, traits.key_metrics[0], has_value=not unusable and main.value is not None)
    changed = any(f.status in ("alert", "watch") and f.kind in ("concept", "performance") for f in judged.findings)
    advice = advise(plan, window, judged.verdicts)
    checkpoint, coped = follow_drift(checkpoint, window, advice.action, judged.since)
    audit = Audit(
        model=plan.model,
        version=plan.version.number,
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
        drivers=_drivers(plan, checkpoint, past) if changed else [],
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
