"""Which candidates have earned a place at the gate, and in what order: the smallest update that works comes first."""

from collections.abc import Mapping
from dataclasses import dataclass

from monitor.updates.comparing import Challenger
from monitor.updates.ladder import Rung
from monitor.updates.selection import Entry, ModelSelection

# A simpler update goes first with this share of the gain; with less if only the level is off, or if it is the advice
# that stands. A larger one that stands gives way only to nearly all of its gain.
_ENOUGH, _ENOUGH_FOR_LEVEL, _ENOUGH_TO_STAY, _ENOUGH_TO_UNSEAT = 0.9, 0.8, 0.7, 1.0
# Without harm, an update must lead the deployed model by this much, in log loss and in standard errors.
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
        rival = selection.forward(other.candidate.name, self.challengers) if other else selection.ladder.deployed(rows)
        lead = selection.ladder.lead(rows, rival, selection.forward(entry.candidate.name, self.challengers))
        return (lead.value, (lead.high - lead.low) / 3.92) if lead else None

    def _helps(self, entry: Entry) -> bool:
        """Whether it beats the deployed model. Miscalibration is established, so its correction need only be ahead."""
        degradations, lead = self.selection.degradations, self._leads(entry)
        if not degradations:
            return lead is not None and lead[0] > max(_CLEAR_LEAD, _CLEAR_Z * lead[1])
        if entry.penalised < self.deployed_loss:
            return True
        miscalibrated = any(test.aspect in ("level", "slope") for test in degradations)
        return entry.candidate.rung < Rung.REFIT and miscalibrated and lead is not None and lead[0] > 0

    def _will_do(self, simpler: Entry, larger: Entry) -> bool:
        """Whether a simpler update gains enough of what a larger one does."""
        incumbent, degradations = self.selection.incumbent, self.selection.degradations
        actions = simpler.candidate.rung.action, larger.candidate.rung.action
        share = _ENOUGH_FOR_LEVEL if degradations and all(test.aspect == "level" for test in degradations) else _ENOUGH
        if len(set(actions)) > 1 and incumbent in actions:
            share = _ENOUGH_TO_STAY if incumbent == actions[0] else _ENOUGH_TO_UNSEAT
        if self.deployed_loss - simpler.loss >= share * (self.deployed_loss - larger.loss):
            return True
        # A model that nobody can deploy as it is must be ahead beyond chance.
        lead = self._leads(larger, simpler) if larger.candidate.stand_in else None
        return lead is not None and lead[0] < 2 * lead[1]

    def contenders(self) -> list[Entry]:
        """The entries to put to the gate, in turn: the best that no simpler one will do for, then each simpler kind."""
        entries, best = self.selection.entries.values(), list[Entry]()
        for entry in sorted(entries, key=lambda own: own.penalised):
            if (not best or _size(entry) < _size(best[-1])) and self._helps(entry):
                best.append(entry)
        first = next((i for i in reversed(range(1, len(best))) if self._will_do(best[i], best[0])), 0)
        return [*(entry for entry in entries if entry.candidate.for_limits), *best[first:], *best[:first]]


def _size(entry: Entry) -> tuple[int, bool]:
    """How much of an upheaval it is. The two recalibrations are alike in that."""
    return max(entry.candidate.rung, Rung.SLOPE), entry.candidate.stand_in
