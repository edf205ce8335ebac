"""A study: the ranked candidates, and the one that is confirmed on rows that chose nothing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from detectors.core.disclosure import MIN_PATIENTS
from monitor.core.periods import Span
from monitor.core.record import Comparison, Impact, Study, Trial
from monitor.updates.comparing import Challenger, Grouping, compare, impact_of
from monitor.updates.conclusion import conclude
from monitor.updates.selection import CHOOSING_SHARE, MIN_TO_LEARN, MIN_TO_RECALIBRATE, Entry, ModelSelection
from monitor.updates.strategy import Candidate, Complexity, Gate

# Which candidates have earned a place at the gate, and in what order: the smallest update that works comes first.


# A simpler update goes first with this share of the gain; with less if only the level is off, or if it is the advice
# that stands. A larger one that stands gives way only to nearly all of its gain.
_ENOUGH, _ENOUGH_FOR_LEVEL, _ENOUGH_TO_STAY, _ENOUGH_TO_UNSEAT = 0.9, 0.8, 0.7, 1.0
# Without degradation, an update must lead the deployed model by this much, in log loss and in standard errors.
_CLEAR_LEAD, _CLEAR_Z = 0.002, 1.6


@dataclass(frozen=True)
class Chooser:
    selection: ModelSelection
    challengers: Mapping[str, Challenger]
    deployed_loss: float
    """On the rows that rank the candidates."""

    def _leads(self, entry: Entry, other: Entry | None = None) -> tuple[float, float] | None:
        """Its lead over another candidate, or the deployed model, on its whole track record; and the standard error."""
        selection, rows = self.selection, self.selection.judged
        rival = (
            selection.forward(other.candidate.name, self.challengers) if other else selection.strategy.deployed(rows)
        )
        lead = selection.strategy.lead(rows, rival, selection.forward(entry.candidate.name, self.challengers))
        return (lead.value, (lead.high - lead.low) / 3.92) if lead else None

    def _helps(self, entry: Entry) -> bool:
        """Whether it beats the deployed model. Miscalibration is established, so its correction need only be ahead."""
        degradations, lead = self.selection.degradations, self._leads(entry)
        if not degradations:
            return lead is not None and lead[0] > max(_CLEAR_LEAD, _CLEAR_Z * lead[1])
        if entry.penalised < self.deployed_loss:
            return True
        miscalibrated = any(test.aspect in ("level", "slope") for test in degradations)
        return entry.candidate.complexity < Complexity.REFIT and miscalibrated and lead is not None and lead[0] > 0

    def _will_do(self, simpler: Entry, larger: Entry) -> bool:
        """Whether a simpler update gains enough of what a larger one does."""
        incumbent, degradations = self.selection.incumbent, self.selection.degradations
        actions = simpler.candidate.complexity.action, larger.candidate.complexity.action
        share = _ENOUGH_FOR_LEVEL if degradations and all(test.aspect == "level" for test in degradations) else _ENOUGH
        if len(set(actions)) > 1 and incumbent in actions:
            share = _ENOUGH_TO_STAY if incumbent == actions[0] else _ENOUGH_TO_UNSEAT
        if self.deployed_loss - simpler.loss >= share * (self.deployed_loss - larger.loss):
            return True
        # A model that nobody can deploy as it is must be ahead beyond chance.
        lead = self._leads(larger, simpler) if larger.candidate.surrogate else None
        return lead is not None and lead[0] < 2 * lead[1]

    def contenders(self) -> list[Entry]:
        """The entries to put to the gate, in turn: the best that no simpler one will do for, then each simpler kind."""
        entries, best = self.selection.entries.values(), list[Entry]()
        for entry in sorted(entries, key=lambda ranked: ranked.penalised):
            if (not best or _size(entry) < _size(best[-1])) and self._helps(entry):
                best.append(entry)
        first = next((i for i in reversed(range(1, len(best))) if self._will_do(best[i], best[0])), 0)
        return [*(entry for entry in entries if entry.candidate.for_limits), *best[first:], *best[:first]]


def _size(entry: Entry) -> tuple[int, bool]:
    """How much of an upheaval it is. The two recalibrations are alike in that."""
    return max(entry.candidate.complexity, Complexity.SLOPE), entry.candidate.surrogate


def confirm(
    selection: ModelSelection, contenders: Sequence[Candidate], challengers: Mapping[str, Challenger]
) -> dict[str, Gate]:
    """Put the contenders to the gate in turn, until one passes. A new fit must also beat the next simpler update."""
    strategy, latest, gates = selection.strategy, selection.final.later, {}

    def gate_of(candidate: Candidate) -> Gate:
        gate = strategy.gate(latest, candidate, challengers[candidate.name].prediction)
        record = selection.forward(candidate.name, challengers)
        return strategy.fixes(selection.degradations, selection.judged, candidate, record) if gate.passed else gate

    for candidate, simpler in zip_longest(contenders, contenders[1:]):
        gate = gate_of(candidate)
        if gate.passed and simpler and simpler.complexity < candidate.complexity >= Complexity.REFIT:
            proposed, other = (challengers[each.name].prediction for each in (candidate, simpler))
            stands = selection.incumbent == candidate.complexity.action
            if (
                not stands
                and gate_of(simpler).passed
                and strategy.loss(latest, other) <= strategy.loss(latest, proposed)
            ):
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
    strategy, name = selection.strategy, trial.candidate
    fitted = selection.fitted[name] = selection.for_use(name)
    rows, use = selection.judged, selection.forward(name, challengers)
    if fitted.recalibration:
        rows, use = selection.rows, replace(use, scores=fitted.score(selection.rows))
    deployed = strategy.deployed(rows)
    # The threshold was chosen on the scale that the model has always had, so it means these patients and not that risk.
    if _always_miscalibrated(selection) and (matched := strategy.flagging_as_many(rows, deployed, use)):
        use = replace(matched, threshold=float(f"{matched.threshold:.4g}"))
    moved = {} if use.threshold == deployed.threshold else {"threshold": use.threshold}
    return trial.model_copy(update={"parameters": fitted.parameters | moved}), impact_of(strategy, rows, use)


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
    trials, gates = [*selection.trials(), *selection.declined], dict[str, Gate]()
    if challengers:
        loss = strategy.loss(selection.held_out, strategy.deployed(selection.held_out))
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
        criterion=strategy.criterion,
        trials=trials,
        winner=winner,
        conclusion="",
        impact=impact,
        labels_needed=None if winner else _labels_needed(selection, gates, has_features=has_features),
    )
    surrogate = winner is not None and selection.entries[winner].candidate.surrogate
    conclusion = conclude(study, comparisons, gates, degradations, has_features=has_features, surrogate=surrogate)
    if winner and _always_miscalibrated(selection):
        conclusion = f"The calibration has not drifted: the model was as miscalibrated in its reference. {conclusion}"
    return study.model_copy(update={"conclusion": conclusion}), comparisons
