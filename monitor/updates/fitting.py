"""Candidates that learn from the features: refits of the deployed model, and new models."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from detectors.core.arrays import Floats
from monitor.config import Version
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.core.usercode import load_object
from monitor.prepare.scoring.base import Scorer, feature_frame
from monitor.tasks import Task
from monitor.updates.extension import fit_extended
from monitor.updates.ladder import Candidate, Declined, Fitted, Ladder, Prediction, Rung
from monitor.updates.learners import preprocessor
from monitor.updates.threads import one_thread


def _seeded(estimator: Any) -> Any:
    """An unseeded forest would make two runs of one audit differ."""
    fresh = clone(estimator)
    unseeded = [name for name, value in fresh.get_params().items() if name.endswith("random_state") and value is None]
    return fresh.set_params(**dict.fromkeys(unseeded, 0))


def _fit(estimator: Any, inputs: Any, targets: Any, rows: Rows) -> Any:
    """Sampling weights go to the final step, if it takes them."""
    final, prefix = estimator, ""
    while isinstance(final, Pipeline):
        prefix, final = f"{prefix}{final.steps[-1][0]}__", final.steps[-1][1]
    weighted = np.ptp(rows.weights) > 0 and has_fit_parameter(final, "sample_weight")
    return estimator.fit(
        inputs, targets, **({f"{prefix}sample_weight": rows.weights / rows.weights.mean()} if weighted else {})
    )


def _guarded(step: Callable[[], Any]) -> Any:
    """A learner that fails on these rows loses its place; it does not stop the audit."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return step()
        except (Declined, InputError):
            raise
        except Exception as error:  # Its message may quote a patient's data.
            raise Declined(f"it failed on these rows ({type(error).__name__})") from None


class Learners:
    def __init__(self, spec: Version, ladder: Ladder, scorer: Scorer) -> None:
        self.spec, self.ladder, self.scorer = spec, ladder, scorer
        # Encoding, of text above all, costs more than most fits, so the searched models share it.
        self._encoders: dict[int, tuple[Rows, Any, Any]] = {}
        self._encoded: dict[tuple[int, int], tuple[Rows, Any]] = {}

    def _candidate(self, name: str, rung: Rung, description: str, fit: Callable[[Rows], Fitted]) -> Candidate:
        def guarded_fit(rows: Rows) -> Fitted:
            fitted: Fitted = _guarded(lambda: fit(rows))
            return replace(fitted, score=lambda new: _guarded(lambda: fitted.score(new)))

        return Candidate(name, rung, description, guarded_fit)

    def _encoder(self, rows: Rows) -> tuple[Any, Any]:
        if id(rows) not in self._encoders:
            encoder = preprocessor(self.spec)
            self._encoders[id(rows)] = (
                rows,
                encoder,
                _guarded(lambda: encoder.fit_transform(feature_frame(self.spec, rows))),
            )
        return self._encoders[id(rows)][1:]

    def _encode(self, encoder: Any, rows: Rows) -> Any:
        key = id(encoder), id(rows)
        if key not in self._encoded:
            self._encoded[key] = rows, encoder.transform(feature_frame(self.spec, rows))
        return self._encoded[key][1]

    def _searched(self, name: str, rung: Rung, description: str, estimator: Any, model: str) -> Candidate:
        def fit(rows: Rows) -> Fitted:
            encoder, matrix = self._encoder(rows)
            if estimator is fit_extended:
                old = (
                    self.spec.periods.training.holds(rows.time)
                    if self.spec.periods.training
                    else np.zeros(len(rows), bool)
                )
                fitted = fit_extended(matrix, self.ladder.targets(rows), rows.weights, old)
            else:
                fitted = _fit(_seeded(estimator), matrix, self.ladder.targets(rows), rows)
            whole = Pipeline([("encode", encoder), ("model", fitted)])
            return Fitted(
                lambda new: self.ladder.scores_of(fitted, self._encode(encoder, new)), {"model": model}, whole
            )

        return self._candidate(name, rung, description, fit)

    def _estimators(self, rows: Rows) -> dict[str, Any]:
        built_in = list(self.ladder.learners(bool(self.spec.inputs.text), self._encoder(rows)[1].shape[1]).items())
        if self.ladder.two_outcomes and not self.spec.inputs.text:
            built_in.insert(1, ("logistic regression with interactions", fit_extended))
        own = []
        for entry in self.spec.checks.updates.estimators:
            kind = load_object(entry.estimator, self.spec.source.folder)
            for settings in ParameterGrid(entry.grid):
                try:
                    own.append(
                        (f"{kind.__name__}({', '.join(f'{k}={v!r}' for k, v in settings.items())})", kind(**settings))
                    )
                except TypeError as error:
                    raise InputError(f"updates.estimators: {error}") from None
        return dict([built_in[0], *own, *built_in[1:]])

    def refit(self, rows: Rows) -> Candidate:
        """The user's own training function; else the model file, fitted again; else a linear stand-in."""
        if self.spec.checks.updates.train:
            train = load_object(self.spec.checks.updates.train, self.spec.source.folder)

            def inputs(rows: Rows) -> Any:
                return feature_frame(self.spec, rows)

            def learn(rows: Rows) -> Any:
                return train(inputs(rows), self.ladder.targets(rows))
        elif self.scorer.estimator is not None:
            inputs = self.scorer.inputs
            # A search inside the file is not run again: a refit keeps the hyperparameters.
            template = getattr(self.scorer.estimator, "best_estimator_", self.scorer.estimator)

            def learn(rows: Rows) -> Any:
                return _fit(_seeded(template), inputs(rows), self.ladder.targets(rows), rows)
        else:
            model, estimator = next(iter(self._estimators(rows).items()))
            return self._searched("refit", Rung.REFIT, f"A stand-in {model}", estimator, model)

        def fit(rows: Rows) -> Fitted:
            fitted = learn(rows)
            return Fitted(lambda new: self.ladder.scores_of(fitted, inputs(new)), estimator=fitted)

        return self._candidate("refit", Rung.REFIT, "The same model", fit)

    @property
    def stands_in(self) -> bool:
        return self.scorer.estimator is None and not self.spec.checks.updates.train

    def new_models(self, rows: Rows) -> list[Candidate]:
        """For a stand-in, a linear model counts as a refit, and is not tried twice."""
        estimators = self._estimators(rows)
        plain = next(iter(estimators))
        return [
            self._searched(
                "retrain", Rung.RETRAIN, f"A {'stand-in' if self.stands_in else 'new'} {model}", estimator, model
            )
            for model, estimator in estimators.items()
            if not (self.stands_in and model.partition(" (")[0] == plain)
        ]


def standing_baseline(spec: Version, task: Task, rows: Rows) -> dict[str, Callable[[Rows], Prediction]]:
    """The plain linear model on the same features, which a deep one often fails to beat. Empty if it cannot be fit."""
    ladder = task.ladder()
    rows = ladder.learnable(rows)
    plain = next(iter(ladder.learners(bool(spec.inputs.text), 1).values()))
    model = Pipeline([("encode", preprocessor(spec)), ("model", plain)])
    try:
        with one_thread():
            _guarded(lambda: _fit(model, feature_frame(spec, rows), ladder.targets(rows), rows))
    except Declined:
        return {}

    def scores(new: Rows) -> Floats:
        return ladder.scores_of(model, feature_frame(spec, new))

    use = ladder.operate(rows, Candidate("", Rung.REFIT, "", lambda _: Fitted(scores)), scores(rows), ())
    return {"linear_baseline": lambda new: replace(use, scores=scores(new))}
