"""What every task must do. Add a new one to LOGS."""

from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from benchmarks import tasks
from detectors.performance.degradation import HarmLimits
from monitor.audit.decide.step import step
from monitor.audit.decide.summary import summarise
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.evidence.pools import Past
from monitor.audit.reference.fit import FittedReference
from monitor.audit.reference.plan import plan_afresh
from monitor.core.periods import Span
from monitor.core.words import METRICS
from monitor.jobs.loading import load_model
from monitor.prepare.reader import Reader, Supplied
from monitor.tasks import TASKS, task_of
from monitor.updates.strategy import fully_labelled
from tests.logs import log, settings

YEAR = Span(start="2021-01-01", end="2021-12-31")
LOGS = {
    "risks": lambda: (log(4), settings()),
    "survival": lambda: (
        log(4).assign(days=lambda df: np.where(df["label"], 1 + df.index % 30, 1 + df.index % 199)),
        settings(task="survival", duration="days", horizon="30d"),
    ),
    "points": lambda: (log(4), settings(score_type="points")),
    "flags": lambda: (log(4).assign(score=lambda df: df["score"] >= 0.2), settings()),
    **{
        name: lambda name=name: tasks.log(0, name, 1, rows=150)
        for name in ["Ordinal, 10 classes", "Multiclass, 50", "Multilabel, 25", "Regression"]
    },
}
pytestmark = pytest.mark.parametrize("name", LOGS)


@cache
def fitted(name):
    frame, keys = LOGS[name]()
    (version,) = load_model("m", keys | {"source": "frame"}, Path()).versions
    plan, reader = plan_afresh("m", Reader.open(version, task_of(version), datetime(2023, 1, 1), None, Supplied(frame)))
    return plan, reader, reader.read(YEAR).rows.labelled()


def test_its_metrics_are_named_and_lie_within_their_intervals(name):
    plan, _, rows = fitted(name)
    traits, metrics = plan.baseline.traits, plan.baseline.metrics(rows)
    assert set(traits.key_metrics) <= set(metrics) == set(traits.metric_names) <= set(METRICS)
    assert all(metrics[key].interval[0] <= metrics[key].value <= metrics[key].interval[1] for key in traits.key_metrics)
    assert {fitted(name)[0].version.outcome.task for name in LOGS} == set(TASKS)


def test_harm_is_found_in_shuffled_scores_and_not_in_right_ones(name):
    plan, _, rows = fitted(name)
    shuffled = replace(rows, scores=np.random.default_rng(0).permutation(rows.scores))
    healthy, useless = (plan.baseline.degradations(ordered, HarmLimits()) for ordered in (rows, shuffled))
    assert {harm.measure for harm in healthy + useless} <= set(plan.baseline.traits.tested)
    assert [any(harm.material and harm.p < 1e-5 for harm in harms) for harms in (healthy, useless)] == [False, True]


def test_it_copes_with_no_rows_and_with_one_outcome(name):
    plan, _, rows = fitted(name)
    alike = replace(rows, labels=np.zeros_like(rows.labels))
    assert (plan.baseline.support(rows[:0]), plan.baseline.support(alike)) == (0, 0)
    assert plan.baseline.within(rows[:0]).degradations(rows[:0], HarmLimits()) == []


def test_a_step_changes_nothing_and_is_the_same_from_the_stored_reference(name):
    plan, reader, _ = fitted(name)
    text, checkpoint = plan.reference.model_dump_json(), Checkpoint()
    first, second = (
        step(
            each_plan, checkpoint, summarise(each_plan, reader.read(YEAR)), Past(reader, each_plan.reference.daily_cap)
        )
        for each_plan in (plan, replace(plan, reference=FittedReference.model_validate_json(text)))
    )
    assert (first.audit, first.checkpoint.model_dump()) == (second.audit, second.checkpoint.model_dump())
    assert (plan.reference.model_dump_json(), checkpoint) == (text, Checkpoint())


def test_a_model_does_not_differ_from_itself_and_beats_a_shuffled_one(name):
    plan, _, rows = fitted(name)
    strategy, deployed = plan.strategy, plan.strategy.deployed(rows)
    assert {test.p for test in strategy.discordance(rows, deployed, deployed).values()} == {1.0}
    assert {change.value for change in strategy.differences(rows, deployed, deployed).values()} == {0.0}
    shuffled = replace(deployed, scores=np.random.default_rng(0).permutation(rows.scores))
    assert strategy.loss(rows, deployed) < strategy.loss(rows, shuffled)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_its_candidates_give_scores_of_the_deployed_models_shape(name):
    plan, _, rows = fitted(name)
    strategy, rows = plan.strategy, fully_labelled(rows)
    inputs = np.stack([rows.features[column] for column in plan.version.inputs.numeric], axis=1)
    linear = strategy.learners(False, inputs.shape[1])[0].estimator.fit(inputs, strategy.targets(rows))
    scores = [
        strategy.scores_of(linear, inputs),
        *(candidate.fit(rows).score(rows) for candidate in strategy.recalibrations(())),
    ]
    assert {predicted.shape for predicted in scores} == {rows.scores.shape}
