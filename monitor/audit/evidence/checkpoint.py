"""What one window hands to the next. It holds no patient, and an audit can resume from any window's checkpoint."""

from datetime import date
from typing import Any

from detectors.concept.monthly import Statistics
from detectors.core.finding import Subject
from detectors.core.segment import Segment
from detectors.performance.degradation import Measure
from monitor.core.periods import Span
from monitor.core.record import Comparison, Record, Study, Table
from monitor.updates.levels import Levels

_RESTUDY_GROWTH = 0.25
# How far a column has moved in each direction, in units of a material change.
Moves = dict[str, float]


class Pooled(Record):
    """A window whose labels can be trusted, and so can be read again as evidence."""

    span: Span
    support: int
    labelled: int
    blank: float | None = None
    """The share of its mature rows that lack a label."""


class KnownChange(Record):
    onset: date
    detected: date
    meaning: str
    stream: str = ""
    coefficient: int | None = None
    rose: bool = False


class KeptStudy(Record):
    study: Study
    comparisons: list[Comparison]
    measures: list[Measure]
    onset: date | None
    labelled_before: int
    """Since their degradation began."""
    labelled_since: int = 0
    site: Segment | None = None
    """The one site or group that it was of."""

    def holds(self, window: Span) -> bool:
        """Whether it still holds. It does until there is much more to learn from, so that advice does not flicker."""
        if (window.end - self.study.period.end).days >= 365:
            return False
        ample = self.study.available > self.study.rows
        return self.labelled_since < (self.labelled_before if ample else _RESTUDY_GROWTH * self.study.rows)


class ReviewWatch(Record):
    """What a reviewed model's rows have shown without labels. Each is by signal."""

    statistics: dict[str, Statistics] = {}
    changes: dict[str, list[KnownChange]] = {}
    due: dict[str, str] = {}
    """What has moved since the last review that decided, in words."""
    seen: dict[str, list[str]] = {}
    """The moves of the scores and of wording that have been told of, with their words."""


class Checkpoint(Record):
    review: ReviewWatch = ReviewWatch()
    detectors: dict[str, dict[str, Any]] = {}
    """The states of river's detectors."""
    changes: dict[str, KnownChange] = {}
    """The latest that each detector found."""
    statistics: dict[str, Statistics] = {}
    """The whole model's since the reference, by stream."""
    change_points: list[KnownChange] = []
    """Those that the change-point model has found in them."""
    in_doubt: bool = False
    """It finds a further change, for the worse, too likely for `keep`."""
    labels_needed: int | None = None
    """The last count that was given, while there is no verdict."""
    pooled: list[Pooled] = []
    degraded: Table[Subject, list[Measure]] = {}
    """The open alerts of degradation, each with the metrics that raised it. A subgroup's omit the whole model's."""
    degraded_since: date | None = None
    levels: Levels | None = None
    """The monthly levels since then, which outlive an export that holds only the latest rows."""
    located: Segment | None = None
    """The one site or group without which the whole model's alerts go away."""
    onset: date | None = None
    """The first of the changes behind the whole model's open alerts."""
    study: KeptStudy | None = None
    drifts: dict[date, Table[Subject, Moves]] = {}
    """The drift that each pooled window was under, by its first day and then by finding."""
    benign: Table[Subject, Moves] = {}
    """The largest drift under which outcomes have shown non-inferiority, by finding."""
    offer: KeptStudy | None = None
    """An update that has come to beat an earlier one, though no alert is open."""
    weighed: date | None = None
    """When such an update was last sought."""
    broken: list[Span] = []
    """The windows whose feeds or labels were at fault. No update learns from them."""
    broken_since: date | None = None
    """The day on which the fault of the latest window began, if that is known."""
    despite_faults: "Checkpoint | None" = None
    """The evidence with the windows of that fault in it. It is dropped once the feed is fixed."""
    absent_since: Table[Segment, date] = {}
    """The known sites and subgroups that the latest windows lack."""
    input_sums: list[list[float]] = []
    metric_history: list[tuple[float, float, float]] = []
    """The main metric in the latest windows: year, value and standard error."""

    def degraded_of(self, kind: str) -> dict[Subject, list[Measure]]:
        return {subject: measures for subject, measures in self.degraded.items() if subject.kind == kind}
