"""Carry a run of outcomes through the detectors and the tests of harm. Audits and looks both do."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from detectors.core.finding import Finding
from detectors.core.patients import MIN_PATIENTS
from monitor.audit import budget
from monitor.audit.advice import too_few_labels
from monitor.audit.checkpoint import Checkpoint, Pooled
from monitor.audit.concept import BUDGETED, NEW_CASE_AFTER, SEQUENTIAL, ConceptWatch, new_cases, onset
from monitor.audit.evidence import AMPLE_EVENTS, LONGEST_POOL, Past, Pool, latest
from monitor.audit.harm import Assessment, assess_whole, follow_inputs, whole_pools
from monitor.audit.looks import Tester
from monitor.audit.plan import Plan
from monitor.audit.summary import WindowSummary
from monitor.config.schedule import PeriodSettings
from monitor.core.periods import DAY, Span, period_of, periods
from monitor.core.rows import Rows

_FOLLOW_UP = timedelta(days=183)
# With fewer new patients than this share, each is compared with their own past.
_MOSTLY_RETURNING = 0.5


@dataclass(frozen=True)
class Whole:
    """The model as a whole, on the latest outcomes."""

    checkpoint: Checkpoint
    assessment: Assessment
    findings: list[Finding]
    tester: Tester
    pools: list[Pool]


def _concept_watch(plan: Plan) -> ConceptWatch:
    return ConceptWatch(plan.baseline, plan.reference.detectors, plan.version.checks.river_detectors)


def _past_year(settings: PeriodSettings, day: date) -> list[Span]:
    """The periods of the reference and the windows that lie within a year before a day."""
    first = max(settings.first_audited_day, period_of(day - NEW_CASE_AFTER, settings.window).start)
    spans = [*settings.reference_periods, *periods(first, day - DAY, settings.window)]
    return [span for span in spans if span.end >= day - NEW_CASE_AFTER]


def why_unusable(plan: Plan, window: WindowSummary) -> str | None:
    unusable = window.label_fault or window.gap or window.evidence.patients.count < MIN_PATIENTS
    return too_few_labels(plan, window) if unusable else None


def unevaluable(plan: Plan, reason: str) -> list[Finding]:
    harms = [Finding("performance", name, "not_evaluable", reason) for name in plan.reference.harm_metrics]
    return [*_concept_watch(plan).unevaluable(reason), *harms]


def advance(
    plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, parts: Sequence[Span]
) -> tuple[Checkpoint, Rows]:
    """The checkpoint after a window's outcomes, which are pooled in these parts; and its new cases."""
    span, evidence = window.span, window.evidence
    seen = [] if evidence.patient is None else past.patients(_past_year(plan.version.periods, span.start))
    cases = new_cases(plan.established(evidence), seen)
    if len(cases) >= MIN_PATIENTS:
        checkpoint = _concept_watch(plan).advance(checkpoint, cases, span.years * window.mature_share)
    pooled = list(checkpoint.pooled)
    for part in parts:
        past.remember(part, rows := evidence[part.holds(evidence.time)])
        labelled = round(window.labelled * len(rows) / len(evidence))
        pooled.append(Pooled(span=part, support=plan.baseline.support(plan.established(rows)), labelled=labelled))
    since = parts[-1].end + DAY - LONGEST_POOL
    pooled = latest(pooled, support=AMPLE_EVENTS, labelled=plan.study_rows, since=since)
    return checkpoint.model_copy(update={"pooled": pooled}), cases


def _crossed(checkpoint: Checkpoint, window: Span) -> set[str]:
    """The detectors that have crossed so lately that the question of harm is still open."""
    since = min(latest(checkpoint.pooled, support=AMPLE_EVENTS)[0].span.start, window.end - _FOLLOW_UP)
    return {name for name, change in checkpoint.changes.items() if name in BUDGETED and change.detected >= since}


def judge_whole(
    plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, cases: Rows, *, interim: bool = False
) -> Whole:
    """Test the latest pools. The checkpoint and the cases are those that `advance` gave for this window."""
    watch, support_of, length = _concept_watch(plan), plan.baseline.support, plan.version.periods.window
    checkpoint, of_inputs = follow_inputs(plan, checkpoint, window)
    held, changed = list(filter(past.holds, checkpoint.pooled)), onset(checkpoint)
    standing = checkpoint.harms or (checkpoint.study.harms if checkpoint.study else [])
    evidence = plan.established(window.evidence)
    returning = len(cases) < _MOSTLY_RETURNING * evidence.patients.count
    tester = Tester(plan, watch.band_weights(checkpoint), past.reference() if returning else None, window.unknowable)

    crossed, support = _crossed(checkpoint, window.span), support_of(evidence)
    sequential_share = support_of(cases) / support if support and len(cases) else float(bool(len(cases)))
    alpha = budget.look_alpha() if interim else budget.pooled_alpha(length, sequential_share)
    if standing or SEQUENTIAL in crossed:  # The crossing bore the error.
        alpha = budget.FOLLOW_UP_ALPHA
    elif crossed and not interim:
        alpha = max(alpha, budget.AFTER_ADWIN_ALPHA)
    pools = [*whole_pools(past, held, changed, suspect=bool(standing or crossed)), past.pool(held[-1:])]
    *pools, last = (Pool(own.span, plan.established(own.rows)) for own in pools)
    levels = alpha, budget.watch_alpha("day" if interim else length)
    whole = assess_whole(tester, pools, last, of_inputs, standing, levels)
    # While harm stands, it is as new as it was when it was shown.
    moved = [
        look.harm for look in whole.harmed if look.harm.newly or (checkpoint.harm_onset and not look.harm.material)
    ]
    carried: dict[str, object] = {"harms": whole.standing}
    carried["harm_onset"] = (checkpoint.harm_onset or changed) if moved else None
    carried |= {} if whole.standing else {"harmed_since": None, "study": None}
    checkpoint = checkpoint.model_copy(update=carried)
    findings = [*watch.findings(checkpoint, window.span, len(cases), moved), *whole.findings]
    return Whole(checkpoint, whole, findings, tester, pools)
