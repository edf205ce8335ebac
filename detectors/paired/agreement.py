"""Cohen's kappa, plain or with linear weights. With one row a patient its variance is that of Fleiss et al. 1969.

>>> first, second = [0] * 25 + [1] * 25, [0] * 20 + [1] * 5 + [0] * 10 + [1] * 15
>>> round(kappa(first, second).value, 2)
0.4
"""

from typing import Any

import numpy as np

from detectors.core.estimate import Estimate, Metric, Undefined, clopper_pearson, from_influence
from detectors.core.patients import Patients


def kappa(first: Any, second: Any, *, linear: bool = False, patients: Any = None, weights: Any = None) -> Metric:
    """Cohen's kappa. Ratings are class numbers from 0; with `linear`, in the order of the classes."""
    a, b = np.asarray(first, np.intp), np.asarray(second, np.intp)
    if not len(a):
        return Undefined("no case has both ratings")
    people = Patients.of(patients, len(a))
    shares = np.ones(len(a)) if weights is None else np.asarray(weights, float)
    shares = shares / shares.sum()
    classes = np.arange(max(a.max(), b.max()) + 1)
    cost = np.abs(classes[:, None] - classes) if linear else classes[:, None] != classes
    against_second = cost @ np.bincount(b, shares, len(classes))
    against_first = cost @ np.bincount(a, shares, len(classes))
    seen, by_chance = float(shares @ cost[a, b]), float(shares @ against_second[a])
    if by_chance == 0:
        return Undefined("every case is in one class")
    if seen == 0:  # Perfect agreement has no variance to build on, so bound the rate of disagreement instead.
        unseen = clopper_pearson(0.0, people.count)
        return Estimate(1.0, lambda tail: (max(-1.0, 1 - unseen.bounds(tail)[1] / by_chance), 1.0))
    ratio = seen / by_chance
    influence = shares * (cost[a, b] - ratio * (against_second[a] + against_first[b] - by_chance)) / by_chance
    # On the log scale of 1 - kappa, the interval cannot pass 1.
    disagreement = from_influence(ratio, influence, people, "log")

    def bounds(tail: float) -> tuple[float, float]:
        low, high = disagreement.bounds(tail)
        return max(-1.0, 1 - high), 1 - low

    return Estimate(1 - ratio, bounds)
