"""Carry outcomes into the evidence, and test the whole model and each of its segments for degradation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from detectors.concept.change_point import GROUPS_WEIGHT, PAIRS_WEIGHT, THRESHOLD, WEIGHTS, Evidence, in_doubt
from detectors.core.arrays import Ints
from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.core.finding import Finding, Subject
from detectors.core.segment import Segment
from detectors.performance.degradation import Degradation, Measure, beyond_limit
from detectors.performance.input_effects import accumulate
from monitor.audit.decide.evaluation import Evaluation, Policy
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence import budget
from monitor.audit.evidence.checkpoint import Checkpoint, KnownChange, Pooled
from monitor.audit.evidence.concept import BUDGETED, SEQUENTIAL, ConceptDetectors, day_of, onset
from monitor.audit.evidence.degradation import Tester, in_doubt_of, rule
from monitor.audit.evidence.pools import AMPLE_EVENTS, ENOUGH_EVENTS, LONGEST_POOL, Past, Pool, latest
from monitor.audit.reference.plan import Plan
from monitor.audit.verdict import reasons
from monitor.core.periods import DAY, Span, periods
from monitor.core.record import DRIFT_KINDS
from monitor.core.rows import Rows
from monitor.core.segments import rows_of_pair

_FOLLOW_UP = timedelta(days=183)
# In events.
_INPUT_MEMORY = 300
# A pool of many months is limited by how much they differ, and not by its rows.
_ROWS_OF_MONTHS = 50_000
# The groups' pool is made long enough for one with this share of the events.
_SMALLEST_SHARE = 0.04
Open = Mapping[Subject, list[Measure]]


def _detectors(plan: Plan) -> ConceptDetectors:
    return ConceptDetectors(plan.baseline, plan.reference.detectors, plan.version.checks.river_detectors)


def unjudged(plan: Plan, checkpoint: Checkpoint, reason: str, policy: Policy) -> Evaluation:
    subjects = [Subject("performance", *measure) for measure in plan.reference.tested]
    subjects += [Subject("subgroup", column) for column in plan.version.inputs.subgroups if not policy.interim]
    findings = [
        *_detectors(plan).unevaluable(reason),
        *(Finding.of(each, "not_evaluable", reason) for each in subjects),
    ]
    labelled = sum(window.labelled for window in latest(checkpoint.pooled, support=AMPLE_EVENTS))
    return Evaluation(checkpoint, findings, reason, labelled=labelled)


def _support(plan: Plan, rows: Rows) -> int:
    """The events, or the like, that count as independent."""
    return round(plan.baseline.support(rows) / rows.unnamed)


def advance(plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, policy: Policy) -> Checkpoint:
    """The checkpoint after a window's outcomes."""
    span, evidence, detectors = window.span, window.evidence, _detectors(plan)
    if not checkpoint.statistics and (held := past.held(checkpoint.pooled)):  # An earlier release kept none.
        rows = plan.established(past.pool(held).rows)
        checkpoint = detectors.follow_months(checkpoint, rows, plan.baseline.streams(rows))
    checkpoint = detectors.advance(checkpoint, plan.established(evidence), span.years * window.mature_share)
    pooled = list(checkpoint.pooled)
    # Between audits, by the month, so that the latest rows are not lost among a year's.
    for part in periods(span.start, window.last_outcome, "month") if policy.interim else [span]:
        past.remember(part, rows := evidence[part.holds(evidence.time)])
        labelled = round(window.labelled * len(rows) / len(evidence))
        pooled.append(Pooled(span=part, support=_support(plan, plan.established(rows)), labelled=labelled))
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
        metrics = baseline.metrics(pool.rows) if limits else {}
        of_limits = (beyond_limit(name, metrics[name], limit.min, limit.max) for name, limit in limits.items())
        for test in [
            *tester.tests(baseline, pool, since_onset),
            *(replace(t, since=pool.span.start) for t in of_limits if t),
        ]:
            tests.setdefault(Subject("performance", *test.measure), []).append(test)
    return tests


