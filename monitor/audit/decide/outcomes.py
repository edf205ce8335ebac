"""Carry outcomes into the evidence, and test the whole model and each of its segments for degradation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from detectors.core.disclosure import enough
from detectors.core.finding import Finding, Subject
from detectors.performance.degradation import Degradation, Measure
from detectors.performance.input_effects import accumulate
from monitor.audit.decide.doubts import doubt_of_keep
from monitor.audit.decide.evaluation import Evaluation, Policy
from monitor.audit.decide.groups import judge_groups
from monitor.audit.decide.locating import blame, locate
from monitor.audit.decide.reviewed import is_sampled, judge_reviews, review_pools
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence import budget
from monitor.audit.evidence.checkpoint import Checkpoint, KnownChange, Pooled
from monitor.audit.evidence.concept import BUDGETED, SEQUENTIAL, onset
from monitor.audit.evidence.degradation import Tester, in_doubt_of, rule
from monitor.audit.evidence.pools import AMPLE_EVENTS, ENOUGH_EVENTS, LONGEST_POOL, Past, Pool, latest
from monitor.audit.reference.plan import Plan
from monitor.audit.reference.validation import against_group_limits
from monitor.audit.verdict import reasons
from monitor.core.periods import DAY, Span, periods
from monitor.core.record import DRIFT_KINDS

_FOLLOW_UP = timedelta(days=183)
# In events.
_INPUT_MEMORY = 300
# A pool of many months is limited by how much they differ, and not by its rows.
_ROWS_OF_MONTHS = 50_000
_OF_A_SAMPLE = "The labels are of a sample of reviews, so the tests of recall and specificity stand in for this."
Open = Mapping[Subject, list[Measure]]


def unjudged(plan: Plan, checkpoint: Checkpoint, reason: str, policy: Policy) -> Evaluation:
    subjects = [Subject("performance", *measure) for measure in plan.reference.tested]
    subjects += [Subject("subgroup", column) for column in plan.version.inputs.subgroups if not policy.interim]
    findings = [
        *plan.detectors.unevaluable(reason),
        *(Finding.of(each, "not_evaluable", reason) for each in subjects),
    ]
    labelled = sum(window.labelled for window in latest(checkpoint.pooled, support=AMPLE_EVENTS))
    return Evaluation(checkpoint, findings, reason, labelled=labelled)


def advance(plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, policy: Policy) -> Checkpoint:
    """The checkpoint after a window's outcomes."""
    span, evidence, detectors = window.span, window.evidence, plan.detectors
    if is_sampled(plan, evidence):
        checkpoint = checkpoint.model_copy(update={"changes": {}, "change_points": [], "in_doubt": False})
    else:
        if not checkpoint.statistics and (held := past.held(checkpoint.pooled)):  # An earlier release kept none.
            rows = plan.established(past.pool(held).rows)
            checkpoint = detectors.follow_months(checkpoint, rows, plan.baseline.streams(rows))
        checkpoint = detectors.advance(checkpoint, plan.established(evidence), span.years * window.mature_share)
    if not (pooled := list(checkpoint.pooled)):  # A limit that the reference broke is an open alert from the start.
        degraded = dict(checkpoint.degraded)
        for broken in (finding for finding in against_group_limits(plan) if finding.status == "alert"):
            degraded[broken.about] = [*degraded.get(broken.about, ()), (broken.measure, None)]
        checkpoint = checkpoint.model_copy(update={"degraded": degraded})
    # Between audits, by the month, so that the latest rows are not lost among a year's.
    for part in periods(span.start, window.last_outcome, "month") if policy.interim else [span]:
        past.remember(part, rows := evidence[part.holds(evidence.time)])
        labelled = round(window.labelled * len(rows) / len(evidence))
        support = plan.support(plan.established(rows))
        pooled.append(Pooled(span=part, support=support, labelled=labelled, blank=window.blank))
    since = pooled[-1].span.end + DAY - LONGEST_POOL
    pooled = latest(pooled, support=AMPLE_EVENTS, labelled=plan.study_rows, since=since)
    return checkpoint.model_copy(update={"pooled": pooled})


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


