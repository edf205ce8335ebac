"""An evaluation: the policy that it follows, and what it finds."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Protocol

from detectors.core.finding import Finding
from detectors.core.segment import Segment
from detectors.performance.degradation import Degradation
from monitor.audit.evidence import budget
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.core.periods import Length
from monitor.core.record import Comparison, DespiteFaults, Study
from monitor.updates.deploying import Update


class Progress(Protocol):
    def __call__(self, step: str, done: float | None = None, /) -> None:
        """Name the step that begins, with the share of the work that is done, if that is known."""


def quiet(step: str, done: float | None = None) -> None:
    pass


@dataclass(frozen=True)
class Policy:
    """All in which an interim check differs from the audit of a closed window."""

    window: Length
    interim: bool = False
    """It pools by the month, tests sites but no other subgroup, tries updates only for degradation, and never keeps."""
    may_try_updates: bool = True
    progress: Progress = quiet

    def levels(self, family: budget.Family) -> tuple[float, float]:
        """A family's significance levels, for an alert and for a watch."""
        if self.interim:
            return budget.interim_alpha(), 0.0 if family == "subgroup" else budget.watch_alpha("day")
        return budget.alpha(family, self.window), budget.watch_alpha(self.window)


@dataclass(frozen=True)
class Evaluation:
    """What the outcomes of a run of rows show, with the evidence before them."""

    checkpoint: Checkpoint
    findings: Sequence[Finding] = ()
    unusable: str | None = None
    """Why no outcome could be judged, if none could."""
    whole: Sequence[Degradation] = ()
    groups: Sequence[Degradation] = ()
    """These two are the rulings on the model as a whole, and on its sites, subgroups and pairs."""
    support: int = 0
    labelled: int = 0
    """These two are of the longest pool."""
    since: date = date.min
    """The first day of the rows that `keep` would rest on."""
    study: Study | None = None
    comparisons: Sequence[Comparison] = ()
    site: Segment | None = None
    """The one site or group that is off, if the rest are not. The verdict and any study are then of it alone."""
    of_site: Sequence[Degradation] = ()
    began: date | None = None
    """These two are what is off there, its ruling first, and the onset of that."""
    distinct: Collection[Segment] = ()
    """The groups whose difference from the other patients has changed."""
    sampled: bool = False
    """The labels are of a weighted sample of reviews, so `keep` rests on recall and specificity."""
    doubt: str | None = None
    """Why the labels that are missing could hide degradation."""
    despite_faults: DespiteFaults | None = None
    update: Update | None = None
    """The fit of the study, if it is a new one: the winner's, if any won. It can hold patients' data."""

    @property
    def to_answer(self) -> Sequence[Degradation]:
        """The degradation that an update would have to put right."""
        return self.of_site if self.site else self.degraded

    @property
    def degraded(self) -> list[Degradation]:
        """The whole model's alerts. Recall and precision follow the calibration, so beside it they are left out."""
        alerts = [test for test in self.whole if test.status == "alert"]
        miscalibrated = any(test.aspect in ("level", "slope") for test in alerts)
        return [test for test in alerts if not (miscalibrated and test.aspect == "flags" and test.expected is not None)]
