"""From the tests of degradation on several pools of rows to one ruling on each subject."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from detectors.concept.cases import Cases
from detectors.concept.variation import Allowance
from detectors.core.arrays import Floats, month_numbers
from detectors.core.finding import Status, Subject, holm
from detectors.performance.degradation import Degradation, Measure
from monitor.audit.evidence import budget
from monitor.audit.evidence.pools import Pool
from monitor.audit.reference.plan import Plan
from monitor.core.rows import Rows
from monitor.tasks.protocols import Expectation

# An estimate beyond its limit, with this adjusted p-value, stands in the way of `keep`.
_IN_DOUBT = 0.1


@dataclass(frozen=True)
class Tester:
    """Runs the tests of degradation, allowing for ordinary variation and for patients who were in the reference too."""

    plan: Plan
    band_weights: Mapping[str, Floats]
    reference: Rows | None = None
    """The reference's rows, if the same patients go on being scored."""
    unknowable: Collection[str] = ()
    """Metrics that are not tested."""
    design_effect: float = 1.0

    @cached_property
    def _reference_streams(self) -> dict[str, Cases]:
        return self.plan.baseline.streams(self.reference) if self.reference else {}

    def _allowances(self, rows: Rows) -> dict[str, Allowance]:
        starts, months = self.plan.reference.detectors, month_numbers(rows.time)
        allowances = {
            name: replace(start.variation.allowance(months, self.band_weights[name]), design_effect=self.design_effect)
            for name, start in starts.items()
        }
        if (reference := self.reference) is None or reference.patient is None or rows.patient is None:
            return allowances
        then, now = self._reference_streams, self.plan.baseline.streams(rows)
        overlaps = {
            name: start.variation.overlap((then[name], reference.patient), (now[name], rows.patient))
            for name, start in starts.items()
        }
        return {name: replace(start, overlap=overlaps[name]) for name, start in allowances.items()}

    def tests(self, expectation: Expectation, pool: Pool) -> list[Degradation]:
        allowances = self._allowances(pool.rows)
        # All labels together have no stream of their own, and vary no more than a typical one.
        typical = sorted(allowances.values(), key=lambda each: each.weights @ each.variances[:, 0])[
            len(allowances) // 2
        ]
        typical = replace(typical, shifts=0 * typical.shifts)
        return [
            replace(test.allowing(allowances.get(test.stream, typical)), since=pool.span.start)
            for test in expectation.degradations(pool.rows, self.plan.version.checks.harm.limits())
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
    not_eased = [first for first, *_ in metrics if not first.eased and first.measure in (raised_by or ())]
    in_doubt = test.material and p <= _IN_DOUBT
    status: Status
    if shown or (is_open and (not_eased or undecided)):
        status, test = "alert", test if shown else [*not_eased, *undecided][0]
        remark = test.verdict if shown else "It has not clearly ended."
    elif in_doubt or (test.material and not undecided and test.p <= budget.EARLY_SIGN_ALPHA) or p <= watch_alpha:
        status, remark = "watch", "Chance or ordinary variation may still explain that." if test.material else ""
    elif undecided:
        status, test = "not_evaluable", undecided[0]
        remark = f"There are too few outcomes to rule out {test.could_hide or 'that it is beyond its limit'}."
    else:
        status, remark = "ok", "That is within chance." if test.material else ""
    return replace(
        test,
        message=f"{test.message} {remark}".strip(),
        status=status,
        p_adjusted=p,
        shown=shown,
        cleared=status != "alert" and not in_doubt and not undecided,
        bounds=tuple(bound.could_hide for bound in bounds if bound.could_hide),
    )


def rule(
    tests: Mapping[Subject, Sequence[Degradation]],
    levels: tuple[float, float],
    open_alerts: Mapping[Subject, Collection[Measure]],
) -> list[Degradation]:
    """A ruling on each subject, within one family's `levels` for an alert and for a watch.

    An open alert clears only when the metrics that raised it are back within a stricter limit, and degradation is
    ruled out.
    """
    current = {subject: _current(each) for subject, each in tests.items() if each}
    adjusted = holm([min(1.0, _strongest(each).p * len(each)) for each in current.values()])
    return [
        replace(_ruling(each, p, levels, open_alerts.get(subject)), subject=subject)
        for (subject, each), p in zip(current.items(), adjusted, strict=True)
    ]
