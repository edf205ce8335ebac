"""Replay history under three policies. An update takes effect only once the labels behind it have matured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from detectors.core.patients import MIN_PATIENTS
from detectors.paired.difference import Difference
from monitor.audit.auditor import Auditor, Progress
from monitor.audit.checkpoint import Checkpoint
from monitor.audit.run import windows_with_rows
from monitor.audit.summary import summarise_reference
from monitor.config import Version
from monitor.core.errors import InputError
from monitor.core.periods import DAY, Span
from monitor.core.record import Action, Record
from monitor.core.rows import Rows
from monitor.prepare.history import History
from monitor.tasks import Task
from monitor.updates.deploying import Update
from monitor.updates.ladder import Declined, Prediction
from monitor.updates.study import MIN_TO_LEARN, Tournament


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


def _matures(spec: Version, span: Span) -> datetime:
    """The first midnight at which every label of the span is known."""
    return span.closes + -(-spec.outcome.label_delay // DAY) * DAY


def _in_use(auditor: Auditor, since: datetime, action: Action) -> Deployment:
    ladder, history = auditor.task.ladder(), auditor.history
    return Deployment(since, lambda rows: ladder.deployed(history.scored(rows)), action)


def _following_advice(name: str, history: History, progress: Progress) -> list[Deployment]:
    """Each advised update becomes a new version, with its own reference and fresh detectors."""
    from monitor.prepare.scoring.sklearn_model import SklearnScorer

    auditor, deployments = Auditor(name, history, Checkpoint(), progress), list[Deployment]()
    remaining = windows_with_rows(history)
    while remaining:
        (audit,) = auditor.audits([remaining.pop(0)])
        if not (audit.recommendation.candidate and audit.study and auditor.tournament):
            continue
        update, since = Update.of(auditor.tournament, audit.study), _matures(history.spec, audit.window)
        if (reference := update.reference or next(iter(remaining), None)) is None:
            break
        spec = update.next_spec(auditor.spec, since.date(), reference)
        scorer = auditor.history.scorer if update.estimator is None else SklearnScorer(spec, update.estimator)
        try:
            auditor = Auditor(name, History(spec, history.now, history.source, scorer), Checkpoint(), progress)
        except InputError:  # Too few rows to be a reference; the advice stands, and is tried again.
            continue
        deployments.append(_in_use(auditor, since, audit.recommendation.action))
        remaining = windows_with_rows(auditor.history)
    return deployments


def _refitted(history: History, task: Task, rows: Rows, since: datetime) -> Deployment:
    """With scores alone there is nothing to refit, so the fullest recalibration stands in."""
    from monitor.updates.fitting import Learners

    ladder, spec = task.ladder(), history.spec
    candidates = (
        [Learners(spec, ladder, history.scorer).refit(rows)] if spec.inputs.features else ladder.recalibrations(())
    )
    if not candidates:
        raise Declined("nothing can be updated")
    tournament = Tournament(spec, task, rows)
    fitted = candidates[-1].fit(ladder.learnable(rows))
    # A threshold chosen on the rows that were fitted would be too bold.
    held_out = tournament.fit(candidates[-1], tournament.final).score(tournament.final.later)
    use = ladder.operate(tournament.final.later, candidates[-1], held_out, ())
    return Deployment(since, lambda new: replace(use, scores=fitted.score(new)), "refit")


def _predict(deployments: Sequence[Deployment], rows: Rows, *, as_flags: bool) -> Prediction:
    """`as_flags` is for models whose scores and thresholds are each on a scale of their own."""
    in_use = np.searchsorted(np.array([d.since for d in deployments], "datetime64[us]"), rows.time, "right") - 1
    parts: list[Prediction] = [deployments[index].predict(rows[in_use == index]) for index in np.unique(in_use)]
    if as_flags:
        return Prediction(np.concatenate([part.scores >= (part.threshold or 0) for part in parts]) * 1.0, 0.5, "flag")
    return replace(parts[0], scores=np.concatenate([part.scores for part in parts]))


def run_backtest(name: str, history: History, progress: Progress) -> Backtest:
    reference = summarise_reference(history)
    spec, task = history.spec, reference.task
    ladder = task.ladder()
    original = Deployment(datetime.min, ladder.deployed)
    policies = {"never": [original], "advice": [original, *_following_advice(name, history, progress)]}
    policies["always"] = [original]
    recent: list[Rows] = []
    results, judged, predictions = [], [], {policy: list[Prediction]() for policy in policies}
    for span in windows_with_rows(history):
        progress(f"refitting on {span}")
        rows = history.read(span).rows.labelled()
        if rows.patients.count < MIN_PATIENTS:
            continue
        for policy, deployments in policies.items():
            made = _predict(deployments, rows, as_flags=ladder.own_thresholds)
            # A row that an update cannot score falls back on the original model.
            fallback = _predict([original], rows, as_flags=ladder.own_thresholds).scores
            predictions[policy].append(replace(made, scores=np.where(np.isnan(made.scores), fallback, made.scores)))
        judged.append(rows.without_features())
        results.append(
            WindowResult(
                window=span,
                labelled=len(rows),
                losses={policy: ladder.loss(rows, made[-1]) for policy, made in predictions.items()},
                deployed=[d.action for d in policies["advice"] if span.opens <= d.since < span.closes],
            )
        )
        recent.append(rows)
        while len(recent) > 1 and task.support(Rows.concat(recent[1:])) >= MIN_TO_LEARN:
            recent.pop(0)
        if task.support(pool := Rows.concat(recent).sample(reference.study_rows)) >= MIN_TO_LEARN:
            try:
                policies["always"].append(_refitted(history, task, pool, _matures(spec, span)))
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
        criterion=ladder.criterion,
        windows=results,
        losses={policy: ladder.loss(whole, made) for policy, made in overall.items()},
        updates={
            policy: sum(d.since < results[-1].window.closes for d in used[1:]) for policy, used in policies.items()
        },
        advice_less={
            other: ladder.differences(whole, overall[other], overall["advice"]) for other in ("never", "always")
        },
    )
