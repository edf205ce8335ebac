"""Censoring: who remains followed, and how the risk of an event builds up before the horizon. Times are in days."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from detectors.core.arrays import Array, Bools, Floats
from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.core.logistic import Gaussian, fit_logistic, logit

_PIECES, _EVENTS_A_PIECE = 20, 2 * MIN_PATIENTS
# The prior SD of the slope at an earlier time, around the one at the end.
_SLOPE_SD = 0.2


def still_followed(days: Floats, lost: Bools, at: Floats) -> Floats:
    """Kaplan and Meier's chance of not being lost before each time. On one day, outcomes come before losses.

    >>> still_followed(np.array([1.0, 2, 3]), np.array([False, True, False]), np.array([2.0, 3])).tolist()
    [1.0, 0.5]
    """
    times, counts = np.unique(days[lost], return_counts=True)
    later = len(days) - np.sort(days).searchsorted(times, "right")
    return np.asarray(np.append(1.0, np.cumprod(later / (later + counts)))[times.searchsorted(at)])


def longest_follow_up(days: Floats, lost: Bools, share: float) -> float:
    """The time up to which a share of patients remain followed; infinite if they always do."""
    times = np.unique(days[lost])
    return float(times[still_followed(days, lost, np.nextafter(times, np.inf)) < share].min(initial=np.inf))


@dataclass(frozen=True)
class Incidence:
    """The risk of the event by each of several times, given the score: one logistic line a time (Scheike 2008).

    It assumes no proportional hazards, and allows for competing events.
    """

    days: list[float]
    events: list[int]
    """Since the time before."""
    centre: float
    lines: list[tuple[float, float]]
    """The log-odds at the centre, and the slope."""
    anchored: bool
    """The last time is the horizon. If not, the scores are taken to be right there."""

    @classmethod
    def fit(
        cls,
        days: Floats,
        events: Bools,
        lost: Bools,
        limits: Floats,
        risks: Floats,
        bands: Sequence[Array],
        horizon: float,
    ) -> "Incidence":
        """`limits` says how long each row could have been followed. Losses are estimated within each of `bands`."""
        reach, logits = float(np.sort(limits)[len(limits) // 2]), logit(risks)
        times, centre = np.sort(days[events & (days <= reach)]), float(logits.mean())
        step = max(_EVENTS_A_PIECE, len(times) // _PIECES)
        knots = list[float]()
        for time in np.ceil(times[step - 1 :: step]).tolist():
            before, by = (times.searchsorted(edge, "right") for edge in (knots[-1] if knots else -1, time))
            if time > 0 and enough(min(by - before, len(times) - by)):
                knots.append(time)
        knots.append(reach)
        design, lines = np.stack([np.ones(len(days)), logits - centre]).T, list[tuple[float, float]]()
        for knot in reversed(knots):
            known = (limits >= knot) & ~(lost & (days < knot))
            chances = np.ones(len(days))
            for band in bands:
                chances[band] = still_followed(days[band], lost[band], np.minimum(days[band], knot))
            weights = 1 / chances[known]
            slope, spread = (lines[0][1], _SLOPE_SD) if lines else (1.0, 1.0)
            prior = Gaussian(np.array([0.0, slope]), np.diag([100.0, spread**2]))
            labels = (events & (days <= knot))[known].astype(float)
            fit = fit_logistic(design[known], labels, np.zeros(len(labels)), weights / weights.mean(), prior)
            lines.append((float(fit.mean[0]), float(fit.mean[1])))
        counts = np.maximum(np.diff(times.searchsorted(knots, "right"), prepend=0), MIN_PATIENTS)
        return cls(knots, counts.tolist(), centre, lines[::-1], reach >= horizon)

    def risks(self, days: Floats, risks: Floats) -> tuple[Floats, Floats]:
        """For these scores, the risk by each one's time, and by the horizon."""
        (levels, slopes), spread = np.transpose(self.lines), logit(risks) - self.centre
        level = np.interp(days, [0, *self.days], [0, *expit(levels)])
        so_far = expit(logit(level) + np.interp(days, self.days, slopes) * spread)
        return so_far, expit(levels[-1] + slopes[-1] * spread) if self.anchored else expit(logit(risks))

    def share(self, days: Floats) -> Floats:
        """Of the events up to the last time, the share that come by each of these."""
        return np.asarray(np.interp(days, [0, *self.days], [0, *np.cumsum(self.events)]) / sum(self.events))

    def inflation(self, days: Floats) -> float:
        """The variance of the risk over this follow-up, over that of the whole risk. Early events are few."""
        counts = np.array(self.events)
        expected = np.diff(
            [np.minimum(self.share(days), fraction).sum() for fraction in self.share(np.array([0, *self.days]))]
        )
        return float((expected**2 / counts).sum() * counts.sum() / expected.sum() ** 2) if expected.any() else 1.0
