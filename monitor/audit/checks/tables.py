"""The published tables of any rows, a window's or the reference's: their curves, subgroups and thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools
from detectors.core.disclosure import FEW, enough, is_small
from detectors.core.estimate import Metric as Estimated
from detectors.core.segment import EVERYBODY, Segment
from detectors.performance.operating_points import POINT_METRICS, operating_points
from monitor.audit.checks.treatment import knowable
from monitor.config import Version
from monitor.core.disclosure import Group, measurable, published_groups
from monitor.core.errors import InputError
from monitor.core.record import Curves, Metric, Metrics, OperatingPoint, Subgroup, Treatment, recorded
from monitor.core.rows import LEAD, STAY, TREATED, Rows
from monitor.core.segments import Membership
from monitor.tasks.binary.baseline import BinaryBaseline, whole_stays
from monitor.tasks.protocols import Baseline

# Without `compare_thresholds`: those that would flag these multiples of the share that is flagged now.
_AROUND = np.array([2, 1.5, 0.75, 0.5])
# A model that flags next to nobody, or most, is still shown thresholds that a hospital could use.
_USUAL_FLAG_RATES = 0.02, 0.4
_OF_STAYS = ("stay_recall", "lead_time_hours", "alerts_per_100_days")
_TOO_CLOSE = f"{FEW} patients, here or at the other sites, lie between it and another threshold, or beyond it"


def thresholds_to_compare(version: Version, baseline: Baseline, reference: Rows) -> list[float]:
    """The one in use, and then the others by their distance from it. None unless the model has one score to cut."""
    if not isinstance(baseline, BinaryBaseline) or baseline.score_type == "flag":
        return []
    chosen, in_use = version.checks.compare_thresholds, baseline.threshold
    if version.scoring.score_type == "percent" and max(chosen, default=0) >= 1:
        chosen = [threshold / 100 for threshold in chosen]
    if baseline.score_type == "probability" and not all(0 < threshold < 1 for threshold in chosen):
        raise InputError("compare_thresholds must be on the scale of threshold, such as [0.1, 0.3].")
    if not chosen and len(scores := reference.scores):
        shares = np.clip(np.mean(scores >= in_use), *_USUAL_FLAG_RATES) * _AROUND
        chosen = [float(f"{edge:.2g}") for edge in np.quantile(scores, 1 - shares, method="nearest")]
        chosen = [threshold for threshold in chosen if baseline.score_type == "points" or 0 < threshold < 1]
    return sorted({in_use, *chosen}, key=lambda threshold: (abs(threshold - in_use), threshold))


def published_columns(version: Version, rows: Rows) -> list[str]:
    return version.inputs.subgroups if TREATED in rows.extras else version.inputs.groupings


def _highest_of_stays(rows: Rows) -> Rows:
    """For each stay, the row with the score that it is judged by."""
    of_event = pd.Series(rows.labels).groupby(rows.extras[STAY]).transform("max").to_numpy()
    counted = pd.Series(np.where(rows.labels == of_event, rows.scores, -np.inf))
    return rows[np.sort(counted.groupby(rows.extras[STAY]).idxmax().to_numpy())]


@dataclass
class _Shown:
    """The thresholds that one segment's rows may show. No two have fewer than 11 patients between them."""

    segment: Segment
    rows: Rows
    edges: list[float]

    def between(self, threshold: float, edges: Sequence[float]) -> list[int]:
        """The patients from a threshold down to the next of some edges, and up to the next."""
        low = max((edge for edge in edges if edge < threshold), default=-np.inf)
        high = min((edge for edge in edges if edge > threshold), default=np.inf)
        bands = np.array([low, threshold, high]).searchsorted(self.rows.scores, "right")
        return [int(count) for count in self.rows.patients.count_by(bands, 4)[1:3]]

    def takes(self, threshold: float) -> bool:
        return all(map(enough, self.between(threshold, self.edges)))


def _publishable(whole: _Shown, sites: Sequence[tuple[_Shown, Bools]], thresholds: Sequence[float]) -> None:
    """Give each segment its edges. The whole less the sites that show one gives the rest, which counts too."""
    for threshold in thresholds[1:]:
        if not whole.takes(threshold):
            continue
        showing = sorted((site for site in sites if site[0].takes(threshold)), key=lambda site: -len(site[0].rows))
        while showing and (rest := ~np.any([at for _, at in showing], axis=0)).any():
            if not any(map(is_small, replace(whole, rows=whole.rows[rest]).between(threshold, whole.edges))):
                break
            showing.pop()
        for shown in (whole, *(site for site, _ in showing)):
            shown.edges.append(threshold)


@dataclass(frozen=True)
class Results:
    by_outcome: dict[str, Metrics]
    curves: Curves
    subgroups: list[Subgroup]
    thresholds: list[OperatingPoint]


