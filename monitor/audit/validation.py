"""A silent trial: before any window is audited, the reference is held against the model's limits."""

from collections.abc import Mapping

from detectors.core.finding import Finding, Status
from monitor.config.checks import Limit
from monitor.core.record import Metrics
from monitor.core.words import interval, metric_name, sentence_case


def _finding(name: str, metrics: Metrics, limit: Limit) -> Finding:
    own, words = metrics.get(name), sentence_case(metric_name(name))
    if own is None or own.low is None or own.high is None:
        return Finding("performance", name, "not_evaluable", f"{words} cannot be estimated.")
    low, high = -float("inf") if limit.min is None else limit.min, float("inf") if limit.max is None else limit.max
    status: Status = "ok" if low <= own.low and own.high <= high else "not_evaluable"
    if own.high < low or own.low > high:
        status = "alert"
    demands = [
        f"{side} {bound:g}" for side, bound in (("at least", limit.min), ("at most", limit.max)) if bound is not None
    ]
    return Finding(
        "performance",
        name,
        status,
        f"{words} is {interval(own)}, and must be {' and '.join(demands)}.",
        effect=own.value,
    )


def validate(metrics: Metrics, limits: Mapping[str, Limit]) -> list[Finding]:
    """A limit is met only when the whole 95% interval meets it, and broken only when none of it does."""
    return [_finding(name, metrics, limit) for name, limit in limits.items()]
