"""Model selection: rank the candidate updates on forward folds of the rows from after the change."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from detectors.core.arrays import Floats
from detectors.core.disclosure import enough
from detectors.performance.degradation import Degradation
from monitor.core.record import Action, Trial
from monitor.core.rows import Rows
from monitor.core.threads import side_by_side
from monitor.updates.comparing import Challenger
from monitor.updates.folds import CHOOSING_SHARE, Fold, augmented, fading, forward_folds, forward_split
from monitor.updates.forecast import Forecast
from monitor.updates.space import SearchSpace
from monitor.updates.strategy import Candidate, Complexity, Declined, Fitted, Prediction, UpdateStrategy, fully_labelled

if TYPE_CHECKING:
    from monitor.updates.fitting import Learners

# Events among the rows that choose. Below these, a fit is mostly noise.
MIN_TO_RECALIBRATE = 20
MIN_TO_LEARN = 50
_MIN_TO_CONFIRM = 5
# Every searched model is scored on the last fold, and this many go on to the others.
_FINALISTS = 2
# Half-lives in days, each with its words.
HALF_LIVES = {91: "three months", 365: "a year", 1461: "four years"}
# With fewer rows, most of a fit's time is the interpreter's, and threads only take turns.
_WORTH_THREADS = 5000
Made = TypeVar("Made")


@dataclass
class Entry:
    """A candidate that has been scored on every fold."""

    candidate: Candidate
    held_out: Prediction
    loss: float
    shape_loss: float
    """Without the months' levels."""


def _key(candidate: Candidate, fold: Fold) -> tuple[object, ...]:
    return candidate.fit, candidate.augmented, candidate.half_life, id(fold)


def _joined(parts: Sequence[Floats | Declined]) -> Floats:
    scores = []
    for part in parts:
        if isinstance(part, Declined):
            raise part
        scores.append(part)
    return np.concatenate(scores)


def _remembering(candidate: Candidate, days: int) -> Candidate:
    description = f"{candidate.description} (from all rows, with weights that halve in {HALF_LIVES[days]})"
    return replace(candidate, description=description, half_life=days)


