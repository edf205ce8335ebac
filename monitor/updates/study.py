"""Try the ladder of updates on rows from after the change, and confirm the winner on rows that chose nothing."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from detectors.core.arrays import Floats
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.harm import Harm
from monitor.config import Version
from monitor.core.periods import Span
from monitor.core.record import Comparison, Study, Trial
from monitor.core.rows import Rows
from monitor.prepare.scoring.base import Scorer
from monitor.tasks import Task
from monitor.updates.comparing import Rival, compare
from monitor.updates.conclusion import conclude
from monitor.updates.ladder import Candidate, Declined, Fitted, Gate, Prediction, Rung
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
_LEVEL = ("calibration_intercept", "bias")
_CALIBRATION = (*_LEVEL, "calibration_slope")
_MOST_OF_THE_GAIN = 0.8
# The search costs time by the row, and sees by the event.
_USUAL_ROWS, _MOST_ROWS, _EVENTS_WANTED = 12_000, 100_000, 400
# A fit with many terms needs more, or its noise hides its gain.
_EVENTS_A_TERM, _TERMS_A_CATEGORY = 30, 8


def rows_to_study(spec: Version, task: Task, reference: Rows) -> int:
    terms = (
        len(spec.inputs.numbers) + len(spec.inputs.embedding_columns) + _TERMS_A_CATEGORY * len(spec.inputs.categorical)
    )
    wanted = max(_EVENTS_WANTED, _EVENTS_A_TERM * terms) * len(reference) // max(task.support(reference), 1)
    return spec.checks.updates.max_rows or min(max(wanted, _USUAL_ROWS), _MOST_ROWS)


@dataclass
class Entry:
    """A candidate that has been scored on every fold."""

    candidate: Candidate
    held_out: Prediction
    loss: float
    penalised: float


class Tournament:
    def __init__(
        self,
        spec: Version,
        task: Task,
        rows: Rows,
        harms: Sequence[Harm] = (),
        scorer: Scorer | None = None,
        training: Rows | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Without a scorer, only recalibrations are tried."""
        self.spec, self.task, self.ladder, self.harms = spec, task, task.ladder(), harms
        self.scorer, self.training, self.progress = scorer, training, progress
        self.size = len(rows)
        self.final = forward_split(rows, CHOOSING_SHARE)
        self.folds = forward_folds(self.final.earlier)
        self.held_out = Rows.concat([fold.later.without_features() for fold in self.folds])
        self.support = task.support(self.final.earlier) if len(self.final.earlier) else 0
        self.entries: dict[str, Entry] = {}
        self.declined: list[Trial] = []
        self.fitted: dict[str, Fitted] = {}
        self._scores: dict[tuple[str, int], Floats] = {}

    @cached_property
    def _augmented(self) -> dict[int, Rows]:
        return {id(fold): augmented(self.training, fold) for fold in [*self.folds, self.final] if self.training}

    def fit(self, candidate: Candidate, fold: Fold) -> Fitted:
        if not len(fold.earlier) or not len(fold.later) or not self.task.support(fold.earlier):
            raise Declined("too few events")
        return candidate.fit(self.ladder.learnable(self._augmented[id(fold)] if candidate.augmented else fold.earlier))

    def _score(self, candidate: Candidate, fold: Fold) -> Floats:
        key = candidate.description, id(fold)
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
        """Of candidates with one name, the best stays."""
        try:
            if self.support < (MIN_TO_RECALIBRATE if candidate.rung < Rung.REFIT else MIN_TO_LEARN):
                raise Declined("too few events")
            scores = np.concatenate([self._score(candidate, fold) for fold in self.folds])
            prediction = self.ladder.operate(self.held_out, candidate, scores, self.harms)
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
        heats = []
        for model in models[: max(1, self.spec.checks.updates.max_fits - reserved)]:
            candidate = self._on(model, old_rows=old_helps)
            self.progress(f"trying {model.description[0].lower()}{model.description[1:]}")
            try:
                prediction = self.ladder.operate(last.later, candidate, self._score(candidate, last), self.harms)
                heats.append((self.ladder.loss(last.later, prediction), model))
            except Declined as reason:
                self._decline(candidate, reason)
        finalists = [model for _, model in sorted(heats, key=lambda heat: heat[0])[:_FINALISTS]]
        for model in finalists:
            self._enter(self._on(model, old_rows=old_helps))
        if finalists and self.training:
            self._enter(self._on(finalists[0], old_rows=not old_helps))

    def play(self) -> None:
        for candidate in self.ladder.recalibrations(self.harms):
            self._enter(candidate)
        if self.scorer and self.spec.inputs.features:
            from monitor.updates.fitting import Learners  # scikit-learn is slow to import, and only harm needs it.

            with one_thread():
                self._learn(Learners(self.spec, self.ladder, self.scorer))

    def confirm(self) -> dict[str, Rival]:
        """Fit each entry on all of the choosing rows, and score the latest rows with it."""
        latest, rivals = self.final.later, {}
        enough = latest.patients.count >= MIN_PATIENTS and self.task.support(latest) >= _MIN_TO_CONFIRM
        for name, entry in list(self.entries.items()):
            try:
                if not enough:
                    raise Declined("too few events")
                self.fitted[name] = self.fit(entry.candidate, self.final)
                prediction = replace(entry.held_out, scores=self.fitted[name].score(latest))
                rivals[name] = Rival(latest, prediction, entry.candidate.description)
            except Declined as reason:
                self._decline(self.entries.pop(name).candidate, reason)
        return rivals

    def _helps(self, entry: Entry, latest: Prediction, deployed_loss: float) -> bool:
        """Miscalibration is established already, so its correction need only be ahead over all the later rows."""
        if entry.penalised < deployed_loss:
            return True
        if entry.candidate.rung >= Rung.REFIT or not any(h.metric.startswith(_CALIBRATION) for h in self.harms):
            return False
        rows = self.final.later
        change = self.ladder.loss(rows, latest) - self.ladder.loss(rows, self.ladder.deployed(rows))
        return (entry.loss - deployed_loss) * len(self.held_out) + change * len(rows) < 0

    def contenders(self, rivals: Mapping[str, Rival], deployed_loss: float) -> list[Entry]:
        """Those to put to the gate, in turn: the best of all, then the best of each simpler kind."""
        best, ceiling = list[Entry](), max(Rung) + 1
        for name, entry in sorted(self.entries.items(), key=lambda item: item[1].penalised):
            if entry.candidate.rung < ceiling and self._helps(entry, rivals[name].prediction, deployed_loss):
                best.append(entry)
                ceiling = entry.candidate.rung if entry.candidate.rung >= Rung.REFIT else Rung.KEEP
        # A new model might have beaten the old one before any change. If only the level is off, that is no reason.
        if ceiling == Rung.KEEP and all(harm.metric.startswith(_LEVEL) for harm in self.harms):
            gains = [deployed_loss - entry.loss for entry in best]
            best = [best[-1], *best[:-1]] if gains[-1] >= _MOST_OF_THE_GAIN * gains[0] else best
        return [*(entry for name, entry in self.entries.items() if name == self.ladder.preferred(self.harms)), *best]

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


