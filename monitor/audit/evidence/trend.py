"""Slow decay of the main metric. The raw metric also follows the case mix, so a trend is only a `watch`."""

from dataclasses import asdict

from detectors.core.finding import Finding
from detectors.performance.trend import MIN_WINDOWS, trend
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.core.periods import Span
from monitor.core.record import LOWER_IS_BETTER, Metric, Trend
from monitor.core.words import metric_name, p_value, sentence_case

SUBJECT = "trend"
_MAX_WINDOWS = 60
_WATCH_P = 0.01


def with_metric(checkpoint: Checkpoint, span: Span, metric: Metric) -> Checkpoint:
    """The checkpoint with one more window in its metric history, if that window has a value."""
    if metric.value is None or metric.low is None or metric.high is None:
        return checkpoint
    year = (span.start.toordinal() + span.days / 2) / 365.25
    standard_error = max(metric.high - metric.low, 1e-9) / (2 * 1.96)
    history = [*checkpoint.metric_history, (year, metric.value, standard_error)]
    return checkpoint.model_copy(update={"metric_history": history[-_MAX_WINDOWS:]})


def follow_trend(checkpoint: Checkpoint, name: str, *, has_value: bool) -> tuple[Trend | None, Finding]:
    """The trend of the metric history. `has_value` says whether the latest window is in it."""
    if not has_value:
        return None, Finding("performance", SUBJECT, "not_evaluable", f"This window has no {metric_name(name)} to add.")
    if len(checkpoint.metric_history) < MIN_WINDOWS:
        return None, Finding("performance", SUBJECT, "not_evaluable", f"A trend needs {MIN_WINDOWS} windows.")
    times, values, errors = zip(*checkpoint.metric_history, strict=True)
    slope = trend(times, values, errors)
    figures = asdict(slope)
    result = Trend(metric=name, slope=figures.pop("value"), windows=len(times), **figures)
    worsening = (slope.value > 0) == (name in LOWER_IS_BETTER) and slope.p <= _WATCH_P
    message = (
        f"{sentence_case(metric_name(name))} changes by {slope.value:+.3f} a year ({slope.low:+.3f} to "
        f"{slope.high:+.3f}) over {len(times)} windows; p {p_value(slope.p)}."
    )
    return result, Finding("performance", SUBJECT, "watch" if worsening else "ok", message, slope.p, slope.value)
