"""Cases that are not independent: those of one day, as from one sender's batch, and those of one patient.

Tests that took them for independent would see a busy day, or a long stay, as a change.

>>> import numpy as np
>>> from detectors import Outcomes, Spline, risk_cases
>>> rng = np.random.default_rng(0)
>>> day, risk = np.repeat(np.arange(200), 100), rng.beta(2, 6, 20_000)
>>> def cap(wobble):
...     outcomes = Outcomes.of(rng.random(20_000) < risk + rng.normal(0, wobble, 200)[day], risk)
...     return daily_cap(risk_cases(outcomes, Spline.spanning(outcomes.logits)), day)
>>> cap(0.0), 40 < cap(0.05) < 110
(None, True)
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, chdtri

from detectors.concept.cases import Cases
from detectors.concept.monthly import months_of, weeks_of
from detectors.core.arrays import Array, Floats, Ints, first_largest
from detectors.core.patients import Patients

# With fewer, as when times are given by the month, a day's effect cannot be told from a trend.
_MIN_DAYS = 60
# A few large days make the statistic heavy-tailed.
_CLEAR_Z = 5.0
_MIN_CAP = 30
# A design effect costs power, and tells the user to act, so a reference of independent rows gets one in 1 of 100 cases.
_REPEATS_ALPHA = 0.005
# Too small a design effect brings false alerts, so that of the level is taken at its upper 80% bound.
_UPPER_TAIL = 0.2
# The share of the pairs of a patient's rows that lie in one month, if their rows spread evenly over three.
_SEEN_IN_A_MONTH = 0.3
# In standard deviations: no outlier may carry a direction.
_CLIP = 3.0
# How much of a returning patient's effect may last from one month to the next.
_LASTS = np.linspace(0.1, 1, 10)


def daily_cap(reference: Cases, days: Array) -> int | None:
    """How many cases a day should count for: 1 over their correlation. None if the reference shows none."""
    distinct, day = np.unique(days, return_inverse=True)
    if len(distinct) < _MIN_DAYS:
        return None
    fitted, known = reference.fit().fitted, reference.design.any(axis=1)
    residuals, variances = known * (reference.response - fitted), known * fitted * (1 - fitted)

    def over_pairs(values: Array) -> float:
        return float(np.sum(np.bincount(day, values) ** 2 - np.bincount(day, values**2)))

    alike = over_pairs(residuals)
    if alike <= _CLEAR_Z * np.sqrt(2 * max(over_pairs(variances), 1.0)):
        return None
    return max(round(over_pairs(np.sqrt(variances)) / alike), _MIN_CAP)


def named_repeats(reference: Cases, days: Ints, patients: Patients) -> tuple[float, tuple[float, float]]:
    """A month's design effect; and the share of its variance that patients carry on, with how much lasts a month."""
    if patients.codes is None:
        return patients.unnamed, (0.0, 0.0)
    residuals, month = reference.design[:, 0] * (reference.response - reference.fit().fitted), months_of(days)
    totals = sparse.csr_array((residuals, (patients.codes, month - month[0])))
    products, alone = (totals.T @ totals).toarray(), np.bincount(month - month[0], residuals**2)
    within, lags = max(1.0, float(np.trace(products) / max(alone.sum(), 1e-12))), np.arange(1, min(len(alone), 12))
    pairs = np.array([np.sqrt(alone[lag:] * alone[:-lag]).sum() for lag in lags])
    if not pairs.any():
        return within, (0.0, 0.0)
    # Least squares, of the covariance at each lag on a geometric decay.
    shared, decays = np.array([np.trace(products, lag) for lag in lags]), _LASTS[:, None] ** lags
    sizes = ((decays @ shared) / (decays**2 @ pairs)).clip(0, 0.95 * within)
    best = first_largest(2 * sizes * (decays @ shared) - sizes**2 * (decays**2 @ pairs))
    return within, (round(float(sizes[best]) / within, 3), round(float(_LASTS[best]), 1))


def _scatter(scores: Floats, information: Floats, among: Ints) -> tuple[Floats, int]:
    """Each direction's chi-square between periods, about the mean of those that `among` puts together; its freedom."""
    together = among[:, None] == np.unique(among)
    pooled = (scores @ together) ** 2 / (information @ together)
    return (scores**2 / information).sum(axis=1) - pooled.sum(axis=1), len(among) - together.shape[1]


def unnamed_repeats(reference: Cases, days: Ints, columns: Sequence[Floats]) -> float:
    """The design effect of patients who have several rows, though no column says so. It is 1 without clear signs.

    Such rows scatter the residuals between periods more than chance does. Seasons do that to the level too, so that
    is compared only between the weeks of a month. The effects of the score and of `columns` are compared between
    months as well, which sees patients whose rows lie weeks apart.
    """
    fitted, known = reference.fit().fitted, reference.design.any(axis=1)
    residuals, weights = known * (reference.response - fitted), known * fitted * (1 - fitted)
    values = np.array([*reference.design.T[1:], *columns], float)
    values -= np.nanmean(values, axis=1, keepdims=True)
    values = np.nan_to_num(values / np.maximum(np.nanstd(values, axis=1, keepdims=True), 1e-12)).clip(-_CLIP, _CLIP)
    values -= (values @ weights / weights.sum())[:, None]
    variances, axes = np.linalg.eigh((values * weights) @ values.T / weights.sum())
    values = axes[:, variances > 0.01].T @ values  # Uncorrelated, so that their chi-squares add up.

    def sums(periods: Ints) -> tuple[Floats, Floats, Ints]:
        """The scores and information of the level, and of each direction beyond the period's level."""
        starts = np.flatnonzero(np.diff(periods, prepend=periods[0] - 1))
        level, total = np.add.reduceat(residuals, starts), np.add.reduceat(weights, starts) + 1e-9
        means = np.add.reduceat(values * weights, starts, axis=1) / total
        scores = np.add.reduceat(values * residuals, starts, axis=1) - means * level
        information = np.add.reduceat(values**2 * weights, starts, axis=1) - means**2 * total
        return np.vstack([level, scores]), np.vstack([total, information.clip(1e-9)]), periods[starts]

    scores, information, weeks = sums(weeks_of(days))
    weekly, of_weeks = _scatter(scores, information, weeks // 4)
    scores, information, months = sums(months_of(days))
    monthly, of_months = _scatter(scores, information, 0 * months)
    tests = [(float(weekly.sum()), of_weeks * len(weekly)), (float(monthly[1:].sum()), of_months * (len(monthly) - 1))]
    if not any(freedom and chdtrc(freedom, chi_square) <= _REPEATS_ALPHA for chi_square, freedom in tests):
        return 1.0
    within, between = (max(1.0, chi_square / max(freedom, 1)) for chi_square, freedom in tests)
    of_level = float(weekly[0] / chdtri(of_weeks, 1 - _UPPER_TAIL)) if of_weeks else 1.0
    return round(max(within, of_level) + max(between - within, 0) / _SEEN_IN_A_MONTH, 1)
