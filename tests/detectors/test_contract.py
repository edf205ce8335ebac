"""What every detector must do. Add a new one to DATA or CONCEPT."""

import json
import pickle
import re
from dataclasses import asdict
from functools import partial

import numpy as np
import pytest
from pydantic import ConfigDict, create_model
from scipy.special import expit, logit

import detectors as d
from detectors.concept.stream import RIVER_DETECTORS
from detectors.data import feed
from detectors.data.distribution import Distribution
from detectors.data.quantiles import Quantiles
from detectors.performance.attribution import Attribution
from detectors.performance.flag_degradation import FlagRates
from detectors.performance.input_effects import InputEffects
from detectors.performance.quantity import ErrorCurve, Quantities

WORDS = ["no", "acute", "nodule", "stable", "chest", "follow", "lung", "clear", "mild", "cyst", "renal", "liver"]


def correlated(rng, size, changed):
    a, b, c = rng.normal(size=(3, size))
    return {"a": a, "b": b if changed else 0.7 * a + 0.7 * b, "c": c}


def notes(rng, size, changed):
    return np.array([" ".join(rng.choice(WORDS, 5)) + " template text" * changed for _ in range(size)], object)


# Each with a sampler: (rng, size, changed) -> values.
DATA = {
    d.NumericDrift: lambda rng, size, changed: rng.normal(0.6 * changed, 1, size),
    d.CategoricalDrift: lambda rng, size, changed: rng.choice(list("ABCD" + "DDD" * changed), size),
    d.RateDrift: lambda rng, size, changed: rng.random(size) < (0.3 if changed else 0.1),
    d.CorrelationDrift: correlated,
    d.EmbeddingDrift: lambda rng, size, changed: rng.normal(0.3 * changed, 1, (size, 16)),
    d.TextDrift: notes,
}
CONCEPT = {name: partial(d.StreamDetector, name=name) for name in RIVER_DETECTORS}


def take(values, rows):
    return {name: column[rows] for name, column in values.items()} if isinstance(values, dict) else values[rows]


def status(detector, window, patients=None):
    return d.judge([detector.check(window, patients)])[0].status


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("kind", "sample"), DATA.items())
class TestDataDetector:
    def test_alerts_on_a_clear_change(self, kind, sample, rng):
        assert status(kind(sample(rng, 1500, False)), sample(rng, 1500, True)) == "alert"

    def test_stays_within_its_false_alarm_rate(self, kind, sample, rng):
        runs = [status(kind(sample(rng, 200, False)), sample(rng, 100, False)) for _ in range(30)]
        assert runs.count("alert") <= 1

    def test_copies_of_a_patients_row_add_no_evidence(self, kind, sample, rng):
        detector, window = kind(sample(rng, 400, False)), sample(rng, 200, False)
        patients = np.repeat(np.arange(200), 12)
        once, repeated = detector.check(window), detector.check(take(window, patients), patients)
        assert repeated.p_change == pytest.approx(once.p_change, rel=1e-6)

    @pytest.mark.parametrize("size", [0, 1, 10])
    def test_too_few_patients_are_not_evaluable(self, kind, sample, rng, size):
        (found,) = d.judge([kind(sample(rng, 200, False)).check(sample(rng, size, False))])
        assert (found.status, found.p, found.details) == ("not_evaluable", None, {})
        assert found.message

    def test_is_repeatable_and_strict_json(self, kind, sample, rng):
        reference, window = sample(rng, 300, False), sample(rng, 300, True)
        first, second = (d.judge([kind(reference, subject="s").check(window)])[0] for _ in range(2))
        assert json.dumps(asdict(first), allow_nan=False) == json.dumps(asdict(second))
        assert first.subject == "s"

    def test_a_constant_is_no_change(self, kind, sample, rng):
        constant = take(sample(rng, 1, False), np.zeros(200, int))
        assert status(kind(constant), constant) == ("not_evaluable" if kind is d.CorrelationDrift else "ok")


def cases(rng, size, odds=1.0, case_mix=0.0):
    risk = expit(rng.normal(-2.3 + case_mix, 1.2, size))
    outcomes = d.Outcomes.of(rng.random(size) < expit(logit(risk) + np.log(odds)), risk)
    return d.risk_cases(outcomes, d.Spline(-1.6, -4.0, 5.0))


