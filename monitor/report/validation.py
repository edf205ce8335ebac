"""A local validation in a committee's words."""

from detectors.core.finding import Finding
from detectors.core.shares import percent
from monitor.core.fairness import gap_notes, gaps
from monitor.core.record import LocalValidation
from monitor.core.words import day_name, interval, metric_name, per_stay

_MAX_LIMITS = 3


def gaps_of(validation: LocalValidation) -> list[Finding]:
    return gaps(validation.results.subgroups) if validation.results else []


def _at_the_threshold(validation: LocalValidation) -> list[str]:
    metrics = validation.reference.metrics
    flagged, found, true = (metrics[n].value if n in metrics else None for n in ("flag_rate", "recall", "precision"))
    if flagged is None or found is None or true is None:
        return []
    points = validation.results.thresholds if validation.results else []
    point = next((point for point in points if point.in_use), None)
    at = f"At its threshold of {point.threshold:g} it" if point else "It"
    said = f"{at} flags {percent(flagged)} of rows, which hold {percent(found)} of the events;"
    said += f" {percent(true)} of its flags are true."
    benefit = point.metrics["net_benefit"] if point else None
    if benefit and benefit.high is not None and benefit.high < 0:
        said += " By that threshold it is worse than flagging nobody."
    return [said]


def summary(validation: LocalValidation) -> list[str]:
    """The sentences under its headline."""
    reference, main = validation.reference, validation.shown_metrics[0]
    period, ratio = reference.period, reference.metrics.get("oe_ratio")
    days = (
        f"of {day_name(period.end)}" if period.days == 1 else f"from {day_name(period.start)} to {day_name(period.end)}"
    )
    said = [f"In {reference.labelled:,} rows {days}"]
    known = reference.metrics[main].value is not None
    said[0] += (
        f", {metric_name(main)} is {interval(reference.metrics[main])}." if known else ", its performance is not known."
    )
    if ratio and ratio.value is not None:
        said[0] += f" There were {ratio.value:.2f} times as many events as it predicted."
    unmet = sorted((limit for limit in validation.limits if limit.status != "ok"), key=lambda f: f.status != "alert")
    return [
        *said,
        *_at_the_threshold(validation),
        *per_stay(reference.metrics),
        *(limit.message for limit in unmet[:_MAX_LIMITS]),
        *validation.warnings,
        *gap_notes(gaps_of(validation)),
    ]
