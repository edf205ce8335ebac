"""Each gate that an update must pass before it is advised, on synthetic rows with known risks."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from monitor.config import parse_model
from monitor.core.rows import Rows
from monitor.tasks import task_of
from monitor.updates.selection import ModelSelection
from monitor.updates.strategy import Candidate, Complexity, Prediction
from tests.logs import settings

SIZE, RNG = 6000, np.random.default_rng(0)
SIGNAL, NOISE = RNG.normal(size=(2, SIZE))
TRUTH = 1.3 * SIGNAL - 2
LABELS = (RNG.random(SIZE) < expit(TRUTH)).astype(float)


def rows_of(scores, labels=LABELS):
    size = len(labels)
    times = np.datetime64("2021-01-01", "us") + np.arange(size) * np.timedelta64(1, "h")
    return Rows(times, np.arange(size, dtype="u8"), None, labels, scores, np.ones(size), np.zeros(size, bool))


def strategy_for(rows, **keys):
    (version,) = parse_model("m", settings(source="none", **keys), ".").versions
    task = task_of(version)
    return task.strategy(task.fit(rows, None), version.checks.limits)


def candidate(complexity, name=None):
    return Candidate(name or complexity.name, complexity, "", None)


def risks(log_odds, threshold=0.2):
    return Prediction(expit(log_odds), threshold, "probability")


@pytest.mark.parametrize(
    ("complexity", "log_odds", "why_not"),
    [
        (Complexity.INTERCEPT, TRUTH, ""),
        (Complexity.REFIT, TRUTH, ""),
        (Complexity.INTERCEPT, TRUTH - 1.5, "no better"),
        (Complexity.INTERCEPT, TRUTH - 1, "no better"),
        (Complexity.REFIT, TRUTH - 1.01, "no better"),
        (Complexity.REFIT, 0.74 * (TRUTH + 0.77 * NOISE) - 0.4, "fewer events for the same number of flags"),
    ],
)
def test_the_gate_for_risks(complexity, log_odds, why_not):
    rows = rows_of(expit(TRUTH - 1))
    gate = strategy_for(rows).gate(rows, candidate(complexity), risks(log_odds))
    assert (gate.passed, why_not in gate.why_not) == (not why_not, True), gate


def test_a_recalibration_may_trail_by_chance_and_a_new_fit_may_not():
    rows = rows_of(expit(TRUTH))
    strategy = strategy_for(rows)
    barely_worse = max(
        (risks(TRUTH + shift) for shift in (-0.001, 0.001)), key=lambda predicted: strategy.loss(rows, predicted)
    )
    assert [
        strategy.gate(rows, candidate(complexity), barely_worse).passed
        for complexity in (Complexity.SLOPE, Complexity.REFIT)
    ] == [
        True,
        False,
    ]


@pytest.mark.parametrize(("threshold", "passed"), [(0.05, True), (0.15, False)])
def test_a_new_threshold_must_meet_the_limits(threshold, passed):
    rows = rows_of(expit(TRUTH))
    strategy = strategy_for(rows, limits={"recall": {"min": 0.9}})
    assert strategy.gate(rows, candidate(Complexity.INTERCEPT, "threshold"), risks(TRUTH, threshold)).passed == passed


@pytest.mark.parametrize(
    ("found", "false_flags", "why_not", "asks_for_labels"),
    [
        (40, 0, "", False),
        (3, 0, "not yet significant", True),
        (0, 0, "no better", False),
        (40, 300, "specificity", False),
    ],
)
def test_the_gate_for_flags(found, false_flags, why_not, asks_for_labels):
    flags = expit(TRUTH) >= 0.3
    rows, better = rows_of(flags * 1.0), flags.copy()
    for label, count in ((1, found), (0, false_flags)):
        better[np.flatnonzero(~flags & (label == LABELS))[:count]] = True
    gate = strategy_for(rows).gate(rows, candidate(Complexity.REFIT), Prediction(better * 1.0, 0.5, "points"))
    assert (gate.passed, why_not in gate.why_not, bool(gate.labels_needed)) == (not why_not, True, asks_for_labels)


def test_a_new_fit_that_is_further_off_for_most_patients_fails():
    rows = rows_of(SIGNAL + np.where(np.arange(SIZE) % 100, 0.1, 30.0), SIGNAL)
    strategy = strategy_for(rows, task="regression", threshold=None)
    gate = strategy.gate(rows, candidate(Complexity.REFIT), Prediction(SIGNAL + 0.5, None, "points"))
    assert (gate.passed, "right in fewer cases" in gate.why_not) == (False, True)


@pytest.mark.parametrize(
    ("size", "quiet_end", "tried"), [(100, False, False), (1000, False, True), (1000, True, False)]
)
def test_a_candidate_needs_events_to_be_chosen_by_and_to_be_confirmed_on(size, quiet_end, tried):
    rows = rows_of(expit(TRUTH - 1))[:size]
    rows = replace(rows, labels=np.where(quiet_end & (np.arange(size) >= 0.75 * size), 0, rows.labels))
    selection = ModelSelection(strategy_for(rows), lambda part: int(part.labels.sum()), rows)
    selection.rank()
    assert bool(selection.confirm()) == tried
    assert {trial.declined for trial in selection.declined} == (set() if tried else {"too few events"})
