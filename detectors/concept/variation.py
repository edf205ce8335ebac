"""Ordinary variation between months: a season, and an effect of each month's own, beyond sampling error.

Each watched coefficient is estimated in every month of the reference. The estimates are modelled as a smooth yearly
cycle plus independent month effects. Twelve months say little about the size of either, so the sizes are not plugged
in: their posterior is kept as a few bands, from calm to rough, and every test averages over the bands. That gives the
heavy tails of a t test, and a short reference falls back on the prior.

>>> import numpy as np
>>> from scipy.special import expit
>>> from detectors import Outcomes, Spline, risk_cases
>>> rng = np.random.default_rng(0)
>>> month, log_odds = np.repeat(np.arange(12), 5000), rng.normal(-2, 1, 60_000)
>>> def spread(sd):
...     died = rng.random(60_000) < expit(log_odds + rng.normal(0, sd, 12)[month])
...     cases = risk_cases(Outcomes.of(died, expit(log_odds)), Spline.spanning(log_odds))
...     return Variation.fit(cases, month).spread(BAND_WEIGHTS)[0]
>>> bool(spread(0.0) < 0.05), bool(0.12 < spread(0.2) < 0.3)
(True, True)
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from detectors.concept.cases import Cases
from detectors.core.arrays import Array, Floats, Ints, ascending, month_numbers
from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.estimate import cochrans_q, excess_deviate
from detectors.core.patients import Patients

# The prior of the SD between months, as a share of the step that is looked for. For the odds, its median is 5%, and
# it is above 15% at one site in five.
_SIZES = np.array([0.025, 0.06, 0.1, 0.15, 0.2, 0.26, 0.33, 0.42, 0.54, 0.7, 0.95, 1.3])
_SIZE_PRIOR = np.array([0.16, 0.13, 0.11, 0.10, 0.10, 0.10, 0.09, 0.08, 0.06, 0.04, 0.02, 0.01])
# The share of that variance that is seasonal.
_SEASONAL, _SEASONAL_PRIOR = np.array([0.0, 0.5, 0.9]), np.array([0.5, 0.25, 0.25])
# Neighbouring months' seasons are correlated 0.7, and those two months apart 0.25.
_SEASON = np.exp(-2 * (np.sin(np.pi * np.subtract.outer(np.arange(12), np.arange(12)) / 12) / 0.6) ** 2)
_SEASON = (_SEASON - _SEASON.mean()) / (1 - _SEASON.mean())
BAND_WEIGHTS = np.array([0.45, 0.37, 0.155, 0.025])
# The level itself is unknown; only differences between months count.
_FLAT = 100.0
# Patients who return unrecognised make neighbouring months alike, and add this many sampling variances to a mean.
_REPEATS_ADD = 3.5


def grain_of(times: Array, years: float) -> float:
    """The months that one date stands for: more than one where dates were rounded to the quarter or the year."""
    days = np.unique(times.astype("datetime64[D]"))
    return max(1.0, 12 * years / len(days)) if len(np.unique(month_numbers(days))) == len(days) else 1.0


@dataclass(frozen=True)
class Bands:
    """How a later month's coefficients differ from the reference's, by band and then by coefficient."""

    shifts: Floats
    """The mean, for each month of the year."""
    covariances: Floats
    """Between the twelve: what is not known of the season, and of the reference's own mean."""
    month_variances: Floats
    """The variance of each month's own effect."""


@dataclass(frozen=True)
class Allowance:
    """How far some rows' coefficients may differ from the reference's with nothing wrong: a mixture of normals."""

    weights: Floats
    shifts: Floats
    variances: Floats
    """These two are by band, and then by coefficient."""
    overlap: tuple[float, float] = (1.0, 1.0)
    """The share of the sampling variance that is left when the same patients are in both periods."""
    design_effect: float = 1.0
    """How many times larger the sampling variance is than it seems, because patients return unrecognised."""


NO_ALLOWANCE = Allowance(np.ones(1), np.zeros((1, 2)), np.zeros((1, 2)))


def _bands(months: Ints, estimates: Floats, variances: Floats, step: float) -> tuple[Floats, Floats, Floats]:
    total, seasonal = (grid.ravel() for grid in np.meshgrid((step * _SIZES) ** 2, _SEASONAL))
    season, monthly = (total * seasonal)[:, None, None], (total * (1 - seasonal))[:, None, None]
    log_weights = np.log(np.outer(_SEASONAL_PRIOR, _SIZE_PRIOR).ravel())
    # The truth in the reference's months, then the twelve seasons; each of those less the reference's weighted mean.
    calendar = np.concatenate([months % 12, np.arange(12)])
    seen = len(months)
    joint = season * _SEASON[np.ix_(calendar, calendar)] + monthly * np.diag(np.arange(len(calendar)) < seen)
    contrast = np.hstack([np.tile(-1 / variances / np.sum(1 / variances), (12, 1)), np.eye(12)])
    observed = joint[:, :seen, :seen] + np.diag(variances) + _FLAT
    precision, cross = np.linalg.inv(observed), contrast @ joint[:, :, :seen]
    shifts = cross @ precision @ estimates
    covariances = contrast @ joint @ contrast.T - cross @ precision @ cross.transpose(0, 2, 1)
    weights = softmax(log_weights - (np.linalg.slogdet(observed)[1] + estimates @ precision @ estimates) / 2)

    order = ascending(np.trace(covariances, axis1=1, axis2=2) / 12 + monthly.ravel())
    upper, edges = np.cumsum(weights[order]), np.cumsum([0, *BAND_WEIGHTS])[:, None]
    shares = np.zeros((len(BAND_WEIGHTS), len(weights)))
    shares[:, order] = np.clip(np.minimum(upper, edges[1:]) - np.maximum(upper - weights[order], edges[:-1]), 0, None)
    shares /= shares.sum(axis=1, keepdims=True)
    means = shares @ shifts
    second = np.tensordot(shares, covariances + shifts[:, :, None] * shifts[:, None, :], 1)
    return means, second - means[:, :, None] * means[:, None, :], shares @ monthly.ravel()


