"""The change-point model and the design effects, against SciPy, statsmodels and known truth."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit
from scipy.stats import multivariate_normal

import detectors as d
from detectors.concept import change_point
from detectors.concept.dependence import named_repeats, unnamed_repeats
from detectors.concept.monthly import contrasts, months_of
from detectors.core.patients import Patients

FIRSTS = np.arange("2020-01", "2023-01", dtype="M8[M]").astype("M8[D]").astype(int)
SPLINE = d.Spline(-1.6, -4.0, 5.0)


def monthly(estimates, information=100.0):
    both = np.stack([estimates, 0 * estimates], axis=1)
    days = FIRSTS[: len(estimates)]
    return d.Statistics(days, days + 27, information * both, np.full(both.shape, information))


def cases(log_odds, died):
    return d.risk_cases(d.Outcomes.of(died, expit(log_odds)), SPLINE)


def test_the_bayes_factor_is_a_ratio_of_scipys_normal_densities(monkeypatch):
    monkeypatch.setattr(change_point, "KINDS_OF_VARIATION", np.array([[0.1, 0, 0, 0.6], [0.5, 0, 1, 0.4]]))
    monkeypatch.setattr(change_point, "_RAMPS", 0.0)
    estimates, month = np.array([0.1, -0.1, 0.0, 0.1, 0.5, 0.3]), np.arange(6)
    months = monthly(estimates)
    found = d.ChangeModel(months[:3], (0.4, 0.35)).evidence(months[3:], 0)

    def density(change):
        kinds = {0.6: 0.1**2 * np.eye(6), 0.4: 0.5**2 * 0.7 ** np.abs(month[:, None] - month)}
        return sum(
            weight * multivariate_normal(change, 0.4**2 * (variation + 25**2) + np.eye(6) / 100).pdf(estimates)
            for weight, variation in kinds.items()
        )

    def of(size):
        prior = {onset: (FIRSTS[onset] - FIRSTS[onset - 1]) / 365.25 for onset in (3, 4, 5)}
        return sum(p * density(side * size * 0.4 * (month >= at)) / 2 for at, p in prior.items() for side in (1, -1))

    material = sum(
        weight * of(size) for size, weight in zip(change_point._SIZES, change_point._SIZE_WEIGHTS, strict=True)
    )
    assert found.change == pytest.approx(material / (density(0 * month) + of(0.25) / 2), rel=1e-4)
    assert (found.onset, found.rose) == (FIRSTS[4], True)


def test_the_statistics_are_one_step_of_statsmodels_fit_and_add_up():
    rng, days = np.random.default_rng(0), FIRSTS[0] + np.arange(20_000) // 3000
    log_odds = rng.normal(-1.8, 1.2, 20_000)
    stream = cases(log_odds, rng.random(20_000) < expit(1.03 * log_odds + 0.1))
    scores = d.Scores.of(stream, np.zeros(4))
    week = d.Statistics.of(scores, days, Patients(20_000))
    for k in (0, 1):
        fit = sm.GLM(stream.response, stream.design[:, : k + 1], sm.families.Binomial(), offset=log_odds).fit()
        assert week.scores[0, k] / week.information[0, k] == pytest.approx(fit.params[k], abs=0.005)
        assert week.information[0, k] ** -0.5 == pytest.approx(fit.bse[k], rel=0.05)
    first, second = (
        d.Statistics.of(scores[half], days[half], Patients(10_000)) for half in np.split(np.arange(20_000), 2)
    )
    assert first.then(second).scores[:, 0] == pytest.approx(week.scores[:, 0], abs=0.002)


@pytest.mark.parametrize("share", [0.0, 0.01, 0.03, 0.5])
def test_a_groups_contrast_is_the_difference_of_two_estimates_over_runs_of_enough_patients(share):
    rng = np.random.default_rng(0)
    days = np.sort(rng.integers(FIRSTS[0] + 9, FIRSTS[12], 6000))
    days = days[months_of(days) % 12 != 4]
    log_odds, inside = rng.normal(-1, 1, len(days)), (rng.random(len(days)) < share) & (days >= FIRSTS[1])
    scores = d.Scores.of(cases(log_odds, rng.random(len(days)) < expit(log_odds + inside)), np.zeros(4))
    (runs,) = contrasts(scores, days, Patients(len(days)), [np.flatnonzero(inside)], 1.0)
    assert bool(len(runs)) == bool(share)
    for index, last in enumerate(runs.last):
        during = (days <= last) & (days >= (runs.first[index] if index else 0))
        (u, i), (rest_u, rest_i) = (scores.terms[[0, 2]][:, during & side].sum(axis=1) for side in (inside, ~inside))
        information = 1 / (1 / i + 1 / rest_i)
        assert (during & inside).sum() >= 11
        assert runs.information[index, 0] == pytest.approx(information, abs=0.051)
        assert runs.scores[index, 0] == pytest.approx((u / i - rest_u / rest_i) * information, abs=0.051)


def test_no_stored_run_is_of_fewer_than_eleven_patients():
    rng, days = np.random.default_rng(0), np.sort(np.random.default_rng(1).integers(FIRSTS[0], FIRSTS[12], 150))
    log_odds = rng.normal(-1, 1, 150)
    runs = d.Statistics.of(d.Scores.of(cases(log_odds, rng.random(150) < 0.3), np.zeros(4)), days, Patients(150))
    sizes = [((days >= first) & (days <= last)).sum() for first, last in zip(runs.first, runs.last, strict=True)]
    assert (min(sizes) >= 11, sum(sizes)) == (True, 150)


def test_a_move_towards_good_calibration_is_a_change_but_not_for_the_worse():
    months = monthly(np.r_[np.zeros(12), np.full(4, 0.6)])
    better, worse = (d.ChangeModel(months[:12], (0.4, 0.35), (off, 0)).evidence(months[12:], 0) for off in (-0.6, 0))
    assert (better.change > 100, better.worse < 0.2, worse.worse > 100) == (True, True, True)


def test_a_change_that_was_found_is_not_found_again_and_its_end_is():
    months, found = monthly(np.r_[np.zeros(12), np.full(6, 0.6), np.zeros(4)]), [(FIRSTS[12], FIRSTS[13] + 27)]
    model = d.ChangeModel(months[:12], (0.4, 0.35))
    lasting, ended = (model.evidence(months[12:end], 0, found) for end in (18, 22))
    assert (lasting.change < 1, ended.change > 100, ended.onset, ended.rose) == (True, True, FIRSTS[18], False)


def test_a_season_of_the_reference_is_expected_again():
    season = np.cos(2 * np.pi * np.arange(36) / 12)
    months = monthly(season + np.random.default_rng(0).normal(0, 0.1, 36))
    model = d.ChangeModel(months[:12], (0.4, 0.35))
    assert (model.season.argmax() in (11, 0, 1), model.season.argmin() in (5, 6, 7)) == (True, True)
    assert max(model.evidence(months[12:end], 0).change for end in range(13, 37)) < change_point.THRESHOLD


@pytest.mark.parametrize(("copies", "low", "high"), [(1, 1, 1), (3, 2.4, 6), (24, 19, 48)])
def test_the_design_effect_covers_a_patients_copies_whether_or_not_they_are_named(copies, low, high):
    rng, size = np.random.default_rng(copies), 4000
    inputs, days = rng.normal(size=(5, size)), np.sort(rng.integers(FIRSTS[0], FIRSTS[12], size))
    winter = 0.3 * (days < FIRSTS[2])
    died = rng.random(size) < expit(inputs[0] - 2 + winter)
    stream, days = cases((inputs[0] - 2).repeat(copies), died.repeat(copies)), days.repeat(copies)
    assert low <= unnamed_repeats(stream, days, list(inputs[1:].repeat(copies, axis=1))) <= high
    assert named_repeats(stream, days, Patients.of(np.arange(size).repeat(copies), len(days)))[0] == pytest.approx(
        copies
    )


def test_what_is_lasting_about_a_panels_patients_is_carried_from_month_to_month():
    rng, patient = np.random.default_rng(0), np.tile(np.arange(2000), 12)
    died = np.where(rng.random(24_000) < 0.5**0.5, (rng.random(2000) < 0.2)[patient], rng.random(24_000) < 0.2)
    effect, returning = named_repeats(
        cases(np.full(24_000, -1.4), died), FIRSTS[:12].repeat(2000), Patients.of(patient, 24_000)
    )
    assert (effect, *returning) == pytest.approx((1, 0.5, 1), abs=0.05)