def _open_since(checkpoint: Checkpoint, window: Span) -> date:
    """A change that was found on this day or later leaves open whether it has made the model materially worse."""
    return min(latest(checkpoint.pooled, support=AMPLE_EVENTS)[0].span.start, window.end - _FOLLOW_UP)


def _pools(past: Past, pooled: Sequence[Pooled], began: date | None, *, suspect: bool) -> list[Pool]:
    """The rows to test, none from before the latest change: the latest window, and those with enough and ample events.

    While a change is in question, the longest has all the months since. Where months differ, one says little.
    """
    year = min(pooled[-1].span.end + DAY - LONGEST_POOL, pooled[-1].span.start)
    longest = latest(pooled, support=AMPLE_EVENTS, since=max(began, year) if suspect and began else date.max)
    pools = [past.pool(windows, began) for windows in (latest(pooled, support=ENOUGH_EVENTS), longest, pooled[-1:])]
    if len(longest) > 1:
        pools[1] = Pool(pools[1].span, pools[1].rows.sample(max(_ROWS_OF_MONTHS, len(pools[0].rows))))
    distinct = {pool.span: pool for pool in pools if enough(pool.rows.patients.count)}
    return list(distinct.values()) or [past.pool(pooled[-1:])]


def _whole_tests(
    tester: Tester, pools: Sequence[Pool], changes: Sequence[KnownChange] = ()
) -> dict[Subject, list[Degradation]]:
    """The tests of the pools, and the user's limits. The longest pool says how large the changes are."""
    baseline, limits = tester.plan.baseline, tester.plan.version.checks.limits
    tests: dict[Subject, list[Degradation]] = {}
    for pool in [pools[0], *(pool for pool in pools[1:] if enough(baseline.support(pool.rows)))]:
        since_onset = changes if pool.span.start == min(each.span.start for each in pools) else ()
        for test in [*tester.tests(baseline, pool, since_onset), *tester.limits(pool, limits)]:
            tests.setdefault(Subject("performance", *test.measure), []).append(test)
    return tests


def _unbounded(ruling: Degradation) -> Degradation:
    """A ruling that `keep` does not wait for. A few hundred reviews can show it to be off, but seldom clear it."""
    return ruling if ruling.status in ("alert", "watch") else replace(ruling, cleared=True, bounds=())


def _still_open(before: Open, rulings: Sequence[Degradation], shared: Collection[Measure] = ()) -> Open:
    """The open alerts after some rulings. One that could not be tested remains."""
    ruled = {test.subject for test in rulings}
    after = {subject: measures for subject, measures in before.items() if subject not in ruled}
    after |= {test.subject: [*before.get(test.subject, ()), test.measure] for test in rulings if test.status == "alert"}
    return {subject: [m for m in dict.fromkeys(measures) if m not in shared] for subject, measures in after.items()}


def _findings(rulings: Sequence[Degradation], window: WindowSummary) -> list[Finding]:
    return [test.finding(reasons.of_rows(test, window)) for test in rulings]


