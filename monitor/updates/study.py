"""A study: the ranked candidates, and the one that is confirmed on rows that chose nothing."""

import math
from collections.abc import Mapping

from detectors.core.disclosure import MIN_PATIENTS
from monitor.core.periods import Span
from monitor.core.record import Comparison, Impact, Study, Trial
from monitor.updates.choosing import Chooser
from monitor.updates.comparing import Challenger, Grouping, compare, impact_of
from monitor.updates.conclusion import conclude
from monitor.updates.folds import CHOOSING_SHARE
from monitor.updates.selection import MIN_TO_LEARN, MIN_TO_RECALIBRATE, ModelSelection
from monitor.updates.strategy import Gate


def _advised(
    selection: ModelSelection, trial: Trial, challengers: Mapping[str, Challenger]
) -> tuple[Trial, Impact | None]:
    """The winner with the parameters and threshold that it would be deployed with, and its impact."""
    strategy, (rows, use) = selection.strategy, selection.as_advised(trial.candidate, challengers)
    moved = {} if use.threshold == strategy.deployed(rows).threshold else {"threshold": use.threshold}
    parameters = selection.for_use(trial.candidate).parameters | moved
    return trial.model_copy(update={"parameters": parameters}), impact_of(strategy, rows, use)


def _choose(chooser: Chooser) -> tuple[list[Trial], dict[str, Gate]]:
    """The trials in order of rank, and the gates that were tried, of which only the last can have been passed."""
    gates: dict[str, Gate] = {}
    for entry in chooser.contenders():
        gate = gates[entry.candidate.name] = chooser.gate(entry)
        if gate.passed:
            break
    lost = chooser.lost | {name: gate.why_not or None for name, gate in gates.items()}
    trials = [
        trial.model_copy(
            update={
                "penalised": chooser.deployed_loss - chooser.worth(chooser.selection.entries[trial.candidate]),
                "gain": chooser.gains[trial.candidate],
                "lost": lost.get(trial.candidate, "another is forecast to gain clearly more"),
            }
        )
        for trial in chooser.selection.trials()
    ]
    return sorted(trials, key=lambda trial: trial.penalised or 0.0), gates


def _labels_needed(selection: ModelSelection, gates: Mapping[str, Gate], *, has_features: bool) -> int | None:
    floor = MIN_TO_LEARN if has_features else MIN_TO_RECALIBRATE
    if selection.degradations and selection.support < floor:
        return math.ceil(max(selection.size, MIN_PATIENTS) * (floor / max(selection.support, 1) - 1))
    return next((math.ceil(g.labels_needed / (1 - CHOOSING_SHARE)) for g in gates.values() if g.labels_needed), None)


def run_study(
    selection: ModelSelection, period: Span, available: int, groups: Grouping | None = None, *, advising: bool = True
) -> tuple[Study, list[Comparison]]:
    """Unless it is `advising`, the comparisons are for information and none wins."""
    strategy, latest, degradations = selection.strategy, selection.final.later, selection.degradations
    has_features = bool(selection.space and selection.space.inputs.features)
    selection.rank()
    challengers = selection.confirm()
    comparisons = compare(strategy, challengers, groups)
    trials, gates = selection.trials(), dict[str, Gate]()
    if challengers:
        loss = strategy.loss(selection.held_out, strategy.deployed(selection.held_out))
        if advising:
            trials, gates = _choose(Chooser(selection, challengers, loss))
        trials.insert(
            0, Trial(candidate="deployed", description="The deployed model", action="keep", loss=loss, penalised=loss)
        )
    trials += selection.declined
    winner = next((name for name, gate in gates.items() if gate.passed), None)
    impact = None
    for index, trial in enumerate(trials):
        if trial.candidate == winner and trial.loss is not None:
            trials[index], impact = _advised(selection, trial, challengers)
    study = Study(
        period=period,
        confirmed_from=latest.time[0].item().date() if len(latest) else period.end,
        rows=selection.size,
        available=available,
        criterion=strategy.criterion,
        trials=trials,
        winner=winner,
        conclusion="",
        impact=impact,
        levels=selection.forecast.by_outcome if winner and selection.forecast else {},
        labels_needed=None if winner else _labels_needed(selection, gates, has_features=has_features),
    )
    surrogate = winner is not None and selection.entries[winner].candidate.surrogate
    conclusion = conclude(study, comparisons, gates, degradations, has_features=has_features, surrogate=surrogate)
    if winner and selection.always_miscalibrated:
        conclusion = f"The calibration has not drifted: the model was as miscalibrated in its reference. {conclusion}"
    return study.model_copy(update={"conclusion": conclusion}), comparisons
