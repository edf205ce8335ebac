"""A study: the ranked candidates, and the one that is confirmed on rows that chose nothing."""

import math
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from detectors.core.patients import MIN_PATIENTS
from monitor.core.periods import Span
from monitor.core.record import Comparison, Study, Trial
from monitor.core.rows import Rows
from monitor.updates.comparing import Challenger, Grouping, compare
from monitor.updates.conclusion import conclude
from monitor.updates.ladder import Candidate, Gate, Rung, Selecting
from monitor.updates.selection import MIN_TO_LEARN, MIN_TO_RECALIBRATE, ModelSelection
from monitor.updates.splits import CHOOSING_SHARE


def confirm(
    ladder: Selecting, latest: Rows, contenders: Sequence[Candidate], challengers: Mapping[str, Challenger]
) -> dict[str, Gate]:
    """Put the contenders to the gate in turn, until one passes. A new fit must also beat the next simpler update."""
    gates = {}
    for candidate, simpler in zip_longest(contenders, contenders[1:]):
        own = challengers[candidate.name].prediction
        gate = ladder.gate(latest, candidate, own)
        if gate.passed and simpler and simpler.rung < candidate.rung >= Rung.REFIT:
            other = challengers[simpler.name].prediction
            if ladder.gate(latest, simpler, other).passed and ladder.loss(latest, other) <= ladder.loss(latest, own):
                gate = Gate(False, "a simpler update did as well on the latest rows")
        gates[candidate.name] = gate
        if gate.passed:
            break
    return gates


def _labels_needed(selection: ModelSelection, gates: Mapping[str, Gate], *, has_features: bool) -> int | None:
    floor = MIN_TO_LEARN if has_features else MIN_TO_RECALIBRATE
    if selection.harms and selection.support < floor:
        return math.ceil(max(selection.size, MIN_PATIENTS) * (floor / max(selection.support, 1) - 1))
    return next((math.ceil(g.labels_needed / (1 - CHOOSING_SHARE)) for g in gates.values() if g.labels_needed), None)


def run_study(
    selection: ModelSelection, period: Span, available: int, groups: Grouping | None = None
) -> tuple[Study, list[Comparison]]:
    ladder, latest, harms = selection.ladder, selection.final.later, selection.harms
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
        # Without harm the answer is keep, however well a candidate scores.
        contenders = [entry.candidate for entry in selection.contenders(challengers, loss)] if harms else []
        gates = confirm(ladder, latest, contenders, challengers)
    winner = next((name for name, gate in gates.items() if gate.passed), None)
    study = Study(
        period=period,
        confirmed_from=latest.time[0].item().date() if len(latest) else period.end,
        rows=selection.size,
        available=available,
        criterion=ladder.criterion,
        trials=trials,
        winner=winner,
        conclusion="",
        labels_needed=None if winner else _labels_needed(selection, gates, has_features=has_features),
    )
    stand_in = winner is not None and selection.entries[winner].candidate.stand_in
    conclusion = conclude(study, comparisons, gates, harms, has_features=has_features, stand_in=stand_in)
    return study.model_copy(update={"conclusion": conclusion}), comparisons
