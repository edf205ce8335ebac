"""Rank the features behind a change: those that moved the scores, and those whose link with the outcome changed.

The rankings are leads for a person to follow up. They decide nothing, so they spend none of the error budget.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from detectors.core.arrays import Floats, ascending, first_largest
from detectors.core.encoding import ScaledTerm, choose_terms, scale_terms, standardise
from detectors.core.logistic import Gaussian, fit_logistic, logit
from detectors.core.outcomes import Outcomes
from detectors.performance.calibration import Curve

_MAX_LEVELS = 8
# The fit grows as their square. Of more, those most tied to the score are kept.
_MAX_TERMS = 200
_PRIOR_SD = 2.0


@dataclass(frozen=True)
class Driver:
    feature: str
    case_mix: float
    """How far this feature's shift moved the mean log-odds of the score."""
    relationship: float
    """The change in what it adds to the score, in log-odds per SD."""
    z: float
    """That change over its standard error."""


def _added_effects(terms: Floats, outcomes: Outcomes, curve: Curve) -> tuple[Floats, Floats]:
    """The terms' coefficients when added together to the reference curve with a free intercept, and their variances."""
    design = np.vstack([np.ones(len(terms)), terms.T]).T
    prior = Gaussian(np.zeros(design.shape[1]), np.eye(design.shape[1]) * _PRIOR_SD**2)
    fit = fit_logistic(design, outcomes.labels, logit(curve.risks(outcomes.logits)), prior=prior)
    # A sandwich, since levels of one column depend on each other, and patients may have several rows.
    patients, residuals = outcomes.patients, outcomes.labels - fit.fitted
    sums = np.array([patients.cluster_sums(column * residuals) for column in design.T])
    variances = np.diag(fit.covariance @ (sums @ sums.T) @ fit.covariance) * patients.count / max(patients.count - 1, 1)
    return fit.mean[1:], variances[1:].clip(1e-8)


@dataclass(init=False, eq=False)
class Attribution:
    """How each feature bore on the score, and on the outcome beyond the score, in a reference."""

    curve: Curve
    terms: list[ScaledTerm]
    score_slopes: Floats
    """The ridge regression of the score's log-odds on the terms."""
    effects: Floats
    variances: Floats

    def __init__(self, curve: Curve, reference: Outcomes, columns: Mapping[str, Any]) -> None:
        self.curve = curve
        chosen = choose_terms(columns, reference.patients, max_levels=_MAX_LEVELS)
        self.terms = scale_terms(chosen, columns, reference.patients)
        if len(self.terms) > _MAX_TERMS:
            ties = np.abs(standardise(self.terms, columns, len(reference)) @ reference.logits)
            self.terms = [self.terms[index] for index in sorted(ascending(-ties)[:_MAX_TERMS])]
        self.score_slopes = self.effects = self.variances = np.empty(0)
        if self.terms:
            design = standardise(self.terms, columns, len(reference))
            ridge = np.eye(len(design)) * 1e-3 * len(reference)
            centred = reference.logits - reference.logits.mean()
            self.score_slopes = np.linalg.solve(design @ design.T + ridge, design @ centred)
            self.effects, self.variances = _added_effects(design.T, reference, curve)

    def drivers(self, outcomes: Outcomes, columns: Mapping[str, Any]) -> list[Driver]:
        """One driver for each feature, most changed relationship first."""
        if not self.terms:
            return []
        design = standardise(self.terms, columns, len(outcomes))
        moved = self.score_slopes * design.mean(axis=1)
        effects, variances = _added_effects(design.T, outcomes, self.curve)
        change = effects - self.effects
        z = change / np.sqrt(self.variances + variances)
        owners, drivers = [scaled.term.column for scaled in self.terms], []
        for name in dict.fromkeys(owners):
            terms = np.flatnonzero(np.array(owners) == name)
            top = terms[first_largest(np.abs(z[terms]))]
            drivers.append(Driver(name, float(moved[terms].sum()), float(change[top]), float(z[top])))
        return [drivers[i] for i in ascending([-abs(driver.z) for driver in drivers])]
