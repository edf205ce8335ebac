"""Decide whether the model as a whole is doing harm, or has earned `keep`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from detectors.core.finding import Finding
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.harm import limit_harm
from detectors.performance.input_effects import accumulate
from monitor.audit.checkpoint import Checkpoint, Pooled
from monitor.audit.evidence import AMPLE_EVENTS, ENOUGH_EVENTS, LONGEST_POOL, Past, Pool, latest
from monitor.audit.looks import Look, Ruling, Tester, rule
from monitor.audit.plan import Plan
from monitor.audit.summary import WindowSummary
from monitor.core.periods import DAY, Span

# In events.
_INPUT_MEMORY = 300
# A pool of many months is limited by how much they differ, and not by its rows.
_ROWS_OF_MONTHS = 50_000


@dataclass(frozen=True)
class Assessment:
    findings: list[Finding]
    rulings: list[Ruling]
    standing: list[str]
    """The subjects whose harm stands after this window, whether or not it could be tested."""

    @property
    def shown(self) -> bool:
        return any(ruling.shown for ruling in self.rulings)

    @property
    def harmed(self) -> list[Look]:
        """The harms that stand. Recall and precision follow the calibration, so beside it they are left out."""
        looks = [ruling.look for ruling in self.rulings if ruling.finding.status == "alert"]
        miscalibrated = any(look.harm.aspect in ("level", "slope") for look in looks)
        return [
            own for own in looks if not (miscalibrated and own.harm.aspect == "flags" and own.harm.expected is not None)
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


def whole_pools(past: Past, pooled: Sequence[Pooled], onset: date | None, *, suspect: bool) -> list[Pool]:
    """The rows to test, shortest first: the latest with enough events, and those since the onset with ample.

    After a change has been found, all the months since count too. Where months differ, one says little.
    """
    pools = [past.pool(latest(pooled, support=ENOUGH_EVENTS)), past.pool(latest(pooled, support=AMPLE_EVENTS), onset)]
    if suspect and onset:
        since = max(onset, min(pooled[-1].span.end + DAY - LONGEST_POOL, pooled[-1].span.start))
        months = past.pool(latest(pooled, since=since), since)
        pools.append(Pool(months.span, months.rows.sample(max(_ROWS_OF_MONTHS, len(pools[1].rows)))))
    distinct = {pool.span: pool for pool in reversed(pools) if pool.rows.patients.count >= MIN_PATIENTS}
    return [pools[0], *(pool for span, pool in reversed(distinct.items()) if span != pools[0].span)]


def assess_whole(
    tester: Tester,
    pools: Sequence[Pool],
    window: Pool,
    of_inputs: Sequence[Look],
    standing: Sequence[str],
    levels: tuple[float, float],
) -> Assessment:
    """Test the pools and the latest window. `levels` are for an alert and for a watch."""
    plan = tester.plan
    baseline, limits, looks = plan.baseline, plan.version.checks.limits, dict[str, list[Look]]()
    # Pooled with earlier windows, a collapse in this one could pass.
    alone = pools[0].span != window.span and baseline.support(window.rows) >= MIN_PATIENTS
    for pool in [*pools, *([window] if alone else [])]:
        metrics = baseline.metrics(pool.rows) if limits else {}
        broken = filter(None, (limit_harm(name, metrics[name], limit.min, limit.max) for name, limit in limits.items()))
        for look in [*tester.looks(baseline, pool.rows, pool.span), *(Look(harm, pool.span) for harm in broken)]:
            looks.setdefault(look.harm.subject, []).append(look)
    looks |= {look.harm.subject: [look] for look in of_inputs}
    rulings = rule(
        "performance",
        looks,
        levels,
        window.span,
        {own: [own] for own in standing},
    )
    expected = dict.fromkeys([*plan.reference.harm_metrics, *limits])
    untested = [name for name in expected if name not in looks]
    findings = [ruling.finding for ruling in rulings]
    alerts = [finding.subject for finding in findings if finding.status == "alert"]
    findings += [
        Finding("performance", name, "not_evaluable", "It cannot be estimated from these rows.") for name in untested
    ]
    return Assessment(findings, rulings, sorted([*alerts, *(name for name in untested if name in standing)]))
