"""The task seam. A task is built on a reference, and answers every question that depends on the kind of outcome."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from detectors.concept.cases import Cases
from detectors.core.arrays import Floats, Ints
from detectors.core.estimate import Metric
from detectors.core.finding import Check
from detectors.core.patients import Patients
from detectors.performance.attribution import Driver
from detectors.performance.harm import Harm
from detectors.performance.input_effects import InputEffects
from detectors.performance.metrics import ScoreType
from monitor.config import Version
from monitor.config.scoring import Recalibration
from monitor.core.record import Curves
from monitor.core.rows import Rows
from monitor.prepare.numbers import NumberStyle
from monitor.sources.table import RawTable

if TYPE_CHECKING:
    from monitor.updates.ladder import Ladder


class Task(ABC):
    """Unless a method says otherwise, its rows all have a label and a score."""

    metric_names: tuple[str, ...]
    harm_metrics: tuple[str, ...]
    key_metrics: tuple[str, ...]
    """Those to show first. The very first is tested for a trend."""
    lower_is_better = False
    """Of that first metric."""
    threshold: float | None = None
    support_noun: ClassVar[str]

    @staticmethod
    @abstractmethod
    def mistake(spec: Version) -> str | None:
        """What does not suit this task in a configuration, as the end of a sentence about the model."""

    @staticmethod
    @abstractmethod
    def read_labels(spec: Version, table: RawTable) -> Floats: ...

    @staticmethod
    @abstractmethod
    def read_scores(spec: Version, table: RawTable, column: Any, style: NumberStyle) -> Floats:
        """All NaN, in the right shape, if there is no column."""

    @staticmethod
    @abstractmethod
    def predict(spec: Version, estimator: Any, inputs: Any) -> tuple[Floats, ScoreType]:
        """A fitted scikit-learn model's scores."""

    @staticmethod
    @abstractmethod
    def from_output(spec: Version, output: Floats) -> Floats:
        """The scores in what a network or a function returned: a matrix, one row a case."""

    @staticmethod
    @abstractmethod
    def recalibrate(spec: Version, scores: Floats, correction: Recalibration) -> Floats: ...

    @classmethod
    @abstractmethod
    def learn(cls, spec: Version, reference: Rows, score_type: ScoreType | None) -> "Task":
        """`score_type` is what the model file gives, if there is one."""

    @staticmethod
    def strata(spec: Version, rows: Rows, score_type: ScoreType | None) -> Ints:
        """Groups, by score alone, within which rows are drawn for review with equal chance."""
        return np.zeros(len(rows), np.intp)

    @abstractmethod
    def within(self, reference: Rows) -> "Task":
        """The same task for a subgroup, from its part of the reference, which may be empty."""

    @abstractmethod
    def metrics(self, rows: Rows) -> Mapping[str, Metric]: ...

    @abstractmethod
    def support(self, rows: Rows) -> int:
        """The patients that limit what can be seen, such as those in the rarer class; 0 if outcomes do not vary."""

    @abstractmethod
    def watch_outputs(self, reference: Rows, patients: Patients) -> "OutputWatch":
        """The reference includes unlabelled rows."""

    @abstractmethod
    def streams(self, rows: Rows) -> dict[str, Cases]:
        """What the concept detectors watch, by name. The rows are one a patient."""

    @abstractmethod
    def harms(self, rows: Rows) -> list[Harm]: ...

    @abstractmethod
    def ladder(self) -> "Ladder": ...

    def flaw(self, reference: Rows) -> str | None:
        """Why the model, as configured, plainly did not work even in its reference."""
        return None

    def expected(self, rows: Rows) -> dict[str, float]:
        """The rows need no labels."""
        return {}

    def workload(self, rows: Rows) -> Mapping[str, Metric]:
        """Metrics that are truer of all scored rows than of the labelled ones."""
        return {}

    def by_outcome(self, rows: Rows) -> Mapping[str, Mapping[str, Metric]]:
        return {}

    def input_effects(self, reference: Rows) -> InputEffects | None:
        return None

    def input_sums(self, effects: InputEffects, rows: Rows) -> Floats:
        """Called only if `input_effects` gave something."""
        raise NotImplementedError

    def drivers(self, reference: Rows, rows: Rows) -> list[Driver]:
        return []

    def curves(self, rows: Rows) -> Curves:
        return Curves()


class OutputWatch(ABC):
    @abstractmethod
    def checks(self, rows: Rows) -> list[Check]:
        """Drift of the scores and of the labels. The rows include unlabelled ones."""
