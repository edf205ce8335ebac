"""Decide whether the model is doing harm in one group of patients, or in one pair of levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from detectors.core.finding import Finding
from detectors.core.patients import MIN_PATIENTS
from monitor.audit import budget
from monitor.audit.checkpoint import Pooled
from monitor.audit.evidence import AMPLE_EVENTS, ENOUGH_EVENTS, LONGEST_POOL, Past, latest
from monitor.audit.looks import Look, Ruling, Tester, rule
from monitor.audit.summary import WindowSummary
from monitor.core.groups import Group, Pair, groups_of, pairs_of
from monitor.core.periods import DAY, Span
from monitor.core.record import respelt
from monitor.core.rows import Rows

# The pool is made long enough for a group with this share of the events.
_SMALLEST_SHARE = 0.04


@dataclass(frozen=True)
class Groups:
    findings: list[Finding]
    standing: dict[str, list[str]]
    """The metrics of each subject whose harm stands after them."""
    rulings: dict[str, Ruling]

    def one_site_off(self, column: str | None) -> Ruling | None:
        """The site whose level or slope is off, if every other that could be judged is well."""
        sites = [own for name, own in self.rulings.items() if name.startswith(f"{column}=") and " & " not in name]
        off = [own for own in sites if own.finding.status == "alert" or own.look.harm.material]
        alone = len(off) == 1 < len(sites) and off[0].shown and off[0].look.harm.aspect in ("level", "slope")
        return off[0] if alone else None


def _windows(pooled: Sequence[Pooled], onset: date | None) -> tuple[list[Pooled], date]:
    """The windows that groups draw on, and the first day. A change to the whole model cuts off what came before."""
    year = latest(pooled, support=AMPLE_EVENTS, since=pooled[-1].span.end + DAY - LONGEST_POOL)
    windows = latest(year, support=AMPLE_EVENTS / _SMALLEST_SHARE)
    recent = latest(pooled, support=ENOUGH_EVENTS)[0].span.start
    return windows, max(windows[0].span.start, min(onset or date.min, recent))


def _looks(tester: Tester, subject: str, rows: Rows, windows: Sequence[Pooled], since: date) -> list[Look]:
    """The tests of a group's own latest rows that hold enough events, and of those that hold ample."""
    plan, support = tester.plan, tester.plan.baseline.support(rows)
    share = support / max(sum(window.support for window in windows if window.span.end >= since), 1)
    if support < MIN_PATIENTS:
        return []
    starts = (
        max(since, latest(windows, support=events / share)[0].span.start) for events in (ENOUGH_EVENTS, AMPLE_EVENTS)
    )
    own, looks = plan.reference.subgroups.get(subject, plan.reference.any_group), list[Look]()
    for start in dict.fromkeys(starts):
        span = Span(start=start, end=windows[-1].span.end)
        if plan.baseline.support(part := rows.since(span.opens)) >= MIN_PATIENTS:
            looks += tester.looks(own, part, span)
    return looks


def assess_subgroups(
    tester: Tester,
    past: Past,
    pooled: Sequence[Pooled],
    onset: date | None,
    window: WindowSummary,
    standing: Mapping[str, list[str]],
    *,
    interim: bool = False,
) -> Groups:
    """Test each group and each pair; between audits, only the sites."""
    plan = tester.plan
    columns, length = plan.version.inputs.subgroups, plan.version.periods.window
    columns = [own for own in columns if own == plan.version.inputs.site or not interim]
    if not columns:
        return Groups([], {}, {})
    windows, since = _windows(pooled, onset)
    rows = past.pool(windows, since).rows
    # What the whole model allows for unnamed patients is small beside a group's sampling error.
    if rows.patient is None and plan.reference.effects:
        tester = replace(tester, design_effect=plan.reference.effects.repeats)
    groups = list(groups_of(rows, columns))
    pairs = pairs_of(groups, len(rows))
    subjects = [group.subject for group in groups] + [pair.subject for pair in pairs]
    standing = {respelt(subject, subjects): metrics for subject, metrics in standing.items()}
    first = int(rows.time.searchsorted(np.datetime64(window.span.opens, "us")))

    ruled: dict[str, Ruling] = {}

    def rulings(members: Sequence[Group] | Sequence[Pair], family: budget.Family) -> list[Finding]:
        looks = {
            group.subject: _looks(tester, group.subject, rows[group.rows], windows, since)
            for group in members
            if group.rows[-1] >= first
        }
        levels = (budget.look_alpha(), 0.0) if interim else (budget.alpha(family, length), budget.watch_alpha(length))
        ruled.update({own.finding.subject: own for own in rule("subgroup", looks, levels, window.span, standing)})
        return [ruled[subject].finding for subject in looks if subject in ruled]

    findings = rulings(groups, "subgroup")
    # A pair is reported only where it says something that its two groups do not.
    alerted = {finding.subject for finding in findings if finding.status == "alert"}
    apart = [pair for pair in pairs if pair.subject in standing or not alerted & set(pair.parents)]
    findings += [own for own in rulings(apart, "pairs") if own.status == "alert" or own.subject in standing]

    judged = {finding.subject for finding in findings}
    present = [group.subject for group in window.subgroups if group.column in columns]
    known = [subject for subject in plan.reference.subgroups if subject not in plan.reference.pairs and not interim]
    for subject in [subject for subject in dict.fromkeys([*present, *known, *standing]) if subject not in judged]:
        lacking = plan.baseline.traits.support_noun if subject in present else "labelled patients in this window"
        findings.append(Finding("subgroup", subject, "not_evaluable", f"It has too few {lacking} to judge."))
    for column in [column for column in columns if not any(group.column == column for group in groups)]:
        reason = f"Every subgroup is too small to show: none has {MIN_PATIENTS} labelled patients."
        findings.append(Finding("subgroup", column, "not_evaluable", reason))
    harmed = {
        own.subject: sorted({*standing.get(own.subject, ()), str(own.details["metric"])})
        for own in findings
        if own.status == "alert"
    }
    return Groups(
        findings, {subject: standing[subject] for subject in standing if subject not in judged} | harmed, ruled
    )