def judge_outcomes(plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, policy: Policy) -> Evaluation:
    """Test the latest pools. The checkpoint is the one that `advance` gave for this window."""
    detectors, tester = plan.detectors, Tester(plan, window.unknowable)
    checkpoint, of_inputs = _follow_inputs(plan, checkpoint, window)
    held, began, lately = past.held(checkpoint.pooled), onset(checkpoint), _open_since(checkpoint, window.span)
    if not policy.interim:  # A wave that came and went within the window is told of once.
        began = min((c.onset for c in checkpoint.change_points if c.detected >= window.span.start), default=began)
    studied = checkpoint.study.measures if checkpoint.study and not checkpoint.study.site else []
    open_alerts = checkpoint.degraded_of("performance") or {Subject("performance", *m): [m] for m in studied}
    crossed = {name for name, change in checkpoint.changes.items() if name in BUDGETED and change.detected >= lately}
    last = {(change.stream, change.coefficient): change for change in checkpoint.change_points}
    changes = [change for change in last.values() if change.detected >= lately]

    alpha, watch_alpha = policy.levels("performance")
    if open_alerts or SEQUENTIAL in crossed:  # Alpha was spent by the test that raised the question.
        alpha = budget.FOLLOW_UP_ALPHA
    elif crossed and not policy.interim:
        alpha = max(alpha, budget.AFTER_ADWIN_ALPHA)
    sampled = is_sampled(plan, window.evidence)
    pools = (
        review_pools(past, checkpoint, window)
        if sampled
        else _pools(past, held, began, suspect=bool(open_alerts or crossed))
    )
    pools = [Pool(pool.span, plan.established(pool.rows)) for pool in pools]
    tests = _whole_tests(tester, pools, changes) | {Subject("performance", *test.measure): [test] for test in of_inputs}
    of_reviews = judge_reviews(plan, pools, policy, open_alerts) if sampled else []
    others = {subject: each for subject, each in tests.items() if subject not in {test.subject for test in of_reviews}}
    whole = [
        *of_reviews,
        *(_unbounded(test) if sampled else test for test in rule(others, (alpha, watch_alpha), open_alerts)),
    ]
    if checkpoint.in_doubt:
        watched = [test for test in whole if test.watched is not None and test.bounds]
        likeliest = min(watched, key=lambda test: test.p_moved, default=None)
        whole = [in_doubt_of(test) if test is likeliest else test for test in whole]
    judged = judge_groups(tester, checkpoint, window, past, policy)
    site = locate(tester, past, pools, whole, judged.ruled, checkpoint.located)
    if site and any(test.status == "alert" and test.subject.segment != site for test in judged.ruled):
        judged = judge_groups(tester, checkpoint, window, past, policy, site)
    groups, of_site = blame(site, whole, judged)

    since = min((test.bounds_since for test in whole if test.bounds), default=pools[0].span.start)
    if len(pools) > 1 and not sampled and any(f.kind in DRIFT_KINDS and f.status == "alert" for f in window.findings):
        # The longer pool may reach back to before the drift, and the shortest may be enough.
        alone = rule(_whole_tests(tester, pools[:1]), (0.0, 0.0), {})
        since = pools[0].span.start if all(test.cleared for test in alone if test.bounds) else since
    # Patients who return are counted once, so a longer pool may be needed.
    support, labelled = max(plan.support(pool.rows) for pool in pools), max(len(pool.rows) for pool in pools)
    found = Evaluation(
        checkpoint, whole=whole, groups=groups, support=support, labelled=labelled, since=since, sampled=sampled
    )
    if of_site:
        there = judged.onsets.get(site := of_site[0].subject.segment) or (
            checkpoint.onset or began if found.degraded else None
        )
        found = replace(found, site=site, of_site=of_site, began=there)
    found = replace(found, distinct=set(judged.onsets), doubt=doubt_of_keep(plan, found, past))

    # While an alert is open, its degradation is as new as it was when it was shown.
    moved = [test for test in found.degraded if test.newly or (checkpoint.onset and not test.material)]
    of_whole = _still_open(open_alerts, whole)
    # What a group shares with the whole model is held to the stricter limit once, for the whole.
    of_groups = _still_open(checkpoint.degraded_of("subgroup"), groups, [m for ms in of_whole.values() for m in ms])
    carried = {"degraded": {**of_whole, **of_groups}, "onset": (checkpoint.onset or began) if moved else None}
    of_others = {} if found.site == checkpoint.located and (of_whole or found.site) else {"levels": None}
    ended = {} if of_whole or found.site else {"degraded_since": None, "study": None}
    checkpoint = checkpoint.model_copy(update=carried | ended | {"located": found.site} | of_others)
    expected = dict.fromkeys([*plan.reference.tested, *((name, None) for name in plan.version.checks.limits)])
    untested = [
        subject
        for measure in expected
        if (subject := Subject("performance", *measure)) not in {test.subject for test in whole}
    ]
    findings = [
        *(
            detectors.unevaluable(_OF_A_SAMPLE)
            if sampled
            else detectors.findings(checkpoint, window.span, whole, moved)
        ),
        *_findings(whole, window),
        *(Finding.of(subject, "not_evaluable", "It cannot be estimated from these rows.") for subject in untested),
        *_findings(groups, window),
        *judged.unjudged,
    ]
    findings = [
        replace(f, message=reasons.under_repeats(plan, f.message)) if f.status == "alert" else f for f in findings
    ]
    return replace(found, checkpoint=checkpoint, findings=findings)
