"""Carry outcomes into the evidence, and test the whole model and each of its segments for degradation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from detectors.core.arrays import Ints
from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.core.finding import Finding, Subject
from detectors.core.segment import Segment
from detectors.performance.degradation import Degradation, Measure, beyond_limit
from detectors.performance.input_effects import accumulate
from monitor.audit.decide.evaluation import Evaluation, Policy
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence import budget
from monitor.audit.evidence.checkpoint import Checkpoint, Pooled
from monitor.audit.evidence.concept import BUDGETED, NEW_CASE_AFTER, SEQUENTIAL, ConceptDetectors, new_cases, onset
from monitor.audit.evidence.degradation import Tester, rule
from monitor.audit.evidence.pools import AMPLE_EVENTS, ENOUGH_EVENTS, LONGEST_POOL, Past, Pool, latest
from monitor.audit.reference.plan import Plan
from monitor.config.schedule import PeriodSettings
from monitor.core.periods import DAY, Span, period_of, periods
from monitor.core.record import DRIFT_KINDS
from monitor.core.rows import Rows
from monitor.core.segments import rows_of_pair

_FOLLOW_UP = timedelta(days=183)
# With fewer new patients than this share, each is compared with their own past.
_MOSTLY_RETURNING = 0.5
# In events.
_INPUT_MEMORY = 300
# A pool of many months is limited by how much they differ, and not by its rows.
_ROWS_OF_MONTHS = 50_000
# The groups' pool is made long enough for one with this share of the events.
_SMALLEST_SHARE = 0.04
Open = Mapping[Subject, list[Measure]]


def _detectors(plan: Plan) -> ConceptDetectors:
    return ConceptDetectors(plan.baseline, plan.reference.detectors, plan.version.checks.river_detectors)


def _past_year(settings: PeriodSettings, day: date) -> list[Span]:
    """The periods of the reference and the windows that lie within a year before a day."""
    first = max(settings.first_audited_day, period_of(day - NEW_CASE_AFTER, settings.window).start)
    spans = [*settings.reference_periods, *periods(first, day - DAY, settings.window)]
    return [span for span in spans if span.end >= day - NEW_CASE_AFTER]


def unjudged(plan: Plan, checkpoint: Checkpoint, reason: str, policy: Policy) -> Evaluation:
    subjects = [Subject("performance", *measure) for measure in plan.reference.tested]
    subjects += [Subject("subgroup", column) for column in plan.version.inputs.subgroups if not policy.interim]
    findings = [
        *_detectors(plan).unevaluable(reason),
        *(Finding.of(each, "not_evaluable", reason) for each in subjects),
    ]
    labelled = sum(window.labelled for window in latest(checkpoint.pooled, support=AMPLE_EVENTS))
    return Evaluation(checkpoint, findings, reason, labelled=labelled)


def advance(
    plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, policy: Policy
) -> tuple[Checkpoint, Rows]:
    """The checkpoint after a window's outcomes, and its new cases."""
    span, evidence = window.span, window.evidence
    seen = [] if evidence.patient is None else past.patients(_past_year(plan.version.periods, span.start))
    cases = new_cases(plan.established(evidence), seen)
    if enough(len(cases)):
        checkpoint = _detectors(plan).advance(checkpoint, cases, span.years * window.mature_share)
    pooled = list(checkpoint.pooled)
    # Between audits, by the month, so that the latest rows are not lost among a year's.
    for part in periods(span.start, evidence.time[-1].item().date(), "month") if policy.interim else [span]:
        past.remember(part, rows := evidence[part.holds(evidence.time)])
        labelled = round(window.labelled * len(rows) / len(evidence))
        pooled.append(Pooled(span=part, support=plan.baseline.support(plan.established(rows)), labelled=labelled))
    since = pooled[-1].span.end + DAY - LONGEST_POOL
    pooled = latest(pooled, support=AMPLE_EVENTS, labelled=plan.study_rows, since=since)
    return checkpoint.model_copy(update={"pooled": pooled}), cases


