"""Candidate updates by complexity, and the three protocols of a task's update strategy."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Protocol

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.estimate import Metric
from detectors.paired.difference import Difference, paired_mean
from detectors.paired.mcnemar import McNemar
from detectors.performance.degradation import Degradation
from detectors.performance.metrics import ScoreType
from monitor.config.scoring import Recalibration
from monitor.core.record import Action
from monitor.core.rows import Rows
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.correction import corrected, own_scores
from monitor.updates.levels import Link

# Without a forecast, what each larger kind of update must gain: a part that is divided by the patients, and a part for
# the cost of a change.
_COMPLEXITY_PENALTY, _SWITCHING_PENALTY = 0.75, 0.0003
SIGNIFICANT = 0.05


class Complexity(IntEnum):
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
    """A scikit-learn model, a function, or the bytes of an ONNX file."""
    recalibration: Recalibration | None = None

    @classmethod
    def correcting(cls, outputs: Outputs, correction: Recalibration) -> "Fitted":
        """The correction is of the model's own scores, and takes the place of any that is in use."""

        def score(new: Rows) -> Floats:
            return corrected(outputs, correction, own_scores(new), new)

        return cls(score, correction.as_written(), None, correction)


@dataclass(frozen=True)
class Candidate:
    name: str
    complexity: Complexity
    description: str
    fit: Callable[[Rows], Fitted]
    """Takes the recent rows."""
    augmented: bool = False
    """It is fitted on the training rows as well."""
    half_life: int | None = None
    """It is fitted on all mature rows, with weights that halve in this many days."""
    weighted: bool = True
    """Its fit takes weights."""
    surrogate: bool = False
    """It takes the place of a model that is not available."""
    threadsafe: bool = False
    """It may be fitted beside others. That is not known of a user's code or model."""
    for_limits: bool = False
    """It is there to meet the user's limits. The loss does not see those, so it goes first whatever its loss."""


@dataclass(frozen=True)
class Gate:
    passed: bool
    why_not: str = ""
    labels_needed: int | None = None


def corrections(fit: Callable[[Complexity], Callable[[Rows], Fitted]]) -> list[Candidate]:
    return [
        Candidate("recalibrate_intercept", Complexity.INTERCEPT, "Correcting the intercept", fit(Complexity.INTERCEPT)),
        Candidate("recalibrate_slope", Complexity.SLOPE, "Correcting the intercept and slope", fit(Complexity.SLOPE)),
    ]


@dataclass(frozen=True)
class Learner:
    """An unfitted scikit-learn model that the search may try."""

    description: str
    estimator: Any
    linear: bool = False
    """It is the plain linear model, at some strength of penalty."""
    interactions: bool = False
    """It is extended by the interactions that stand out; `estimator` is then not used."""
    text: dict[str, Any] = field(default_factory=dict)
    """The parameters of TfidfVectorizer in which its encoding of text differs from the default."""


