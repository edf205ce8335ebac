"""Paired differences: AUROC by DeLong's method (1988; Obuchowski 1997 for clusters), and any loss per row."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from detectors.core.arrays import Bools, Floats
from detectors.core.discrimination import auroc
from detectors.core.outcomes import Outcomes
from detectors.core.patients import Patients


@dataclass(frozen=True)
class Difference:
    """The candidate less the baseline, with a 95% interval."""

    value: float
    low: float
    high: float
    p: float

    @classmethod
    def of(cls, value: float, variance: float, degrees_of_freedom: int | None = None) -> "Difference":
        standard_error = float(np.sqrt(variance))
        if standard_error < 1e-15:
            return cls(value, value, value, 1.0)
        z = -abs(value) / standard_error
        critical, tail = (
            (ndtri(0.975), ndtr(z))
            if degrees_of_freedom is None
            else (stdtrit(degrees_of_freedom, 0.975), stdtr(degrees_of_freedom, z))
        )
        return cls(
            value, value - float(critical) * standard_error, value + float(critical) * standard_error, 2 * float(tail)
        )


def delong(baseline: Outcomes, candidate: Outcomes) -> Difference:
    """DeLong's test of the candidate's AUROC less the baseline's on the same cases, clustered by patient."""
    (first, before), (second, after) = (auroc(o.labels, o.ranks, o.weights) for o in (baseline, candidate))
    sizes = np.where(baseline.events, baseline.events.sum(), (~baseline.events).sum())
    totals = baseline.patients.cluster_sums((after - before) * np.sqrt(sizes / np.maximum(sizes - 1, 1)))
    return Difference.of(second - first, float(totals @ totals))


def paired_mean(baseline: Floats, candidate: Floats, weights: Floats, patients: Patients) -> Difference:
    """The paired t test on each row's loss or benefit."""
    shares = weights / weights.sum()
    value = float(shares @ (candidate - baseline))
    variance = patients.variance_of_sum(shares * (candidate - baseline - value))
    return Difference.of(value, variance, max(patients.count - 1, 1))


def net_benefits(labels: Floats, flags: Bools, threshold: float) -> Floats:
    """Each row's net benefit (Vickers and Elkin 2006): a false alarm costs the odds of the threshold."""
    return np.asarray(flags * (labels - (1 - labels) * threshold / (1 - threshold)))
