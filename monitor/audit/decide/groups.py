"""Test each site, subgroup and pair of subgroups for degradation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np

from detectors.concept.change_point import GROUPS_WEIGHT, PAIRS_WEIGHT, THRESHOLD, WEIGHTS, Evidence, in_doubt
from detectors.concept.monthly import Scores
from detectors.core.arrays import Ints
from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.core.finding import Finding, Subject
from detectors.core.segment import Segment
from detectors.performance.degradation import Degradation
from monitor.audit.decide.evaluation import Policy
from monitor.audit.decide.reviewed import is_sampled
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence import budget
from monitor.audit.evidence.checkpoint import Checkpoint, KnownChange, Pooled
from monitor.audit.evidence.concept import day_of, onset
from monitor.audit.evidence.degradation import Tester, in_doubt_of, rule
from monitor.audit.evidence.pools import AMPLE_EVENTS, ENOUGH_EVENTS, LONGEST_POOL, Past, Pool, latest
from monitor.audit.reference.plan import Plan
from monitor.core.periods import DAY, Span
from monitor.core.rows import Rows
from monitor.core.segments import rows_of_pair

# The groups' pool is made long enough for one with this share of the events.
_SMALLEST_SHARE = 0.04


@dataclass(frozen=True)
class GroupRulings:
    ruled: Sequence[Degradation] = ()
    unjudged: Sequence[Finding] = ()
    tests: Mapping[Segment, Sequence[Degradation]] = field(default_factory=dict)
    onsets: Mapping[Segment, date] = field(default_factory=dict)


def _first_row(rows: Rows, day: date) -> int:
    return int(rows.time.searchsorted(np.datetime64(day, "us")))


def _opens_a_week(pooled: Sequence[Pooled]) -> bool:
    """Whether the latest window is the first with outcomes in its week. One day adds next to nothing to a pair's."""
    return len(pooled) < 2 or pooled[-1].span.end.isocalendar()[:2] != pooled[-2].span.end.isocalendar()[:2]


def _group_tests(
    tester: Tester,
    group: Segment,
    pool: Pool,
    at: Ints,
    windows: Sequence[Pooled],
    total: int,
    changes: Sequence[KnownChange],
) -> list[Degradation]:
    """The tests of a group's latest rows that hold enough events, and of those that hold ample or follow a change.

    `total` is everybody's events in the pool.
    """
    plan, rows = tester.plan, pool.rows[at]
    if not enough(support := plan.baseline.support(rows)):
        return []
    share = max(round(support / rows.unnamed), 1) / total
    since = max([pool.span.start, *(change.onset for change in changes)])
    short, long = (max(since, latest(windows, support=n / share)[0].span.start) for n in (ENOUGH_EVENTS, AMPLE_EVENTS))
    expectation, tests = plan.reference.subgroups.get(group, plan.reference.any_group), list[Degradation]()
    for span in (Span(start=start, end=pool.span.end) for start in dict.fromkeys([short, since if changes else long])):
        part = rows[first:] if (first := _first_row(rows, span.start)) else rows
        if part is rows or enough(plan.baseline.support(part)):
            tests += tester.tests(expectation, Pool(span, part), changes if span.start == since else (), group)
            tests += [] if group.is_pair else tester.limits(Pool(span, part), plan.version.checks.group_limits)
    return tests


def _group_changes(
    plan: Plan, pool: Pool, scores: Mapping[str, Scores], groups: Mapping[Segment, Ints], weight: float
) -> tuple[dict[Segment, list[KnownChange]], set[Segment]]:
    """Each group's changes, and the groups in doubt. `weight` is the prior weight of a change in one of them."""
    found, doubts = dict[Segment, list[KnownChange]](), dict[Segment, list[tuple[float, Evidence]]]()
    evidence = list(plan.detectors.of_groups(scores, pool.rows, groups))
    streams = len({stream for _, stream, _, _ in evidence})
    for group, stream, k, each in evidence:
        doubts.setdefault(group, []).append((WEIGHTS[k] / streams, each))
        if weight * WEIGHTS[k] / sum(WEIGHTS) / streams * each.change >= THRESHOLD:
            began, now = day_of(each.onset), pool.span.end
            change = KnownChange(onset=began, detected=now, meaning="", stream=stream, coefficient=k, rose=each.rose)
            found.setdefault(group, []).append(change)
    return found, {group for group, doubt in doubts.items() if in_doubt(doubt)}