def _follow_inputs(plan: Plan, checkpoint: Checkpoint, window: WindowSummary) -> tuple[Checkpoint, list[Degradation]]:
    """Test the inputs' effects. Features are not kept, so the evidence is carried as sums that fade with events."""
    effects = plan.reference.effects
    if effects is None or (sums := window.input_sums) is None:
        return checkpoint, []
    if checkpoint.input_sums:
        keep = max(0.0, 1 - checkpoint.pooled[-1].support / _INPUT_MEMORY)
        sums = accumulate(np.array(checkpoint.input_sums), sums, keep)
    test = effects.test(sums, plan.version.checks.harm.input_odds_factor)
    since = latest(checkpoint.pooled, support=_INPUT_MEMORY)[0].span.start
    return checkpoint.model_copy(update={"input_sums": sums.tolist()}), [replace(test, since=since)] if test else []


def _crossed(checkpoint: Checkpoint, window: Span) -> set[str]:
    """The detectors that have crossed so lately that the question of degradation is still open."""
    since = min(latest(checkpoint.pooled, support=AMPLE_EVENTS)[0].span.start, window.end - _FOLLOW_UP)
    return {name for name, change in checkpoint.changes.items() if name in BUDGETED and change.detected >= since}


def _pools(past: Past, pooled: Sequence[Pooled], began: date | None, *, suspect: bool) -> list[Pool]:
    """The rows to test, shortest first: the latest with enough events, and those since the onset with ample.

    After a change has been found, all the months since count too. Where months differ, one says little.
    """
    pools = [past.pool(latest(pooled, support=ENOUGH_EVENTS)), past.pool(latest(pooled, support=AMPLE_EVENTS), began)]
    if suspect and began:
        since = max(began, min(pooled[-1].span.end + DAY - LONGEST_POOL, pooled[-1].span.start))
        months = past.pool(latest(pooled, since=since), since)
        pools.append(Pool(months.span, months.rows.sample(max(_ROWS_OF_MONTHS, len(pools[1].rows)))))
    distinct = {pool.span: pool for pool in reversed(pools) if enough(pool.rows.patients.count)}
    return [pools[0], *(pool for span, pool in reversed(distinct.items()) if span != pools[0].span)]


def _whole_tests(tester: Tester, pools: Sequence[Pool], last: Pool) -> dict[Subject, list[Degradation]]:
    """The tests of the pools and of the latest window, and the user's limits."""
    baseline, limits = tester.plan.baseline, tester.plan.version.checks.limits
    # Pooled with earlier windows, a collapse in the latest could pass.
    alone = pools[0].span != last.span and enough(baseline.support(last.rows))
    tests: dict[Subject, list[Degradation]] = {}
    for pool in [*pools, *([last] if alone else [])]:
        metrics = baseline.metrics(pool.rows) if limits else {}
        of_limits = (beyond_limit(name, metrics[name], limit.min, limit.max) for name, limit in limits.items())
        for test in [*tester.tests(baseline, pool), *(replace(t, since=pool.span.start) for t in of_limits if t)]:
            tests.setdefault(Subject("performance", *test.measure), []).append(test)
    return tests


def _group_tests(tester: Tester, group: Segment, pool: Pool, at: Ints, windows: Sequence[Pooled]) -> list[Degradation]:
    """The tests of a group's latest rows that hold enough events, and of those that hold ample."""
    plan, rows, since = tester.plan, pool.rows[at], pool.span.start
    if not enough(support := plan.baseline.support(rows)):
        return []
    share = support / max(sum(window.support for window in windows if window.span.end >= since), 1)
    starts = (max(since, latest(windows, support=n / share)[0].span.start) for n in (ENOUGH_EVENTS, AMPLE_EVENTS))
    expectation, tests = plan.reference.subgroups.get(group, plan.reference.any_group), list[Degradation]()
    for span in (Span(start=start, end=pool.span.end) for start in dict.fromkeys(starts)):
        if enough(plan.baseline.support(part := rows.since(span.opens))):
            tests += tester.tests(expectation, Pool(span, part))
    return tests


