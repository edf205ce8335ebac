"""From the tests of degradation on several pools of rows to one ruling on each subject."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from detectors.concept.change_point import Allowance
from detectors.concept.monthly import by_month
from detectors.core.arrays import Ints
from detectors.core.finding import Status, Subject, holm
from detectors.core.segment import EVERYBODY, Segment
from detectors.performance.degradation import Degradation, Measure, beyond_limit
from monitor.audit.evidence import budget
from monitor.audit.evidence.checkpoint import KnownChange
from monitor.audit.evidence.concept import direction
from monitor.audit.evidence.pools import Pool
from monitor.audit.reference.plan import Plan
from monitor.config.checks import Limit
from monitor.core.periods import Span
from monitor.tasks.protocols import Expectation

# An estimate beyond its limit, with this adjusted p-value, stands in the way of `keep`.
_IN_DOUBT = 0.1
_CHANCE = "That is within chance."


def _months(pool: Pool) -> tuple[Ints, Ints]:
    """The months that have any of its rows, and how many."""
    months, begins = by_month(pool.rows.time)
    counts = np.diff(begins, append=len(pool.rows))
    return months[counts > 0], counts[counts > 0]


@dataclass(frozen=True)
class Tester:
    """Runs the tests of degradation, allowing for the season and for ordinary variation."""

    plan: Plan
    unknowable: Collection[str] = ()
    """Metrics that are not tested."""
    _allowances: dict[tuple[str, Span], Allowance] = field(default_factory=dict)

    def _allowance(self, stream: str, pool: Pool, segment: Segment) -> Allowance:
        starts = self.plan.reference.detectors
        if stream not in starts:  # All labels together have no stream, and vary no more than one of them.
            return replace(self._allowance(next(iter(starts)), pool, EVERYBODY), shifts=np.zeros(2))
        if (stream, pool.span) not in self._allowances:
            self._allowances[stream, pool.span] = starts[stream].model.allowance(*_months(pool))
        of_all = self._allowances[stream, pool.span]
        return of_all if segment == EVERYBODY else of_all + starts[stream].of_group(segment).allowance(*_months(pool))

    def limits(self, pool: Pool, limits: Mapping[str, Limit]) -> list[Degradation]:
        """The tests of the user's own limits."""
        metrics = self.plan.baseline.metrics(pool.rows) if limits else {}
        tests = (beyond_limit(name, metrics[name], limit.min, limit.max) for name, limit in limits.items())
        return [replace(test, since=pool.span.start) for test in tests if test]

    def tests(
        self, expectation: Expectation, pool: Pool, changes: Sequence[KnownChange] = (), segment: Segment = EVERYBODY
    ) -> list[Degradation]:
        """`changes` began before the pool did. What they have made materially worse needs no second test."""
        of_all = self._allowance("", pool, EVERYBODY) if "" in self.plan.reference.detectors else Allowance()
        season, sd = float(of_all.shifts[0]) * bool(of_all.season_sd), of_all.season_sd
        tests = expectation.degradations(
            pool.rows, replace(self.plan.version.checks.harm.limits(), season=season, season_sd=sd)
        )
        allowances = {stream: self._allowance(stream, pool, segment) for stream in {test.stream for test in tests}}

        def is_found(test: Degradation) -> bool:
            worse = test.material and test.moved is not None and test.moved[0] > 0
            return worse and any(direction(change, test) > 0 for change in changes)

        def allowed(test: Degradation) -> Degradation:
            counted = Allowance(np.array([-season * (test.metric == "calibration_intercept"), 0.0]))
            return test.allowing(allowances[test.stream] + counted)

        return [
            replace(allowed(test), since=pool.span.start, found=is_found(test))
            for test in tests
            if test.metric not in self.unknowable
        ]


def _by_metric(tests: Sequence[Degradation]) -> list[list[Degradation]]:
    groups: dict[tuple[Measure, bool], list[Degradation]] = {}
    for test in tests:
        groups.setdefault((test.measure, test.expected is None), []).append(test)
    return list(groups.values())


def _current(tests: Sequence[Degradation]) -> list[Degradation]:
    """The tests, less those of long pools whose degradation the latest rows show to be over."""
    return [test for first, *rest in _by_metric(tests) for test in (first, *rest) if not first.outdates(test)]


def _strongest(tests: Sequence[Degradation]) -> Degradation:
    """The most significant of those that are material, or else the first."""
    return min((test for test in tests if test.material), key=lambda test: test.p, default=tests[0])


def _ruling(
    tests: Sequence[Degradation], p: float, levels: tuple[float, float], raised_by: Collection[Measure] | None
) -> Degradation:
    """The test that speaks for a subject. Each metric's first is of the latest rows that hold enough events."""
    (alpha, watch_alpha), test, metrics, is_open = levels, _strongest(tests), _by_metric(tests), raised_by is not None
    shown = test.material and p <= (budget.FOLLOW_UP_ALPHA if is_open or test.foreseen else alpha)
    # Any pool may rule degradation out. The longest has the narrowest interval.
    bounds = [min(pools, key=lambda each: (not each.ruled_out, each.since)) for pools in metrics]
    undecided = [bound for bound in bounds if not bound.ruled_out]
    holding = [first for first, *_ in metrics if not first.eased] + undecided
    holding = [each for each in holding if each.measure in (raised_by or ())]
    in_doubt = test.material and p <= _IN_DOUBT
    status: Status
    if shown or holding:
        status, test = "alert", test if shown else holding[0]
        remark = test.verdict if shown else "It has not clearly ended."
    elif in_doubt or (test.material and not undecided and test.p <= budget.EARLY_SIGN_ALPHA) or p <= watch_alpha:
        status, remark = "watch", "Chance or ordinary variation may still explain that." if test.material else ""
    elif undecided:
        status, test = "not_evaluable", undecided[0]
        remark = f"There are too few outcomes to rule out {test.could_hide or 'that it is beyond its limit'}."
    else:
        status, remark = "ok", _CHANCE if test.material else ""
    return replace(
        test,
        message=f"{test.message} {remark}".strip(),
        status=status,
        p_adjusted=p,
        shown=shown,
        cleared=status != "alert" and not in_doubt and not undecided,
        bounds=tuple(bound.could_hide for bound in bounds if bound.could_hide),
        bounds_since=min((bound.since for bound in bounds if bound.could_hide), default=test.since),
    )


def rule(
    tests: Mapping[Subject, Sequence[Degradation]],
    levels: tuple[float, float],
    open_alerts: Mapping[Subject, Collection[Measure]],
) -> list[Degradation]:
    """A ruling on each subject, within one family's `levels` for an alert and for a watch.

    An open alert clears only when the metrics that raised it are back within a stricter limit, and their
    degradation is ruled out.
    """
    current = {subject: _current(each) for subject, each in tests.items() if each}
    adjusted = holm([min(1.0, _strongest(each).p * len(each)) for each in current.values()])
    return [
        replace(_ruling(each, p, levels, open_alerts.get(subject)), subject=subject)
        for (subject, each), p in zip(current.items(), adjusted, strict=True)
    ]


def in_doubt_of(ruling: Degradation) -> Degradation:
    """A ruling while the change-point model finds a recent change for the worse too likely to rule out."""
    if ruling.status != "ok":
        return replace(ruling, cleared=False)
    message = f"{ruling.message.removesuffix(_CHANCE).strip()} A recent change for the worse cannot yet be ruled out."
    return replace(ruling, status="not_evaluable", cleared=False, message=message)