def judge_groups(
    tester: Tester,
    checkpoint: Checkpoint,
    window: WindowSummary,
    past: Past,
    policy: Policy,
    apart: Segment | None = None,
) -> GroupRulings:
    """If the degradation lies in one group, the others are judged `apart` from its patients."""
    plan, pooled, open_alerts = tester.plan, past.held(checkpoint.pooled), checkpoint.degraded_of("subgroup")
    columns = [name for name in plan.version.inputs.subgroups if name == plan.version.inputs.site or not policy.interim]
    if not columns:
        return GroupRulings()
    year = latest(pooled, support=AMPLE_EVENTS, since=pooled[-1].span.end + DAY - LONGEST_POOL)
    pool = past.pool(windows := latest(year, support=AMPLE_EVENTS / _SMALLEST_SHARE))
    # A change to the whole model cancels from a group's contrast, but cuts off what came before from its estimates.
    since = max(pool.span.start, min(onset(checkpoint) or date.min, pooled[-1].span.end))
    cut, first = (_first_row(pool.rows, day) for day in (since, window.span.start))
    recent = Pool(Span(start=since, end=pool.span.end), replace(pool.rows, groups={}))
    total = max(sum(window.support for window in windows if window.span.end >= since), 1)
    of_reference = sum(not group.is_pair for group in plan.reference.subgroups)
    sampled = is_sampled(plan, window.evidence)
    scores = {} if sampled else plan.detectors.scores_for_groups(plan.reference.any_group, pool.rows)
    tested, onsets = dict[Segment, Sequence[Degradation]](), dict[Segment, date]()

    def rulings(members: Mapping[Segment, Ints], family: budget.Family, weight: float) -> list[Degradation]:
        members = {group: at for group, at in members.items() if len(at) and at[-1] >= first}
        # A contrast with the other patients means little while some of those are known to be off.
        contrasted = {group: at for group, at in members.items() if apart in (None, group)}
        changes, doubted = _group_changes(plan, pool, scores, contrasted, weight)
        onsets.update({group: min(change.onset for change in each) for group, each in changes.items()})
        tests = {
            Subject("subgroup", segment=group): _group_tests(
                tester, group, recent, at[at >= cut], windows, total, changes.get(group, ())
            )
            for group, at in members.items()
        }
        tested.update({subject.segment: each for subject, each in tests.items()})
        ruled = rule(tests, policy.levels(family), open_alerts)
        # One group's degradation moves the contrast of the others in its column too.
        explained = {test.subject.segment.column for test in ruled if test.status == "alert"}
        doubted = {group for group in doubted if group.column not in explained}
        doubted |= {test.subject.segment for test in ruled if test.material and test.p <= budget.FOLLOW_UP_ALPHA}
        return [in_doubt_of(test) if test.subject.segment in doubted else test for test in ruled]

    groups = {
        group: at
        for membership in plan.memberships(columns)
        for group, at in sorted(membership.divide(pool.rows).items(), key=lambda item: str(item[0]))
    }
    if apart in groups:
        groups = {
            group: at if group == apart else np.setdiff1d(at, groups[apart], True) for group, at in groups.items()
        }
    ruled = rulings(groups, "subgroup", GROUPS_WEIGHT / max(of_reference, len(groups)))
    # A pair is reported only where it says something that its two groups do not.
    alerted = {test.subject.segment.levels[0] for test in ruled if test.status == "alert"}
    is_open = {subject.segment for subject in open_alerts}
    pairs = dict.fromkeys([*plan.reference.pairs, *sorted((pair for pair in is_open if pair.is_pair), key=str)])
    due = _opens_a_week(pooled)
    paired = {
        pair: rows_of_pair(pair, groups)
        for pair in pairs
        if pair in is_open or (due and alerted.isdisjoint(pair.levels))
    }
    of_pairs = rulings(paired, "pairs", PAIRS_WEIGHT / max(len(pairs), 1))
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
            reasons[Subject("subgroup", column)] = window.gap.message if window.gap else reason
    unjudged = [Finding.of(subject, "not_evaluable", reason) for subject, reason in reasons.items()]
    return GroupRulings(ruled, unjudged, tested, onsets)
