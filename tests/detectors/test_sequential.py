"""The sequential test at a site whose ordinary variation is not known yet."""

import numpy as np
from scipy.special import expit

from detectors import Outcomes, Spline, risk_cases
from detectors.concept.sequential import SequentialTest
from detectors.concept.variation import Variation


def crosses(seed, odds):
    rng, month = np.random.default_rng(seed), np.repeat(np.arange(8), 1000)
    log_odds, live = rng.normal(-2.4, 1.25, len(month)), month >= 2
    died, spline = rng.random(len(month)) < expit(log_odds + np.log(odds) * live), Spline.spanning(log_odds[~live])
    past, later = (risk_cases(Outcomes.of(died[own], expit(log_odds[own])), spline) for own in (~live, live))
    test = SequentialTest(past, variation=Variation.fit(past, month[~live]))
    return bool(test.update(later, np.arange(len(later), dtype=float), 0.5, month[live]))


def test_a_very_large_step_does_not_pass_for_rough_months():
    assert sum(crosses(seed, odds=2.5) for seed in range(6)) >= 5
    assert not any(crosses(seed, odds=1) for seed in range(3))
