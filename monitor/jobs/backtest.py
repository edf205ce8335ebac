"""Replay history under three policies. An update takes effect only once the labels behind it have matured."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise

import numpy as np

from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.paired.difference import Difference
from monitor.audit.decide.evaluation import Progress
from monitor.audit.decide.step import step
from monitor.audit.decide.summary import summarise
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.reference.plan import Plan, plan_afresh
from monitor.config import Version
from monitor.core.errors import InputError
from monitor.core.periods import DAY, Span
from monitor.core.record import Action, Record
from monitor.core.rows import Rows
from monitor.prepare.reader import Reader
from monitor.prepare.scoring.opening import open_scorer
from monitor.tasks import task_of
from monitor.updates.deploying import Update
from monitor.updates.selection import MIN_TO_LEARN, ModelSelection
from monitor.updates.space import SearchSpace
from monitor.updates.strategy import Declined, Prediction, fully_labelled

# The refit that the advice is compared with learns from all mature rows, or from an even sample of this many.
_MOST_ROWS = 60_000


@dataclass(frozen=True)
class Deployment:
    since: datetime
    predict: Callable[[Rows], Prediction]
    action: Action = "keep"


class WindowResult(Record):
    window: Span
    labelled: int
    losses: dict[str, float]
    deployed: list[Action]
    """The advice that took effect during the window."""


class Backtest(Record):
    criterion: str
    windows: list[WindowResult]
    losses: dict[str, float]
    updates: dict[str, int]
    advice_less: dict[str, dict[str, Difference]]
    """Following the advice, less each other policy."""


def _matures(version: Version, span: Span) -> datetime:
    """The first midnight at which every label of the span is known."""
    return span.closes + -(-(version.outcome.label_delay + version.outcome.followed_for) // DAY) * DAY


def _updated(plan: Plan, reader: Reader, update: Update, since: datetime, reference: Span) -> tuple[Plan, Reader]:
    version, scorer = update.next_version(plan.version, since.date(), reference), plan.scorer
    task = task_of(version)
    if update.estimator is not None:
        scorer = open_scorer(version.scoring, version.inputs, task, scorer.measurements, update.estimator)
    return plan_afresh(plan.model, reader.but(version=version, task=task, scorer=scorer))


def _in_use(plan: Plan, reader: Reader, since: datetime, action: Action) -> Deployment:
    return Deployment(since, lambda rows: plan.strategy.deployed(reader.preparation.scored(rows)[0]), action)


def _following_advice(plan: Plan, reader: Reader, progress: Progress) -> list[Deployment]:
    """The updates that the advice leads to. Each is a new version, with its own reference and fresh detectors."""
    deployments, remaining = list[Deployment](), reader.closed_windows()
    checkpoint, past, update = Checkpoint(), replace(plan.past(reader), settled=True), None
    total = len(remaining)
    while remaining:
        span = remaining.pop(0)
        progress(str(span), (total - len(remaining) - 1) / total / 2)  # Refitting always is the other half.
        made = step(plan, checkpoint, summarise(plan, reader.read(span)), past, progress)
        checkpoint, update, advice = made.checkpoint, made.update or update, made.audit.recommendation
        if not (advice.candidate and update):
            continue
        since = _matures(plan.version, span)
        if (reference := update.reference) is None:  # A later one would need labels that have yet to mature.
            continue
        try:
            plan, reader = _updated(plan, reader, update, since, reference)
        except InputError:  # Too few rows to be a reference; the advice stands, and is tried again.
            continue
        deployments.append(_in_use(plan, reader, since, advice.action))
        checkpoint, past, update = Checkpoint(), replace(plan.past(reader), settled=True), None
        remaining = reader.closed_windows()
    return deployments


def _refitted(plan: Plan, rows: Rows, since: datetime) -> Deployment:
    """A refit on these rows. With scores alone there is nothing to refit, so the fullest recalibration stands in."""
    from monitor.updates.fitting import Learners

    strategy, version = plan.strategy, plan.version
    space = SearchSpace(version.inputs, version.checks.updates, version.scoring, plan.scorer)
    candidates = [Learners(space, strategy).refit(rows)] if version.inputs.features else strategy.recalibrations(())
    if not candidates:
        raise Declined("nothing can be updated")
    fitted, use = candidates[-1].fit(fully_labelled(rows)), strategy.deployed(rows)
    if strategy.own_thresholds:  # A threshold chosen on the rows that were fitted would be too bold.
        selection = ModelSelection(strategy, plan.baseline.support, rows)
        held_out = selection.fit(candidates[-1], selection.final).score(selection.final.later)
        use = strategy.operate(selection.final.later, candidates[-1], held_out)
    return Deployment(since, lambda new: replace(use, scores=fitted.score(new)), "refit")


def _predict(deployments: Sequence[Deployment], rows: Rows, *, as_flags: bool) -> Prediction:
    """What was in use on each row predicts it. `as_flags` is for models that each have a scale of their own."""
    in_use = np.searchsorted(np.array([d.since for d in deployments], "datetime64[us]"), rows.time, "right") - 1
    parts: list[Prediction] = [deployments[index].predict(rows[in_use == index]) for index in np.unique(in_use)]
    if as_flags:
        return Prediction(np.concatenate([part.scores >= (part.threshold or 0) for part in parts]) * 1.0, 0.5, "flag")
    return replace(parts[0], scores=np.concatenate([part.scores for part in parts]))


def run_backtest(name: str, version: Version, now: datetime, progress: Progress) -> Backtest:
    plan, reader = plan_afresh(name, Reader.open(version, task_of(version), now))
    strategy, support = plan.strategy, plan.baseline.support
    original = Deployment(datetime.min, strategy.deployed)
    policies = {"never": [original], "advice": [original, *_following_advice(plan, reader, progress)]}
    policies["always"] = [original]
    mature = [reader.read(version.periods.reference).rows.labelled()]
    results, judged, predictions = [], [], {policy: list[Prediction]() for policy in policies}
    for number, span in enumerate(spans := reader.closed_windows()):
        progress(f"refitting on {span}", (1 + number / len(spans)) / 2)
        rows = reader.read(span).rows.labelled()
        if not enough(rows.patients.count):
            continue
        for policy, deployments in policies.items():
            made = _predict(deployments, rows, as_flags=strategy.own_thresholds)
            # A row that an update cannot score falls back on the original model.
            fallback = _predict([original], rows, as_flags=strategy.own_thresholds).scores
            predictions[policy].append(replace(made, scores=np.where(np.isnan(made.scores), fallback, made.scores)))
        judged.append(rows.without_features())
        results.append(
            WindowResult(
                window=span,
                labelled=len(rows),
                losses={policy: strategy.loss(rows, made[-1]) for policy, made in predictions.items()},
                deployed=[d.action for d in policies["advice"] if span.opens <= d.since < span.closes],
            )
        )
        # A fit holds its rows. One that has been replaced is only counted from here on.
        refits = policies["always"]
        refits[:-1] = [
            replace(old, predict=original.predict) if new.since <= span.closes else old for old, new in pairwise(refits)
        ]
        if _matures(version, span) >= spans[-1].closes:  # A refit would come too late to be used.
            continue
        mature.append(rows)
        share = min(1.0, _MOST_ROWS / sum(map(len, mature)))
        if support(pool := Rows.concat([part.sample(math.ceil(share * len(part))) for part in mature])) >= MIN_TO_LEARN:
            try:
                policies["always"].append(_refitted(plan, pool, _matures(version, span)))
            except Declined:
                continue
    if not results:
        raise InputError(f"No closed window has {MIN_PATIENTS} labelled patients, so there is nothing to replay.")
    whole = Rows.concat(judged)
    overall = {
        policy: replace(made[0], scores=np.concatenate([part.scores for part in made]))
        for policy, made in predictions.items()
    }
    return Backtest(
        criterion=strategy.criterion,
        windows=results,
        losses={policy: strategy.loss(whole, made) for policy, made in overall.items()},
        updates={
            policy: sum(d.since < results[-1].window.closes for d in used[1:]) for policy, used in policies.items()
        },
        advice_less={
            other: strategy.differences(whole, overall[other], overall["advice"]) for other in ("never", "always")
        },
    )
