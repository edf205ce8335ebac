"""From the tests of harm on several pools of rows to one finding for each subject."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from detectors.concept.cases import Cases
from detectors.concept.variation import Allowance
from detectors.core.arrays import Floats, month_numbers
from detectors.core.finding import Finding, Kind, Status, holm
from detectors.performance.harm import Harm
from monitor.audit import budget
from monitor.audit.plan import Plan
from monitor.core.periods import Span
from monitor.core.rows import Rows
from monitor.tasks.protocols import Expectation

# An estimate beyond its limit, with this adjusted p-value, stands in the way of `keep`.
_IN_DOUBT = 0.1
_NOT_ENDED = "It has not clearly ended."


@dataclass(frozen=True)
class Look:
    """One test of harm on one pool of rows."""

    harm: Harm
    span: Span


@dataclass(frozen=True)
class Tester:
    """Runs the tests of harm, allowing for ordinary variation and for patients who were in the reference too."""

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
            name: replace(own.variation.allowance(months, self.band_weights[name]), design_effect=self.design_effect)
            for name, own in starts.items()
        }
        if (reference := self.reference) is None or reference.patient is None or rows.patient is None:
            return allowances
        then, now = self._reference_streams, self.plan.baseline.streams(rows)
        overlaps = {
            name: own.variation.overlap((then[name], reference.patient), (now[name], rows.patient))
            for name, own in starts.items()
        }
        return {name: replace(own, overlap=overlaps[name]) for name, own in allowances.items()}

    def looks(self, expectation: Expectation, rows: Rows, span: Span) -> list[Look]:
        harms, allowances = expectation.harms(rows, self.plan.version.checks.harm.limits()), self._allowances(rows)
        # All labels together have no stream of their own, and vary no more than a typical one.
        typical = sorted(allowances.values(), key=lambda own: own.weights @ own.variances[:, 0])[len(allowances) // 2]
        return [
            Look(harm.allowing({harm.stream: replace(typical, shifts=0 * typical.shifts)} | allowances), span)
            for harm in harms
            if harm.metric not in self.unknowable
        ]


@dataclass(frozen=True)
class Ruling:
    """What all the looks at one subject come to."""

    finding: Finding
    look: Look
    shown: bool
    """These rows show harm. An alert without that stands because the harm has not clearly ended."""
    cleared: bool
    """Harm is ruled out, and no recent estimate says otherwise."""
    could_hide: list[str]

    @property
    def blocks_keep(self) -> bool:
        """Of many classes or labels, a rare one need only show no sign of harm."""
        harm = self.look.harm
        doubted = harm.material and (not harm.outcome or self.finding.status == "watch")
        return not self.cleared and (doubted or bool(self.could_hide))


def _by_metric(looks: Sequence[Look]) -> list[list[Look]]:
    groups: dict[tuple[str, bool], list[Look]] = {}
    for look in looks:
        groups.setdefault((look.harm.subject, look.harm.expected is None), []).append(look)
    return list(groups.values())


def _current(looks: Sequence[Look]) -> list[Look]:
    """The looks, less those at long pools whose harm the latest rows show to be over."""
    return [own for first, *rest in _by_metric(looks) for own in (first, *rest) if not first.harm.outdates(own.harm)]


def _strongest(looks: Sequence[Look]) -> Look:
    """The most significant of those that are material, or else the first."""
    return min((look for look in looks if look.harm.material), key=lambda look: look.harm.p, default=looks[0])


def _ruling(
    kind: Kind,
    subject: str,
    looks: Sequence[Look],
    p: float,
    levels: tuple[float, float],
    window: Span,
    *,
    standing: Collection[str] | None,
) -> Ruling:
    """The ruling on one subject. Each metric's first look is at the latest rows that hold enough events."""
    (alpha, watch_alpha), look, metrics = levels, _strongest(looks), _by_metric(looks)
    shown = look.harm.material and p <= (
        budget.FOLLOW_UP_ALPHA if standing is not None or look.harm.foreseen else alpha
    )
    # Any pool may rule harm out. The longest has the narrowest interval.
    bounds = [min(each, key=lambda own: (not own.harm.ruled_out, own.span.start)) for each in metrics]
    open_questions = [own for own in bounds if not own.harm.ruled_out]
    not_eased = [each[0] for each in metrics if not each[0].harm.eased and each[0].harm.subject in (standing or ())]
    in_doubt = look.harm.material and p <= _IN_DOUBT
    status: Status
    if shown or (standing is not None and (not_eased or open_questions)):
        status, look = "alert", look if shown else [*not_eased, *open_questions][0]
        remark = look.harm.verdict if shown else _NOT_ENDED
    elif (
        in_doubt
        or (look.harm.material and not open_questions and look.harm.p <= budget.EARLY_SIGN_ALPHA)
        or p <= watch_alpha
    ):
        status, remark = "watch", "Chance or ordinary variation may still explain that." if look.harm.material else ""
    elif open_questions:
        status, look = "not_evaluable", open_questions[0]
        remark = f"There are too few outcomes to rule out {look.harm.could_hide or 'that it is beyond its limit'}."
    else:
        status, remark = "ok", "That is within chance." if look.harm.material else ""
    pooled = "" if look.span == window else f"Based on rows from {look.span}."
    harm = replace(look.harm, message=f"{look.harm.message} {remark}".strip())
    details = {"expected": harm.expected, "metric": harm.subject, "since": str(look.span.start)}
    finding = Finding(kind, subject, status, f"{harm.message} {pooled}".strip(), p, harm.value, harm.limit, details)
    cleared = status != "alert" and not in_doubt and not open_questions
    return Ruling(
        finding, Look(harm, look.span), shown, cleared, [own.harm.could_hide for own in bounds if own.harm.could_hide]
    )


def rule(
    kind: Kind,
    looks: Mapping[str, Sequence[Look]],
    levels: tuple[float, float],
    window: Span,
    standing: Mapping[str, Collection[str]],
) -> list[Ruling]:
    """A ruling on each subject, within one family's `levels` for an alert and for a watch.

    `standing` has each standing alert, with the metrics that raised it. It clears only when those
    are back within a stricter limit, and harm is ruled out.
    """
    tested = {subject: _current(own) for subject, own in looks.items() if own}
    adjusted = holm([min(1.0, _strongest(own).harm.p * len(own)) for own in tested.values()])
    return [
        _ruling(kind, subject, own, p, levels, window, standing=standing.get(subject))
        for (subject, own), p in zip(tested.items(), adjusted, strict=True)
    ]