def run_study(tournament: Tournament, period: Span, available: int) -> tuple[Study, list[Comparison]]:
    ladder, latest, harms = tournament.ladder, tournament.final.later, tournament.harms
    rows = tournament.size
    tournament.play()
    rivals = tournament.confirm()
    comparisons = compare(ladder, rivals, tournament.spec.inputs.subgroups if harms else ())
    trials, gates, winner = [*tournament.trials(), *tournament.declined], dict[str, Gate](), None
    if rivals:
        loss = ladder.loss(tournament.held_out, ladder.deployed(tournament.held_out))
        trials.insert(
            0, Trial(candidate="deployed", description="The deployed model", action="keep", loss=loss, penalised=loss)
        )
        # Without harm the answer is keep, however well a candidate scores.
        contenders = tournament.contenders(rivals, loss) if harms else []
        for entry, simpler in zip_longest(contenders, contenders[1:]):
            name = entry.candidate.name
            gates[name] = ladder.gate(latest, entry.candidate, rivals[name].prediction)
            if gates[name].passed and simpler and simpler.candidate.rung < entry.candidate.rung >= Rung.REFIT:
                own, other = (rivals[one.candidate.name].prediction for one in (entry, simpler))
                holds = ladder.gate(latest, simpler.candidate, other).passed
                if holds and ladder.loss(latest, other) <= ladder.loss(latest, own):
                    gates[name] = Gate(False, "a simpler update did as well on the latest rows")
            if gates[name].passed:
                winner = name
                break
    needed = next((math.ceil(g.labels_needed / (1 - CHOOSING_SHARE)) for g in gates.values() if g.labels_needed), None)
    floor = MIN_TO_LEARN if tournament.spec.inputs.features else MIN_TO_RECALIBRATE
    if harms and not winner and tournament.support < floor:
        needed = math.ceil(max(rows, MIN_PATIENTS) * (floor / max(tournament.support, 1) - 1))
    study = Study(
        period=period,
        confirmed_from=latest.time[0].item().date() if len(latest) else period.end,
        rows=rows,
        available=available,
        criterion=ladder.criterion,
        trials=trials,
        winner=winner,
        conclusion="",
        labels_needed=None if winner else needed,
    )
    conclusion = conclude(study, comparisons, gates, harms, has_features=bool(tournament.spec.inputs.features))
    return study.model_copy(update={"conclusion": conclusion}), comparisons
