"""A study: the ranked candidates, and the one that is confirmed on rows that chose nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from detectors.core.disclosure import MIN_PATIENTS
from monitor.core.periods import Span
from monitor.core.record import Comparison, Impact, Study, Trial
from monitor.updates.choosing import Chooser
from monitor.updates.comparing import Challenger, Grouping, compare
from monitor.updates.conclusion import conclude
from monitor.updates.impact import impact_of
from monitor.updates.ladder import Candidate, Gate, Rung
from monitor.updates.selection import MIN_TO_LEARN, MIN_TO_RECALIBRATE, ModelSelection
from monitor.updates.splits import CHOOSING_SHARE


def confirm(
    selection: ModelSelection, contenders: Sequence[Candidate], challengers: Mapping[str, Challenger]
) -> dict[str, Gate]:
    """Put the contenders to the gate in turn, until one passes. A new fit must also beat the next simpler update."""
    ladder, latest, gates = selection.ladder, selection.final.later, {}

    def gate_of(candidate: Candidate) -> Gate:
        gate = ladder.gate(latest, candidate, challengers[candidate.name].prediction)
        record = selection.forward(candidate.name, challengers)
        return ladder.mends(selection.degradations, selection.judged, candidate, record) if gate.passed else gate

    for candidate, simpler in zip_longest(contenders, contenders[1:]):
        gate = gate_of(candidate)
        if gate.passed and simpler and simpler.rung < candidate.rung >= Rung.REFIT:
            own, other = (challengers[each.name].prediction for each in (candidate, simpler))
            stands = selection.incumbent == candidate.rung.action
            if not stands and gate_of(simpler).passed and ladder.loss(latest, other) <= ladder.loss(latest, own):
                gate = Gate(False, "a simpler update did as well on the latest rows")
        gates[candidate.name] = gate
        if gate.passed:
            break
    return gates


def _always_miscalibrated(selection: ModelSelection) -> bool:
    """Whether the model is only as miscalibrated as it was in its reference, as class-weighted scores are."""
    degradations = selection.degradations
    return bool(degradations) and all(test.aspect in ("level", "slope") and not test.newly for test in degradations)


def _as_advised(
    selection: ModelSelection, trial: Trial, challengers: Mapping[str, Challenger]
) -> tuple[Trial, Impact | None]:
    """The winner with the parameters and threshold that it would be deployed with, and its impact."""
    ladder, name = selection.ladder, trial.candidate
    fitted = selection.fitted[name] = selection.for_use(name)
    rows, use = selection.judged, selection.forward(name, challengers)
    if fitted.recalibration:
        rows, use = selection.rows, replace(use, scores=fitted.score(selection.rows))
    deployed = ladder.deployed(rows)
    # The threshold was chosen on the scale that the model has always had, so it means these patients and not that risk.
    if _always_miscalibrated(selection) and (matched := ladder.flagging_as_many(rows, deployed, use)):
        use = replace(matched, threshold=float(f"{matched.threshold:.4g}"))
    moved = {} if use.threshold == deployed.threshold else {"threshold": use.threshold}
    return trial.model_copy(update={"parameters": fitted.parameters | moved}), impact_of(ladder, rows, use)


def _labels_needed(selection: ModelSelection, gates: Mapping[str, Gate], *, has_features: bool) -> int | None:
    floor = MIN_TO_LEARN if has_features else MIN_TO_RECALIBRATE
    if selection.degradations and selection.support < floor:
        return math.ceil(max(selection.size, MIN_PATIENTS) * (floor / max(selection.support, 1) - 1))
    return next((math.ceil(g.labels_needed / (1 - CHOOSING_SHARE)) for g in gates.values() if g.labels_needed), None)


def run_study(
    selection: ModelSelection, period: Span, available: int, groups: Grouping | None = None, *, advising: bool = True
) -> tuple[Study, list[Comparison]]:
    """Unless it is `advising`, the comparisons are for information and none wins."""
    ladder, latest, degradations = selection.ladder, selection.final.later, selection.degradations
    has_features = bool(selection.space and selection.space.inputs.features)
    selection.rank()
    challengers = selection.confirm()
    comparisons = compare(ladder, challengers, groups)
    trials, gates = [*selection.trials(), *selection.declined], dict[str, Gate]()
    if challengers:
        loss = ladder.loss(selection.held_out, ladder.deployed(selection.held_out))
        trials.insert(
            0, Trial(candidate="deployed", description="The deployed model", action="keep", loss=loss, penalised=loss)
        )
        contenders = Chooser(selection, challengers, loss).contenders() if advising else []
        gates = confirm(selection, [entry.candidate for entry in contenders], challengers)
    winner = next((name for name, gate in gates.items() if gate.passed), None)
    impact = None
    for index, trial in enumerate(trials):
        if trial.candidate == winner and trial.loss is not None:
            trials[index], impact = _as_advised(selection, trial, challengers)
    study = Study(
        period=period,
        confirmed_from=latest.time[0].item().date() if len(latest) else period.end,
        rows=selection.size,
        available=available,
        criterion=ladder.criterion,
        trials=trials,
        winner=winner,
        conclusion="",
        impact=impact,
        labels_needed=None if winner else _labels_needed(selection, gates, has_features=has_features),
    )
    stand_in = winner is not None and selection.entries[winner].candidate.stand_in
    conclusion = conclude(study, comparisons, gates, degradations, has_features=has_features, stand_in=stand_in)
    if winner and _always_miscalibrated(selection):
        conclusion = f"The calibration has not drifted: the model was as miscalibrated in its reference. {conclusion}"
    return study.model_copy(update={"conclusion": conclusion}), comparisons
