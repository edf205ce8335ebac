"""What every detector must do. Add a new one to DATA or CONCEPT."""

import json
from dataclasses import asdict
from functools import partial

import numpy as np
import pytest
from scipy.special import expit, logit

import detectors as d
from detectors.concept.stream import RIVER_DETECTORS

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
CONCEPT = {"sequential": d.SequentialTest, **{name: partial(d.StreamDetector, name=name) for name in RIVER_DETECTORS}}


def take(values, rows):
    return {name: own[rows] for name, own in values.items()} if isinstance(values, dict) else values[rows]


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


@pytest.mark.parametrize("name", ["sequential", "ADWIN"])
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
