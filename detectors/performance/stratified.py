"""Recall and its kin from a stratified sample of reviewed charts, and how to allocate such a sample.

Every row's stratum is known: its flag or score, and any proxy label. Reviews give each stratum's event rate. That is
drawn from a Beta posterior, and a metric is formed from the draws and the strata's sizes. A proxy only sorts rows into
strata, so a poor one costs power and cannot bias. This is two-phase sampling.

>>> import numpy as np
>>> sample = StratifiedSample(
...     sizes=np.array([17_000.0, 1000, 2000]),
...     reviewed=np.array([100.0, 60, 40]),
...     rates=np.array([0.0, 0.4, 0.9]),
...     flagged=np.array([False, False, True]),
... )
>>> recall = sample.metric("recall")
>>> round(recall.value, 2), [round(bound, 1) for bound in recall.interval]
(0.82, [0.7, 0.9])
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detectors.core.arrays import Bools, Floats, Ints
from detectors.core.estimate import Estimate, Metric, Undefined
from detectors.core.outcomes import Outcomes
from detectors.performance.degradation import Degradation, HarmLimits, worsening

# Tests take a neutral prior, whose median is close to the share that was seen. Intervals take Jeffreys's,
# which covers better where a large stratum's reviews hold no event.
_NEUTRAL, _JEFFREYS = 1 / 3, 1 / 2
# An alert takes Clopper and Pearson's: one case that the model got right in each stratum, and next to none that it got
# wrong. Otherwise one miss among a large stratum's few reviews, which is no rare thing, would pass for a fall.
_NO_PRIOR = 0.01
# Enough to know a tail of 0.5% to a tenth of itself.
_DRAWS = 20_000
# A stored posterior is this many quantiles. They are aggregates of all strata, so none gives a small count away.
_QUANTILES = np.linspace(0.0005, 0.9995, 201)
# `keep` allows this chance of a serious fall. Asked after each of several batches, it errs about 5% of the time in all
# (`benchmarks/reviews.py`).
_KEEP_TAIL = 0.015
# Allocation is for the change that reviews are to find: this share of the events that are found become invisible.
_INVISIBLE = 0.2
# This share of a sample is spread evenly, so that no stratum rests on a guess that it is dull.
_EVENLY = 0.15
# Ten reviews cannot show a rate to be higher than this, so no stratum is taken to be surer. Precision needs them too.
_SUREST = 0.9

# From the true and false positives, and the false and true negatives.
_Formula = Callable[[Floats, Floats, Floats, Floats], tuple[Floats, Floats]]
FORMULAS: dict[str, _Formula] = {
    "recall": lambda tp, fp, fn, tn: (tp, tp + fn),
    "specificity": lambda tp, fp, fn, tn: (tn, tn + fp),
    "precision": lambda tp, fp, fn, tn: (tp, tp + fp),
    "f1": lambda tp, fp, fn, tn: (2 * tp, 2 * tp + fp + fn),
    "event_rate": lambda tp, fp, fn, tn: (tp + fn, tp + fp + fn + tn),
}
TESTED = ("recall", "specificity")


@dataclass(frozen=True)
class StratifiedSample:
    """By stratum: its rows, the effective number reviewed, their event rate, and whether its rows are flagged."""

    sizes: Floats
    reviewed: Floats
    rates: Floats
    flagged: Bools
    prior: tuple[float, float] = (_NEUTRAL, _NEUTRAL)
    """The cases added to each stratum that the model got right, and wrong."""

    @classmethod
    def of(cls, outcomes: Outcomes, strata: Ints) -> "StratifiedSample":
        """From reviewed rows whose weights add up to their strata's sizes."""
        cells, cell = np.unique(2 * strata + outcomes.flags, return_inverse=True)
        weights = outcomes.weights
        sizes = np.bincount(cell, weights).astype(float)
        rates = np.bincount(cell, weights * outcomes.labels) / sizes
        repeats = outcomes.patients.design_effect(outcomes.labels - rates[cell])
        return cls(sizes, sizes**2 / np.bincount(cell, weights**2) / repeats, rates, cells % 2 == 1)

    @cached_property
    def _draws(self) -> tuple[Floats, Floats]:
        """Of each stratum's events and non-events. Its size varies too, as it would in another year."""
        rng, shape = np.random.default_rng(0), (_DRAWS, len(self.sizes))
        events, others = np.where(self.flagged, *self.prior), np.where(~self.flagged, *self.prior)
        rates = rng.beta(self.reviewed * self.rates + events, self.reviewed * (1 - self.rates) + others, shape)
        sizes = rng.gamma(self.sizes, size=shape)
        return sizes * rates, sizes * (1 - rates)

    @cached_property
    def _for_intervals(self) -> "StratifiedSample":
        return replace(self, prior=(_JEFFREYS, _JEFFREYS))

    def _ratio(self, name: str, events: Floats, others: Floats) -> tuple[Floats, Floats]:
        positive = self.flagged
        return FORMULAS[name](events @ positive, others @ positive, events @ ~positive, others @ ~positive)

    def draws(self, name: str) -> Floats:
        part, whole = self._ratio(name, *self._draws)
        return part / np.maximum(whole, 1e-12)

    def metric(self, name: str) -> Metric:
        part, whole = self._ratio(name, self.sizes * self.rates, self.sizes * (1 - self.rates))
        if not whole:
            return Undefined("no reviewed case bears on it")
        value = float(part / whole)

        def bounds(tail: float) -> tuple[float, float]:
            low, high = np.quantile(self._for_intervals.draws(name), [tail, 1 - tail])
            return min(float(low), value), max(float(high), value)

        return Estimate(value, bounds)

    def posteriors(self) -> dict[str, "Posterior"]:
        """Of the metrics that are tested, as they are stored for a reference."""
        return {
            name: Posterior(metric.value, np.quantile(self.draws(name), _QUANTILES).round(3))
            for name in TESTED
            if isinstance(metric := self.metric(name), Estimate)
        }

    def degradations(self, reference: dict[str, "Posterior"], limits: HarmLimits) -> list[Degradation]:
        """A p-value is the posterior chance that the metric has not fallen."""
        tests, cautious = [], replace(self, prior=(1.0, _NO_PRIOR))
        for name, before in reference.items():
            if not isinstance(now := self.metric(name), Estimate):
                continue
            drop, stated = (getattr(each, f"{name}_drop") for each in (limits, limits.stated))
            falls = before.draws() - self.draws(name)
            worst, moved = float(np.quantile(falls, 1 - _KEEP_TAIL)), (float(np.median(falls)), float(falls.std()))
            message = f"{name.capitalize()} is {now.value:.2f}, against {before.value:.2f} in the reference."
            test = worsening(name, message, now.value, before.value, moved, (0, 0), -drop)
            test = replace(
                test,
                p_moved=(np.count_nonzero(before.draws() <= cautious.draws(name)) + 1) / (_DRAWS + 1),
                p_margin=0.0,
            )
            tests.append(test.bounded(worst, stated, f"{name} as low as {max(before.value - worst, 0):.2f}"))
        return tests


@dataclass(frozen=True)
class Posterior:
    value: float
    quantiles: Floats

    def draws(self) -> Floats:
        return np.interp(np.linspace(0, 1, _DRAWS), _QUANTILES, self.quantiles)


def neyman_shares(sizes: Floats, rates: Floats, flagged: Bools, invisible: Floats) -> Floats:
    """The shares of a sample that measure recall best, should it have fallen.

    `rates` are the strata's likely event rates, and `invisible` says in what proportion each would take the events that
    the model ceased to find.
    """
    events = sizes * rates
    lost, taken = _INVISIBLE * float(events @ flagged), invisible * ~flagged
    after = np.minimum(rates + lost * taken / max(float(taken.sum()), 1e-12) / sizes, np.maximum(rates, 0.5))
    after = np.minimum(after, _SUREST)
    recall = np.clip((events @ flagged - lost) / max(events.sum(), 1e-12), 0.2, 0.8)
    best = sizes * np.where(flagged, 1 - recall, recall) * np.sqrt(after * (1 - after))
    return np.asarray((1 - _EVENLY) * best / best.sum() + _EVENLY / len(sizes))
