"""The charts: metrics over time, calibration, thresholds, the decision curve and paired distributions."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby, pairwise
from statistics import median

from detectors.core.finding import SEVERITY, Finding
from detectors.core.segment import Segment
from monitor.core.periods import Span, window_name
from monitor.core.record import Audit, Curves, Metric, Metrics
from monitor.core.words import METRICS, interval, metric_name, sentence_case
from monitor.report.plot import Axis, Plot, Point

_MAX_TICKS = 5
_MAX_TIMELINES = 4
_MAX_GROUP_TIMELINES = 120
# The check that judges a metric, where the two have different names.
_JUDGED_AS = {"oe_ratio": "calibration_intercept"}
_SHOWN_AS = {"calibration_intercept": "oe_ratio", "discrimination": "auroc"}


def _middle(span: Span) -> float:
    return span.start.toordinal() + span.days / 2


def _ends(metrics: Sequence[Metric | None]) -> list[float]:
    """The values that an axis must hold. One tiny window's interval must not flatten the rest."""
    known = [
        (m.value, m.low, m.high)
        for m in metrics
        if m and m.value is not None and m.low is not None and m.high is not None
    ]
    if not known:
        return []
    values, room = [point[0] for point in known], 1.5 * sorted(high - low for _, low, high in known)[len(known) // 2]
    return [min(max(end, min(values) - room), max(values) + room) for point in known for end in point[1:]]


def _with_alerts_alone(audits: Sequence[Audit]) -> list[Audit]:
    """Spares each of many charts a search of every finding."""
    return [audit.model_copy(update={"findings": audit.alerts}) for audit in audits]


def _over_time(
    audits: Sequence[Audit],
    title: str,
    meaning: str,
    metrics: Sequence[Metric | None],
    alerted: Callable[[Finding], bool],
    others: Sequence[float | None] = (),
    onsets: Sequence[date] | None = None,
) -> Plot | None:
    """`others` are further values that the axis must hold. Without `onsets`, the whole model's are marked."""
    days = [_middle(audit.window) for audit in audits]
    bounds = [
        (day, m.low, m.high) if m and m.low is not None and m.high is not None else None
        for day, m in zip(days, metrics, strict=True)
    ]
    if not any(bounds):
        return None
    every = -(-len(audits) // _MAX_TICKS)
    ticks = [(day, window_name(audit.window)[:10]) for day, audit in zip(days, audits, strict=True)][::every]
    time = Axis(audits[0].window.start.toordinal(), audits[-1].window.end.toordinal() + 1, ticks)
    plot = Plot(
        title, meaning, time, Axis.spanning([*_ends(metrics), *(value for value in others if value is not None)])
    )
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
    measured = [audit for audit, point in zip(audits, points, strict=True) if point]
    runs = groupby(measured, lambda audit: any(f.kind == "concept" for f in audit.alerts))
    began = filter(None, (next(run).onset for degraded, run in runs if degraded))
    for onset in began if onsets is None else onsets:
        plot.moment(onset.toordinal(), "change began" if onsets is None else "degraded from", "onset")
    return plot


def _references(audits: Sequence[Audit], name: str) -> list[float | None]:
    return [(audit.reference.metrics.get(name) or Metric(value=None)).value for audit in audits]


def _reference_line(plot: Plot, audits: Sequence[Audit], values: Sequence[float | None], name: str) -> None:
    steps = [
        None if value is None else (day, value)
        for audit, value in zip(audits, values, strict=True)
        for day in (audit.window.start.toordinal(), audit.window.end.toordinal() + 1)
    ]
    plot.line(steps, "reference", name)


def _timeline(audits: Sequence[Audit], name: str) -> Plot | None:
    references = _references(audits, name)
    expected = [audit.expected.get(name) for audit in audits]
    plot = _over_time(
        audits,
        sentence_case(metric_name(name)),
        METRICS[name][1],
        [audit.metrics.get(name) for audit in audits],
        lambda f: f.kind == "performance" and (f.measure, f.outcome) == (_JUDGED_AS.get(name, name), None),
        [*references, *expected],
    )
    if plot:
        _reference_line(plot, audits, references, "Reference")
        points = [None if v is None else (_middle(a.window), v) for a, v in zip(audits, expected, strict=True)]
        plot.line(points, "expected", "Expected from the scores alone")
    return plot


def degraded_outcomes(audits: Sequence[Audit]) -> dict[str, str]:
    """The classes or labels that have been in alert, the latest first, each with the measure to show it by."""
    subjects = [(f.measure, f.outcome) for audit in reversed(audits) for f in audit.alerts if f.kind == "performance"]
    found: dict[str, str] = {}
    for metric, outcome in subjects:
        if outcome and outcome in audits[-1].by_outcome:
            found.setdefault(outcome, _shown_as(metric, audits[-1].by_outcome[outcome], "auroc"))
    return found


def _shown_as(judged: str, metrics: Collection[str], otherwise: str) -> str:
    """The metric that shows what a check judged."""
    return next((name for name in (_SHOWN_AS.get(judged), judged) if name and name in metrics), otherwise)


def _worst_measure(findings: Iterable[Finding], metrics: Collection[str], otherwise: str) -> str:
    """The metric that shows the worst of some groups' findings."""
    adverse = [finding for finding in findings if finding.kind == "subgroup" and finding.status in ("alert", "watch")]
    worst = min(adverse, key=lambda f: (-SEVERITY[f.status], 1.0 if f.p is None else f.p), default=None)
    return _shown_as(worst.measure, metrics, otherwise) if worst else otherwise


def timelines(audits: Sequence[Audit]) -> list[Plot]:
    """The degraded classes or labels first, if there are several outcomes; then the key metrics."""
    audits = _with_alerts_alone(audits)

    def of_outcome(outcome: str, name: str) -> Plot | None:
        metrics = [audit.by_outcome.get(outcome, {}).get(name) for audit in audits]
        title = sentence_case(metric_name(name, outcome))
        return _over_time(
            audits, title, METRICS[name][1], metrics, lambda f: f.kind == "performance" and f.outcome == outcome
        )

    degraded = [of_outcome(*outcome) for outcome in list(degraded_outcomes(audits).items())[:_MAX_TIMELINES]]
    whole = list(filter(None, (_timeline(audits, name) for name in audits[-1].key_metrics)))[:_MAX_TIMELINES]
    return [*filter(None, degraded), *whole]


def subgroup_timelines(audits: Sequence[Audit]) -> list[Plot]:
    """Every group, the worst first: by the measure that alerted in it, or else by the one that is worst in any.

    Charts of one measure share their axes.
    """
    by_window = [{group.segment: group for group in audit.subgroups} for audit in audits]
    groups = {subject: group for of_window in by_window for subject, group in of_window.items()}
    latest = {f.segment: f for f in audits[-1].findings if f.kind == "subgroup"}
    audits = _with_alerts_alone(audits)
    alerts = {f.segment: f for audit in audits for f in audit.alerts if f.kind == "subgroup"}
    main = _worst_measure([*alerts.values(), *latest.values()], audits[-1].metrics, audits[-1].key_metrics[0])
    names = {
        subject: _shown_as(alerts[subject].measure, group.metrics, main) if subject in alerts else main
        for subject, group in groups.items()
    }
    series = {
        subject: [of_window[subject].metrics.get(name) if subject in of_window else None for of_window in by_window]
        for subject, name in names.items()
    }
    ranges: dict[str, list[float | None]] = {}
    for subject, name in names.items():
        ranges.setdefault(name, _references(audits, name)).extend(_ends(series[subject]))

    def timeline(subject: Segment) -> Plot | None:
        def alerted(finding: Finding) -> bool:
            return (finding.kind, finding.segment) == ("subgroup", subject)

        title = f"{sentence_case(metric_name(names[subject]))} for {subject.column}: {groups[subject].level}"
        first = next((f.details.get("since") for audit in audits for f in audit.alerts if alerted(f)), None)
        onsets = [date.fromisoformat(first)] if first else []
        plot = _over_time(audits, title, "", series[subject], alerted, ranges[names[subject]], onsets)
        if plot:
            _reference_line(plot, audits, _references(audits, names[subject]), "Reference, all patients")
        return plot

    def worst_first(subject: Segment) -> tuple[object, ...]:
        now = latest.get(subject)
        status, p = (now.status, now.p) if now else ("not_evaluable", None)
        return (
            status != "alert",
            subject not in alerts,
            status != "watch",
            1.0 if p is None else p,
            groups[subject].labelled,
        )

    return list(filter(None, map(timeline, sorted(groups, key=worst_first)[:_MAX_GROUP_TIMELINES])))


def _calibration(metrics: Metrics, points: Sequence[dict[str, float]], of: str | None) -> Plot:
    risks = "bias" not in metrics
    values = [0.0] * risks + [point[key] for point in points for key in ("predicted", "low", "high")]
    plot = Plot(
        "Calibration" + (f" for {of}" if of else ""),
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


def _above(floor: float, line: Sequence[Point]) -> list[Point]:
    """A line up to where it leaves the chart. Beyond that it would seem to lie on the axis."""
    for index, ((x0, y0), (x1, y1)) in enumerate(pairwise(line), 1):
        if y1 < floor <= y0:
            return [*line[:index], (x0 + (x1 - x0) * (y0 - floor) / (y0 - y1), floor)]
    return [point for point in line if point[1] >= floor]


def _by_threshold(
    points: Sequence[dict[str, float]],
    in_use: float,
    title: str,
    meaning: str,
    y: Axis,
    lines: dict[str, tuple[str, str]],
) -> Plot:
    x = Axis.spanning([*(point["threshold"] for point in points), in_use], "Threshold")
    plot = Plot(title, meaning, x, y)
    for key, (style, name) in lines.items():
        plot.line(_above(y.low, [(point["threshold"], point[key]) for point in points if key in point]), style, name)
    plot.moment(in_use, "in use", "version")
    return plot


def curves(found: Curves, threshold: float | None, metrics: Metrics, degraded: Collection[str] = ()) -> list[Plot]:
    """Of a window or of the reference. The `degraded` classes or labels get a calibration curve each."""
    points, in_use = found.thresholds, threshold or 0.0
    shown = [*(item for item in found.by_outcome.items() if item[0] in degraded), (found.of, found.calibration)]
    plots = [_calibration(metrics, curve, name) for name, curve in shown if curve]
    if len(points) > 1:
        meaning = (
            "A higher threshold flags fewer patients: it finds fewer of the events (recall), spares more of those "
            "without one (specificity), and more of its flags are true (precision)."
        )
        styles = {"recall": "measured", "specificity": "reference", "precision": "expected"}
        lines = {key: (style, sentence_case(key)) for key, style in styles.items()}
        plots.append(
            _by_threshold(points, in_use, "Threshold trade-offs", meaning, Axis.spanning([0, 1], percent=True), lines)
        )
    if len(benefits := [point for point in points if "net_benefit" in point]) > 1:
        meaning = (
            "Net benefit is true alerts per patient, less false ones weighted by the threshold. The model is worth "
            "using where its line is above both zero (flag nobody) and the dashed line."
        )
        values = [0.0, *(point["net_benefit"] for point in benefits), max(benefits[0]["treat_all"], 0.0)]
        values.append(-0.1 * max(values))  # So that flagging everyone is seen to cross zero.
        lines = {"net_benefit": ("measured", "The model"), "treat_all": ("reference", "Flag everyone")}
        plots.append(
            _by_threshold(points, in_use, "Decision curve", meaning, Axis.spanning(values, "Net benefit"), lines)
        )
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


# Sites or groups side by side: a funnel plot (Spiegelhalter 2005).


_LIMITS = ((1.96, "expected", "95% limits"), (3.09, "reference", "99.8% limits"))
_STEPS, _LONGEST_NAME = 40, 14


def _short_names(names: Sequence[str]) -> list[str]:
    """The names, cut in the middle as far as leaves them distinct."""
    for half in range(_LONGEST_NAME // 2, max(map(len, names))):
        cut = [name if len(name) <= 2 * half + 1 else f"{name[:half]}…{name[-half:]}" for name in names]
        if len(set(cut)) == len(set(names)):
            return cut
    return list(names)


def funnel(audit: Audit, column: str | None) -> Plot | None:
    """Each group's figure against its size, between the limits that chance allows around the reference's figure."""
    findings = [finding for finding in audit.findings if finding.segment.column == column]
    name = _worst_measure(findings, audit.metrics, "oe_ratio" if "oe_ratio" in audit.metrics else audit.key_metrics[0])
    sites = [
        (group, estimate.value, (estimate.high - estimate.low) / 3.92)
        for group in audit.subgroups
        if group.column == column and (estimate := group.metrics.get(name))
        if estimate.value is not None and estimate.low is not None and estimate.high is not None
    ]
    (reference,) = _references([audit], name)
    centre = audit.metrics[name].value if reference is None else reference
    if len(sites) < 2 or centre is None:
        return None
    spread = median(error * group.labelled**0.5 for group, _, error in sites)
    sizes = [group.labelled for group, _, _ in sites]
    widest = _LIMITS[-1][0] * spread / min(sizes) ** 0.5
    plot = Plot(
        f"{sentence_case(metric_name(name))} by {column}",
        "Small groups scatter more. One outside the limits differs from the solid line by more than chance.",
        Axis.spanning([0, 1.1 * max(sizes)], "Rows"),
        Axis.spanning([centre - widest, centre + widest, *(value for _, value, _ in sites)]),
    )
    grid = [min(sizes) + (plot.x.high - min(sizes)) * (step / _STEPS) ** 2 for step in range(_STEPS + 1)]
    plot.line([(0, centre), (plot.x.high, centre)], "measured", "All together" if reference is None else "Reference")
    for z, style, words in _LIMITS:
        for side in (-z, z):
            plot.line([(size, centre + side * spread / size**0.5) for size in grid], style, words)
    alerted = {finding.segment for finding in audit.alerts if finding.kind == "subgroup"}
    for (group, value, _), label in zip(sites, _short_names([group.level for group, _, _ in sites]), strict=True):
        plot.dot(
            group.labelled, value, f"{group.level}: {interval(group.metrics[name])}", alert=group.segment in alerted
        )
        plot.name(group.labelled, value, label)
    return plot