def _group_tests(
    tester: Tester, group: Segment, pool: Pool, at: Ints, windows: Sequence[Pooled], changes: Sequence[KnownChange]
) -> list[Degradation]:
    """The tests of a group's latest rows that hold enough events, and of those that hold ample or follow a change."""
    plan, rows = tester.plan, pool.rows[at]
    if not enough(plan.baseline.support(rows)):
        return []
    total = max(sum(window.support for window in windows if window.span.end >= pool.span.start), 1)
    share, since = max(_support(plan, rows), 1) / total, max([pool.span.start, *(change.onset for change in changes)])
    short, long = (max(since, latest(windows, support=n / share)[0].span.start) for n in (ENOUGH_EVENTS, AMPLE_EVENTS))
    expectation, tests = plan.reference.subgroups.get(group, plan.reference.any_group), list[Degradation]()
    for span in (Span(start=start, end=pool.span.end) for start in dict.fromkeys([short, since if changes else long])):
        if enough(plan.baseline.support(part := rows.since(span.opens))):
            tests += tester.tests(expectation, Pool(span, part), changes if span.start == since else (), group)
    return tests


def _group_changes(
    plan: Plan, pool: Pool, groups: Mapping[Segment, Ints], weight: float
) -> tuple[dict[Segment, list[KnownChange]], set[Segment]]:
    """Each group's changes, and the groups in doubt. `weight` is the prior weight of a change in one of them."""
    found, doubts = dict[Segment, list[KnownChange]](), dict[Segment, list[tuple[float, Evidence]]]()
    evidence = list(_detectors(plan).of_groups(plan.reference.any_group, pool.rows, groups))
    streams = len({stream for _, stream, _, _ in evidence})
    for group, stream, k, each in evidence:
        doubts.setdefault(group, []).append((WEIGHTS[k] / streams, each))
        if weight * WEIGHTS[k] / sum(WEIGHTS) / streams * each.change >= THRESHOLD:
            began, now = day_of(each.onset), pool.span.end
            change = KnownChange(onset=began, detected=now, meaning="", stream=stream, coefficient=k, rose=each.rose)
            found.setdefault(group, []).append(change)
    return found, {group for group, doubt in doubts.items() if in_doubt(doubt)}


def _judge_groups(
    tester: Tester, checkpoint: Checkpoint, window: WindowSummary, past: Past, policy: Policy
) -> tuple[list[Degradation], list[Finding]]:
    """The rulings on each group and each pair, and a finding for each that could not be judged."""
    plan, pooled, open_alerts = tester.plan, past.held(checkpoint.pooled), checkpoint.degraded_of("subgroup")
    columns = [name for name in plan.version.inputs.subgroups if name == plan.version.inputs.site or not policy.interim]
    if not columns:
        return [], []
    year = latest(pooled, support=AMPLE_EVENTS, since=pooled[-1].span.end + DAY - LONGEST_POOL)
    pool = past.pool(windows := latest(year, support=AMPLE_EVENTS / _SMALLEST_SHARE))
    # A change to the whole model cancels from a group's contrast, but cuts off what came before from its estimates.
    since = max(pool.span.start, min(onset(checkpoint) or date.min, pooled[-1].span.end))
    cut, first = (int(pool.rows.time.searchsorted(np.datetime64(day, "us"))) for day in (since, window.span.start))
    recent = Pool(Span(start=since, end=pool.span.end), pool.rows)
    of_reference = sum(not group.is_pair for group in plan.reference.subgroups)

    def rulings(members: Mapping[Segment, Ints], family: budget.Family, weight: float) -> list[Degradation]:
        members = {group: at for group, at in members.items() if len(at) and at[-1] >= first}
        changes, doubted = _group_changes(plan, pool, members, weight)
        tests = {
            Subject("subgroup", segment=group): _group_tests(
                tester, group, recent, at[at >= cut], windows, changes.get(group, ())
            )
            for group, at in members.items()
        }
        ruled = rule(tests, policy.levels(family), open_alerts)
        # One group's degradation moves the contrast of the others in its column too.
        explained = {test.subject.segment.column for test in ruled if test.status == "alert"}
        doubted = {group for group in doubted if group.column not in explained}
        return [in_doubt_of(test) if test.material or test.subject.segment in doubted else test for test in ruled]

    groups = {
        group: at
        for membership in plan.memberships(columns)
        for group, at in sorted(membership.divide(pool.rows).items(), key=lambda item: str(item[0]))
    }
    ruled = rulings(groups, "subgroup", GROUPS_WEIGHT / max(of_reference, len(groups)))
    # A pair is reported only where it says something that its two groups do not.
    alerted = {test.subject.segment.levels[0] for test in ruled if test.status == "alert"}
    is_open = {subject.segment for subject in open_alerts}
    pairs = dict.fromkeys([*plan.reference.pairs, *sorted((pair for pair in is_open if pair.is_pair), key=str)])
    apart = {pair: rows_of_pair(pair, groups) for pair in pairs if pair in is_open or alerted.isdisjoint(pair.levels)}
    of_pairs = rulings(apart, "pairs", PAIRS_WEIGHT / max(len(pairs), 1))
    ruled += [test for test in of_pairs if test.status == "alert" or test.subject in open_alerts]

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