class ModelSelection:
    """Scores candidates on forward folds, then fits each for the latest rows, which are kept to confirm one."""

    def __init__(
        self,
        strategy: UpdateStrategy,
        support: Callable[[Rows], int],
        rows: Rows,
        degradations: Sequence[Degradation] = (),
        space: SearchSpace | None = None,
        progress: Callable[[str], None] = lambda _: None,
        incumbent: Action | None = None,
        forecast: Forecast | None = None,
    ) -> None:
        """`support` counts the events among some rows. Without a search space, only recalibrations are tried.

        `incumbent` is the advice in effect. Corrections take their level from the `forecast`.
        """
        self.rows, self.incumbent, self.history = rows, incumbent, space.history if space else None
        self.strategy, self.support_of, self.degradations = strategy, support, degradations
        self.space, self.training, self.progress = space, space.training if space else None, progress
        self.size, self.forecast = len(rows), forecast
        self.final = forward_split(rows, CHOOSING_SHARE)
        self.folds = forward_folds(self.final.earlier)
        self.held_out = Rows.concat([fold.later.without_features() for fold in self.folds])
        self.support = self.support_of(self.final.earlier) if len(self.final.earlier) else 0
        self.entries: dict[str, Entry] = {}
        self.declined: list[Trial] = []
        self.fitted: dict[str, Fitted] = {}
        self._for_use: dict[str, Fitted] = {}
        self._latest_with_history: tuple[Fold, Rows] | None = None
        self._scores: dict[tuple[object, ...], Floats | Declined] = {}

    @cached_property
    def _augmented(self) -> dict[int, Rows]:
        return {id(fold): augmented(self.training, fold) for fold in [*self.folds, self.final] if self.training}

    def _with_history(self, fold: Fold) -> Rows:
        """Only the latest fold's rows are kept, since they can be many."""
        if (kept := self._latest_with_history) is None or kept[0] is not fold:
            self._latest_with_history = kept = fold, augmented(self.history, fold) if self.history else fold.earlier
        return kept[1]

    def fit(self, candidate: Candidate, fold: Fold) -> Fitted:
        if not len(fold.earlier) or not self.support_of(fold.earlier):
            raise Declined("too few events")
        if candidate.half_life:
            rows = self._with_history(fold)
            return candidate.fit(fully_labelled(fading(rows, candidate.half_life, weighted=candidate.weighted)))
        return candidate.fit(fully_labelled(self._augmented[id(fold)] if candidate.augmented else fold.earlier))

    def _try(self, candidate: Candidate, fold: Fold) -> Floats | Declined:
        needed = MIN_TO_RECALIBRATE if candidate.complexity < Complexity.REFIT else MIN_TO_LEARN
        if self.support < needed or not len(fold.later):
            return Declined("too few events")
        try:
            return self.fit(candidate, fold).score(fold.later)
        except Declined as reason:
            return reason

    def _each(self, work: Callable[[Candidate, Fold], Made], fits: Sequence[tuple[Candidate, Fold]]) -> list[Made]:
        """What `work` makes of each fit. The libraries free the interpreter, so large ones run side by side."""

        def announced(fit: tuple[Candidate, Fold]) -> Made:
            if fit[0].complexity >= Complexity.REFIT:
                self.progress(f"trying {fit[0].description[0].lower()}{fit[0].description[1:]}")
            return work(*fit)

        apart = [index for index, (each, _) in enumerate(fits) if each.threadsafe and self.size >= _WORTH_THREADS]
        made = dict(zip(apart, side_by_side([partial(announced, fits[index]) for index in apart]), strict=True))
        return [made[index] if index in made else announced(fit) for index, fit in enumerate(fits)]

    def _score(self, candidates: Sequence[Candidate], folds: Sequence[Fold]) -> None:
        """Fold by fold, so that the candidates share its rows."""
        fits = {_key(each, fold): (each, fold) for fold in folds for each in candidates}
        fits = {key: fit for key, fit in fits.items() if key not in self._scores}
        self._scores |= zip(fits, self._each(self._try, list(fits.values())), strict=True)

    def _predictions(
        self, candidates: Sequence[Candidate], folds: Sequence[Fold], rows: Rows
    ) -> Iterator[tuple[Candidate, Prediction]]:
        """For `rows`, the later rows of these folds, by each candidate that is not declined."""
        self._score(candidates, folds)
        for candidate in candidates:
            try:
                scores = _joined([self._scores[_key(candidate, fold)] for fold in folds])
                yield candidate, self.strategy.operate(rows, candidate, scores)
            except Declined as reason:
                self._decline(candidate, reason)

    def _decline(self, candidate: Candidate, reason: object) -> None:
        self.declined.append(
            Trial(
                candidate=candidate.name,
                description=candidate.description,
                action=candidate.complexity.action,
                declined=str(reason),
            )
        )

    def shape_of(self, rows: Rows, prediction: Prediction) -> Prediction:
        """The prediction without the months' levels, if it has any."""
        if self.forecast is None:
            return prediction
        return replace(prediction, scores=self.forecast.link.without_levels(rows, prediction.scores))

    def _enter(self, *candidates: Candidate) -> None:
        """Score them on every fold. Of candidates with one name, the best stays."""
        for candidate, prediction in self._predictions(candidates, self.folds, self.held_out):
            loss = self.strategy.loss(self.held_out, self.shape_of(self.held_out, prediction))
            if candidate.name not in self.entries or loss < self.entries[candidate.name].shape_loss:
                self.entries[candidate.name] = Entry(
                    candidate, prediction, self.strategy.loss(self.held_out, prediction), loss
                )

    def _on(self, candidate: Candidate, *, old_rows: bool) -> Candidate:
        data, words = ("augmented", "old and recent") if old_rows else ("recent", "recent")
        description = f"{candidate.description} fitted on {words} rows"
        return replace(candidate, name=f"{candidate.name}_{data}", description=description, augmented=old_rows)

    def _enter_with_memories(self, candidate: Candidate) -> None:
        """Enter it as fitted on the recent rows and, if there are older ones, on all with each rate of forgetting."""
        self._enter(candidate)
        if self.history and candidate.name in self.entries and not candidate.for_limits:
            self._enter(*(_remembering(candidate, days) for days in HALF_LIVES))

    def _refits(self, refit: Candidate, space: SearchSpace) -> list[Candidate]:
        """The ways to fit the model again that the budget allows. Each takes a fit a fold, and one to confirm."""
        ways = [self._on(refit, old_rows=False), *([self._on(refit, old_rows=True)] if self.training else [])]
        # A revision has already learnt from all rows of the tabular inputs, so a stand-in need not.
        revised = refit.surrogate and space.inputs.features == space.inputs.tabular
        if self.history and not revised:  # At the rate of forgetting that has done best.
            rates = [
                entry.candidate.half_life for entry in sorted(self.entries.values(), key=lambda entry: entry.shape_loss)
            ]
            ways.append(_remembering(replace(refit, name="refit_all"), next(filter(None, rates), 365)))
        allowed = space.settings.max_trainings // (len(self.folds) + 1) if space.settings.train else len(ways)
        for way in ways[allowed:]:
            self._decline(way, "updates.max_trainings leaves no room for it")
        return ways[:allowed]

    def _learn(self, learners: "Learners") -> None:
        last = self.folds[-1]
        try:
            if self.support < MIN_TO_LEARN:
                raise Declined("too few events")
            refit, models = learners.refit(last.earlier), learners.new_models(last.earlier)
        except Declined as reason:
            for complexity in (Complexity.REFIT, Complexity.RETRAIN):
                self.declined.append(
                    Trial(
                        candidate=complexity.action,
                        description=f"A {complexity.action}",
                        action=complexity.action,
                        declined=str(reason),
                    )
                )
            return
        self._enter(*self._refits(refit, learners.space))
        if self.only_the_level:
            return
        # Whether old rows help is learnt from the refit, so that the search need not run twice.
        refits = [entry for entry in self.entries.values() if entry.candidate.fit is refit.fit]
        old_helps = bool(refits) and min(refits, key=lambda entry: entry.shape_loss).candidate.augmented
        reserved = (len(self.folds) - 1) * _FINALISTS + len(self.folds) * bool(self.training)
        tried = {
            self._on(model, old_rows=old_helps): model
            for model in models[: max(1, learners.space.settings.max_fits - reserved)]
        }
        screened = self._predictions(list(tried), [last], last.later)
        ranked = [
            model
            for model, _ in sorted(
                screened, key=lambda pair: self.strategy.loss(last.later, self.shape_of(last.later, pair[1]))
            )
        ]
        for candidate in ranked[_FINALISTS:]:
            self._decline(candidate, "others did better on the first trial")
        other_way = [self._on(tried[ranked[0]], old_rows=not old_helps)] if ranked and self.training else []
        self._enter(*ranked[:_FINALISTS], *other_way)

    @property
    def only_the_level(self) -> bool:
        """Whether nothing else is off. No search could then change the advice."""
        return self.forecast is not None and all(test.aspect == "level" for test in self.degradations)

    @property
    def searches(self) -> bool:
        """Whether new fits are tried. They are dear, so that is only where one could win."""
        space, forecast = self.space, self.forecast
        if not (space and space.inputs.features and self.degradations):
            return False
        deployable = space.scorer.estimator is not None or bool(space.settings.train)
        if forecast is None or not forecast.spans_a_season:
            return forecast is None
        if forecast.waits:  # Only a large gain in shape would not wait with it.
            return any(test.aspect == "ranking" for test in self.degradations)
        return deployable or not self.only_the_level

    def rank(self) -> None:
        forecast = self.forecast
        if forecast and (level := forecast.only):
            description = f"Correcting the intercept at {level.column}={level.name} alone"
            self._enter(Candidate("recalibrate_site", Complexity.INTERCEPT, description, forecast.fit_level))
            return
        for candidate in self.strategy.recalibrations(self.degradations):
            if forecast and candidate.complexity == Complexity.INTERCEPT and not candidate.for_limits:
                self._enter(replace(candidate, fit=forecast.fit_level))
            else:
                self._enter_with_memories(candidate)
        if self.space and (not forecast or forecast.spans_a_season):
            for candidate in self.strategy.revisions(self.space.inputs.tabular):
                self._enter_with_memories(candidate)
        if self.space and self.searches:
            from monitor.updates.fitting import Learners  # scikit-learn is slow to import, and seldom needed.

            with threadpool_limits(1):  # On more threads, sums come out in another order, and small fits are slower.
                self._learn(Learners(self.space, self.strategy))

    def confirm(self) -> dict[str, Challenger]:
        """Fit each entry on all of the choosing rows, and score the latest rows with it."""
        latest, challengers = self.final.later, {}
        can_confirm = enough(latest.patients.count) and self.support_of(latest) >= _MIN_TO_CONFIRM

        def confirmed(candidate: Candidate, fold: Fold) -> tuple[Fitted, Floats] | Declined:
            if not can_confirm:
                return Declined("too few events")
            try:
                return (fitted := self.fit(candidate, fold)), fitted.score(latest)
            except Declined as reason:
                return reason

        entries = list(self.entries.values())
        for entry, made in zip(
            entries, self._each(confirmed, [(e.candidate, self.final) for e in entries]), strict=True
        ):
            name = entry.candidate.name
            if isinstance(made, Declined):
                self._decline(self.entries.pop(name).candidate, made)
            else:
                self.fitted[name], prediction = made[0], replace(entry.held_out, scores=made[1])
                challengers[name] = Challenger(latest, prediction, entry.candidate.description)
        return challengers

    @cached_property
    def judged(self) -> Rows:
        """Every row that candidates have scored without having been fitted to it."""
        return Rows.concat([self.held_out, self.final.later.without_features()])

    def forward(self, name: str, challengers: Mapping[str, Challenger]) -> Prediction:
        """A candidate's track record: its predictions for those rows."""
        held_out = self.entries[name].held_out
        return replace(held_out, scores=np.concatenate([held_out.scores, challengers[name].prediction.scores]))

    def for_use(self, name: str) -> Fitted:
        """A correction is fitted again on all the rows, and gets its forecast level. A new model stays as confirmed."""
        if name not in self._for_use:
            fitted, candidate = self.fitted[name], self.entries[name].candidate
            if fitted.recalibration:
                with suppress(Declined):
                    fitted = self.fit(candidate, Fold(self.rows, self.rows[:0]))
                if self.forecast and (candidate.complexity > Complexity.INTERCEPT or self.forecast.shifts.any()):
                    fitted = self.forecast.at_level(fitted if candidate.complexity > Complexity.INTERCEPT else None)
            self._for_use[name] = fitted
        return self._for_use[name]

    @property
    def always_miscalibrated(self) -> bool:
        """Whether the model is only as miscalibrated as it was in its reference, as class-weighted scores are."""
        tests = self.degradations
        return bool(tests) and all(test.aspect in ("level", "slope") and not test.newly for test in tests)

    def as_advised(self, name: str, challengers: Mapping[str, Challenger]) -> tuple[Rows, Prediction]:
        """A candidate's predictions as it would be deployed, threshold included, and the rows that they are for."""
        fitted, rows, use = self.for_use(name), self.judged, self.forward(name, challengers)
        if fitted.recalibration:
            rows, use = self.rows, replace(use, scores=fitted.score(self.rows))
        # The threshold was chosen on the scale that the model has always had. It means these patients, not that risk.
        matched = self.always_miscalibrated and self.strategy.flagging_as_many(rows, self.strategy.deployed(rows), use)
        return rows, replace(matched, threshold=float(f"{matched.threshold:.4g}")) if matched else use

    def trials(self) -> list[Trial]:
        threshold = self.strategy.deployed(self.held_out).threshold
        return [
            Trial(
                candidate=name,
                description=entry.candidate.description,
                action=entry.candidate.complexity.action,
                loss=entry.loss,
                penalised=entry.loss,
                parameters=self.fitted[name].parameters
                | ({} if entry.held_out.threshold == threshold else {"threshold": entry.held_out.threshold}),
            )
            for name, entry in self.entries.items()
        ]
