"""The risk-adjusted sequential test: Shiryaev-Roberts, with the baseline integrated out.

Five hypotheses run side by side: no change, and a step up or down in each watched coefficient at some unknown
time. Each keeps a Gaussian posterior of the coefficients, so the test allows for a small reference and goes on
learning. The statistic is the Bayes factor for a change, with a prior weight of 1 spread over each year; with no
change it reaches 1 / alpha in about a share alpha of years at most. See Steiner 2000 and Pollak 1987.

Given the reference's `Variation`, each hypothesis also holds the current month's own effect, which is drawn anew when
the month changes. So a month counts for little at a site whose months differ, however many cases it has. All five run
once for each band of variation, and the data go on weighing the bands.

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
from scipy.special import expit, logsumexp, softmax

from detectors.concept.cases import Cases, Change
from detectors.concept.variation import BAND_WEIGHTS, Variation
from detectors.core.arrays import Floats, Ints, first_largest

YEARLY_ALPHA = 0.035
_ALTERNATIVES = 4
_NO_EVIDENCE = -1e3
_STATE = ("means", "covariances", "log_factors", "log_best", "onsets", "log_weights")
# Each month, this share of the bands' weights returns to the reference's, so that none is ruled out for good.
_FORGETTING = 0.02
# Changes expected in a year, when the bands are weighed over all hypotheses.
_CHANGES_A_YEAR = 0.5
# New codes, contracts and releases often begin with a month, so this share of the prior lies there.
_AT_MONTH_START = 0.5
# Of the first coefficient's step, as a share of it. Were its size fixed, a far larger one would pass for rough months.
_STEP_SD = 0.35
# Judged by the step alone, a far larger change would be dated too early, at any run of bad luck before it. So the onset
# is the likeliest for any of these multiples of the step. The larger ones are thought less likely.
_MULTIPLES = np.array([1, 2, 4])
_MULTIPLE_PRIOR = np.log([1, 0.3, 0.1])


class SequentialTest:
    """A sequential test for a step in a watched coefficient. `alpha` is its yearly chance of a false alarm.

    The arrays are by band, then by hypothesis with "no change" first. The last two coefficients are the month's own.
    """

    def __init__(self, reference: Cases, *, alpha: float = YEARLY_ALPHA, variation: Variation | None = None) -> None:
        self.alpha, self.variation = alpha, variation
        self.month: int | None = None
        self.steps = np.zeros((_ALTERNATIVES, reference.design.shape[1]))
        self.steps[:2, 0], self.steps[2:, 1] = np.outer(reference.steps, [1, -1])
        fit = reference.fit()
        self._begin(fit.mean, fit.covariance)

    @classmethod
    def resumed(cls, state: dict[str, Any], *, alpha: float = YEARLY_ALPHA, variation: Variation | None = None) -> Self:
        """The test whose `state()` this is."""
        test = cls.__new__(cls)
        test.alpha, test.variation, test.steps = alpha, variation, np.array(state["steps"])
        test.restore(state)
        return test

    def _begin(self, mean: Floats, covariance: Floats) -> None:
        self.log_weights = np.log(BAND_WEIGHTS) if self.variation else np.zeros(1)
        covariances = np.tile(np.pad(covariance, (0, 2)), (len(self.log_weights), 1, 1))
        if self.variation:  # The reference's mean holds its own months' effects.
            covariances[:, [0, 1], [0, 1]] += self.variation.bands.covariances.mean(axis=(2, 3))
        self._restart(np.tile(np.pad(mean, (0, 2)), (len(self.log_weights), 1)), covariances)

    def _restart(self, means: Floats, covariances: Floats) -> None:
        self.means = np.repeat(means[:, None], _ALTERNATIVES + 1, axis=1)
        self.covariances = np.repeat(covariances[:, None], _ALTERNATIVES + 1, axis=1)
        self.log_factors = np.full((len(means), _ALTERNATIVES), _NO_EVIDENCE)
        self.log_best = np.full((len(means), _ALTERNATIVES, len(_MULTIPLES)), _NO_EVIDENCE)
        self.onsets = np.zeros_like(self.log_best)

    @property
    def evidence(self) -> float:
        """The statistic as a share of its threshold."""
        return float(np.exp(np.minimum(self.log_weights[:, None] + self.log_factors, 500)).sum() * self.alpha)

    @property
    def band_weights(self) -> Floats:
        """The posterior of the bands of variation, whether or not something has changed."""
        changed = logsumexp(self.log_factors, axis=1) + np.log(_CHANGES_A_YEAR)
        return np.asarray(softmax(self.log_weights + np.logaddexp(0, changed)))

    def update(self, cases: Cases, positions: Floats, years: float, months: Ints | None = None) -> list[Change]:
        """Take the next cases. With a `variation`, `months` gives each one's month number."""
        changes, steps = [], np.pad(self.steps, ((0, 0), (0, 2)))
        # The month's own coefficients act as the two watched ones do.
        design = np.hstack([cases.design, cases.design[:, :2]])
        for start, stop in pairwise(cases.block_edges(years)):
            prior = years * (stop - start) / len(cases)
            if self.variation and months is not None:
                prior *= 1 - _AT_MONTH_START
                if (month := int(months[(start + stop) // 2])) != self.month:
                    self._enter_month(self.variation, month)
                    prior += _AT_MONTH_START / 12
            self._admit_change(steps, np.log(prior / _ALTERNATIVES), positions[start])
            self._observe(design[start:stop], cases.response[start:stop], cases.offset[start:stop])
            if self.evidence >= 1:
                joint = self.log_weights[:, None] + self.log_factors
                band, leader = np.unravel_index(first_largest(joint), joint.shape)
                onset = self.onsets[band, leader, first_largest(self.log_best[band, leader] + _MULTIPLE_PRIOR)]
                changes.append(Change(float(onset), float(positions[stop - 1]), cases.meanings[int(leader)]))
                # Watch on from the new state of affairs, of which only the direction is known so far.
                uncertainty = np.diag((2 * np.abs(steps).max(axis=0)) ** 2)
                self.log_weights = joint[:, leader] - logsumexp(joint[:, leader])
                self._restart(self.means[:, leader + 1], self.covariances[:, leader + 1] + uncertainty)
        return changes

    def _enter_month(self, variation: Variation, month: int) -> None:
        """Draw the month's own effect. What is not known of the season carries over from the month before."""
        bands, now = variation.bands, month % 12
        before = now if self.month is None else self.month % 12
        season = bands.covariances - bands.covariances.mean(axis=(2, 3), keepdims=True)
        variances = np.maximum(np.diagonal(season, axis1=2, axis2=3), 0) + bands.month_variances[:, :, None]
        shared = season[:, :, before, now] * (self.month is not None)
        largest = np.sqrt(variances[:, :, before] * variances[:, :, now])
        carried = np.clip(shared, 0, largest) / variances[:, :, before]
        scale = np.hstack([np.ones((len(carried), self.steps.shape[1])), carried])[:, None]
        self.means *= scale
        self.means[:, :, -2:] += (bands.shifts[:, :, now] - carried * bands.shifts[:, :, before])[:, None]
        self.covariances *= scale[..., None] * scale[..., None, :]
        fresh = variances[:, :, now] - carried**2 * variances[:, :, before]
        self.covariances[:, :, [-2, -1], [-2, -1]] += fresh[:, None]
        weights = (1 - _FORGETTING) * np.exp(self.log_weights) + _FORGETTING * BAND_WEIGHTS
        self.log_factors += (self.log_weights - np.log(weights))[:, None]
        self.log_weights, self.month = np.log(weights), month

    def _admit_change(self, steps: Floats, log_prior: float, position: float) -> None:
        """Add "it changes now" to each alternative, merging it with earlier change times by matching moments."""
        total = np.logaddexp(self.log_factors, log_prior)
        share = np.exp(log_prior - total)[..., None]
        gap = self.means[:, :1] + steps - self.means[:, 1:]
        self.means[:, 1:] += share * gap
        spread = ((1 - share) * gap)[..., None] * gap[..., None, :]
        self.covariances[:, 1:] += share[..., None] * (self.covariances[:, :1] - self.covariances[:, 1:] + spread)
        self.covariances[:, 1:, 0, 0] += share[..., 0] * (_STEP_SD * steps[:, 0]) ** 2
        self.log_factors = total
        self.onsets[self.log_best < log_prior] = position
        self.log_best = np.maximum(self.log_best, log_prior)

    def _observe(self, design: Floats, response: Floats, offset: Floats) -> None:
        """One Laplace step for each hypothesis."""
        bands, hypotheses, size = self.means.shape
        linear = self.means.reshape(-1, size) @ design.T + offset
        fitted = expit(linear)
        score = ((response - fitted) @ design).reshape(self.means.shape)
        products = (design.T[:, None] * design.T).reshape(-1, len(design))
        information = ((fitted * (1 - fitted)) @ products.T).reshape(self.covariances.shape)
        shrink = self.covariances @ information + np.eye(size)
        self.covariances = np.linalg.solve(shrink, self.covariances)
        step = (self.covariances @ score[..., None])[..., 0]
        self.means += step
        likelihood = (linear @ response - np.logaddexp(0, linear).sum(axis=1)).reshape(bands, hypotheses)
        marginal = likelihood + ((score * step).sum(axis=2) - np.log(np.linalg.det(shrink))) / 2
        self.log_factors += marginal[:, 1:] - marginal[:, :1]
        self.log_best[..., 0] += marginal[:, 1:] - marginal[:, :1]
        # For the larger steps, the likelihood is taken as quadratic about "no change".
        slope = score[:, 0, :-2] @ self.steps.T
        curvature = np.diagonal(information[:, 0, :-2, :-2], axis1=1, axis2=2) @ self.steps.T**2
        self.log_best[..., 1:] += slope[..., None] * _MULTIPLES[1:] - curvature[..., None] * _MULTIPLES[1:] ** 2 / 2
        self.log_weights = self.log_weights + marginal[:, 0]
        self.log_weights -= np.logaddexp.reduce(self.log_weights)

    def state(self) -> dict[str, Any]:
        return {"month": self.month, **{name: getattr(self, name).tolist() for name in ("steps", *_STATE)}}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a state. Of one without bands, as a store of format 0001 holds, the baseline is kept."""
        self.steps, self.month = np.array(state.get("steps", self.steps)), state.get("month")
        if "log_weights" not in state:
            self._begin(np.array(state["means"][0]), np.array(state["covariances"][0]))
            return
        for name in _STATE:
            setattr(self, name, np.array(state[name]))
