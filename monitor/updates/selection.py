"""Model selection: rank the ladder of updates on forward folds of the rows from after the change."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.harm import Harm
from monitor.core.record import Trial
from monitor.core.rows import Rows
from monitor.updates.comparing import Challenger
from monitor.updates.ladder import Candidate, Declined, Fitted, Ladder, Prediction, Rung, fully_labelled
from monitor.updates.space import SearchSpace
from monitor.updates.splits import CHOOSING_SHARE, Fold, augmented, forward_folds, forward_split
from monitor.updates.threads import one_thread

if TYPE_CHECKING:
    from monitor.updates.fitting import Learners

# Events among the rows that choose. Below these, a fit is mostly noise.
MIN_TO_RECALIBRATE = 20
MIN_TO_LEARN = 50
_MIN_TO_CONFIRM = 5
# Every searched model is scored on the last fold, and this many go on to the others.
_FINALISTS = 2
_MOST_OF_THE_GAIN = 0.8


@dataclass
class Entry:
    """A candidate that has been scored on every fold."""

    candidate: Candidate
    held_out: Prediction
    loss: float
    penalised: float


class ModelSelection:
    """Scores candidates on forward folds, then fits each for the latest rows, which are kept to confirm one."""

    def __init__(
        self,
        ladder: Ladder,
        support: Callable[[Rows], int],
        rows: Rows,
        harms: Sequence[Harm] = (),
        space: SearchSpace | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`support` counts the events among some rows. Without a search space, only recalibrations are tried."""
        self.ladder, self._support_of, self.harms = ladder, support, harms
        self.space, self.training, self.progress = space, space.training if space else None, progress
        self.size = len(rows)
        self.final = forward_split(rows, CHOOSING_SHARE)
        self.folds = forward_folds(self.final.earlier)
        self.held_out = Rows.concat([fold.later.without_features() for fold in self.folds])
        self.support = self._support_of(self.final.earlier) if len(self.final.earlier) else 0
        self.entries: dict[str, Entry] = {}
        self.declined: list[Trial] = []
        self.fitted: dict[str, Fitted] = {}
        self._scores: dict[tuple[object, bool, int], Floats] = {}

    @cached_property
    def _augmented(self) -> dict[int, Rows]:
        return {id(fold): augmented(self.training, fold) for fold in [*self.folds, self.final] if self.training}

    def fit(self, candidate: Candidate, fold: Fold) -> Fitted:
        if not len(fold.earlier) or not len(fold.later) or not self._support_of(fold.earlier):
            raise Declined("too few events")
        return candidate.fit(fully_labelled(self._augmented[id(fold)] if candidate.augmented else fold.earlier))

    def _score(self, candidate: Candidate, fold: Fold) -> Floats:
        key = candidate.fit, candidate.augmented, id(fold)
        if key not in self._scores:
            self._scores[key] = self.fit(candidate, fold).score(fold.later)
        return self._scores[key]

    def _decline(self, candidate: Candidate, reason: object) -> None:
        self.declined.append(
            Trial(
                candidate=candidate.name,
                description=candidate.description,
                action=candidate.rung.action,
                declined=str(reason),
            )
        )

    def _enter(self, candidate: Candidate) -> None:
        """Score a candidate on every fold. Of candidates with one name, the best stays."""
        try:
            if self.support < (MIN_TO_RECALIBRATE if candidate.rung < Rung.REFIT else MIN_TO_LEARN):
                raise Declined("too few events")
            scores = np.concatenate([self._score(candidate, fold) for fold in self.folds])
            prediction = self.ladder.operate(self.held_out, candidate, scores)
        except Declined as reason:
            return self._decline(candidate, reason)
        loss = self.ladder.loss(self.held_out, prediction)
        if candidate.name not in self.entries or loss < self.entries[candidate.name].loss:
            penalty = self.ladder.penalty(candidate.rung, self.held_out)
            self.entries[candidate.name] = Entry(candidate, prediction, loss, loss + penalty)
        return None

    def _on(self, candidate: Candidate, *, old_rows: bool) -> Candidate:
        data, words = ("augmented", "old and recent") if old_rows else ("recent", "recent")
        description = f"{candidate.description} fitted on {words} rows"
        return replace(candidate, name=f"{candidate.name}_{data}", description=description, augmented=old_rows)

    def _learn(self, learners: "Learners") -> None:
        last = self.folds[-1]
        choices = [False, True] if self.training else [False]
        try:
            if self.support < MIN_TO_LEARN:
                raise Declined("too few events")
            refit, models = learners.refit(last.earlier), learners.new_models(last.earlier)
        except Declined as reason:
            for rung in (Rung.REFIT, Rung.RETRAIN):
                self.declined.append(
                    Trial(
                        candidate=rung.action, description=f"A {rung.action}", action=rung.action, declined=str(reason)
                    )
                )
            return
        for old_rows in choices:
            self.progress(f"trying a refit on {'old and recent' if old_rows else 'recent'} rows")
            self._enter(self._on(refit, old_rows=old_rows))
        # Whether old rows help is learnt from the refit, so that the search need not run twice.
        refits = [entry for entry in self.entries.values() if entry.candidate.rung == Rung.REFIT]
        old_helps = bool(refits) and min(refits, key=lambda entry: entry.loss).candidate.augmented
        reserved = (len(self.folds) - 1) * _FINALISTS + len(self.folds) * (len(choices) - 1)
        screened = []
        for model in models[: max(1, learners.space.settings.max_fits - reserved)]:
            candidate = self._on(model, old_rows=old_helps)
            self.progress(f"trying {model.description[0].lower()}{model.description[1:]}")
            try:
                prediction = self.ladder.operate(last.later, candidate, self._score(candidate, last))
                screened.append((self.ladder.loss(last.later, prediction), model))
            except Declined as reason:
                self._decline(candidate, reason)
        finalists = [model for _, model in sorted(screened, key=lambda pair: pair[0])[:_FINALISTS]]
        for model in finalists:
            self._enter(self._on(model, old_rows=old_helps))
        if finalists and self.training:
            self._enter(self._on(finalists[0], old_rows=not old_helps))

    def rank(self) -> None:
        for candidate in self.ladder.recalibrations(self.harms):
            self._enter(candidate)
        if self.space and self.space.inputs.features:
            from monitor.updates.fitting import Learners  # scikit-learn is slow to import, and only harm needs it.

            with one_thread():
                self._learn(Learners(self.space, self.ladder))

    def confirm(self) -> dict[str, Challenger]:
        """Fit each entry on all of the choosing rows, and score the latest rows with it."""
        latest, challengers = self.final.later, {}
        enough = latest.patients.count >= MIN_PATIENTS and self._support_of(latest) >= _MIN_TO_CONFIRM
        for name, entry in list(self.entries.items()):
            try:
                if not enough:
                    raise Declined("too few events")
                self.fitted[name] = self.fit(entry.candidate, self.final)
                prediction = replace(entry.held_out, scores=self.fitted[name].score(latest))
                challengers[name] = Challenger(latest, prediction, entry.candidate.description)
            except Declined as reason:
                self._decline(self.entries.pop(name).candidate, reason)
        return challengers

    def _helps(self, entry: Entry, latest: Prediction, deployed_loss: float) -> bool:
        """Whether it beats the deployed model. Miscalibration is established, so its correction need only be ahead."""
        if entry.penalised < deployed_loss:
            return True
        if entry.candidate.rung >= Rung.REFIT or not any(harm.aspect in ("level", "slope") for harm in self.harms):
            return False
        rows = self.final.later
        change = self.ladder.loss(rows, latest) - self.ladder.loss(rows, self.ladder.deployed(rows))
        return (entry.loss - deployed_loss) * len(self.held_out) + change * len(rows) < 0

    def contenders(self, challengers: Mapping[str, Challenger], deployed_loss: float) -> list[Entry]:
        """The entries to put to the gate, in turn: the best of all, then the best of each simpler kind."""
        best, ceiling = list[Entry](), max(Rung) + 1
        for name, entry in sorted(self.entries.items(), key=lambda item: item[1].penalised):
            if entry.candidate.rung < ceiling and self._helps(entry, challengers[name].prediction, deployed_loss):
                best.append(entry)
                ceiling = entry.candidate.rung if entry.candidate.rung >= Rung.REFIT else Rung.KEEP
        # A new model might have beaten the old one before any change. If only the level is off, that is no reason.
        if ceiling == Rung.KEEP and all(harm.aspect == "level" for harm in self.harms):
            gains = [deployed_loss - entry.loss for entry in best]
            best = [best[-1], *best[:-1]] if gains[-1] >= _MOST_OF_THE_GAIN * gains[0] else best
        return [*(entry for entry in self.entries.values() if entry.candidate.for_limits), *best]

    def trials(self) -> list[Trial]:
        threshold = self.ladder.deployed(self.held_out).threshold
        return [
            Trial(
                candidate=name,
                description=entry.candidate.description,
                action=entry.candidate.rung.action,
                loss=entry.loss,
                penalised=entry.penalised,
                parameters=self.fitted[name].parameters
                | ({} if entry.held_out.threshold == threshold else {"threshold": entry.held_out.threshold}),
            )
            for name, entry in self.entries.items()
        ]
