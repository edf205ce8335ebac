"""What ties in theory gives one result, however the last bit of a float falls."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy.special import expit

import detectors as d
from detectors.concept.stream import _best_split
from detectors.core import spline
from detectors.core.arrays import ascending, at_least, first_largest, tied_ranks
from detectors.core.patients import Patients
from detectors.data.seasons import Calendar, Seasons
from detectors.performance.thresholds import Sweep


class Rounding:
    """Moves floats by their last bits at random, as another processor or another order of summing would."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, values):
        return values * (1 + np.finfo(float).eps * self.rng.integers(-2, 3, np.shape(values)))

    def of(self, function):
        return lambda *arguments: self(function(*arguments))

    def patients(self, size):
        """Equal weights, moved far enough to reach the last bits of their sums."""
        return Patients(size, np.arange(size), 1 + self.rng.normal(0, 1e-13, size))


def seasons_of_a_rate(rounding):
    """The two shares move by equal and opposite angles."""
    time = np.datetime64("2020-01-01") + np.arange(12_000) * 366 // 12_000
    months = Seasons.of_rate(np.arange(12_000) > 6000, Calendar(time), rounding.patients(12_000)).months
    assert months.deviations.any()
    return months.deviations.tolist()


def seasons_with_a_level_of_eleven_a_month(rounding):
    """A month without the level is expected to have exactly 11 patients with it."""
    rows = np.arange(1200)
    time = (np.datetime64("2020-01") + rows // 100).astype("datetime64[D]")
    seasons = Seasons.of_rate((rows >= 600) & (rows % 100 < 22), Calendar(time), rounding.patients(1200))
    return seasons.months.deviations.tolist()


def checked(kind, reference, window, rounding, sizes):
    return asdict(kind(reference, rounding.patients(sizes[0])).check(window, rounding.patients(sizes[1])))


def levels_that_are_equally_common(rounding):
    """The few patients of a rare level join one of them."""
    reference, window = np.repeat(list("ABCD"), [200, 200, 100, 4]), np.repeat(list("ABCD"), [150, 150, 100, 3])
    return checked(d.CategoricalDrift, reference, window, rounding, (504, 403))


def a_distance_that_is_just_material(rounding):
    reference, window = np.repeat([0.0, 1], [500, 500]), np.repeat([0.0, 1], [600, 400])
    check = checked(d.NumericDrift, reference, window, rounding, (1000, 1000))
    return check["material"], check["details"]["histogram"]


def columns_that_mirror_each_other(rounding):
    a, b, c = np.random.default_rng(0).normal(size=(3, 600))
    reference, window = {"a": a, "b": a + b, "minus b": -a - b}, {"a": a, "b": c, "minus b": -c}
    return checked(d.CorrelationDrift, reference, window, rounding, (600, 600))


def just_enough_patients_for_a_correlation(rounding):
    columns = dict(zip("ab", np.random.default_rng(0).normal(size=(2, 60)), strict=True))
    columns["a"] = np.repeat([0.0, 1], 30)
    return checked(d.CorrelationDrift, columns, columns, rounding, (60, 60))["message"].replace("-", "")


def knots_between_two_scores(rounding):
    return asdict(d.Spline.spanning(np.repeat([-1.0, 1.0], [2, 98])))


def a_symmetric_excursion(rounding):
    return _best_split(rounding(np.array([0.1, 0.1, 0.7, 0.7, 0.1, 0.1])).tolist())


def a_workload_midway_between_two_thresholds(rounding):
    return Sweep(d.Outcomes.of(np.arange(20) % 2, np.linspace(0.1, 0.9, 20))).flagging(rounding(7.5))


@pytest.mark.parametrize(
    "result",
    [
        seasons_of_a_rate,
        seasons_with_a_level_of_eleven_a_month,
        levels_that_are_equally_common,
        a_distance_that_is_just_material,
        columns_that_mirror_each_other,
        just_enough_patients_for_a_correlation,
        knots_between_two_scores,
        a_symmetric_excursion,
        a_workload_midway_between_two_thresholds,
    ],
)
def test_the_last_bit_changes_no_result(result, monkeypatch):
    arcsin, results = np.arcsin, []
    for seed in range(30):
        rounding = Rounding(seed)
        monkeypatch.setattr(np, "arcsin", rounding.of(arcsin))
        monkeypatch.setattr(spline, "expit", rounding.of(expit))
        results.append(json.loads(json.dumps(result(rounding)), parse_float=lambda text: round(float(text), 6)))
    assert all(other == results[0] for other in results)


@pytest.mark.parametrize("scale", [1e-2, 1, 1e9])
def test_ties_keep_their_order_and_real_differences_count(scale):
    for seed in range(30):
        values = Rounding(seed)(scale * np.array([3, 1, 3, 1, 1 + 1e-6, np.inf, np.inf]))
        assert tied_ranks(values).tolist() == [2, 0, 2, 0, 1, 3, 3]
        assert ascending(values).tolist() == [1, 3, 4, 0, 2, 5, 6]
        assert first_largest(values[:5]) == 0
        assert at_least(values[:4], 3 * scale).tolist() == [True, False, True, False]
    assert ascending(np.empty(0)).tolist() == []
