"""One change-point model of monthly statistics. It gives the evidence of a change, its onset, and ordinary variation.

A month's estimate of a coefficient is a baseline + a season + the month's own effect + a change + sampling error, and
is normal. A year says little of how large the season and the months' effects are, so every result is averaged over
their sizes and patterns. The statistic is the Bayes factor of a material step or ramp, at any onset, against none or
a slight one. With one change a year as the prior, that is the Shiryaev-Roberts statistic.

The priors are in *steps*: the change that a stream is watched for, such as odds x1.5. They were set by the simulation
in `benchmarks/change_point.py`, which gives their false alerts and delays.

>>> import numpy as np
>>> rng, days = np.random.default_rng(0), np.arange("2020-01", "2021-07", dtype="M8[M]").astype("M8[D]").astype(int)
>>> def evidence(change):
...     estimates = rng.normal(0, 0.1, (18, 2)) + np.outer(np.arange(18) >= 14, [change, 0])
...     months = Statistics(days, days + 27, 100 * estimates, np.full((18, 2), 100.0))
...     return ChangeModel(months[:12], steps=(0.4, 0.35)).evidence(months[12:], 0)
>>> evidence(0.0).change < 0.5, (found := evidence(0.4)).change > 50, str(np.datetime64(found.onset, "D"))
(True, True, '2021-03-01')
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from detectors.concept.monthly import Statistics, months_of
from detectors.core.arrays import Floats, Ints, first_largest

# Each pattern is the shares of the variance that are a season, and waves; the rest is independent between months.
_INDEPENDENT, _SEASONAL, _WAVES, _STRONG_SEASON, _SHIFTING_SEASON = (
    (0.0, 0.0),
    (0.7, 0.0),
    (0.0, 1.0),
    (0.9, 0.05),
    (0.4, 0.55),
)
# The correlation of a wave in neighbouring months, which is that of the season.
_WAVE_MEMORY = 0.7
# The SD between months. For the odds its median is 6%, and it is above 15% at one site in six.
_SDS = {0.025: 0.16, 0.08: 0.24, 0.15: 0.15, 0.23: 0.15, 0.33: 0.13, 0.48: 0.10, 0.7: 0.04, 1.1: 0.03}
_PATTERNS = {_INDEPENDENT: 0.35, _SEASONAL: 0.35, _WAVES: 0.3}
# An infection's season can have an SD of over 1 in the log-odds, and need not peak in the same month each year.
_RARE = [
    (0.7, *_STRONG_SEASON, 0.01),
    (1.5, *_STRONG_SEASON, 0.01),
    (3.0, *_STRONG_SEASON, 0.01),
    (2.5, *_SHIFTING_SEASON, 0.005),
]
# A row for each kind of ordinary variation: its SD, its pattern, and its prior weight.
KINDS_OF_VARIATION = np.array(
    [*((sd, *kind, a * b) for sd, a in _SDS.items() for kind, b in _PATTERNS.items()), *_RARE]
)
# What a month does to everybody cancels from a group's contrast, but a site may have a season of its own.
_OF_A_GROUP = np.array(
    [(0.05, *_INDEPENDENT, 0.7), (0.25, *_INDEPENDENT, 0.22), (0.6, *_INDEPENDENT, 0.04), (0.6, *_WAVES, 0.01), *_RARE]
)
# Prior SDs, in steps: of the baseline, which is unknown; of a group's contrast; and of a change that has been found.
_BASELINE_SD, _CONTRAST_SD, FOUND_SD = 25.0, 0.5, 2.5
# The sizes of a change, with their weights, and the size that is too slight to matter. Midway lies odds x1.22.
_SIZES, _SIZE_WEIGHTS, _SLIGHT = np.array([0.75, 1.1, 1.6, 2.5, 5.0]), np.array([0.3, 0.4, 0.2, 0.09, 0.01]), 0.25
_EITHER_WAY = np.tile(_SIZE_WEIGHTS, 2)[:, None] / 2
# The limit of calibration, in steps: odds x1.25.
_LIMIT = 0.55
# The share of changes that are ramps. One may begin in every third month.
_RAMPS = 0.2
# A change may have begun within the reference, once it has this many months to differ from.
_FEWEST_MONTHS = 4
# Such a change is this much less likely, since the reference was chosen as a time when the model worked.
_WITHIN_REFERENCE = 0.25
# The prior weights of a change in the whole model's two coefficients, in any one group, and in any one pair of groups.
WEIGHTS, GROUPS_WEIGHT, PAIRS_WEIGHT = (0.45, 0.2), 0.3, 0.05
# This weighted Bayes factor is a change. At a lower one, some simulated sites exceed 5% a year.
THRESHOLD = 3.0
# Beyond this weighted Bayes factor, a change for the worse is too likely for `keep`. Few rows leave doubt even when
# they show nothing, so the limit is at least this many times that. A healthy model is under it in over 90% of months.
_DOUBT, _TIMES_THE_LEAST = 0.2, 5.0
# The months that are kept. Two years hold each season twice.
MEMORY = 24
# A swing is called a season when it is this likely not to be independent months.
_LIKELY = 0.9
# Weeks of one month vary about it with this share of the variance between months.
_WITHIN_MONTH = 0.25


@dataclass(frozen=True)
class Evidence:
    """The Bayes factors of a change in one coefficient."""

    change: float = 0.0
    worse: float = 0.0
    """Of one that is for the worse by a step or more, and began after the reference."""
    least: float = 0.0
    """What `worse` would be if the months showed nothing at all."""
    onset: int = 0
    rose: bool = True
    """These two are of the likeliest change."""


def in_doubt(weighted: Sequence[tuple[float, Evidence]]) -> bool:
    """Whether some coefficients' evidence, with their prior weights, leaves a change for the worse too likely."""
    worse, least = (sum(weight * getattr(each, name) for weight, each in weighted) for name in ("worse", "least"))
    return bool(worse > max(_DOUBT, _TIMES_THE_LEAST * least))


