"""Where the degradation is. If it goes away without one site or group, the verdict is about that one."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from detectors.core.disclosure import enough
from detectors.core.segment import Segment
from detectors.performance.degradation import Degradation, Measure
from detectors.performance.input_effects import INPUT_EFFECTS
from monitor.audit.decide.groups import GroupRulings
from monitor.audit.evidence.budget import FOLLOW_UP_ALPHA
from monitor.audit.evidence.degradation import Tester
from monitor.audit.evidence.pools import Past, Pool
from monitor.audit.reference.fit import FEATURE_SAMPLE
from monitor.core.errors import InputError
from monitor.tasks import task_of
from monitor.tasks.protocols import Expectation

# Each try fits the reference again, so only the groups with the strongest evidence get one.
_SUSPECTS = 3
# The other patients must be at least this share of all, or they are the exception.
_THE_REST = 0.3
# One-sided 0.5%, so that among ten groups a change that is really in all is pinned on one in under 5% of cases.
_Z_APART = 2.58


def _expected_without(tester: Tester, past: Past, group: Segment) -> Expectation:
    """What the other patients' own part of the reference leads one to expect, while the source still has it."""
    plan = tester.plan
    rows = (
        None
        if plan.version.periods.reference in past.lost
        else past.training(plan.version.periods.reference, FEATURE_SAMPLE)
    )
    if rows and not plan.version.outcome.followed_for and (rest := rows.without_features()[~plan.among(rows, group)]):
        try:
            task = task_of(plan.version).at_threshold(plan.scorer.threshold)
            return task.fit(rest, getattr(plan.baseline, "score_type", None))
        except InputError:  # Too few of them had the outcome.
            pass
    return plan.baseline


def _rest(tester: Tester, past: Past, pool: Pool, group: Segment) -> dict[Measure, Degradation]:
    rows = pool.rows[~tester.plan.among(pool.rows, group)]
    if len(rows) < _THE_REST * len(pool.rows) or not enough(tester.plan.baseline.support(rows)):
        return {}
    return {test.measure: test for test in tester.tests(_expected_without(tester, past, group), Pool(pool.span, rows))}


def _has_any(rest: Mapping[Measure, Degradation], alerts: Collection[Measure]) -> bool:
    return any(test.material and test.p <= FOLLOW_UP_ALPHA for test in rest.values() if test.measure in alerts)


def _carries(group: Degradation, rest: Degradation, whole: Degradation) -> bool:
    """Whether most of the whole's move goes without a group, whose own differs from the rest's beyond chance."""
    if not (whole.material and group.moved and rest.moved) or None in (group.expected, rest.expected, whole.expected):
        return False
    inside, outside, overall = (test.value - (test.expected or 0.0) for test in (group, rest, whole))
    apart = (inside - outside) * math.copysign(1, overall) > _Z_APART * math.hypot(group.moved[1], rest.moved[1])
    return apart and outside * overall < overall**2 / 2


def locate(
    tester: Tester,
    past: Past,
    pools: Sequence[Pool],
    whole: Sequence[Degradation],
    groups: Sequence[Degradation],
    before: Segment | None,
) -> Segment | None:
    """The site or group without which the whole model's alerts go away.

    The other patients must show no degradation, and the group must carry that of the whole. One that was found `before`
    need only meet the first, so that the verdict is steady.
    """
    plan = tester.plan
    alerts = {test.measure for test in whole if test.status == "alert" and test.expected is not None}
    if not alerts or any(test.shown and test.expected is None for test in whole):
        return None
    pool, judged = max(pools, key=lambda each: len(each.rows)), [g for g in groups if not g.subject.segment.is_pair]
    rest = _rest(tester, past, pool, before) if before and before in [g.subject.segment for g in judged] else {}
    if rest and not _has_any(rest, alerts):
        return before
    suspects = sorted((group for group in judged if group.material), key=lambda group: (group.p, group.p_moved))
    of_all = {test.measure: test for test in tester.tests(plan.baseline, pool)} if suspects else {}
    for group in (suspect.subject.segment for suspect in suspects[:_SUSPECTS]):
        rest, rows = _rest(tester, past, pool, group), pool.rows[plan.among(pool.rows, group)]
        if not rest or _has_any(rest, alerts) or not enough(plan.baseline.support(rows)):
            continue
        expectation = plan.reference.subgroups.get(group, plan.reference.any_group)
        inside = {test.measure: test for test in tester.tests(expectation, Pool(pool.span, rows))}
        if any(
            _carries(inside[each], rest[each], of_all[each]) for each in inside.keys() & rest.keys() & of_all.keys()
        ):
            return group
    return None


def yields_to_a_group(whole: Sequence[Degradation]) -> bool:
    """Whether nothing alerts but the inputs' effects. One degraded group or pair shows in those, and explains them."""
    return all(test.metric == INPUT_EFFECTS for test in whole if test.status == "alert")


def blame(
    located: Segment | None, whole: Sequence[Degradation], judged: GroupRulings
) -> tuple[list[Degradation], list[Degradation]]:
    """The groups' rulings, with an alert on any that was located; and all that is off in the one that is to blame.

    While the whole model has no alert, that is a group that alerts alone.
    """
    shown = any(test.shown for test in whole)
    groups = [
        replace(test, status="alert", cleared=False, shown=test.shown or (shown and test.material))
        if test.subject.segment == located
        else test
        for test in judged.ruled
    ]
    alerts = [test for test in groups if test.status == "alert"]
    if located:
        alerts = [test for test in alerts if test.subject.segment == located]
    if len(alerts) != 1 or alerts[0].subject.segment.is_pair or not (located or yields_to_a_group(whole)):
        return groups, []
    ruling = alerts[0]
    others = {
        test.measure: replace(test, subject=ruling.subject)
        for test in judged.tests[ruling.subject.segment]
        if test.material and test.p <= FOLLOW_UP_ALPHA and test.measure != ruling.measure
    }
    return groups, [ruling, *others.values()]
