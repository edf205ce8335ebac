"""The level of a model's scores: the intercept that would make them right on average, for each class or label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import numpy as np
from scipy.special import expit

from detectors.core.arrays import Floats, Ints, month_numbers
from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.logistic import logit
from monitor.core.rows import Rows

# A weak prior, of SD 2, keeps the level of a month without an event finite.
_PRIOR, _NEWTON_STEPS = 0.25, 8


@dataclass(frozen=True)
class Levels:
    """Estimates and their information, by month and then by outcome."""

    months: Ints
    estimates: Floats
    information: Floats

    def after(self, earlier: "Levels | None") -> "Levels":
        """These, with any other months of some earlier ones."""
        if earlier is None:
            return self
        order = np.unique(np.concatenate([self.months, earlier.months]), return_index=True)[1]
        return Levels(*(np.concatenate([getattr(self, f.name), getattr(earlier, f.name)])[order] for f in fields(self)))

    def storable(self, most: int) -> "Levels":
        """The latest months, rounded, but for those with so little information that they may be of a few patients."""
        kept = np.flatnonzero(self.information.max(axis=1) >= MIN_PATIENTS / 4)[-most:]
        return Levels(self.months[kept], self.estimates[kept].round(2), self.information[kept].round(1))

    def mean(self, among: Ints) -> Floats:
        """Over some of the months. It is 0 without any."""
        weights = self.information[among]
        return np.asarray((weights * self.estimates[among]).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-12))

    def error(self, among: Ints) -> Floats:
        """The standard error of that mean."""
        return np.asarray(np.maximum(self.information[among].sum(axis=0), 1e-12) ** -0.5)

    def latest(self, information: float) -> Floats:
        """Over the fewest latest months that hold this much information."""
        weights = self.information * (self.information[::-1].cumsum(axis=0)[::-1] - self.information < information)
        return np.asarray((weights * self.estimates).sum(axis=0) / weights.sum(axis=0))


@dataclass(frozen=True)
class Link:
    """The scale on which an intercept adds: the log-odds of each class or label, or a quantity in SDs of its error."""

    names: Sequence[str] = ("",)
    truth: Callable[[Rows], Floats] = lambda rows: rows.labels
    unit: float | None = None
    """The SD of a quantity's error."""

    @property
    def is_binary(self) -> bool:
        return self.unit is None and len(self.names) == 1

    def linear(self, scores: Floats) -> Floats:
        return (scores / self.unit if self.unit else logit(scores)).reshape(len(scores), -1)

    def mean(self, linear: Floats) -> Floats:
        return linear if self.unit else expit(linear)

    def variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean) if self.unit else mean * (1 - mean)

    def loss(self, mean: Floats, linear: Floats) -> Floats:
        """The expected loss of some predictions where the outcome has this mean: its squared error, or log loss."""
        return np.asarray((self.unit * (linear - mean)) ** 2 if self.unit else np.logaddexp(0, linear) - mean * linear)

    def _fit(self, linear: Floats, observed: Floats, weights: Floats, starts: Ints) -> tuple[Floats, Floats]:
        """The level and the information of each run of rows."""
        cell = starts.searchsorted(np.arange(len(linear)), "right") - 1
        # Weights say whom a row stands for. They are scaled to what it is worth as evidence.
        weights = weights * (np.add.reduceat(weights, starts) / np.add.reduceat(weights**2, starts))[cell]
        known, observed = weights[:, None] * np.isfinite(observed), np.nan_to_num(observed)
        level = np.zeros((len(starts), linear.shape[1]))
        for _ in range(_NEWTON_STEPS):
            mean = self.mean(linear + level[cell])
            information = np.add.reduceat(known * self.variance(mean), starts) + _PRIOR
            step = (np.add.reduceat(known * (observed - mean), starts) - _PRIOR * level) / information
            level += step if self.unit else step.clip(-1, 1)
            if np.abs(step).max() < 1e-4:
                break
        return level, information

    def _observed(self, rows: Rows) -> Floats:
        return self.truth(rows).reshape(len(rows), -1) / (self.unit or 1)

    def matching(self, scores: Floats, means: Floats, weights: Floats) -> Floats:
        """The intercepts that bring some scores to these means, on average."""
        return np.asarray(self._fit(self.linear(scores), means, weights, np.zeros(1, int))[0][0])

    def overall(self, rows: Rows, scores: Floats) -> Floats:
        return self.matching(scores, self._observed(rows), rows.weights)

    def monthly(self, rows: Rows, scores: Floats, design_effect: float = 1.0) -> Levels:
        """Of rows in order of time."""
        months, starts = np.unique(month_numbers(rows.time), return_index=True)
        level, information = self._fit(self.linear(scores), self._observed(rows), rows.weights, starts)
        return Levels(months, level, information / design_effect)

    def without_levels(self, rows: Rows, scores: Floats) -> Floats:
        """The scores with each month's own level put right, so that only their shape can be wrong."""
        levels = self.monthly(rows, scores)
        linear = self.linear(scores) + levels.estimates[levels.months.searchsorted(month_numbers(rows.time))]
        return (self.mean(linear) * (self.unit or 1)).reshape(scores.shape)