@dataclass(frozen=True)
class Allowance:
    """How far the two coefficients of some rows may lie from the reference's with nothing wrong."""

    shifts: Floats = field(default_factory=lambda: np.zeros(2))
    variances: Floats = field(default_factory=lambda: np.zeros(2))
    months: int = 10**6
    """Those that the variances are estimated from."""
    season_sd: float = 0.0
    """If the reference had a material season, the sampling error of its level in these months of the year."""

    def __add__(self, other: "Allowance") -> "Allowance":
        return replace(self, shifts=self.shifts + other.shifts, variances=self.variances + other.variances)


# The correlation of a smooth yearly cycle: 0.7 for neighbouring months, and 0.25 for those two apart.
_CYCLE = np.exp(-2 * (np.sin(np.pi * np.arange(12) / 12) / 0.6) ** 2)
_SEASON = (_CYCLE - _CYCLE.mean()) / (1 - _CYCLE.mean())


def ordinary_variation(months: Ints, kinds: Floats) -> Floats:
    """The covariance that the season and the months' own effects give some months, in steps, for each kind."""
    apart, (sd, season, waves) = np.abs(np.subtract.outer(months, months)), kinds.T[:3, :, None]
    lags = np.arange(apart.max(initial=0) + 1)
    by_lag = sd**2 * (season * _SEASON[lags % 12] + waves * _WAVE_MEMORY**lags + (1 - season - waves) * (lags == 0))
    return np.asarray(by_lag.take(apart, axis=1))


@dataclass(frozen=True)
class _ReferenceFit:
    """One coefficient in the reference's months, in steps."""

    months: Ints
    estimates: Floats
    information: Floats
    precision: Floats
    weights: Floats
    """These two are for each kind of ordinary variation."""