@pytest.mark.parametrize("name", CONCEPT)
def test_a_concept_detector_resumes_from_json(name, rng):
    reference, first, second = cases(rng, 1500), cases(rng, 1500), cases(rng, 1500, odds=3)
    whole, resumed = CONCEPT[name](reference), CONCEPT[name](reference)
    whole.update(first, np.arange(1500.0), 0.5)
    resumed.restore(json.loads(json.dumps(whole.state(), allow_nan=False)))
    later = second, np.arange(1500.0, 3000), 0.5
    assert resumed.update(*later) == whole.update(*later)
    assert resumed.state() == whole.state()


@pytest.mark.parametrize("name", ["ADWIN"])
class TestBudgetedConceptDetector:
    def test_finds_and_dates_a_change(self, name, rng):
        detector = CONCEPT[name](cases(rng, 4000))
        assert not detector.update(cases(rng, 3000), np.arange(3000.0), 0.5)
        change = detector.update(cases(rng, 3000, odds=2.5), np.arange(3000.0, 6000), 0.5)[0]
        assert abs(change.onset - 3000) < 400
        assert change.meaning.startswith("more events")

    def test_sicker_patients_are_not_a_change(self, name, rng):
        stream = np.arange(4000.0)
        alarms = [CONCEPT[name](cases(rng, 2000)).update(cases(rng, 4000, case_mix=0.8), stream, 1) for _ in range(40)]
        assert sum(map(bool, alarms)) <= 4


def stored(fitted):
    """The JSON of a fitted object, and the object loaded from it."""
    holder = create_model("Holder", __config__=ConfigDict(ser_json_inf_nan="constants"), fitted=(type(fitted), ...))
    text = holder(fitted=fitted).model_dump_json()
    # A database may reorder keys.
    return text, holder.model_validate_json(json.dumps(json.loads(text), sort_keys=True)).fitted


@pytest.mark.parametrize(("kind", "sample"), DATA.items())
class TestStoredDataDetector:
    @pytest.mark.parametrize("size", [0, 5, 15, 60, 900])
    @pytest.mark.parametrize("changed", [False, True])
    def test_gives_equal_checks(self, kind, sample, rng, size, changed):
        reference, patients = sample(rng, size, False), rng.integers(0, size + 1, size)
        fitted, window = kind(reference, patients), sample(rng, 300, changed)
        loaded = pickle.loads(pickle.dumps(stored(fitted)[1]))
        if hasattr(loaded, "with_rows"):
            assert loaded.sample is None
            loaded = loaded.with_rows(reference, patients)
        assert loaded.check(window) == fitted.check(window)

    def test_does_not_grow_with_the_rows(self, kind, sample, rng):
        small, large = (stored(kind(sample(rng, size, False)))[0].count(",") for size in (8000, 24_000))
        assert large < 1.2 * small

    def test_without_rows_it_alerts_and_never_clears_what_it_cannot_see(self, kind, sample, rng):
        loaded = stored(kind(sample(rng, 1500, False)))[1]
        assert status(loaded, sample(rng, 1500, True)) == "alert"
        quiet = {"not_evaluable"} if hasattr(loaded, "sample") else {"ok", "watch"}
        assert status(loaded, sample(rng, 1500, False)) in quiet


def test_nothing_stored_names_a_rare_level_or_term_or_an_extreme_value(rng):
    # Thirty rows, but only three patients.
    patients = np.concatenate([np.arange(30) % 3, np.arange(3, 573)])
    rare = patients < 3
    level = np.where(rare, "zebra", rng.choice(["A", "B"], 600))
    value = np.where(rare, 987654.0, rng.normal(size=600))
    outcomes = d.Outcomes.of(rng.random(600) < 0.3, rng.beta(2, 5, 600), patients=patients)
    columns, curve = {"level": level, "value": value}, d.Curve.fit(outcomes)
    for fitted in (
        d.NumericDrift(value, patients),
        d.CategoricalDrift(level, patients),
        d.CorrelationDrift(columns, patients),
        d.TextDrift(notes(rng, 600, False) + np.where(rare, " zebra", ""), patients),
        InputEffects(curve, outcomes, columns),
        Attribution(curve, outcomes, columns),
        ErrorCurve(Quantities.of(rng.normal(size=600), value, patients)),
    ):
        assert not re.search(r"zebra|[^.\d]98765[34]", stored(fitted)[0])


