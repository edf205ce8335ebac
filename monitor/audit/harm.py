"""Decide whether the model, or its use in one subgroup, is doing harm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from detectors.core.finding import Check, Finding, judge
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.harm import Harm, limit_harm
from detectors.performance.input_effects import accumulate
from monitor.audit import budget
from monitor.audit.checkpoint import Checkpoint
from monitor.audit.evidence import Pool, latest
from monitor.audit.summary import ReferenceSummary, WindowSummary
from monitor.core.groups import groups_of
from monitor.core.periods import Span

# In events.
_INPUT_MEMORY = 300


@dataclass(frozen=True)
class Look:
    """One test of harm on one pool of rows."""

    harm: Harm
    span: Span


@dataclass(frozen=True)
class Assessment:
    findings: list[Finding]
    harmed: list[Look]


def _strongest(looks: Sequence[Look]) -> Look:
    """The most significant of those that are material, or else the first."""
    return min((look for look in looks if look.harm.material), key=lambda look: look.harm.p, default=looks[0])


def _check(looks: Sequence[Look], window: Span) -> Check:
    look = _strongest(looks)
    p = min(1.0, look.harm.p * len(looks))
    pooled = "" if look.span == window else f" Based on rows from {look.span}."
    check = look.harm.check()
    return replace(
        check,
        message=check.message + pooled,
        p=p,
        p_change=p,
        notable=look.harm.material and p <= budget.EARLY_SIGN_ALPHA,
        details={**check.details, "metric": look.harm.metric, "since": str(look.span.start)},
    )


def follow_inputs(reference: ReferenceSummary, checkpoint: Checkpoint, window: WindowSummary) -> list[Look]:
    """Features are not kept between windows, so their evidence is carried as sums that fade as events come."""
    if reference.effects is None or (sums := window.input_sums) is None:
        return []
    if checkpoint.input_sums:
        keep = max(0.0, 1 - checkpoint.pooled[-1].support / _INPUT_MEMORY)
        sums = accumulate(np.array(checkpoint.input_sums), sums, keep)
    checkpoint.input_sums = sums.tolist()
    harm = reference.effects.harm(sums, reference.spec.checks.harm.input_odds_factor)
    start = latest(checkpoint.pooled, support=_INPUT_MEMORY)[0].span.start
    return [Look(harm, Span(start=start, end=window.span.end))] if harm else []


def assess_whole(
    reference: ReferenceSummary, pools: Sequence[Pool], window: Span, of_inputs: Sequence[Look], *, follow_up: bool
) -> Assessment:
    task, spec = reference.task, reference.spec
    looks: dict[str, list[Look]] = {}
    for pool in pools:
        if pool.rows.patients.count < MIN_PATIENTS:
            continue
        metrics = task.metrics(pool.rows) if spec.checks.limits else {}
        limits = [limit_harm(name, metrics[name], limit.min, limit.max) for name, limit in spec.checks.limits.items()]
        for harm in filter(None, [*task.harms(pool.rows), *limits]):
            looks.setdefault(harm.metric, []).append(Look(harm, pool.span))
    looks |= {look.harm.metric: [look] for look in of_inputs}
    alpha = budget.FOLLOW_UP_ALPHA if follow_up else budget.alpha("performance", spec.periods.window)
    findings = judge(
        [_check(group, window) for group in looks.values()], alpha, budget.watch_alpha(spec.periods.window)
    )
    harmed = [_strongest(looks[finding.subject]) for finding in findings if finding.status == "alert"]
    untested = [name for name in dict.fromkeys([*reference.harm_metrics, *spec.checks.limits]) if name not in looks]
    reason = "It cannot be estimated from these rows."
    return Assessment(
        [*findings, *(Finding("performance", name, "not_evaluable", reason) for name in untested)], harmed
    )


def assess_subgroups(
    reference: ReferenceSummary, pools: Sequence[Pool], window: WindowSummary, standing: Sequence[str]
) -> list[Finding]:
    spec = reference.spec
    present = [f"{group.column}={group.level}" for group in window.subgroups if group.column in spec.inputs.subgroups]
    looks: dict[str, list[Look]] = {}
    for pool in pools:
        for group in groups_of(pool.rows, spec.inputs.subgroups):
            rows = pool.rows[group.rows]
            if group.subject in present and reference.task.support(rows) >= MIN_PATIENTS:
                task = reference.subgroups.get(group.subject) or reference.task.within(reference.labelled[:0])
                looks.setdefault(group.subject, []).extend(Look(harm, pool.span) for harm in task.harms(rows))
    checks = [
        replace(_check(group, window.span), kind="subgroup", subject=subject)
        for subject, group in looks.items()
        if group
    ]
    judged = judge(checks, budget.alpha("subgroup", spec.periods.window), budget.watch_alpha(spec.periods.window))
    findings = [
        judge([check], budget.FOLLOW_UP_ALPHA)[0] if check.subject in standing else finding
        for check, finding in zip(checks, judged, strict=True)
    ]
    for subject in dict.fromkeys([*present, *reference.subgroups, *standing]):
        if not looks.get(subject):
            lacking = reference.task.support_noun if subject in present else "labelled patients in this window"
            findings.append(Finding("subgroup", subject, "not_evaluable", f"It has too few {lacking} to judge."))
    for column in spec.inputs.subgroups:
        if not any(group.column == column for group in window.subgroups):
            reason = f"Every subgroup is too small to show: none has {MIN_PATIENTS} labelled patients."
            findings.append(Finding("subgroup", column, "not_evaluable", reason))
    return findings
