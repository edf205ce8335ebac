"""The risk-adjusted sequential test: Shiryaev-Roberts, with the baseline integrated out.

Five hypotheses run side by side: no change, and a step up or down in each watched coefficient at some unknown
time. Each keeps a Gaussian posterior of the coefficients, so the test allows for a small reference and goes on
learning. The statistic is the Bayes factor for a change, with a prior weight of 1 spread over each year; with no
change it reaches 1 / alpha in about a share alpha of years at most. See Steiner 2000 and Pollak 1987.

>>> import numpy as np
>>> from detectors import Outcomes, Spline, risk_cases
>>> rng = np.random.default_rng(0)
>>> risk = rng.beta(1, 6, 8000)
>>> died = rng.random(8000) < np.where(np.arange(8000) < 5000, risk, 2 * risk / (1 + risk))
>>> past, live = Outcomes.of(died[:2000], risk[:2000]), Outcomes.of(died[2000:], risk[2000:])
>>> spline = Spline.spanning(past.logits)
>>> test = SequentialTest(risk_cases(past, spline))
>>> change = test.update(risk_cases(live, spline), np.arange(2000.0, 8000), years=1)[0]
>>> change.meaning, 4700 < change.onset < change.detected < 6000
('more events for the same predicted risk', True)
"""

from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.special import expit

from detectors.concept.cases import Cases, Change
from detectors.core.arrays import Floats
from detectors.core.logistic import softplus

YEARLY_ALPHA = 0.035
_ALTERNATIVES = 4
_NO_EVIDENCE = -1e3
_STATE = ("means", "covariances", "log_factors", "log_best", "onsets")


class SequentialTest:
    """A sequential test for a step in a watched coefficient. `alpha` is its yearly chance of a false alarm."""

    def __init__(self, reference: Cases, *, alpha: float = YEARLY_ALPHA) -> None:
        self.alpha = alpha
        self.steps = np.zeros((_ALTERNATIVES, reference.design.shape[1]))
        self.steps[:2, 0], self.steps[2:, 1] = np.outer(reference.steps, [1, -1])
        fit = reference.fit()
        self._restart(fit.mean, fit.covariance)

    @classmethod
    def resumed(cls, state: dict[str, Any], *, alpha: float = YEARLY_ALPHA) -> Self:
        """The test whose `state()` this is."""
        test = cls.__new__(cls)
        test.alpha, test.steps = alpha, np.array(state["steps"])
        test.restore(state)
        return test

    def _restart(self, mean: Floats, covariance: Floats) -> None:
        # Row 0 is "no change".
        self.means = np.tile(mean, (_ALTERNATIVES + 1, 1))
        self.covariances = np.tile(covariance, (_ALTERNATIVES + 1, 1, 1))
        self.log_factors = np.full(_ALTERNATIVES, _NO_EVIDENCE)
        self.log_best = np.full(_ALTERNATIVES, _NO_EVIDENCE)
        self.onsets = np.zeros(_ALTERNATIVES)

    @property
    def evidence(self) -> float:
        """The statistic as a share of its threshold."""
        return float(np.exp(np.minimum(self.log_factors, 500)).sum() * self.alpha)

    def update(self, cases: Cases, positions: Floats, years: float) -> list[Change]:
        changes = []
        for start, stop in pairwise(cases.block_edges(years)):
            self._admit_change(np.log(years * (stop - start) / len(cases) / _ALTERNATIVES), positions[start])
            self._observe(cases.design[start:stop], cases.response[start:stop], cases.offset[start:stop])
            if self.evidence >= 1:
                leader = int(self.log_factors.argmax())
                changes.append(Change(float(self.onsets[leader]), float(positions[stop - 1]), cases.meanings[leader]))
                # Watch on from the new state of affairs, of which only the direction is known so far.
                uncertainty = np.diag((2 * np.abs(self.steps).max(axis=0)) ** 2)
                self._restart(self.means[leader + 1], self.covariances[leader + 1] + uncertainty)
        return changes

    def _admit_change(self, log_prior: float, position: float) -> None:
        """Add "it changes now" to each alternative, merging it with earlier change times by matching moments."""
        total = np.logaddexp(self.log_factors, log_prior)
        share = np.exp(log_prior - total)[:, None]
        gap = self.means[0] + self.steps - self.means[1:]
        self.means[1:] += share * gap
        spread = ((1 - share) * gap)[:, :, None] * gap[:, None, :]
        self.covariances[1:] += share[:, :, None] * (self.covariances[0] - self.covariances[1:] + spread)
        self.log_factors = total
        self.onsets[self.log_best < log_prior] = position
        self.log_best = np.maximum(self.log_best, log_prior)

    def _observe(self, design: Floats, response: Floats, offset: Floats) -> None:
        """One Laplace step for each hypothesis."""
        linear = self.means @ design.T + offset
        fitted = expit(linear)
        score = (response - fitted) @ design
        information = (design.T * (fitted * (1 - fitted))[:, None, :]) @ design
        shrink = self.covariances @ information + np.eye(design.shape[1])
        self.covariances = np.linalg.solve(shrink, self.covariances)
        step = (self.covariances @ score[:, :, None])[:, :, 0]
        self.means += step
        likelihood = linear @ response - softplus(linear).sum(axis=1)
        marginal = likelihood + ((score * step).sum(axis=1) - np.log(np.linalg.det(shrink))) / 2
        self.log_factors += marginal[1:] - marginal[0]
        self.log_best += marginal[1:] - marginal[0]

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name).tolist() for name in ("steps", *_STATE)}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a state. One without steps keeps this test's own."""
        self.steps = np.array(state.get("steps", self.steps))
        for name in _STATE:
            setattr(self, name, np.array(state[name]))