class Comparing(Protocol):
    """How two models of one kind are compared on the same cases."""

    def deployed(self, rows: Rows, scores: Floats | None = None) -> Prediction:
        """The deployed model's prediction, or that of a shadow with these scores."""

    def discordance(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, McNemar]: ...

    def differences(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> dict[str, Difference]: ...

    def metrics(self, rows: Rows, prediction: Prediction) -> dict[str, Metric]:
        """The few to show in a table of candidates."""

    def flagging_as_many(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> Prediction | None:
        """The candidate at the threshold where it flags as many as the baseline, if it has such a threshold."""
        return None


class Selecting(Protocol):
    """Which corrections are tried, and how candidates are ranked and confirmed."""

    criterion: str
    own_thresholds: bool
    """Whether each candidate has a scale and a threshold of its own."""
    outcomes: Sequence[str] = ()
    """The labels that can be wrong, and be put right, each without the others."""

    def recalibrations(self, degradations: Sequence[Degradation]) -> list[Candidate]: ...

    def revisions(self, inputs: Sequence[str]) -> list[Candidate]:
        """Corrections that use these inputs as well as the score."""
        return []

    def link(self, rows: Rows) -> Link | None:
        """The scale of the scores' level. None for a model that gives only flags, points or classes."""
        return None

    def fixes(
        self, degradations: Sequence[Degradation], rows: Rows, candidate: Candidate, prediction: Prediction
    ) -> Gate:
        """Whether it answers the degradation that was found, and not just some other fault."""
        only_ranking = all(test.aspect == "ranking" for test in degradations)
        if (
            degradations
            and candidate.complexity < Complexity.REFIT
            and (only_ranking or any(test.too_weak for test in degradations))
        ):
            return Gate(False, "it cannot change how patients are ranked, which is what has degraded")
        off = {test.outcome for test in degradations}
        if len(off) == 1 and off <= set(self.outcomes) and candidate.complexity >= Complexity.REFIT:
            return Gate(False, f"it would change the other labels too, and only {off.pop()} is off")
        return Gate(True)

    def lead(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> Difference | None:
        """By how much the candidate's loss is lower. None if the loss is not a mean."""
        return None

    def operate(self, rows: Rows, candidate: Candidate, scores: Floats) -> Prediction:
        """How a candidate with these held-out scores would be used."""

    def loss(self, rows: Rows, prediction: Prediction) -> float: ...

    def penalty(self, rows: Rows) -> float:
        """Without a forecast, the loss that each step of complexity must save."""

    def gate(self, rows: Rows, candidate: Candidate, prediction: Prediction) -> Gate:
        """Whether the winner holds on the latest rows, which chose nothing."""


class Learning(Protocol):
    """How scikit-learn models are fitted to this kind of outcome."""

    outputs: Outputs

    def learners(self, sparse: bool, width: int) -> list[Learner]:
        """The models to search. The first is the plain linear one."""

    def targets(self, rows: Rows) -> Any:
        """The labels as scikit-learn takes them."""

    def scores_of(self, estimator: Any, inputs: Any) -> Floats: ...


class UpdateStrategy(Comparing, Selecting, Learning, Protocol):
    pass


class LossStrategy(UpdateStrategy):
    """A strategy that ranks candidates by the mean of a loss for each row."""

    own_thresholds = False

    @abstractmethod
    def losses(self, rows: Rows, prediction: Prediction) -> Floats: ...

    def operate(self, rows: Rows, candidate: Candidate, scores: Floats) -> Prediction:
        return self.deployed(rows, scores)

    def loss(self, rows: Rows, prediction: Prediction) -> float:
        return float(np.average(self.losses(rows, prediction), weights=rows.weights))

    def lead(self, rows: Rows, baseline: Prediction, candidate: Prediction) -> Difference | None:
        return paired_mean(self.losses(rows, candidate), self.losses(rows, baseline), rows.weights, rows.patients)

    def penalty(self, rows: Rows) -> float:
        return _COMPLEXITY_PENALTY / rows.patients.count + _SWITCHING_PENALTY

    def gate(self, rows: Rows, candidate: Candidate, prediction: Prediction) -> Gate:
        """Passed by a lower loss and, for a new fit, no significant loss of accuracy where that is tested."""
        deployed, new_fit = self.deployed(rows), candidate.complexity >= Complexity.REFIT
        loss = paired_mean(self.losses(rows, deployed), self.losses(rows, prediction), rows.weights, rows.patients)
        # A recalibration is cheap and reversible, and was chosen on more rows than these: it need only not fail.
        standard_error = (loss.high - loss.low) / 4
        if loss.value >= (0.0 if new_fit else standard_error):
            return Gate(False, "it did no better on the latest rows")
        test = self.discordance(rows, deployed, prediction).get("accuracy") if new_fit else None
        if test and test.gain < 0 and test.p < SIGNIFICANT:
            return Gate(False, f"it is right in fewer cases (McNemar p = {test.p:.2g})")
        return Gate(True)


def fully_labelled(rows: Rows) -> Rows:
    """The rows that a scikit-learn model can be fitted to."""
    return rows[np.asarray(np.isfinite(rows.labels).reshape(len(rows), -1).all(axis=1))] if len(rows) else rows
