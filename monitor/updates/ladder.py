"""The ladder of updates, and what a task must say about climbing it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.estimate import Metric
from detectors.paired.difference import Difference, paired_mean
from detectors.paired.mcnemar import McNemar
from detectors.performance.harm import Harm
from detectors.performance.metrics import ScoreType
from monitor.core.record import Action
from monitor.core.rows import Rows

# What each rung must gain in log loss: a part that shrinks with the rows, against luck, and a part for the upheaval.
_LUCK, _UPHEAVAL = 0.75, 0.0003
SIGNIFICANT = 0.05


class Rung(IntEnum):
    KEEP = 0
    INTERCEPT = 1
    SLOPE = 2
    REFIT = 3
    RETRAIN = 4

    @property
    def action(self) -> Action:
        actions: tuple[Action, ...] = ("keep", "recalibrate", "recalibrate", "refit", "retrain")
        return actions[self]


class Declined(Exception):
    """A candidate cannot be tried; the message says why."""


@dataclass(frozen=True)
class Prediction:
    scores: Floats
    threshold: float | None
    score_type: ScoreType


@dataclass(frozen=True)
class Fitted:
    score: Callable[[Rows], Floats]
    parameters: dict[str, Any] = field(default_factory=dict)
    estimator: Any = None


@dataclass(frozen=True)
class Candidate:
    name: str
    rung: Rung
    description: str
    fit: Callable[[Rows], Fitted]
    """Takes the recent rows."""
    augmented: bool = False
    """It is fitted on the training rows as well."""


@dataclass(frozen=True)
class Gate:
    passed: bool
    why_not: str = ""
    labels_needed: int | None = None


def corrections(fit: Callable[[Rung], Callable[[Rows], Fitted]]) -> list[Candidate]:
    return [
        Candidate("recalibrate_intercept", Rung.INTERCEPT, "Correcting the intercept", fit(Rung.INTERCEPT)),
        Candidate("recalibrate_slope", Rung.SLOPE, "Correcting the intercept and slope", fit(Rung.SLOPE)),
    ]


class Ladder(ABC):
    criterion: str
    two_outcomes = False
    own_thresholds = False
    """Whether each candidate has a scale and a threshold of its own."""

    @abstractmethod
    def deployed(self, rows: Rows, scores: Floats | None = None) -> Prediction:
        """The deployed model's prediction, or that of a shadow with these scores."""

    @abstractmethod
    def recalibrations(self, harms: Sequence[Harm]) -> list[Candidate]: ...

    @abstractmethod
    def losses(self, rows: Rows, prediction: Prediction) -> Floats:
        """One for each row."""

    @abstractmethod
    def discordance(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, McNemar]: ...

    @abstractmethod
    def differences(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, Difference]: ...

    @abstractmethod
    def metrics(self, rows: Rows, prediction: Prediction) -> dict[str, Metric]:
        """The few to show in a table of candidates."""

    @abstractmethod
    def gate(self, rows: Rows, candidate: Candidate, prediction: Prediction) -> Gate:
        """Whether the winner holds on the latest rows, which chose nothing."""

    @abstractmethod
    def learners(self, sparse: bool, width: int) -> dict[str, Any]:
        """Unfitted estimators to search, by description. The first is the plain linear baseline."""

    @abstractmethod
    def targets(self, rows: Rows) -> Any:
        """The labels as scikit-learn takes them."""

    @abstractmethod
    def scores_of(self, estimator: Any, inputs: Any) -> Floats: ...

    def loss(self, rows: Rows, prediction: Prediction) -> float:
        return float(np.average(self.losses(rows, prediction), weights=rows.weights))

    def loss_gate(self, rows: Rows, rung: Rung, prediction: Prediction, unless_worse: str | None = None) -> Gate:
        """A lower loss and, for a new fit, no significant loss in the McNemar test that `unless_worse` names."""
        deployed = self.deployed(rows)
        loss = paired_mean(self.losses(rows, deployed), self.losses(rows, prediction), rows.weights, rows.patients)
        # A recalibration is cheap and reversible, and was chosen on more rows than these: it need only not fail.
        if loss.value >= ((loss.high - loss.low) / 4 if rung < Rung.REFIT else 0.0):
            return Gate(False, "it did no better on the latest rows")
        test = self.discordance(rows, deployed, prediction)[unless_worse] if unless_worse else None
        if test and rung >= Rung.REFIT and test.gain < 0 and test.p < SIGNIFICANT:
            return Gate(False, f"it is right in fewer cases (McNemar p = {test.p:.2g})")
        return Gate(True)

    def learnable(self, rows: Rows) -> Rows:
        """Those that a scikit-learn model can be fitted to."""
        return rows

    def operate(self, rows: Rows, candidate: Candidate, scores: Floats, harms: Sequence[Harm]) -> Prediction:
        """How a candidate with these held-out scores would be used: by default, as the deployed model is."""
        return self.deployed(rows, scores)

    def penalty(self, rung: Rung, rows: Rows) -> float:
        return rung * (_LUCK / rows.patients.count + _UPHEAVAL)

    def preferred(self, harms: Sequence[Harm]) -> str | None:
        """A candidate that goes first whatever its loss, because the loss does not see what it mends."""
        return None
