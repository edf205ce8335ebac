"""The charts: metrics over time, calibration, thresholds, the decision curve and paired distributions."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from detectors.core.finding import Finding
from monitor.core.periods import Span, window_name
from monitor.core.record import Audit, Metric
from monitor.core.words import METRICS, interval, metric_name, sentence_case
from monitor.report.plot import Axis, Plot

_MAX_TICKS = 5
_MAX_TIMELINES = 4
_MAX_GROUP_TIMELINES = 8
# The check that judges a metric, where the two have different names.
_JUDGED_AS = {"oe_ratio": "calibration_intercept"}


def _middle(span: Span) -> float:
    return span.start.toordinal() + span.days / 2


def _over_time(
    audits: Sequence[Audit],
    title: str,
    meaning: str,
    metrics: Sequence[Metric | None],
    alerted: Callable[[Finding], bool],
    others: Sequence[float | None] = (),
) -> Plot | None:
    """`others` are further values that the axis must hold."""
    days = [_middle(audit.window) for audit in audits]
    bounds = [
        (day, m.low, m.high) if m and m.low is not None and m.high is not None else None
        for day, m in zip(days, metrics, strict=True)
    ]
    if not any(bounds):
        return None
    values = [m.value for m in metrics if m and m.value is not None]
    # One tiny window's interval must not flatten the rest.
    widths = sorted(high - low for _, low, high in filter(None, bounds))
    room = 1.5 * widths[len(widths) // 2]
    ends = [min(max(end, min(values) - room), max(values) + room) for b in filter(None, bounds) for end in b[1:]]
    every = -(-len(audits) // _MAX_TICKS)
    ticks = [(day, window_name(audit.window)[:10]) for day, audit in zip(days, audits, strict=True)][::every]
    time = Axis(audits[0].window.start.toordinal(), audits[-1].window.end.toordinal() + 1, ticks)
    plot = Plot(title, meaning, time, Axis.spanning([*ends, *(value for value in others if value is not None)]))
    plot.band(bounds)
    points = [(day, m.value) if m and m.value is not None else None for day, m in zip(days, metrics, strict=True)]
    plot.line(points, "measured", "Measured, with 95% interval")
    for audit, metric, point in zip(audits, metrics, points, strict=True):
        if point:
            hint = f"{window_name(audit.window)}: {interval(metric)}"
            plot.dot(*point, hint, alert=any(map(alerted, audit.alerts)))
    for before, after in pairwise(audits):
        if after.version != before.version:
            plot.moment((after.since or after.window.start).toordinal(), f"version {after.version}", "version", row=1)
    for harmful, run in groupby(audits, lambda audit: audit.onset and any(f.kind == "concept" for f in audit.alerts)):
        if harmful and (onset := next(run).onset):
            plot.moment(onset.toordinal(), "change began", "onset")
    return plot


def _timeline(audits: Sequence[Audit], name: str) -> Plot | None:
    references = [(audit.reference.metrics.get(name) or Metric(value=None)).value for audit in audits]
    expected = [audit.expected.get(name) for audit in audits]
    plot = _over_time(
        audits,
        sentence_case(metric_name(name)),
        METRICS[name][1],
        [audit.metrics.get(name) for audit in audits],
        lambda f: f.kind == "performance" and f.subject == _JUDGED_AS.get(name, name),
        [*references, *expected],
    )
    if plot:
        steps = [
            None if value is None else (day, value)
            for audit, value in zip(audits, references, strict=True)
            for day in (audit.window.start.toordinal(), audit.window.end.toordinal() + 1)
        ]
        plot.line(steps, "reference", "Reference")
        points = [None if v is None else (_middle(a.window), v) for a, v in zip(audits, expected, strict=True)]
        plot.line(points, "expected", "Expected from the scores alone")
    return plot


def timelines(audits: Sequence[Audit]) -> list[Plot]:
    filled = [audit for audit in audits if audit.rows] or audits
    return list(filter(None, (_timeline(filled, name) for name in audits[-1].key_metrics)))[:_MAX_TIMELINES]


def subgroup_timelines(audits: Sequence[Audit]) -> list[Plot]:
    """Of the metric on which groups were harmed most often, or else the main one. Harmed groups come first."""
    audits = [audit for audit in audits if audit.rows] or audits
    alerts = [finding for audit in audits for finding in audit.alerts if finding.kind == "subgroup"]
    often = Counter(finding.details["metric"] for finding in alerts)
    name = max(audits[-1].key_metrics, key=lambda key: often[_JUDGED_AS.get(key, key)])
    by_window = [{f"{g.column}={g.level}": g for g in audit.subgroups} for audit in audits]
    sizes = {subject: group.labelled for groups in by_window for subject, group in groups.items()}
    harmed = {finding.subject for finding in alerts}

    def timeline(subject: str) -> Plot | None:
        metrics = [groups[subject].metrics.get(name) if subject in groups else None for groups in by_window]
        title = f"{sentence_case(metric_name(name))} for {subject.replace('=', ': ', 1)}"
        return _over_time(audits, title, "", metrics, lambda f: (f.kind, f.subject) == ("subgroup", subject))

    chosen = sorted(sizes, key=lambda subject: (subject not in harmed, -sizes[subject]))[:_MAX_GROUP_TIMELINES]
    return list(filter(None, map(timeline, sorted(chosen))))


def _calibration(audit: Audit) -> Plot:
    points, risks = audit.curves.calibration, "bias" not in audit.metrics
    values = [0.0] * risks + [point[key] for point in points for key in ("predicted", "low", "high")]
    plot = Plot(
        "Calibration" + (f" for {audit.curves.of}" if audit.curves.of else ""),
        "Each dot is a group of patients. Above the dashed line the model predicts too little; below it, too much.",
        Axis.spanning(values, "Predicted", percent=risks),
        Axis.spanning(values, "Observed", percent=risks),
    )
    plot.line([(plot.x.low, plot.y.low), (plot.x.high, plot.y.high)], "reference", "Perfect")
    plot.line([(point["predicted"], point["observed"]) for point in points], "measured", "Measured, with 95% interval")
    for point in points:
        plot.band([(point["predicted"], point["low"], point["high"])])
        plot.dot(
            point["predicted"], point["observed"], "Predicted {predicted:g}, observed {observed:g}".format(**point)
        )
    return plot


def _by_threshold(audit: Audit, title: str, meaning: str, y: Axis, lines: dict[str, tuple[str, str]]) -> Plot:
    points = audit.curves.thresholds
    x = Axis.spanning([*(point["threshold"] for point in points), audit.threshold or 0.0], "Threshold")
    plot = Plot(title, meaning, x, y)
    for key, (style, name) in lines.items():
        plot.line([(point["threshold"], point[key]) for point in points if key in point], style, name)
    plot.moment(audit.threshold or 0.0, "in use", "version")
    return plot


def curves(audit: Audit) -> list[Plot]:
    plots, points = [_calibration(audit)] if audit.curves.calibration else [], audit.curves.thresholds
    if len(points) > 1:
        meaning = (
            "A higher threshold flags fewer patients: it finds fewer of the events (recall), spares more of those "
            "without one (specificity), and more of its flags are true (precision)."
        )
        styles = {"recall": "measured", "specificity": "reference", "precision": "expected"}
        lines = {key: (style, sentence_case(key)) for key, style in styles.items()}
        plots.append(_by_threshold(audit, "Threshold trade-offs", meaning, Axis.spanning([0, 1], percent=True), lines))
    if len(benefits := [point for point in points if "net_benefit" in point]) > 1:
        meaning = (
            "Net benefit is true alerts per patient, less false ones weighted by the threshold. The model is worth "
            "using where its line is above both zero (flag nobody) and the dashed line."
        )
        values = [0.0, *(point["net_benefit"] for point in benefits), max(benefits[0]["treat_all"], 0.0)]
        lines = {"net_benefit": ("measured", "The model"), "treat_all": ("reference", "Flag everyone")}
        plots.append(_by_threshold(audit, "Decision curve", meaning, Axis.spanning(values, "Net benefit"), lines))
    return plots


@dataclass(frozen=True)
class Pair:
    """One band's or level's share of patients in the reference and in the window. None is withheld."""

    name: str
    before: float | None
    after: float | None


def paired_shares(finding: Finding) -> list[Pair]:
    details = finding.details
    if table := details.get("histogram"):
        edges = [f"{edge:g}" for edge in table["edges"]]
        inner = [f"{low} to {high}" for low, high in pairwise(edges)]
        names = [f"under {edges[0]}", *inner, f"{edges[-1]} or more"] if edges else ["all"]
        names = [f"length {name}" for name in names] if finding.kind == "text" else names
    elif table := details.get("shares"):
        names = table["levels"]
    elif "window_share" in details:
        return [Pair("share", details["reference_share"], details["window_share"])]
    else:
        return []
    pairs = map(Pair, names, table["reference"], table["window"])
    return [pair for pair in pairs if pair.before != 0 or pair.after != 0]
