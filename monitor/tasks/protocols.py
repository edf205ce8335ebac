"""What an audit needs to know of a kind of outcome. Unless a method says otherwise, rows have a label and a score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

from detectors.concept.cases import Cases
from detectors.core.arrays import Floats
from detectors.core.censoring import Incidence
from detectors.core.estimate import Metric
from detectors.core.outcomes import Outcomes
from detectors.performance.calibration import Curve
from detectors.performance.degradation import Degradation, HarmLimits, Measure
from detectors.performance.metrics import ScoreType
from monitor.config.checks import Limit
from monitor.core.record import Curves
from monitor.core.rows import Rows
from monitor.prepare.protocols import Reading
from monitor.updates.strategy import UpdateStrategy


class Unsuited(Exception):
    """The settings do not suit the task. The message ends a sentence about the model."""


@dataclass(frozen=True)
class Traits:
    """The facts about a fitted task that other parts look up."""

    metric_names: Sequence[str]
    tested: Sequence[Measure]
    """The metrics that are tested for degradation."""
    key_metrics: Sequence[str]
    """Those to show first. The very first is tested for a trend."""
    support_noun: str
    threshold: float | None = None


@dataclass(frozen=True)
class Breakdown:
    by_outcome: Mapping[str, Mapping[str, Metric]] = field(default_factory=dict)
    curves: Curves = field(default_factory=Curves)


@dataclass(frozen=True)
class Series:
    """Scores or labels to watch for drift: one value a row, NaN where there is none."""

    kind: Literal["score", "label"]
    values: Floats
    rate_of: str | None = None
    """What the values count, if they are 0 or 1."""
    outcome: str | None = None


@dataclass(frozen=True)
class Caveats:
    """What the reference itself shows to be wrong."""

    invalid: str | None = None
    """Why the model, as configured, plainly did not work even then."""
    warning: str | None = None
    season: str | None = None
    """That the model ignores a season, if it did so then."""


class Measures(Protocol):
    """How any rows are described."""

    @property
    def traits(self) -> Traits: ...

    def metrics(self, rows: Rows, scored: Rows | None = None) -> Mapping[str, Metric]:
        """Every metric. `scored` includes the unlabelled rows, for those that are truer of all of them."""

    def support(self, rows: Rows) -> int:
        """The patients that limit what can be seen, such as those in the rarer class; 0 if outcomes do not vary."""

    def breakdown(self, rows: Rows, apart: Sequence[float] = ()) -> Breakdown:
        """`apart` are published thresholds. No point of a curve lies within 11 patients of one."""

    def series(self, rows: Rows) -> list[Series]:
        """The outputs to watch for drift. The rows include unlabelled ones."""


class Expectation(Protocol):
    """What the reference leads one to expect of later rows."""

    def within(self, reference: Rows) -> "Baseline":
        """The same for a subgroup, from its part of the reference, which may be empty."""

    def streams(self, rows: Rows) -> dict[str, Cases]:
        """What the concept detectors watch, by name. The rows are one a patient."""

    def degradations(self, rows: Rows, limits: HarmLimits) -> list[Degradation]: ...

    def calibration(self, rows: Rows) -> tuple[Curve, Outcomes] | None:
        """The reference's calibration curve and these rows' outcomes, if each row has one risk of one event."""
        return None

    def slope(self, rows: Rows) -> Metric | None:
        """How steeply the outcomes rise with the scores, where 1 is right. None if the scores have no scale."""
        return None

    def caveats(self, reference: Rows) -> Caveats:
        return Caveats()


class Baseline(Measures, Expectation, Protocol):
    """A task fitted to a reference. It is a dataclass of aggregates, and is stored as JSON."""


class Task(Reading, Protocol):
    """A kind of outcome. Built as `Task(outcome, scoring)`, which raises `Unsuited` for settings that do not fit."""

    def with_incidence(self, incidence: Incidence | None) -> Self:
        """The same task, knowing how the reference's risk built up over its follow-up."""
        return self

    def fit(self, reference: Rows, score_type: ScoreType | None) -> Baseline:
        """The baseline of these rows. `score_type` is what the model file gives, if there is one."""

    def strategy(self, baseline: Any, limits: Mapping[str, Limit]) -> UpdateStrategy:
        """The updates that suit a baseline that `fit` gave."""