def _residual_terms(cases: Cases, coefficients: Floats) -> tuple[Floats, Floats]:
    """Each case's score and information, for the two watched coefficients."""
    fitted, watched = expit(cases.offset + cases.design @ coefficients), cases.design[:, :2].T
    return watched * (cases.response - fitted), watched**2 * fitted * (1 - fitted)


@dataclass(frozen=True)
class Variation:
    """The reference's months: each one's estimate of the two watched coefficients, and its sampling variance."""

    coefficients: Floats
    steps: tuple[float, float]
    months: Ints
    estimates: Floats
    variances: Floats
    repeats: float = 0.0
    """The chance that patients have several rows each, though no column says so."""

    @classmethod
    def fit(cls, reference: Cases, months: Ints, patients: Patients | None = None, grain: float = 1) -> "Variation":
        """The cases may include several of one patient. Each date stands for `grain` months, whose effects average."""
        patients, coefficients = patients or Patients(len(reference)), reference.fit().mean
        scores, information = _residual_terms(reference, coefficients)
        distinct, index = np.unique(months, return_inverse=True)
        kept = np.flatnonzero(patients.count_by(index, len(distinct)) >= MIN_PATIENTS)
        # Months of a few patients say nothing, and may not be stored.
        estimates, variances = np.zeros((2, max(len(kept), 1))), np.full((2, max(len(kept), 1)), _FLAT)
        for column, rows in enumerate(np.flatnonzero(index == month) for month in kept):
            for row, (score, known) in enumerate(zip(scores[:, rows], information[:, rows], strict=True)):
                if (total := known.sum()) > 1 / _FLAT:
                    estimates[row, column] = estimate = score.sum() / total
                    variances[row, column] = patients[rows].design_effect(score - estimate * known) / total
        level, slope = (step / grain**0.5 for step in reference.steps)
        return cls(coefficients, (level, slope), distinct[kept if len(kept) else [0]], estimates, variances)

    def without_identifiers(self, sign: float) -> "Variation":
        """Allow for repeated rows, given a normal deviate for them. They scatter the months' coefficients too."""
        if len(self.months) < 2:
            return self
        scatter = cochrans_q(self.estimates, 1 / self.variances)
        level, slope = (excess_deviate(q, len(self.months) - 1) for q in scatter)
        # Seasons scatter the level as well, so it is never enough alone.
        combined = (sign + slope + min(level, 2)) / 3**0.5
        # Even a small chance of repeats slows the tests, so most references get none.
        return replace(self, repeats=float(np.interp(combined, [1.3, 2.0], [0, 1])))

    @cached_property
    def bands(self) -> Bands:
        each = [
            _bands(self.months, *coefficient)
            for coefficient in zip(self.estimates, self.variances, self.steps, strict=True)
        ]
        shifts, covariances, monthly = (np.stack(parts, axis=1) for parts in zip(*each, strict=True))
        # The chance of repeats is taken up by the bands from the roughest down.
        shares = np.clip((self.repeats - (1 - np.cumsum(BAND_WEIGHTS))) / BAND_WEIGHTS, 0, 1)
        added = _REPEATS_ADD * np.outer(shares, 1 / np.mean(1 / self.variances, axis=1))
        return Bands(shifts, covariances + added[:, :, None, None] / len(self.months), monthly + added)

    def spread(self, weights: Floats) -> Floats:
        """Each coefficient's SD from month to month, seasons included, given the bands' weights."""
        bands = self.bands
        unknown = np.diagonal(bands.covariances, axis1=2, axis2=3)
        return np.asarray(np.sqrt(weights @ ((bands.shifts**2 + unknown).mean(axis=2) + bands.month_variances)))

    def allowance(self, months: Ints, weights: Floats = BAND_WEIGHTS) -> Allowance:
        """The allowance for the mean over rows that lie in these months."""
        first, bands = months.min(), self.bands
        shares = np.bincount(months - first) / len(months)
        by_season = np.bincount((first + np.arange(len(shares))) % 12, shares, 12)
        variances = by_season @ bands.covariances @ by_season + bands.month_variances * (shares @ shares)
        return Allowance(weights, bands.shifts @ by_season, variances)

    def overlap(self, first: tuple[Cases, Array], second: tuple[Cases, Array]) -> tuple[float, float]:
        """The variance of the change between two sets of cases, over what it would be if they shared no patient.

        Each set comes with its patients. What is lasting about a patient cancels when they are compared with
        their own past.
        """
        codes = np.unique(np.concatenate([first[1], second[1]]), return_inverse=True)[1]
        totals = []
        for (cases, _), patients in zip((first, second), np.split(codes, [len(first[1])]), strict=True):
            scores, information = _residual_terms(cases, self.coefficients)
            known = np.maximum(information.sum(axis=1, keepdims=True), 1e-12)
            influence = (scores - information * scores.sum(axis=1, keepdims=True) / known) / known
            totals.append(np.array([np.bincount(patients, terms, codes.max() + 1) for terms in influence]))
        apart = np.maximum((totals[0] ** 2 + totals[1] ** 2).sum(axis=1), 1e-300)
        level, slope = np.clip(((totals[1] - totals[0]) ** 2).sum(axis=1) / apart, 0.05, 1.0).tolist()
        return level, slope
