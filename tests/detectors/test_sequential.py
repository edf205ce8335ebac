"""The sequential test at a site whose ordinary variation is not known yet."""

import numpy as np
import pytest
from scipy.special import expit

from detectors import Outcomes, Spline, risk_cases
from detectors.concept.cases import flag_cases
from detectors.concept.sequential import SequentialTest
from detectors.concept.variation import Variation


def crosses(seed, odds):
    rng, month = np.random.default_rng(seed), np.repeat(np.arange(8), 1000)
    log_odds, live = rng.normal(-2.4, 1.25, len(month)), month >= 2
    died, spline = rng.random(len(month)) < expit(log_odds + np.log(odds) * live), Spline.spanning(log_odds[~live])
    past, later = (risk_cases(Outcomes.of(died[rows], expit(log_odds[rows])), spline) for rows in (~live, live))
    test = SequentialTest(past, variation=Variation.fit(past, month[~live]))
    return bool(test.update(later, np.arange(len(later), dtype=float), 0.5, month[live]))


def test_a_very_large_step_does_not_pass_for_rough_months():
    assert sum(crosses(seed, odds=2.5) for seed in range(6)) >= 5
    assert not any(crosses(seed, odds=1) for seed in range(3))


def months_off(seed, change):
    """The onset's error, where a year of reference and a healthy one come before a far larger step than is sought."""
    rng, time = np.random.default_rng(seed), np.arange(6000) / 200
    log_odds, month, after = rng.normal(-2.4, 1.25, len(time)), time.astype(int), time >= 24.5
    died = rng.random(len(time)) < expit(log_odds + np.log(4) * after * (change == "odds"))
    flags = rng.random(len(time)) < np.where(died, np.where(after, 0.4, 0.9), 0.02)

    def cases(rows):
        if change == "recall":
            return flag_cases(Outcomes.of(died[rows], flags[rows] * 1.0, threshold=0.5))
        return risk_cases(Outcomes.of(died[rows], expit(log_odds[rows])), Spline.spanning(log_odds[month < 12]))

    past, live = cases(month < 12), month >= 12
    test = SequentialTest(past, variation=Variation.fit(past, month[~live]))
    return test.update(cases(live), time[live], 1.5, month[live])[0].onset - 24.5


@pytest.mark.parametrize("change", ["odds", "recall"])
def test_a_large_change_is_not_dated_early(change):
    assert np.mean([abs(months_off(seed, change)) for seed in range(20)]) < 0.5
