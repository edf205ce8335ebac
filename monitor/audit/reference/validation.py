"""Local validation: how a model did on this hospital's reference, and what monitoring will be able to see."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from detectors.core.finding import Finding, Status, Subject
from detectors.core.segment import EVERYBODY, Segment
from monitor.audit.reference.plan import Plan
from monitor.audit.reference.power import labels_to_keep
from monitor.config.checks import Limit
from monitor.core.record import Detectable, LocalValidation, Metrics
from monitor.core.words import interval, metric_name, sentence_case

# From a shorter reference, the rows of a month are not known, and some round numbers of rows are shown.
_A_MONTH, _SOME_ROWS = 28, (500, 2000, 10_000)
_MONTHS = 1, 3, 12
# The standard errors beyond its limit at which a change alerts four times in five (`benchmarks/detectable.py`).
_FOR_THE_LEVEL, _FOR_A_METRIC = 2.8, 4.5
_DAYS_A_MONTH = 365.25 / 12


def _against_limit(name: str, metrics: Metrics, limit: Limit, segment: Segment) -> Finding:
    kind: Literal["performance", "subgroup"] = "performance" if segment == EVERYBODY else "subgroup"
    metric, about = metrics.get(name), Subject(kind, name, segment=segment)
    words = sentence_case(metric_name(name)) + (f" for {segment}" if segment.levels else "")
    if metric is None or metric.low is None or metric.high is None:
        return Finding.of(about, "not_evaluable", f"{words} cannot be estimated.")
    low, high = -math.inf if limit.min is None else limit.min, math.inf if limit.max is None else limit.max
    status: Status = "ok" if low <= metric.low and metric.high <= high else "not_evaluable"
    if metric.high < low or metric.low > high:
        status = "alert"
    demands = [
        f"{side} {bound:g}" for side, bound in (("at least", limit.min), ("at most", limit.max)) if bound is not None
    ]
    result = {"ok": "meets", "alert": "breaks"}.get(status, "is not yet shown to meet")
    message = f"{words} is {interval(metric)}, which {result} its limit of {' and '.join(demands)}."
    return Finding.of(about, status, message, effect=metric.value)


def against_limits(metrics: Metrics, limits: Mapping[str, Limit], segment: Segment = EVERYBODY) -> list[Finding]:
    """A limit is met only when the whole 95% interval meets it, and broken only when none of it does."""
    return [_against_limit(name, metrics, limit, segment) for name, limit in limits.items()]


def against_group_limits(plan: Plan) -> list[Finding]:
    results, limits = plan.reference.results, plan.version.checks.group_limits
    groups = [
        group for group in (results.subgroups if results else ()) if group.column in plan.version.inputs.subgroups
    ]
    return [finding for group in groups for finding in against_limits(group.metrics, limits, group.segment)]


def detectable(plan: Plan, rows: float, months: int | None) -> Detectable:
    """The change that stands far enough out of the sampling error of both periods, and of the months' own variation."""
    reference, limits = plan.reference, plan.version.checks.harm
    start = reference.detectors.get("")
    between_months = float(start.model.spread[0]) ** 2 / (months or 1) if start else 0.0

    def change(name: str, least: float, errors: float, variance: float = 0.0) -> float | None:
        metric = reference.record.metrics.get(name)
        if not metric or metric.low is None or metric.high is None or (name, None) not in reference.tested:
            return None
        sampling = ((metric.high - metric.low) / (2 * 1.96)) ** 2 * (1 + reference.record.labelled / rows)
        return least + errors * math.sqrt(sampling + variance)

    level = change("calibration_intercept", math.log(limits.odds_factor), _FOR_THE_LEVEL, between_months)
    flags_only = ("specificity", None) in reference.tested
    return Detectable(
        rows=int(float(f"{rows:.2g}")),
        months=months,
        odds_factor=level and round(float(np.exp(min(level, 5))), 2),
        auroc_drop=(drop := change("auroc", limits.auroc_drop, _FOR_A_METRIC)) and round(drop, 2),
        recall_drop=(drop := change("recall", limits.recall_drop, _FOR_A_METRIC) if flags_only else None)
        and round(drop, 2),
    )


def _sizes(plan: Plan) -> Sequence[tuple[float, int | None]]:
    record = plan.reference.record
    if record.period.days < _A_MONTH or plan.version.outcome.reviews:
        return [(rows, None) for rows in _SOME_ROWS]
    return [(record.labelled / record.period.days * _DAYS_A_MONTH * months, months) for months in _MONTHS]


def local_validation(plan: Plan) -> LocalValidation:
    """The reference's stored results, with what follows from today's settings."""
    reference, checks = plan.reference, plan.version.checks
    results, traits = reference.results, plan.baseline.traits
    limits = [*against_limits(reference.record.metrics, checks.limits), *against_group_limits(plan)]
    changes = [detectable(plan, rows, months) for rows, months in _sizes(plan)]
    caveats = reference.caveats
    return LocalValidation(
        version=plan.version.number,
        task=plan.version.outcome.task,
        reference=reference.record,
        threshold=traits.threshold,
        key_metrics=list(traits.key_metrics),
        site=plan.version.inputs.site,
        cohort={column: [str(level) for level in levels] for column, levels in plan.version.source.where.items()},
        treatment=reference.treatment,
        results=results,
        limits=limits,
        season=caveats.season,
        warnings=list(filter(None, [caveats.invalid, caveats.warning, reference.gap and reference.gap.message])),
        detectable=[each for each in changes if each.odds_factor or each.auroc_drop or each.recall_drop],
        labels_to_keep=labels_to_keep(plan),
    )