@dataclass(frozen=True)
class ChangeModel:
    """One stream in one segment: its reference, and what is known of it beforehand."""

    reference: Statistics
    steps: tuple[float, float]
    off: tuple[float, float] = (0.0, 0.0)
    """How far the reference's coefficients lie from those of a model that is right."""
    worse: tuple[int, int] = (0, 0)
    """Whether a rise (1) or a fall (-1) is for the worse. With 0, a move away from what is right is."""
    contrast: bool = False
    """It is of a group's difference from the other patients."""
    grain: float = 1.0
    """The months that one date stands for, where dates were rounded to the quarter or the year."""
    returning: tuple[float, float] = (0.0, 0.0)
    """The share of a month's sampling variance that returning patients carry on, and how much of it lasts a month."""

    @property
    def _kinds(self) -> Floats:
        return _OF_A_GROUP if self.contrast else KINDS_OF_VARIATION

    def _variation(self, months: Ints) -> Floats:
        """The covariance of the months' true coefficients, in steps, for each kind of ordinary variation."""
        level = _CONTRAST_SD if self.contrast else _BASELINE_SD
        return ordinary_variation(months, self._kinds) / self.grain + level**2

    def _by_month(self, runs: Statistics, k: int) -> tuple[Ints, Ints, Floats, Floats]:
        """The months, each run's place among them, and each run's score and information, in steps."""
        months, place = np.unique(months_of(runs.first), return_inverse=True)
        return months, place, runs.scores[:, k] * self.steps[k], runs.information[:, k] * self.steps[k] ** 2 + 1e-6

    def _sampling(self, months: Ints, information: Floats) -> Floats:
        (carried, lasts), apart = self.returning, np.abs(np.subtract.outer(months, months))
        shared = np.where(apart == 0, 1.0, carried * lasts**apart)
        return np.asarray(shared / np.sqrt(np.outer(information, information)))

    def _posterior(self, covariances: Floats, estimates: Floats) -> tuple[Floats, Floats]:
        """The precision for each kind of variation, and the log of its weight given the estimates, up to a constant."""
        precision = np.linalg.inv(covariances)
        misfit = np.linalg.slogdet(covariances)[1] + (precision @ estimates) @ estimates
        return precision, np.log(self._kinds[:, 3]) - misfit / 2

    def _shapes(self, runs: Statistics, place: Ints, after: int) -> tuple[Floats, Floats, Ints]:
        """The changes that may have begun after a day, by run and then by change; their prior weights; their onsets."""
        inside = 0 if self.contrast else int(place.searchsorted(_FEWEST_MONTHS))
        earliest = max(min(inside or len(runs), len(self.reference)), place.searchsorted(place[-1] - MEMORY + 1))
        onsets = np.flatnonzero((np.arange(len(runs)) >= earliest) & (runs.first > after))
        # An onset stands for the time since the run before, and for a year at most.
        years = (np.diff(runs.first, prepend=runs.first[0] - 30)[onsets] / 365.25).clip(max=1)
        years *= np.where(onsets < len(self.reference), _WITHIN_REFERENCE, 1)
        steps = np.arange(len(runs))[:, None] >= onsets
        _, begins, quarters = np.unique((place[-1] - place[onsets]) // 3, return_index=True, return_inverse=True)
        since = ((runs.first + runs.last)[:, None] / 2 + 1 - runs.first[onsets[begins]]).clip(0)
        weights = np.concatenate([(1 - _RAMPS) * years, _RAMPS * np.bincount(quarters, years)])
        return np.hstack([steps, since / since[-1]]), weights, np.concatenate([onsets, onsets[begins]])

    def evidence(self, later: Statistics, k: int, found: Sequence[tuple[int, int]] = ()) -> Evidence:
        """Of a change in coefficient `k` that lasts until now. `found` has earlier changes' onsets and days found."""
        runs = self.reference.then(later) if len(later) else later
        if not len(runs) or runs.first[-1] <= (after := found[-1][1] if found else -(10**9)):
            return Evidence()
        months, place, score, information = self._by_month(runs, k)
        shapes, weights, onsets = self._shapes(runs, place, after)
        if not len(onsets):
            return Evidence()
        known = np.bincount(place, information).astype(float)
        shares = (place == np.arange(len(months))[:, None]) * information / known[:, None]
        estimates, monthly = np.bincount(place, score) / known, shares @ shapes
        earlier = shares @ (runs.first[:, None] >= np.array([onset for onset, _ in found], int))
        covariances = np.add(self._variation(months), self._sampling(months, known)) + FOUND_SD**2 * earlier @ earlier.T
        precision, null = self._posterior(covariances, estimates)
        # A month's weeks differ from its mean independently of it, so their evidence adds to the months'.
        within = shapes - monthly[place]
        noise = 1 + _WITHIN_MONTH * np.outer(self._kinds[:, 0] ** 2, information)
        whitened, residuals = precision @ monthly, score - information * estimates[place]
        u = estimates @ whitened + (residuals / noise) @ within
        i = (whitened * monthly).sum(axis=1) + (information / noise) @ within**2

        sizes = np.concatenate([_SIZES, -_SIZES, [_SLIGHT, -_SLIGHT]])[:, None, None]
        logs = null[:, None] + sizes * u - sizes**2 * i / 2
        top = max(logs.max(), null.max())
        factors = np.exp(logs - top).sum(axis=1) * weights
        slight, none = factors[-2:].sum() / 4, np.exp(null - top).sum() + 1e-300
        material, sizes = factors[:-2] * _EITHER_WAY, sizes[:-2, 0]
        if self.worse[k]:
            is_worse = np.broadcast_to(sizes * self.worse[k] > 0, material.shape)
        else:
            current = (runs.first >= (found[-1][0] if found else -(10**9)))[:, None] & (shapes == 0)
            before = self.off[k] / self.steps[k] + score @ current / np.maximum(information @ current, 1e-6)
            is_worse = np.abs(before + sizes) > np.maximum(np.abs(before), _LIMIT)
        is_worse = is_worse & (np.abs(sizes) > 1)  # `keep` rules out a whole step, and allows for less.
        worse, rest = material * is_worse, none + slight + material[~is_worse].sum()
        lately = onsets >= len(self.reference)
        unmoved = softmax(null) @ np.exp(-(sizes[:, None] ** 2) * i / 2) * weights * _EITHER_WAY
        # The median of a step's onset, in the likelier direction. A ramp is dated by the step that is most like it.
        by_direction = material.reshape(2, len(_SIZES), -1).sum(axis=1)
        direction, steps = first_largest(by_direction.sum(axis=1)), len(np.unique(onsets))
        mass = np.cumsum(by_direction[direction][:steps])
        return Evidence(
            change=float(material.sum() / (none + slight)),
            worse=float(worse[:, lately].sum() / rest),
            least=float((unmoved * is_worse)[:, lately].sum()),
            onset=int(runs.first[onsets[mass.searchsorted(mass[-1] / 2)]]),
            rose=direction == 0,
        )

    @cached_property
    def _fits(self) -> list[_ReferenceFit]:
        """One for each coefficient."""
        fits = []
        for months, place, score, information in (self._by_month(self.reference, k) for k in (0, 1)):
            known = np.bincount(place, information).astype(float)
            estimates = np.bincount(place, score) / known
            precision, logs = self._posterior(np.add(self._variation(months), self._sampling(months, known)), estimates)
            fits.append(_ReferenceFit(months, estimates, known, precision, softmax(logs)))
        return fits

    def _expected(self, k: int, joint: Floats, shares: Floats) -> tuple[float, float]:
        """For a mix of some months: the mean and variance of its difference from the reference's mean.

        `joint` is the variation of the reference's months and these.
        """
        fit = self._fits[k]
        contrast = np.concatenate([-fit.information / fit.information.sum(), shares])
        with_months = contrast @ joint
        cross = with_months[:, None, : len(fit.months)]
        weighted = (cross @ fit.precision)[:, 0]
        means, variances = weighted @ fit.estimates, with_months @ contrast - (weighted * cross[:, 0]).sum(axis=1)
        mean = float(fit.weights @ means)
        return mean * self.steps[k], float(fit.weights @ (variances + (means - mean) ** 2)) * self.steps[k] ** 2

    def allowance(self, months: Ints, counts: Ints | None = None) -> Allowance:
        """For the mean over rows that lie in these months, going by the reference. `counts` has each one's rows."""
        if not len(self.reference):
            return Allowance()
        if counts is None:
            months, counts = np.unique(months, return_counts=True)
        seen, season_sd = self._fits[0].months, 0.0
        joint = self._variation(np.concatenate([seen, months]))
        shifts, variances = np.array([self._expected(k, joint, counts / counts.sum()) for k in (0, 1)]).T
        if self.season is not None:
            alike = self.reference.information[np.isin(months_of(self.reference.first) % 12, months % 12), 0]
            season_sd = float(alike.sum() + 1) ** -0.5
        return Allowance(shifts, variances.clip(0), len(seen), season_sd)

    @cached_property
    def spread(self) -> Floats:
        """Each coefficient's SD from month to month, its season included."""
        start = int(months_of(self.reference.first)[-1]) + 1 if len(self.reference) else 0
        year = [self.allowance(np.array([month])) for month in range(start, start + 12, 2)]
        return np.asarray(np.sqrt(np.mean([each.shifts**2 + each.variances for each in year], axis=0)))

    @cached_property
    def season(self) -> Floats | None:
        """The first coefficient by month of the year, if a reference of a year or more had a material season."""
        if len(np.unique(months_of(self.reference.first))) < 12:
            return None
        months, weights = (fit := self._fits[0]).months, fit.weights
        smoothed = weights @ (self._variation(months) @ fit.precision @ fit.estimates[:, None])[..., 0]
        sums, counts = np.bincount(months % 12, smoothed - smoothed.mean(), 12), np.bincount(months % 12, minlength=12)
        season, is_smooth = sums / counts.clip(1), weights @ self._kinds[:, 1:3].any(axis=1) > _LIKELY
        return season * self.steps[0] if is_smooth and np.abs(season).max() > _LIMIT else None