def _findings(rulings: Sequence[Degradation], window: WindowSummary) -> list[Finding]:
    return [test.finding(reasons.of_rows(test, window)) for test in rulings]


def judge_outcomes(plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, policy: Policy) -> Evaluation:
    """Test the latest pools. The checkpoint is the one that `advance` gave for this window."""
    detectors, tester = _detectors(plan), Tester(plan, window.unknowable)
    checkpoint, of_inputs = _follow_inputs(plan, checkpoint, window)
    held, began, lately = past.held(checkpoint.pooled), onset(checkpoint), _open_since(checkpoint, window.span)
    studied = checkpoint.study.measures if checkpoint.study else []
    open_alerts = checkpoint.degraded_of("performance") or {Subject("performance", *m): [m] for m in studied}
    crossed = {name for name, change in checkpoint.changes.items() if name in BUDGETED and change.detected >= lately}
    last = {(change.stream, change.coefficient): change for change in checkpoint.change_points}
    changes = [change for change in last.values() if change.detected >= lately]

    alpha, watch_alpha = policy.levels("performance")
    if open_alerts or SEQUENTIAL in crossed:  # Alpha was spent by the test that raised the question.
        alpha = budget.FOLLOW_UP_ALPHA
    elif crossed and not policy.interim:
        alpha = max(alpha, budget.AFTER_ADWIN_ALPHA)
    pools = _pools(past, held, began, suspect=bool(open_alerts or crossed))
    pools = [Pool(pool.span, plan.established(pool.rows)) for pool in pools]
    tests = _whole_tests(tester, pools, changes) | {Subject("performance", *test.measure): [test] for test in of_inputs}
    whole = rule(tests, (alpha, watch_alpha), open_alerts)
    if checkpoint.in_doubt:
        watched = [test for test in whole if test.watched is not None and test.bounds]
        likeliest = min(watched, key=lambda test: test.p_moved, default=None)
        whole = [in_doubt_of(test) if test is likeliest else test for test in whole]
    groups, unjudged_groups = _judge_groups(tester, checkpoint, window, past, policy)

    since = min((test.bounds_since for test in whole if test.bounds), default=pools[0].span.start)
    if len(pools) > 1 and any(f.kind in DRIFT_KINDS and f.status == "alert" for f in window.findings):
        # The longer pool may reach back to before the drift, and the shortest may be enough.
        alone = rule(_whole_tests(tester, pools[:1]), (0.0, 0.0), {})
        since = pools[0].span.start if all(test.cleared for test in alone if test.bounds) else since
    # Patients who return are counted once, so a longer pool may be needed.
    support, labelled = max(_support(plan, pool.rows) for pool in pools), max(len(pool.rows) for pool in pools)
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
        *detectors.findings(checkpoint, window.span, whole, moved),
        *_findings(whole, window),
        *(Finding.of(subject, "not_evaluable", "It cannot be estimated from these rows.") for subject in untested),
        *_findings(groups, window),
        *unjudged_groups,
    ]
    findings = [
        replace(f, message=reasons.under_repeats(plan, f.message)) if f.status == "alert" else f for f in findings
    ]
    return replace(found, checkpoint=checkpoint, findings=findings)
