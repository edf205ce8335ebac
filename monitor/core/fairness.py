"""Each group against the largest of its column. It takes published figures alone, so any stored audit gives it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from detectors.core.finding import Finding, Subject
from detectors.performance.ratios import Interval, ratio_of
from monitor.core.record import Metric, Metrics, Subgroup
from monitor.core.words import interval, listed, metric_name

FAIRNESS_METRICS = ("recall", "precision", "flag_rate", "oe_ratio", "auroc")
# The four-fifths rule of the US Uniform Guidelines on Employee Selection Procedures, in either direction.
FOUR_FIFTHS = 0.8
Cause = Literal["miscalibration", "event_rate"]
_CAUSES: dict[tuple[Cause, ...], str] = {
    ("miscalibration",): "It follows from miscalibration",
    ("event_rate",): "It follows from a different event rate",
    ("miscalibration", "event_rate"): "It follows from both miscalibration and a different event rate",
}


def _ends(metric: Metric | None) -> Interval | None:
    known = metric and metric.value is not None and metric.low is not None and metric.high is not None
    return (metric.value, metric.low, metric.high) if metric and known else None  # type: ignore[return-value]


def _is_beyond(ratio: Metric | None, factor: float) -> bool:
    """Whether a ratio's whole interval lies below a factor, or above its inverse."""
    ends = _ends(ratio)
    return ends is not None and (ends[2] < factor or ends[1] > 1 / factor)


@dataclass(frozen=True)
class Disparity:
    """One group beside the largest group of its column."""

    group: Subgroup
    largest: Subgroup | None
    """None if no group of the column has figures."""

    def ratio(self, name: str) -> Metric:
        if self.group is self.largest:
            return Metric(value=1.0 if _ends(self.group.metrics.get(name)) else None)
        mine, theirs = (_ends(side.metrics.get(name)) if side else None for side in (self.group, self.largest))
        if not (mine and theirs and (ends := ratio_of(mine, theirs))):
            return Metric(value=None, reason="a group has too few outcomes")
        return Metric(value=ends[0], low=ends[1], high=ends[2])

    @property
    def ratios(self) -> Metrics:
        return {name: self.ratio(name) for name in (*FAIRNESS_METRICS, "event_rate") if name in self.group.metrics}

    @property
    def gaps(self) -> list[str]:
        """The metrics that are clearly more than a fifth apart."""
        return [name for name in FAIRNESS_METRICS if _is_beyond(self.ratio(name), FOUR_FIFTHS)]

    @property
    def causes(self) -> tuple[Cause, ...]:
        """What else clearly differs. Even a calibrated model treats groups differently if their event rates differ."""
        names: dict[Cause, str] = {"miscalibration": "oe_ratio", "event_rate": "event_rate"}
        return tuple(cause for cause, name in names.items() if _is_beyond(self.ratio(name), 1))

    def _sides(self, name: str) -> str:
        assert self.largest
        group, largest = (side.metrics[name].value for side in (self.group, self.largest))
        return f"{metric_name(name)} is {group:.2f} against {largest:.2f}"

    def _why(self) -> str:
        knows_calibration = self.ratio("oe_ratio").value is not None
        if causes := self.causes:
            figures = "; ".join(self._sides("oe_ratio" if cause == "miscalibration" else cause) for cause in causes)
            if "auroc" in self.gaps or not knows_calibration:
                return f"The groups differ in this too: {figures}."
            return f"{_CAUSES[causes]}: {figures}."
        if knows_calibration:
            return "Neither a different event rate nor miscalibration is shown to explain it."
        return "A different event rate is not shown to explain it, and the model gives no risks to check."

    def finding(self, earlier: "Disparity | None" = None) -> Finding | None:
        """A `watch`, if there is a gap; or if the reference had one, `earlier`, that these rows do not rule out."""
        about = Subject("fairness", segment=self.group.segment)
        if self.largest and (gaps := self.gaps):
            name, others = gaps[0], [metric_name(name) for name in gaps[1:]]
            message = (
                f"Against {self.largest.segment}, {self._sides(name)}, a ratio of {interval(self.ratio(name))}."
                f"{f' There is a gap in {listed(others, 4)} too.' if others else ''} {self._why()}"
            )
            details = {"metrics": gaps, "against": self.largest.level, "causes": list(self.causes)}
            return Finding.of(about, "watch", message, effect=self.ratio(name).value, details=details, measure=name)
        if earlier is None or (found := earlier.finding()) is None:
            return None
        ends = [_ends(self.ratio(name)) for name in earlier.gaps]
        if self.group is self.largest or all(
            end and end[1] >= FOUR_FIFTHS and end[2] <= 1 / FOUR_FIFTHS for end in ends
        ):
            return None
        message = f"This window does not rule out the gap that the reference had. {found.message}"
        return Finding.of(about, "watch", message, details=found.details, measure=found.measure)


def disparities(groups: Sequence[Subgroup]) -> Iterator[Disparity]:
    """For a model with one event. The pooled remainder is compared too, but is never the one to compare with."""
    for column in dict.fromkeys(group.column for group in groups if "flag_rate" in group.metrics):
        of_column = [group for group in groups if group.column == column]
        measured = [g for g in of_column if g.kind != "other" and any(m.value is not None for m in g.metrics.values())]
        largest = max(measured, key=lambda group: group.labelled, default=None)
        yield from (Disparity(group, largest) for group in of_column)


def gaps(groups: Sequence[Subgroup], reference: Sequence[Subgroup] = ()) -> list[Finding]:
    """Those that these rows show come first, in the order of the metrics."""
    earlier = {each.group.segment: each for each in disparities(reference)}
    found = filter(None, (each.finding(earlier.get(each.group.segment)) for each in disparities(groups)))
    return sorted(found, key=lambda finding: (finding.effect is None, FAIRNESS_METRICS.index(finding.measure)))


def gap_notes(findings: Sequence[Finding]) -> list[str]:
    """For a verdict: the first gap in full, and the other groups by name."""
    if not (found := [finding for finding in findings if finding.kind == "fairness"]):
        return []
    others = f" There are gaps for {listed([finding.subject for finding in found[1:]], 6)} too." if found[1:] else ""
    return [f"The model works differently for {found[0].subject}. {found[0].message}{others}"]