@pytest.mark.parametrize("kind", [d.RateDrift, d.CategoricalDrift, d.NumericDrift])
def test_a_small_count_cannot_be_derived(kind):
    assert len({stored(kind(np.arange(512) < few))[0] for few in (1, 4, 10)}) == 1


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_cuts_are_exact_and_set_no_few_patients_apart(rng, decimals):
    sample = Distribution(rng.lognormal(1, 1, 3000).round(decimals), rng.integers(0, 700, 3000))
    summary = Quantiles.of(sample)
    bins = summary.cuts.searchsorted(sample.unsorted, "right")
    assert min(len(set(sample.patients.codes[bins == number])) for number in set(bins)) >= 11
    assert summary.below.tolist() == sample.below(summary.cuts).tolist()
    assert summary.quantiles([0.25, 0.5, 0.75]) == pytest.approx(sample.quantiles([0.25, 0.5, 0.75]), rel=0.02)


def test_a_level_that_may_have_been_rare_is_new_only_once_it_is_clearly_commoner():
    detector = d.CategoricalDrift(["A"] * 500 + ["B"] * 492 + ["C"] * 8)
    new = [detector.check(["A"] * 500 + ["B"] * 500 + ["C"] * count).details["new_levels"] for count in (14, 80)]
    assert new == [[], ["C"]]


def test_a_placeholder_is_no_fault_if_the_reference_may_have_had_it_as_often(rng):
    def column(size, share):
        return np.where(np.arange(size) < share * size, -999, rng.normal(120, 15, size))

    window = Distribution(column(1000, 0.03))
    assert feed.numeric_fault(d.NumericDrift(column(300, 0.03)), window) is None
    assert feed.numeric_fault(d.NumericDrift(column(300, 0)), window).cause == "placeholder"


def test_stored_performance_references_give_equal_results(rng):
    def sample():
        columns = {"a": rng.normal(size=900), "b": rng.normal(size=900), "ward": rng.choice(list("ABC"), 900)}
        risk, patients = expit(columns["a"] - 1), rng.integers(0, 600, 900)
        days = Quantities.of(rng.gamma(4, risk), 4 * risk, patients)
        return d.Outcomes.of(rng.random(900) < risk, risk, patients=patients), columns, days

    (past, inputs, past_days), (now, columns, days), limits = sample(), sample(), d.HarmLimits()
    curve = d.Curve.fit(past)
    for fitted, use in (
        (curve, lambda fitted: d.risk_harms(fitted, now, limits)),
        (FlagRates.of(past), lambda fitted: d.flag_harms(fitted, now, limits)),
        (Attribution(curve, past, inputs), lambda fitted: fitted.drivers(now, columns)),
        (InputEffects(curve, past, inputs), lambda fitted: fitted.test(fitted.sums(now, columns), 1.5)),
        (ErrorCurve(past_days), lambda fitted: fitted.degradations(days, limits)),
    ):
        assert use(fitted)
        assert use(stored(fitted)[1]) == use(fitted)


@pytest.mark.parametrize("name", CONCEPT)
def test_a_concept_detector_needs_no_reference_cases(name, rng):
    reference, first, second = cases(rng, 1500), cases(rng, 1500), cases(rng, 1500, odds=3)
    whole = CONCEPT[name](reference)
    initial = json.loads(json.dumps(d.StreamDetector(reference).state()))
    resumed = type(whole).resumed(initial, name=name)
    whole.update(first, np.arange(1500.0), 0.5)
    resumed.restore({key: value for key, value in whole.state().items() if key != "coefficients"})
    later = second, np.arange(1500.0, 3000), 0.5
    assert resumed.update(*later) == whole.update(*later)
    assert resumed.state() == whole.state()


def test_a_small_reference_that_is_mostly_zero_has_a_histogram():
    values = [0] * 28 + [1] * 8 + [2] * 4
    histogram = d.NumericDrift(values).check(values).details["histogram"]
    assert histogram == {"edges": [0.01], "reference": [0.7, 0.3], "window": [0.7, 0.3]}


@pytest.mark.parametrize("name", ["DDM", "FHDDM", "HDDMA", "HDDMW"])
def test_a_detector_of_error_rates_fires_on_harm(name, rng):
    detector = CONCEPT[name](cases(rng, 4000))
    assert detector.update(cases(rng, 4000, odds=5), np.arange(4000.0), 1)
