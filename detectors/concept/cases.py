"""A stream of cases, as a small logistic model that should hold for as long as the concept does."""

from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Floats, Ints
from detectors.core.disclosure import enough
from detectors.core.logistic import Fit, fit_logistic
from detectors.core.outcomes import Outcomes
from detectors.core.spline import Spline, coefficient_prior

# The changes tested for are about twice the size that counts as degradation: near the best for anything larger.
RISK_STEPS = (float(np.log(1.5)), 0.35)
FLAG_STEPS = (0.6, 0.6)
# Blocks keep single patients out of the state, and the work for a year bounded.
_MIN_BLOCK = 16
_BLOCKS_A_YEAR = 800


@dataclass(frozen=True)
class Cases:
    """logit P(response) = offset + design @ coefficients. Detectors watch the first two coefficients."""

    response: Floats
    design: Floats
    offset: Floats
    steps: tuple[float, float]
    meanings: tuple[str, str, str, str]
    """What a rise and a fall of the first coefficient mean, then of the second."""
    worse: tuple[int, int] = (0, 0)
    """Whether a rise (1) or a fall (-1) of each is for the worse. With 0, a move away from what is right is."""
    calibrated: bool = False
    """Whether coefficients of zero are right. Otherwise, those of the reference are."""

    def __len__(self) -> int:
        return len(self.response)

    def fit(self) -> Fit:
        prior = coefficient_prior(self.design.shape[1])
        return fit_logistic(self.design, self.response, self.offset, prior=prior)

    def block_edges(self, years: float) -> Ints:
        blocks = min(len(self) // _MIN_BLOCK, int(np.ceil(_BLOCKS_A_YEAR * years)))
        return np.linspace(0, len(self), max(blocks, int(enough(len(self)))) + 1).astype(np.intp)


def risk_cases(outcomes: Outcomes, spline: Spline) -> Cases:
    """The outcome given the predicted risk, which a change of case mix leaves alone."""
    meanings = (
        "more events for the same predicted risk",
        "fewer events for the same predicted risk",
        "a stronger link between score and outcome",
        "a weaker link between score and outcome",
    )
    return Cases(
        outcomes.labels, spline.design(outcomes.logits), outcomes.logits, RISK_STEPS, meanings, calibrated=True
    )


def flag_cases(outcomes: Outcomes) -> Cases:
    """The flag given the outcome, which a change of event rate leaves alone."""
    flags, weights = outcomes.flags, outcomes.weights
    # Sampling flagged cases more often shifts these log-odds by a known amount, as in a case-control study.
    oversampling = np.log(weights[~flags].mean() / weights[flags].mean()) if 0 < flags.sum() < len(flags) else 0.0
    design = np.stack([outcomes.labels, 1 - outcomes.labels]).T
    meanings = ("higher recall", "lower recall", "lower specificity", "higher specificity")
    return Cases(flags.astype(float), design, np.full(len(flags), oversampling), FLAG_STEPS, meanings, (-1, 1))


@dataclass(frozen=True)
class Change:
    """A change that a detector found in a stream of cases."""

    onset: float
    """The position at which the change most likely began."""
    detected: float
    meaning: str