def _judge_groups(
    tester: Tester, checkpoint: Checkpoint, window: WindowSummary, past: Past, policy: Policy
) -> tuple[list[Degradation], list[Finding]]:
    """The rulings on each group and each pair, and a finding for each that could not be judged."""
    plan, pooled, open_alerts = tester.plan, past.held(checkpoint.pooled), checkpoint.degraded_of("subgroup")
    columns = [name for name in plan.version.inputs.subgroups if name == plan.version.inputs.site or not policy.interim]
    if not columns:
        return [], []
    year = latest(pooled, support=AMPLE_EVENTS, since=pooled[-1].span.end + DAY - LONGEST_POOL)
    windows = latest(year, support=AMPLE_EVENTS / _SMALLEST_SHARE)
    # A change to the whole model cuts off what came before.
    pool = past.pool(windows, min(onset(checkpoint) or date.min, latest(pooled, support=ENOUGH_EVENTS)[0].span.start))
    # What the whole model allows for unnamed patients is small beside a group's sampling error.
    if pool.rows.patient is None and plan.reference.effects:
        tester = replace(tester, design_effect=plan.reference.effects.repeats)
    first = int(pool.rows.time.searchsorted(np.datetime64(window.span.opens, "us")))

    def rulings(members: Mapping[Segment, Ints], family: budget.Family) -> list[Degradation]:
        tests = {
            Subject("subgroup", segment=group): _group_tests(tester, group, pool, at, windows)
            for group, at in members.items()
            if len(at) and at[-1] >= first
        }
        return rule(tests, policy.levels(family), open_alerts)

    groups = {
        group: at
        for membership in plan.memberships(columns)
        for group, at in sorted(membership.divide(pool.rows).items(), key=lambda item: str(item[0]))
    }
    ruled = rulings(groups, "subgroup")
    # A pair is reported only where it says something that its two groups do not.
    alerted = {test.subject.segment.levels[0] for test in ruled if test.status == "alert"}
    is_open = {subject.segment for subject in open_alerts}
    pairs = dict.fromkeys([*plan.reference.pairs, *sorted((pair for pair in is_open if pair.is_pair), key=str)])
    apart = {pair: rows_of_pair(pair, groups) for pair in pairs if pair in is_open or alerted.isdisjoint(pair.levels)}
    ruled += [test for test in rulings(apart, "pairs") if test.status == "alert" or test.subject in open_alerts]

    judged = {test.subject.segment for test in ruled}
    present = [group.segment for group in window.subgroups if group.column in columns]
    known = [group for group in plan.reference.subgroups if not group.is_pair and not policy.interim]
    reasons = {
        Subject("subgroup", segment=group): f"It has too few {lacking} to judge."
        for group in [*present, *known, *(subject.segment for subject in open_alerts)]
        if group not in judged
        for lacking in [plan.baseline.traits.support_noun if group in present else "labelled patients in this window"]
    }
    for column in columns:
        if not any(group.column == column for group in [*judged, *present]):
            reason = f"Every subgroup is too small to show: none has {MIN_PATIENTS} labelled patients."
            reasons[Subject("subgroup", column)] = reason
    return ruled, [Finding.of(subject, "not_evaluable", reason) for subject, reason in reasons.items()]


def _still_open(before: Open, rulings: Sequence[Degradation], shared: Collection[Measure] = ()) -> Open:
    """The open alerts after some rulings. One that could not be tested remains."""
    ruled = {test.subject for test in rulings}
    after = {subject: measures for subject, measures in before.items() if subject not in ruled}
    after |= {test.subject: [*before.get(test.subject, ()), test.measure] for test in rulings if test.status == "alert"}
    return {subject: [m for m in dict.fromkeys(measures) if m not in shared] for subject, measures in after.items()}


