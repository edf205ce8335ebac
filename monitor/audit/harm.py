"""Decide whether the model, or its use in one subgroup, is doing harm."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from detectors.core.finding import Check, Finding, judge
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.harm import Harm, limit_harm
from detectors.performance.input_effects import accumulate
from monitor.audit import budget
from monitor.audit.checkpoint import Checkpoint
from monitor.audit.evidence import Pool, latest
from monitor.audit.plan import Plan
from monitor.audit.summary import WindowSummary
from monitor.core.groups import groups_of
from monitor.core.periods import Span
from monitor.core.record import respelt

# In events.
_INPUT_MEMORY = 300
ROWS_GONE = "The source has lost rows that showed harm, and those that are left do not show that it has ended."


@dataclass(frozen=True)
class Look:
    """One test of harm on one pool of rows."""

    harm: Harm
    span: Span


@dataclass(frozen=True)
class Assessment:
    findings: list[Finding]
    harmed: list[Look]
    unsettled: bool
    """A standing harm is neither shown nor gone."""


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
        details={**check.details, "metric": look.harm.subject, "since": str(look.span.start)},
    )


def _unless_unsettled(findings: Sequence[Finding], checks: Sequence[Check], doubtful: Collection[str]) -> list[Finding]:
    """The findings, where one among the `doubtful` that is still beyond its limit does not pass."""
    return [
        Finding(finding.kind, finding.subject, "not_evaluable", f"{finding.message} {ROWS_GONE}")
        if finding.subject in doubtful and check.material and finding.status != "alert"
        else finding
        for finding, check in zip(findings, checks, strict=True)
    ]


def follow_inputs(plan: Plan, checkpoint: Checkpoint, window: WindowSummary) -> tuple[Checkpoint, list[Look]]:
    """Test the inputs' effects. Features are not kept, so the evidence is carried as sums that fade with events."""
    effects = plan.reference.effects
    if effects is None or (sums := window.input_sums) is None:
        return checkpoint, []
    if checkpoint.input_sums:
        keep = max(0.0, 1 - checkpoint.pooled[-1].support / _INPUT_MEMORY)
        sums = accumulate(np.array(checkpoint.input_sums), sums, keep)
    harm = effects.harm(sums, plan.version.checks.harm.input_odds_factor)
    span = Span(start=latest(checkpoint.pooled, support=_INPUT_MEMORY)[0].span.start, end=window.span.end)
    return checkpoint.model_copy(update={"input_sums": sums.tolist()}), [Look(harm, span)] if harm else []


def assess_whole(
    plan: Plan, pools: Sequence[Pool], window: Span, of_inputs: Sequence[Look], *, follow_up: bool, rows_gone: bool
) -> Assessment:
    """Test the model as a whole. With `rows_gone`, the source has lost rows that showed a standing harm."""
    baseline, checks, length = plan.baseline, plan.version.checks, plan.version.periods.window
    looks: dict[str, list[Look]] = {}
    for pool in pools:
        if pool.rows.patients.count < MIN_PATIENTS:
            continue
        metrics = baseline.metrics(pool.rows) if checks.limits else {}
        limits = [limit_harm(name, metrics[name], limit.min, limit.max) for name, limit in checks.limits.items()]
        for harm in filter(None, [*baseline.harms(pool.rows, checks.harm.limits()), *limits]):
            looks.setdefault(harm.subject, []).append(Look(harm, pool.span))
    looks |= {look.harm.subject: [look] for look in of_inputs}
    alpha = budget.FOLLOW_UP_ALPHA if follow_up else budget.alpha("performance", length)
    tests = [_check(group, window) for group in looks.values()]
    findings = _unless_unsettled(judge(tests, alpha, budget.watch_alpha(length)), tests, looks if rows_gone else ())
    harmed = [_strongest(looks[finding.subject]) for finding in findings if finding.status == "alert"]
    unsettled = not harmed and any(finding.status == "not_evaluable" for finding in findings)
    untested = [name for name in dict.fromkeys([*plan.reference.harm_metrics, *checks.limits]) if name not in looks]
    findings += [
        Finding("performance", name, "not_evaluable", "It cannot be estimated from these rows.") for name in untested
    ]
    return Assessment(findings, harmed, unsettled)


def assess_subgroups(
    plan: Plan, pools: Sequence[Pool], window: WindowSummary, standing: Sequence[str], *, rows_gone: bool
) -> tuple[list[Finding], list[str]]:
    """Test each subgroup. Gives the findings, and the groups whose harm stands after them."""
    reference, columns, length = plan.reference, plan.version.inputs.subgroups, plan.version.periods.window
    present = [group.subject for group in window.subgroups if group.column in columns]
    standing = [respelt(subject, present) for subject in standing]
    looks: dict[str, list[Look]] = {}
    for pool in pools:
        for group in groups_of(pool.rows, columns):
            rows = pool.rows[group.rows]
            if group.subject in present and plan.baseline.support(rows) >= MIN_PATIENTS:
                own = reference.subgroups.get(group.subject, reference.baseline)
                harms = own.harms(rows, plan.version.checks.harm.limits())
                looks.setdefault(group.subject, []).extend(Look(harm, pool.span) for harm in harms)
    checks = [
        replace(_check(group, window.span), kind="subgroup", subject=subject)
        for subject, group in looks.items()
        if group
    ]
    judged = judge(checks, budget.alpha("subgroup", length), budget.watch_alpha(length))
    findings = [
        judge([check], budget.FOLLOW_UP_ALPHA)[0] if check.subject in standing else finding
        for check, finding in zip(checks, judged, strict=True)
    ]
    findings = _unless_unsettled(findings, checks, standing if rows_gone else ())
    for subject in dict.fromkeys([*present, *reference.subgroups, *standing]):
        if not looks.get(subject):
            lacking = plan.baseline.traits.support_noun if subject in present else "labelled patients in this window"
            findings.append(Finding("subgroup", subject, "not_evaluable", f"It has too few {lacking} to judge."))
    for column in columns:
        if not any(group.column == column for group in window.subgroups):
            reason = f"Every subgroup is too small to show: none has {MIN_PATIENTS} labelled patients."
            findings.append(Finding("subgroup", column, "not_evaluable", reason))
    harmed = {finding.subject for finding in findings if finding.status == "alert"}
    cleared = {finding.subject for finding in findings if finding.status in ("ok", "watch")}
    return findings, sorted({*standing, *harmed} - cleared)
