"""Slow decay of the main metric. The raw metric also follows the case mix, so a trend is a `watch` and never a page."""

from dataclasses import asdict

from detectors.core.finding import Finding
from detectors.performance.trend import MIN_WINDOWS, trend
from monitor.audit.checkpoint import Checkpoint
from monitor.audit.summary import WindowSummary
from monitor.core.record import Trend
from monitor.core.words import metric_name, p_value, sentence_case
from monitor.tasks import Task

SUBJECT = "trend"
_MAX_WINDOWS = 60
_WATCH_P = 0.01


def follow_trend(checkpoint: Checkpoint, task: Task, window: WindowSummary | None) -> tuple[Trend | None, Finding]:
    """`window` is None if its labels cannot be trusted."""
    name = task.key_metrics[0]
    metric = window.metrics[name] if window else None
    if not window or not metric or metric.value is None or metric.low is None or metric.high is None:
        return None, Finding("performance", SUBJECT, "not_evaluable", f"This window has no {metric_name(name)} to add.")
    year = (window.span.start.toordinal() + window.span.days / 2) / 365.25
    error = max(metric.high - metric.low, 1e-9) / (2 * 1.96)
    checkpoint.course = [*checkpoint.course, (year, metric.value, error)][-_MAX_WINDOWS:]
    if len(checkpoint.course) < MIN_WINDOWS:
        return None, Finding("performance", SUBJECT, "not_evaluable", f"A trend needs {MIN_WINDOWS} windows.")
    times, values, errors = zip(*checkpoint.course, strict=True)
    slope = trend(times, values, errors)
    figures = asdict(slope)
    result = Trend(metric=name, slope=figures.pop("value"), windows=len(times), **figures)
    worsening = (slope.value > 0) == task.lower_is_better and slope.p <= _WATCH_P
    message = (
        f"{sentence_case(metric_name(name))} changes by {slope.value:+.3f} a year ({slope.low:+.3f} to "
        f"{slope.high:+.3f}) over {len(times)} windows; p {p_value(slope.p)}."
    )
    return result, Finding("performance", SUBJECT, "watch" if worsening else "ok", message, slope.p, slope.value)
