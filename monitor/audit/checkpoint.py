"""What one window hands to the next. It holds no patient, and an audit can resume from any window's checkpoint."""

from datetime import date
from typing import Any

from monitor.core.periods import Span
from monitor.core.record import Comparison, Record, Study

_RESTUDY_GROWTH = 0.25
# How far a column has moved in each direction, in units of a material change.
Moves = dict[str, float]


class Pooled(Record):
    """A window whose labels can be trusted, and so can be read again as evidence."""

    span: Span
    support: int
    labelled: int


class KnownChange(Record):
    onset: date
    detected: date
    meaning: str


class StandingStudy(Record):
    study: Study
    comparisons: list[Comparison]
    harms: list[str]
    onset: date | None
    labelled_before: int
    """Since these harms began."""
    labelled_since: int = 0

    def stands(self, window: Span) -> bool:
        """Whether it still holds. It does until there is much more to learn from, so that advice does not flicker."""
        if (window.end - self.study.period.end).days >= 365:
            return False
        ample = self.study.available > self.study.rows
        return self.labelled_since < (self.labelled_before if ample else _RESTUDY_GROWTH * self.study.rows)


class Checkpoint(Record):
    detectors: dict[str, dict[str, Any]] = {}
    changes: dict[str, KnownChange] = {}
    """The latest that each detector found."""
    pooled: list[Pooled] = []
    harmed_since: date | None = None
    harm_onset: date | None = None
    """The first of the changes behind the standing harm."""
    harms: list[str] = []
    """The subjects of the harms that stand against the model as a whole."""
    harmed_groups: dict[str, list[str]] = {}
    """Each with the metrics that showed a harm of its own."""
    study: StandingStudy | None = None
    drifts: dict[date, dict[str, Moves]] = {}
    """The drift that each pooled window was under, by its first day and then by finding."""
    coped: dict[str, Moves] = {}
    """The largest drift under which outcomes have earned `keep`, by finding."""
    offer: StandingStudy | None = None
    """An update that has come to beat an earlier one, though no harm stands."""
    weighed: date | None = None
    """When such an update was last sought."""
    broken: list[Span] = []
    """The windows whose feeds or labels were at fault. No update learns from them."""
    input_sums: list[list[float]] = []
    metric_history: list[tuple[float, float, float]] = []
    """The main metric in the latest windows: year, value and standard error."""
