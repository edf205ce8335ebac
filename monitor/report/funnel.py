"""Sites or groups side by side: a funnel plot (Spiegelhalter 2005)."""

from statistics import median

from monitor.core.record import Audit
from monitor.core.words import interval, metric_name, sentence_case
from monitor.report.plot import Axis, Plot

_LIMITS = ((1.96, "expected", "95% limits"), (3.09, "reference", "99.8% limits"))
_STEPS, _LONGEST_NAME = 40, 14


def funnel(audit: Audit, column: str | None) -> Plot | None:
    """Each group's figure against its size, between the limits that chance allows around the figure of all."""
    name = "oe_ratio" if "oe_ratio" in audit.metrics else audit.key_metrics[0]
    sites = [
        (group, own.value, (own.high - own.low) / 3.92)
        for group in audit.subgroups
        if group.column == column and (own := group.metrics.get(name))
        if own.value is not None and own.low is not None and own.high is not None
    ]
    if len(sites) < 2 or (centre := audit.metrics[name].value) is None:
        return None
    spread = median(error * group.labelled**0.5 for group, _, error in sites)
    sizes = [group.labelled for group, _, _ in sites]
    widest = _LIMITS[-1][0] * spread / min(sizes) ** 0.5
    plot = Plot(
        f"{sentence_case(metric_name(name))} by {column}",
        "Small groups scatter more. One outside the limits differs from the others by more than chance.",
        Axis.spanning([0, 1.1 * max(sizes)], "Labelled rows"),
        Axis.spanning([centre - widest, centre + widest, *(value for _, value, _ in sites)]),
    )
    grid = [min(sizes) + (plot.x.high - min(sizes)) * (step / _STEPS) ** 2 for step in range(_STEPS + 1)]
    plot.line([(0, centre), (plot.x.high, centre)], "measured", "All together")
    for z, style, words in _LIMITS:
        for side in (-z, z):
            plot.line([(size, centre + side * spread / size**0.5) for size in grid], style, words)
    alerted = {finding.segment for finding in audit.alerts if finding.kind == "subgroup"}
    for group, value, _ in sites:
        plot.dot(
            group.labelled, value, f"{group.level}: {interval(group.metrics[name])}", alert=group.segment in alerted
        )
        plot.name(group.labelled, value, group.level[:_LONGEST_NAME])
    return plot
