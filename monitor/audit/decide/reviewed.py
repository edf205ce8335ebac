"""A binary model whose labels come from chart review: when to review, and what the reviews show."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np

from detectors.concept.change_point import MEMORY, THRESHOLD
from detectors.concept.monthly import Statistics
from detectors.core.finding import Cause, Finding, Subject
from detectors.performance.degradation import Degradation, Measure
from detectors.performance.stratified import StratifiedSample
from monitor.audit.checks.signals import FLAG_RATE
from monitor.audit.decide.evaluation import Evaluation, Policy
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence import budget
from monitor.audit.evidence.checkpoint import Checkpoint, KnownChange, ReviewWatch
from monitor.audit.evidence.concept import day_number, day_of
from monitor.audit.evidence.degradation import rule
from monitor.audit.evidence.pools import LONGEST_POOL, Past, Pool
from monitor.audit.reference.plan import Plan
from monitor.core.periods import DAY
from monitor.core.rows import Rows
from monitor.tasks.binary.baseline import BinaryBaseline

# Charts are asked for in batches of this many. A review stops as soon as one decides.
BATCH = 100
REVIEW = Subject("label", "review")
# The prior weight of a change in the flag rate, and of one in each kind of disagreement with the proxy.
_OF_THE_FLAG_RATE, _OF_THE_PROXY = 0.6, 0.2
# A review speaks for a window's end if no more than this share of its days come after the last reviewed row.
_UNCOVERED = 0.25


def is_sampled(plan: Plan, rows: Rows) -> bool:
    """Whether these labels, or the reference's, are of a weighted sample. Only the tests here suit that."""
    return (reviewed := plan.reference.reviewed) is not None and (reviewed.sampled or bool((rows.weights != 1).any()))


def review_pools(past: Past, checkpoint: Checkpoint, window: WindowSummary) -> list[Pool]:
    """The window's reviews, and those of the year up to its end. Older ones say nothing of the present."""
    held, year = past.held(checkpoint.pooled), window.span.end + DAY - LONGEST_POOL
    parts = ([each for each in held if each.span.start >= first] for first in (window.span.start, year))
    return list({(pool := past.pool(part)).span: pool for part in parts if part}.values())


def judge_reviews(
    plan: Plan, pools: Sequence[Pool], policy: Policy, open_alerts: Mapping[Subject, list[Measure]]
) -> list[Degradation]:
    """The rulings on recall and specificity."""
    assert plan.reference.reviewed and isinstance(plan.baseline, BinaryBaseline)
    tests: dict[Subject, list[Degradation]] = {}
    for pool in pools:
        sample: StratifiedSample = plan.baseline.sample(pool.rows)
        for test in sample.degradations(plan.reference.reviewed.posteriors, plan.version.checks.harm.limits()):
            tests.setdefault(Subject("performance", *test.measure), []).append(replace(test, since=pool.span.start))
    return rule(tests, (budget.review_alpha(policy.window), budget.watch_alpha(policy.window)), open_alerts)


def is_stale(window: WindowSummary) -> bool:
    """Whether the window went on for long after its reviews were drawn."""
    return window.span.end - window.last_outcome > max(_UNCOVERED * window.span.days * DAY, timedelta(days=7))


def follow_signals(plan: Plan, checkpoint: Checkpoint, window: WindowSummary, policy: Policy) -> Checkpoint:
    """The checkpoint with whatever has newly moved, as a reason to review."""
    if (reviewed := plan.reference.reviewed) is None or window.signals is None or window.faults:
        return checkpoint
    watch = checkpoint.review
    statistics, changes, due, seen = dict(watch.statistics), dict(watch.changes), dict(watch.due), dict(watch.seen)
    for name, new in window.signals.statistics.items():
        runs = statistics[name] = statistics.get(name, Statistics.none()).then(new).latest(MEMORY)
        found = [(day_number(known.onset), day_number(known.detected)) for known in changes.get(name, ())]
        evidence = reviewed.models[name].evidence(runs, 0, found)
        if evidence.change * (_OF_THE_FLAG_RATE if name == FLAG_RATE else _OF_THE_PROXY) < THRESHOLD:
            continue
        began, before, since = day_of(evidence.onset), reviewed.shares[name], runs.first >= evidence.onset
        change = KnownChange(onset=began, detected=day_of(int(runs.last[-1])), meaning=name, rose=evidence.rose)
        changes[name] = [*changes.get(name, ()), change][-3:]
        moved_by = runs.scores[since, 0].sum() / max(runs.information[since, 0].sum(), 1e-9)
        now = np.clip(before * (1 + (1 - before) * moved_by), 0, 1)
        due[name] = f"Since about {began:%B %Y}, {name} has been {now:.1%}, against {before:.1%} in the reference."
    for moved in window.signals.checks:
        if moved.p > budget.FOLLOW_UP_ALPHA:
            seen.pop(moved.subject, None)
        elif moved.p <= budget.signal_alpha(policy.window, interim=policy.interim) and not (
            moved.subject in seen and set(moved.words) <= set(seen[moved.subject])
        ):
            due[moved.subject], seen[moved.subject] = (
                moved.message,
                sorted({*seen.get(moved.subject, ()), *moved.words}),
            )
    return checkpoint.model_copy(
        update={"review": ReviewWatch(statistics=statistics, changes=changes, due=due, seen=seen)}
    )


def with_request(plan: Plan, found: Evaluation, latest: WindowSummary, *, judged: bool) -> Evaluation:
    """The evaluation with its finding on whether a review is due. `judged` is of the latest window's reviews."""
    if plan.reference.reviewed is None:
        return found
    watch, tested = found.checkpoint.review, [test for test in found.whole if test.bounds]
    cleared = judged and not is_stale(latest) and tested and all(test.cleared for test in tested)
    if cleared or found.checkpoint.degraded_of("performance"):
        watch = watch.model_copy(update={"due": {}})
    ask = (
        f"No review has shown what that means for patients. Review {BATCH} {'more ' * judged}charts, with "
        "`driftrounds review sample`."
    )
    message = " ".join([*watch.due.values(), ask]) if watch.due else "Nothing has moved that calls for a review."
    finding = Finding.of(REVIEW, "alert" if watch.due else "ok", message, cause=Cause.REVIEW_DUE)
    if not watch.due and (latest.faults or not latest.signals or not any(latest.signals.statistics.values())):
        finding = replace(finding, status="not_evaluable", message="There are no sound rows to watch.")
    checkpoint = found.checkpoint.model_copy(update={"review": watch})
    return replace(found, checkpoint=checkpoint, findings=[*found.findings, finding])
