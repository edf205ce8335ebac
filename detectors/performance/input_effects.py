"""Degradation that the score's own metrics hide: inputs have come to bear on the outcome in ways that the score misses.

When some effects grow as others shrink, calibration and AUROC barely move while each patient's risk is wrong. So
the residuals are regressed, in one step, on the inputs and on their pairs. The size of that regression is the
typical error in a patient's log-odds. Only its growth since the reference counts, and it is tested against a margin.

>>> import numpy as np
>>> from scipy.special import expit
>>> from detectors import Curve, Outcomes
>>> rng = np.random.default_rng(0)
>>> def sample(tilt):
...     a, b = rng.normal(size=(2, 4000))
...     died = rng.random(4000) < expit(a + b - 2 + tilt * (a - b))
...     return Outcomes.of(died, expit(a + b - 2)), {"a": a, "b": b}
>>> outcomes, columns = sample(0.0)
>>> effects = InputEffects(Curve.fit(outcomes), outcomes, columns)
>>> [effects.test(effects.sums(*sample(tilt)), 1.5).material for tilt in (0.0, 0.5)]
[False, True]
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import chndtr, ndtr

from detectors.core.arrays import Floats, Ints, ascending, first_largest
from detectors.core.encoding import ScaledTerm, choose_terms, scale_terms, standardise
from detectors.core.logistic import Gaussian, fit_logistic
from detectors.core.outcomes import Outcomes
from detectors.performance.calibration import Curve
from detectors.performance.degradation import Degradation, has_eased

INPUT_EFFECTS = "input_effects"
# Each term is a degree of freedom, so those most tied to the score are kept.
_MAX_SINGLE, _MAX_PAIRED, _MAX_LEVELS = 40, 8, 3
_MIN_LEVEL_SHARE = 0.05
# In standard deviations: no outlier may carry a term.
_CLIP = 3.0
_LEVEL_AND_SLOPE = Gaussian(np.zeros(2), np.eye(2))
# A direction with less variance than this is the score itself, or a copy of another.
_REDUNDANT = 0.05
# As a share of the limit. A new case mix moves a misspecified model's residuals a little.
_MARGIN = 0.25
# Directions have equal variance in the reference. One with this share of the others' information has next to no rows.
_GONE = 0.05


def _without(terms: Floats, others: Floats, weights: Floats) -> Floats:
    """The weighted least-squares coefficients that take `others` out of `terms`. Cases run along the last axis."""
    weighted = others * weights
    return np.asarray(np.linalg.pinv(weighted @ others.T, rcond=1e-9) @ (weighted @ terms.T)).T


@dataclass(init=False, eq=False)
class InputEffects:
    """What the inputs and their pairs add to the score in a reference, and the test that it has grown."""

    curve: Curve
    terms: list[ScaledTerm]
    pairs: Ints
    """Of shape (2, pairs): the terms whose product is a term too."""
    directions: Floats
    single_directions: int
    """How many of the directions belong to the inputs themselves. The others belong to their pairs."""
    reference_sums: Floats
    repeats: float
    """How many times the variance of independent rows is allowed for, at the least."""
    terms_apart: int = 0
    """How many directions, at the end, are each one input or one pair."""

    def __init__(self, curve: Curve, reference: Outcomes, columns: Mapping[str, Any]) -> None:
        self.curve, self.repeats = curve, _repeats(reference)
        chosen = choose_terms(columns, reference.patients, max_levels=_MAX_LEVELS, min_share=_MIN_LEVEL_SHARE)

        def tie_to_score(term: ScaledTerm) -> float:
            return round(abs(float(standardise([term], columns, len(reference))[0] @ reference.logits)), 6)

        self.terms = sorted(scale_terms(chosen, columns, reference.patients), key=tie_to_score, reverse=True)[
            :_MAX_SINGLE
        ]
        paired = [index for index, scaled in enumerate(self.terms) if scaled.term.level is None][:_MAX_PAIRED]
        self.pairs = np.array(list(combinations(paired, 2)), np.intp).reshape(-1, 2).T

        # Two blocks of uncorrelated directions, each of variance 1: the inputs, and what their pairs add.
        terms, information, _ = self._beyond_score(reference, columns)
        shares, basis = information / information.sum(), np.eye(len(terms))
        blocks: list[Floats] = []
        for block in (basis[: len(self.terms)], basis[len(self.terms) :]):
            if blocks:
                block = block - _without(block @ terms, blocks[0] @ terms, shares) @ blocks[0]
            values = block @ terms
            variances, axes = np.linalg.eigh((values * shares) @ values.T)
            kept = variances > _REDUNDANT
            blocks.append((axes[:, kept] / np.sqrt(variances[kept])).T @ block)
        variances = terms**2 @ shares
        apart = (basis / np.sqrt(np.maximum(variances, _REDUNDANT)))[variances > _REDUNDANT]
        self.directions = np.ascontiguousarray(np.concatenate([*blocks, apart]))
        self.single_directions, self.terms_apart = len(blocks[0]), len(apart)
        self.reference_sums = self.sums(reference, columns)

    @property
    def _blocks(self) -> list[Ints]:
        together = np.arange(len(self.directions) - self.terms_apart)
        return [block for block in np.split(together, [self.single_directions]) if len(block)]

    @property
    def _names(self) -> list[str]:
        names = [scaled.term.column for scaled in self.terms]
        return [*names, *(f"{names[a]} with {names[b]}" for a, b in self.pairs.T)]

    def _beyond_score(self, outcomes: Outcomes, columns: Mapping[str, Any]) -> tuple[Floats, Floats, Floats]:
        """The terms, each case's information and its residual, once the score's level and slope are refitted."""
        single = standardise(self.terms, columns, len(outcomes)).clip(-_CLIP, _CLIP)
        terms = np.concatenate([single, single[self.pairs[0]] * single[self.pairs[1]]])
        design = self.curve.spline.design(outcomes.logits)
        offset = outcomes.logits + design @ self.curve.posterior.mean
        fitted = fit_logistic(design[:, :2], outcomes.labels, offset, prior=_LEVEL_AND_SLOPE).fitted
        information = fitted * (1 - fitted)
        return terms - _without(terms, design.T, information) @ design.T, information, outcomes.labels - fitted

    def sums(self, outcomes: Outcomes, columns: Mapping[str, Any]) -> Floats:
        """For each direction: its score, its information, and the score's variance. Periods add up."""
        terms, information, residuals = self._beyond_score(outcomes, columns)
        values = self.directions @ terms
        known = values**2 @ information
        # As if a patient's rows were copies. They are not, which leaves room for those who span windows.
        return np.stack([values @ residuals, known, known * max(_repeats(outcomes), self.repeats)])

    def test(self, sums: Floats, odds_factor: float) -> Degradation | None:
        if not self._blocks or (typical := np.median(sums[1])) <= 0:
            return None
        # Only faded evidence is left of a level that has gone from the rows, and fading never changes an estimate.
        sums = np.where(sums[1] < _GONE * typical, self.reference_sums, sums)
        (before, variance_before), (after, variance_after) = (
            (s[0] / s[1], s[2] / s[1] ** 2) for s in (self.reference_sums, sums)
        )
        limit, tests = float(np.log(odds_factor)), []
        for block in self._blocks:
            then, now = (
                max(float(np.sum(b[block] ** 2 - d[block])), 0.0)
                for b, d in ((before, variance_before), (after, variance_after))
            )
            variance = (variance_before + variance_after)[block]
            statistic = np.sum((after - before)[block] ** 2 / variance)
            p = 1 - float(chndtr(statistic, len(block), (_MARGIN * limit) ** 2 / variance.min()))
            tests.append((now - then < limit**2, p, then, now, block))
        # One large change hides in a test of many terms, so the largest is tested too, with Bonferroni's correction.
        # It needs no margin, since the change must be material too.
        if len(apart := np.arange(len(self.directions) - self.terms_apart, len(self.directions))):
            z = np.abs(after - before)[apart] / np.sqrt(variance_before + variance_after)[apart]
            largest, p = apart[[first_largest(z)]], len(apart) * float(2 * ndtr(-z.max()))
            then, now = float(before[largest[0]] ** 2), float(after[largest[0]] ** 2 - variance_after[largest[0]])
            tests.append((now - then < limit**2, p, then, max(now, 0.0), largest))
        small, p, then, now, block = min(tests, key=lambda test: (test[0], -test[3] if test[0] else test[1]))
        named: dict[str, None] = {}
        message = "The inputs add no more to the score than they did in the reference."
        if not small:
            moved = np.abs((after - before)[block] @ self.directions[block])
            named = dict.fromkeys(self._names[i] for i in ascending(-moved)[:3] if moved[i] > moved.max() / 2)
            message = (
                f"Inputs bear on the outcome in new ways, above all {', '.join(named)}: a typical patient's odds are "
                f"off by a factor of {np.exp(now**0.5):.1f}."
            )
        value, expected, ceiling = (float(np.exp(size**0.5)) for size in (min(now, 100), then, then + limit**2))
        p_moved = 1.0 if small else min(1.0, len(tests) * max(p, 0.0))
        eased = has_eased(max(now - then, 0) ** 0.5, np.inf, limit)
        return Degradation(
            INPUT_EFFECTS,
            message,
            value,
            expected,
            ceiling,
            not small,
            p_moved=p_moved,
            newly=not small,
            inputs=tuple(named),
            eased=eased,
        )


def _repeats(outcomes: Outcomes) -> float:
    rows = outcomes.patients.totals(np.ones(len(outcomes)))
    return float(rows @ rows / rows.sum()) * outcomes.patients.unnamed


def accumulate(earlier: Floats, latest: Floats, keep: float) -> Floats:
    """The sums of two periods together. `keep` is the share of the earlier evidence that still counts."""
    return np.asarray(earlier * np.array([[keep], [keep], [keep**2]]) + latest)
