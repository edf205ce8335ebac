"""The sketches count changed patients and tell rewritten scores, and hold nothing of any one patient."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from scipy.special import expit, logit

from monitor.core.rows import Rows, scramble
from monitor.prepare.sketches import RowSketch, ScoreSketch

LATER = datetime(2030, 1, 1)


def rows_of(size, seed=0, rows_a_patient=None, unit="m"):
    """Synthetic rows of one quarter. `unit` is how finely their times are recorded."""
    rng = np.random.default_rng(seed)
    time = (np.datetime64("2021-01-01T00:00") + rng.integers(0, 90 * 1440, size)).astype(f"M8[{unit}]").astype("M8[us]")
    content = rng.integers(0, 2**63, size).astype(np.uint64)
    patient = content[np.arange(size) // rows_a_patient] if rows_a_patient else None
    scores, labels = expit(rng.normal(-2, 1.2, size)), rng.integers(0, 2, size).astype(float)
    return Rows(time, content, patient, labels, scores, np.ones(size), np.zeros(size, bool))


@pytest.mark.parametrize("rows_a_patient", [None, 1, 7])
@pytest.mark.parametrize("patients", [32, 3000])
def test_changed_patients_are_counted_exactly_up_to_eleven(rows_a_patient, patients):
    each = rows_a_patient or 1
    rows = rows_of((patients + 20) * each, rows_a_patient=rows_a_patient)
    audited, place = rows[: patients * each], np.arange(patients * each) // each
    then = RowSketch.of(audited, LATER)
    for count in (0, 1, 6, 10, 11, 20):
        changes = [
            replace(audited, labels=np.where(place < count, 1 - audited.labels, audited.labels)),
            replace(audited, content=np.where(place < count, scramble(audited.content), audited.content)),
            rows[: (patients + count) * each][::-1],
        ]
        assert [then.changed(RowSketch.of(now, LATER)) for now in changes] == [min(count, 11)] * 3


def test_identical_rows_each_count_and_labels_that_were_not_audited_do_not():
    rows = replace(rows_of(500), content=np.zeros(500, np.uint64), labels=np.zeros(500))
    cutoff, first = datetime(2021, 2, 1), np.flatnonzero(rows.time < np.datetime64("2021-02-01"))[:9]
    labels = np.where(np.isin(np.arange(500), first) | (rows.time >= np.datetime64(cutoff)), 1.0, 0.0)
    assert RowSketch.of(rows, cutoff).changed(RowSketch.of(replace(rows, labels=labels), cutoff)) == 9


@pytest.mark.parametrize("patients", [1, 10, 11, 31, 32, 50, 200, 1000])
def test_no_stored_sum_is_of_fewer_than_eleven_patients(patients):
    rows = rows_of(2 * patients, rows_a_patient=2)
    assert bool(RowSketch.of(rows, LATER).sums) == (patients >= 32)
    if (whole := ScoreSketch.of(rows)) is None:
        assert patients < 11
        return
    without = (ScoreSketch.of(Rows.concat([rows, rows[2 * one : 2 * one + 2]]), whole) for one in range(patients))
    touched = [(np.array(other.sums) != whole.sums).reshape(8, -1).any(axis=0) for other in without]
    assert np.sum(touched, axis=0).min() >= 11


def some(share, scores, others):
    return np.where(np.arange(len(scores)) < share * len(scores), others, scores)


SAME_MODEL = {
    "32 bits": lambda s: s.astype(np.float32).astype(float),
    "one decimal": lambda s: s.round(1),
    "two decimals": lambda s: s.round(2),
    "three decimals": lambda s: s.round(3),
    "cut after two decimals": lambda s: np.floor(100 * s) / 100,
    "three digits": lambda s: np.array([float(f"{score:.3g}") for score in s]),
    "3% corrected": lambda s: some(0.03, s, s[::-1]),
}
OTHER_MODEL = {
    "recalibrated": lambda s: expit(logit(s) + 0.25),
    "recalibrated and rounded": lambda s: expit(logit(s) + 0.5).round(2),
    "the same scores for other patients": lambda s: s[::-1],
    "a third rewritten": lambda s: some(1 / 3, s, s[::-1]),
    "flags": lambda s: (s > 0.2).astype(float),
}


def verdict(rows, change, late=0.0):
    audited = rows[: round(len(rows) * (1 - late))]
    then = ScoreSketch.of(audited)
    return then.rewritten(ScoreSketch.of(replace(rows, scores=change(rows.scores)), then), len(audited))


@pytest.mark.parametrize("change", SAME_MODEL)
@pytest.mark.parametrize(("size", "unit"), [(40, "m"), (1000, "m"), (1000, "D"), (50_000, "D")])
def test_rounding_corrections_and_late_rows_are_no_rewriting(change, size, unit):
    found = {verdict(rows_of(size, s, unit=unit), SAME_MODEL[change], late) for s in range(3) for late in (0, 0.1, 0.5)}
    assert "surely" not in found


def test_rounding_a_few_distinct_scores_in_a_log_of_dates_is_no_rewriting():
    rows = rows_of(50_000, unit="D")
    assert verdict(replace(rows, scores=expit(logit(rows.scores).round())), lambda s: s.round(2)) == "no"


@pytest.mark.parametrize("change", OTHER_MODEL)
@pytest.mark.parametrize(("unit", "rows_a_patient"), [("m", None), ("D", 3)])
def test_another_models_scores_are_seen_even_among_late_rows(change, unit, rows_a_patient):
    logs = [rows_of(3000, seed, rows_a_patient, unit) for seed in range(5)]
    assert {verdict(rows, OTHER_MODEL[change], late) for rows in logs for late in (0, 0.03)} == {"surely"}