def _findings(rulings: Sequence[Degradation], window: Span) -> list[Finding]:
    spans = (Span(start=test.since, end=window.end) for test in rulings)
    return [
        test.finding("" if span == window else f"Based on rows from {span}.")
        for test, span in zip(rulings, spans, strict=True)
    ]


def judge_outcomes(
    plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, cases: Rows, policy: Policy
) -> Evaluation:
    """Test the latest pools. The checkpoint and the cases are those that `advance` gave for this window."""
    detectors, support_of = _detectors(plan), plan.baseline.support
    checkpoint, of_inputs = _follow_inputs(plan, checkpoint, window)
    held, began, evidence = past.held(checkpoint.pooled), onset(checkpoint), plan.established(window.evidence)
    studied = checkpoint.study.measures if checkpoint.study else []
    open_alerts = checkpoint.degraded_of("performance") or {Subject("performance", *m): [m] for m in studied}
    returning = len(cases) < _MOSTLY_RETURNING * evidence.patients.count
    reference = past.reference() if returning else None
    tester = Tester(plan, detectors.band_weights(checkpoint), reference, window.unknowable)

    (alpha, watch_alpha), crossed = policy.levels("performance"), _crossed(checkpoint, window.span)
    if open_alerts or SEQUENTIAL in crossed:  # Alpha was spent by the test that raised the question.
        alpha = budget.FOLLOW_UP_ALPHA
    elif not policy.interim:
        support = support_of(evidence)
        share = support_of(cases) / support if support and len(cases) else float(bool(len(cases)))
        alpha = max(budget.pooled_alpha(policy.window, share), budget.AFTER_ADWIN_ALPHA if crossed else 0.0)
    pools = [*_pools(past, held, began, suspect=bool(open_alerts or crossed)), past.pool(held[-1:])]
    *pools, last = (Pool(pool.span, plan.established(pool.rows)) for pool in pools)
    tests = _whole_tests(tester, pools, last) | {Subject("performance", *test.measure): [test] for test in of_inputs}
    whole = rule(tests, (alpha, watch_alpha), open_alerts)
    groups, unjudged_groups = _judge_groups(tester, checkpoint, window, past, policy)

    since = min(pool.span.start for pool in pools)
    if len(pools) > 1 and any(f.kind in DRIFT_KINDS and f.status == "alert" for f in window.findings):
        # The longer pools may reach back to before the drift, and the shortest may be enough.
        alone = rule(_whole_tests(tester, pools[:1], last), (0.0, 0.0), {})
        since = pools[0].span.start if all(test.cleared for test in alone if test.bounds) else since
    # Patients who return are counted once, so a longer pool may be needed.
    support, labelled = max(support_of(pool.rows) for pool in pools), max(len(pool.rows) for pool in pools)
    found = Evaluation(checkpoint, whole=whole, groups=groups, support=support, labelled=labelled, since=since)

    # While an alert is open, its degradation is as new as it was when it was shown.
    moved = [test for test in found.degraded if test.newly or (checkpoint.onset and not test.material)]
    of_whole = _still_open(open_alerts, whole)
    # What a group shares with the whole model is held to the stricter limit once, for the whole.
    of_groups = _still_open(checkpoint.degraded_of("subgroup"), groups, [m for ms in of_whole.values() for m in ms])
    carried = {"degraded": {**of_whole, **of_groups}, "onset": (checkpoint.onset or began) if moved else None}
    checkpoint = checkpoint.model_copy(update=carried | ({} if of_whole else {"degraded_since": None, "study": None}))
    expected = dict.fromkeys([*plan.reference.tested, *((name, None) for name in plan.version.checks.limits)])
    untested = [subject for measure in expected if (subject := Subject("performance", *measure)) not in tests]
    findings = [
        *detectors.findings(checkpoint, window.span, len(cases), moved),
        *_findings(whole, window.span),
        *(Finding.of(subject, "not_evaluable", "It cannot be estimated from these rows.") for subject in untested),
        *_findings(groups, window.span),
        *unjudged_groups,
    ]
    return replace(found, checkpoint=checkpoint, findings=findings)