@dataclass(frozen=True)
class Tables:
    """The tables of some rows with a score. Those without a label count only towards the burden of alerts."""

    version: Version
    baseline: Baseline
    memberships: dict[str, Membership]
    scored: Rows
    treatment: Treatment | None

    @property
    def _scale(self) -> int:
        return 100 if self.version.scoring.score_type == "percent" else 1

    def _subgroups(self, rows: Rows) -> tuple[list[Subgroup], list[Group]]:
        """All, and those with figures. Their sizes count the treated too, or a few could be had by subtraction."""
        baseline, columns = self.baseline, published_columns(self.version, rows)
        groups = list(published_groups(rows, [self.memberships[column] for column in columns]))
        shown = measurable(rows, groups, lambda part: baseline.support(part.labelled()))
        withheld = Metric(
            value=None, reason=f"it would show an outcome of {FEW} patients, in this group or in the others"
        )

        def metrics(group: Group) -> Metrics:
            if not any(group is each for each in shown):
                return dict.fromkeys(baseline.traits.metric_names, withheld)
            return knowable(recorded(baseline.metrics(rows[group.rows].labelled())), self.treatment)

        return [
            Subgroup(
                column=group.level.column,
                level=group.level.name,
                kind=group.level.kind,
                labelled=len(group.rows),
                metrics=metrics(group),
                note=group.note,
            )
            for group in groups
        ], shown

    def _of_stays(self, shown: _Shown, scored: Rows) -> dict[float, dict[str, Estimated]]:
        """A stay is counted by its highest score, so its thresholds must be far enough apart in those too."""
        assert isinstance(self.baseline, BinaryBaseline)
        stays = _Shown(shown.segment, _highest_of_stays(whole_stays(shown.rows, scored)), shown.edges[:1])
        for threshold in shown.edges[1:]:
            stays.edges += [threshold] * stays.takes(threshold)
        return {edge: replace(self.baseline, threshold=edge).stay_metrics(shown.rows, scored) for edge in stays.edges}

    def _points(self, shown: _Shown, thresholds: Sequence[float], known: Metrics) -> list[OperatingPoint]:
        """`known` are the segment's metrics at the threshold in use, which may allow for more than the weights."""
        baseline, scored = self.baseline, self.scored
        assert isinstance(baseline, BinaryBaseline)
        points = operating_points(
            baseline.outcomes(shown.rows), shown.edges, risks=baseline.score_type == "probability"
        )
        figures = dict(zip(shown.edges, points, strict=True))
        repeated = bool(baseline.horizon) and LEAD in scored.extras and pd.Index(scored.extras[STAY]).has_duplicates
        if repeated:
            of_segment = (
                scored if shown.segment == EVERYBODY else scored[np.isin(scored.extras[STAY], shown.rows.extras[STAY])]
            )
            for edge, of_stays in self._of_stays(shown, of_segment).items():
                figures[edge] |= {name: of_stays[name] for name in _OF_STAYS}
        withheld = dict.fromkeys([*POINT_METRICS, *(_OF_STAYS * repeated)], Metric(value=None, reason=_TOO_CLOSE))

        def metrics(threshold: float) -> Metrics:
            found = withheld | recorded(figures.get(threshold, {}))
            if threshold == thresholds[0]:
                found |= {name: known[name] for name in POINT_METRICS if name in known}
            return found

        return [
            OperatingPoint(
                segment=str(shown.segment) or None,
                threshold=round(threshold * self._scale, 10),
                in_use=threshold == thresholds[0],
                labelled=len(shown.rows),
                metrics=metrics(threshold),
            )
            for threshold in sorted(thresholds)
        ]

    def _thresholds(
        self, rows: Rows, thresholds: Sequence[float], metrics: Metrics, groups: tuple[list[Subgroup], list[Group]]
    ) -> list[OperatingPoint]:
        """For everybody and for each site. The rows and the groups are those of `_subgroups`."""
        labelled = rows.labelled()
        if not thresholds or metrics["recall"].value is None or not enough(self.baseline.support(labelled)):
            return []
        kept, places = rows.judge, np.arange(len(rows))
        whole, sites = _Shown(EVERYBODY, labelled, [thresholds[0]]), list[tuple[_Shown, Bools]]()
        for group in groups[1]:
            if group.level.column == self.version.inputs.site:
                at = np.isin(places, group.rows)[kept]
                sites.append((_Shown(group.segment, labelled[at], [thresholds[0]]), at))
        _publishable(whole, sites, thresholds)
        known = {EVERYBODY: metrics} | {group.segment: group.metrics for group in groups[0]}
        segments = [whole, *(site for site, _ in sites)]
        return list(chain.from_iterable(self._points(shown, thresholds, known[shown.segment]) for shown in segments))

    def of(self, rows: Rows, thresholds: Sequence[float], metrics: Metrics, *, judged: bool) -> Results:
        """`metrics` are the rows' own. Unless their labels can be `judged` by, nothing is shown."""
        if not judged:
            return Results({}, Curves(), [], [])
        labelled = rows.labelled()
        with_outcomes = rows.with_outcomes() if TREATED in rows.extras else labelled
        groups = self._subgroups(with_outcomes)
        if not enough(labelled.patients.count):
            return Results({}, Curves(), groups[0], [])
        points = self._thresholds(with_outcomes, thresholds, metrics, groups)
        known = (p for p in points if p.segment is None and p.metrics["recall"].value is not None)
        breakdown = self.baseline.breakdown(labelled, [round(point.threshold / self._scale, 12) for point in known])
        by_outcome = {name: recorded(each) for name, each in breakdown.by_outcome.items()}
        return Results(by_outcome, breakdown.curves, groups[0], points)
