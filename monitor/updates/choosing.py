"""Which candidate is advised: the smallest update that is forecast to pay, unless a larger one clearly pays more."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from detectors.core.estimate import Estimate
from detectors.performance.risk_degradation import DISCRIMINATION
from monitor.core.rows import Rows
from monitor.core.words import metric_name
from monitor.updates.comparing import Challenger
from monitor.updates.forecast import URGENT
from monitor.updates.selection import Entry, ModelSelection
from monitor.updates.strategy import Complexity, Gate, Prediction

# A lead must be this many standard errors: 5% one-sided. A new fit is the best of about four, which share that 5%.
_CLEAR_Z, _NEW_FIT_Z = 1.645, 2.24
# These are shares of the material loss. A larger kind of update must lead a smaller one by the first. Without
# degradation, an update must gain the second, or a model that is right would be updated now and then by chance.
_A_STEP, _UNPROMPTED = 0.25, 3.0
# A track record's weight halves in this time.
_HALF_LIFE = np.timedelta64(365, "D")
# A measure is worse once it has moved the wrong way by this share, which shows in its second digit.
_WORSE = 0.01
# The usual minimum for validating a new risk model (Vergouwe 2005).
_EVENTS_TO_VALIDATE = 100
# An update that finds under this share of the events that are found now has in effect switched the alarm off.
_FOUND_STILL = 0.25
MAY_PASS = "the change may yet pass, as a wave does"


@dataclass(frozen=True)
class Chooser:
    selection: ModelSelection
    challengers: Mapping[str, Challenger]
    deployed_loss: float
    """On the rows that rank the candidates."""
    lost: dict[str, str] = field(default_factory=dict)
    """Why each candidate that is no contender is not."""
    _records: dict[str | None, Prediction] = field(default_factory=dict)

    @cached_property
    def _rows(self) -> Rows:
        rows = self.selection.judged
        return replace(rows, weights=rows.weights * 0.5 ** ((rows.time[-1] - rows.time) / _HALF_LIFE))

    @cached_property
    def _validated(self) -> bool:
        return self.selection.support_of(self.selection.judged) >= _EVENTS_TO_VALIDATE

    def _record(self, entry: Entry | None) -> Prediction:
        """A candidate's track record, or the deployed model's, without the months' levels."""
        selection, name = self.selection, None if entry is None or self._keeps_shape(entry) else entry.candidate.name
        if name not in self._records:
            made = selection.forward(name, self.challengers) if name else selection.strategy.deployed(selection.judged)
            self._records[name] = selection.shape_of(selection.judged, made)
        return self._records[name]

    def _keeps_shape(self, entry: Entry) -> bool:
        return self.selection.forecast is not None and entry.candidate.complexity == Complexity.INTERCEPT

    def _lead(self, entry: Entry, other: Entry | None = None) -> tuple[float, bool]:
        """The lead of its shape over another's, or the deployed model's; and whether that is beyond chance."""
        if not (lead := self.selection.strategy.lead(self._rows, self._record(other), self._record(entry))):
            return 0.0, True
        z = _NEW_FIT_Z if entry.candidate.complexity >= Complexity.REFIT else _CLEAR_Z
        return lead.value, lead.value > z * (lead.high - lead.low) / 3.92

    def _gain(self, entry: Entry) -> float:
        selection, name = self.selection, entry.candidate.name
        if (forecast := selection.forecast) is None or entry.candidate.for_limits:
            return self.deployed_loss - entry.loss
        if selection.fitted[name].recalibration:
            return self._lead(entry)[0] + forecast.level_gain()
        return self._lead(entry)[0] + forecast.level_gain(
            selection.final.later, self.challengers[name].prediction.scores
        )

    @cached_property
    def gains(self) -> dict[str, float]:
        """The loss that each candidate is forecast to save."""
        return {name: self._gain(entry) for name, entry in self.selection.entries.items()}

    def _charge(self, entry: Entry) -> float:
        """For the size of the update. The advice in effect goes one step free, so that it does not flicker."""
        selection, complexity = self.selection, entry.candidate.complexity
        forecast, size = selection.forecast, complexity - (complexity.action == selection.incumbent)
        return size * (_A_STEP * forecast.material if forecast else selection.strategy.penalty(selection.held_out))

    def worth(self, entry: Entry) -> float:
        return self.gains[entry.candidate.name] - self._charge(entry)

    def _why_not(self, entry: Entry) -> str | None:
        """Why it is not forecast to pay."""
        selection, gain, (lead, clear) = self.selection, self.gains[entry.candidate.name], self._lead(entry)
        if (forecast := selection.forecast) is None:
            pays = (
                self.worth(entry) > 0 if selection.degradations else clear and self.worth(entry) > self._charge(entry)
            )
            return None if pays else "it gains too little"
        if self._keeps_shape(entry):
            if forecast.waits and not forecast.shifts.any():
                return MAY_PASS
        elif not clear:
            return "its lead may be chance"
        elif (forecast.waits and lead < URGENT * forecast.material) or not forecast.spans_a_season:
            return MAY_PASS
        elif entry.candidate.complexity >= Complexity.REFIT and not (
            self._validated or lead > URGENT * forecast.material
        ):
            return f"it has been tried on under {_EVENTS_TO_VALIDATE} events"
        needed = forecast.material * (1 if selection.degradations else _UNPROMPTED)
        needed *= 1 - _A_STEP * (entry.candidate.complexity.action == selection.incumbent)
        return None if gain > needed else "it is forecast to gain too little over the coming year"

    def contenders(self) -> list[Entry]:
        """The entries to put to the gate, in turn: the best, and then each simpler one that it had to beat."""
        entries, chain = self.selection.entries.values(), list[Entry]()
        for entry in sorted(entries, key=lambda each: (*_size(each), -self.worth(each))):
            stands = entry.candidate.complexity.action == self.selection.incumbent
            if entry.candidate.for_limits:
                continue
            if why_not := self._why_not(entry):
                self.lost[entry.candidate.name] = why_not
            elif not chain or (
                self.worth(entry) > self.worth(chain[-1]) and (stands or self._lead(entry, chain[-1])[1])
            ):
                chain.append(entry)
            else:
                self.lost[entry.candidate.name] = "it is not clearly better than an update that is no larger"
        return [*(entry for entry in entries if entry.candidate.for_limits), *reversed(chain)]

    def gate(self, entry: Entry) -> Gate:
        """Whether it holds on the latest rows, and answers the degradation."""
        selection, candidate = self.selection, entry.candidate
        strategy, latest, made = selection.strategy, selection.final.later, self.challengers[candidate.name].prediction
        if selection.forecast and not candidate.for_limits:
            made = selection.shape_of(latest, made)
            latest = replace(latest, scores=selection.shape_of(latest, strategy.deployed(latest)).scores)
        if (candidate.for_limits or not self._keeps_shape(entry)) and not (
            gate := strategy.gate(latest, candidate, made)
        ).passed:
            return gate
        record = selection.forward(candidate.name, self.challengers)
        gate = strategy.fixes(selection.degradations, selection.judged, candidate, record)
        return self._does_no_harm(*selection.as_advised(candidate.name, self.challengers)) if gate.passed else gate

    def _does_no_harm(self, rows: Rows, use: Prediction) -> Gate:
        strategy = self.selection.strategy
        before, after = (
            {
                name: metric.value
                for name, metric in strategy.metrics(rows, each).items()
                if isinstance(metric, Estimate)
            }
            for each in (strategy.deployed(rows), use)
        )
        if after.get("recall", 0) < _FOUND_STILL * before.get("recall", 0):
            return Gate(False, "it would flag nobody, or next to nobody")
        for test in self.selection.degradations:
            name = "auroc" if test.metric == DISCRIMINATION else test.metric
            if (
                not test.material
                or test.outcome
                or test.watched is not None
                or name not in before.keys() & after.keys()
            ):
                continue  # The level and the slope are the forecast's to judge.
            if (after[name] - before[name]) * np.sign(test.limit - test.value) < -_WORSE * abs(before[name]):
                return Gate(False, f"it would worsen the {metric_name(name)}, which is what alerted")
        return Gate(True)


def _size(entry: Entry) -> tuple[int, bool]:
    """How much of an upheaval it is."""
    return entry.candidate.complexity, entry.candidate.surrogate
