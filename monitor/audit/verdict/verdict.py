"""The verdict: a piece of advice with the figures behind it, and the words that a committee reads first."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from detectors.core.finding import Cause, Finding
from detectors.core.segment import EVERYBODY, Segment
from detectors.performance.degradation import Degradation
from monitor.audit.verdict import headline, plain
from monitor.audit.verdict.figures import Figures, worst_first
from monitor.core.record import Evidence, Plain, Recommendation
from monitor.core.words import listed

# Further groups, classes or labels are named, without a table each.
_TABLES = 6


@dataclass(frozen=True)
class Grounds:
    """Advice, and what it is about."""

    advice: Recommendation
    degraded: Sequence[Degradation] = ()
    onset: date | None = None
    faults: Sequence[Finding] = ()
    unvalidated: Sequence[Segment] = ()


def _subjects(figures: Figures, degraded: Sequence[Degradation]) -> list[Degradation]:
    """One test for each segment and outcome that is affected, the headline's first.

    Beside degradation of the whole, a group counts only if it differs from others of its column that are well.
    """
    found, named = figures.found, getattr(figures.plan.baseline, "names", ())
    spared = {test.subject.segment.column for test in found.groups if test.status != "alert"} | {None}
    distinct = [test for test in found.groups if test.status == "alert" and test.subject.segment in found.distinct]
    distinct = [test for test in distinct if test.subject.segment.column in spared]
    first: dict[tuple[Segment, str | None], Degradation] = {}
    for test in [*worst_first(degraded), *(distinct if degraded else ())]:
        first.setdefault((test.subject.segment, test.outcome), test)
    # A view of all classes together says less than the classes themselves.
    return [
        test for test in first.values() if test.outcome in named or test.subject.segment.levels or not named
    ] or list(first.values())


def _of_degradation(figures: Figures, grounds: Grounds) -> tuple[list[Evidence], list[str], list[str]]:
    """The evidence on each subject, the headline, and the notes on where and why."""
    plan, tests = figures.plan, _subjects(figures, grounds.degraded)
    each = [figures.of(test) for test in tests[:_TABLES]]
    change = [headline.change_in(plan, tests[0], each[0]), *headline.onset_of(tests[0], each[0], grounds.onset)]
    notes = [headline.change_in(plan, test, evidence) for test, evidence in zip(tests[1:], each[1:], strict=False)]
    if more := [str(test.subject.segment) or str(test.outcome) for test in tests[1:]]:
        change.append(f"Also affected: {listed(more, 10)}.")
    if figures.found.site:
        notes.append("No degradation is shown for the other patients.")
    elif each[0].segment is None and (cause := figures.cause(each[0])):
        notes.append(headline.cause_of(plan, cause))
    return each, change, [*notes, *headline.new_words(figures.window.findings)]


def verdict(figures: Figures, grounds: Grounds) -> Recommendation:
    plan, window, found, advice = figures.plan, figures.window, figures.found, grounds.advice
    each, change, notes, segment = list[Evidence](), list[str](), list[str](), EVERYBODY
    if grounds.degraded:
        (each, change, notes), segment = _of_degradation(figures, grounds), found.site or EVERYBODY
    elif len(window.judged) and not window.gap and not window.faults:
        each = [figures.of_window(), *map(figures.of_window, grounds.unvalidated)]
    if grounds.unvalidated:
        change = [f"{listed(list(map(str, grounds.unvalidated)))} is new, and the model has yet to be validated there."]
    # A site that has gone quiet is news beside any advice.
    quiet = [
        f for f in window.findings if (f.status, f.cause) == ("alert", Cause.LOW_VOLUME) and f.segment != EVERYBODY
    ]
    if faults := [*(grounds.faults or window.site_faults), *quiet]:
        change.append(headline.of_feeds(faults, found.checkpoint.broken_since))
    evidence, trial = next(iter(each), None), found.study.winning_trial if found.study and advice.candidate else None
    of_update = trial if evidence and evidence.segment == (str(segment) or None) else None
    impact = figures.impact(evidence, segment, of_update) if evidence and not window.unknowable else None
    chosen = next((comparison for comparison in found.comparisons if comparison.candidate == advice.candidate), None)
    words = Plain(
        advice=plain.advice_of(advice, evidence),
        change=" ".join(change) or (advice.plain.change if advice.plain else None),
        cost=plain.cost(impact, evidence, chosen, grounds.degraded) if advice.candidate else None,
        notes=[*notes, *(headline.follow_up(plan, evidence) if evidence else ()), *plain.notes(plan, window)],
    )
    return advice.model_copy(update={"evidence": evidence, "affected": each[1:], "impact": impact, "plain": words})
