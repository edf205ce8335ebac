"""Candidates that learn from the features: refits of the deployed model, and new models."""

import sys
import tempfile
import warnings
import weakref
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from os import PathLike
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import FixedThresholdClassifier, ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from detectors.core.arrays import Floats
from monitor.config.checks import split_settings
from monitor.config.inputs import InputSettings
from monitor.core.errors import InputError
from monitor.core.rows import Rows
from monitor.core.usercode import load_object, parameters_of
from monitor.prepare.scoring.base import feature_frame
from monitor.prepare.scoring.opening import is_function, open_scorer
from monitor.prepare.scoring.thresholds import has_threshold, positive_class
from monitor.updates.learners import fit_extended, preprocessor
from monitor.updates.space import SearchSpace
from monitor.updates.strategy import (
    Candidate,
    Complexity,
    Declined,
    Fitted,
    Learner,
    Learning,
    Prediction,
    UpdateStrategy,
    fully_labelled,
)


def _with_weights(path: Path) -> bytes:
    """An ONNX file as one piece. Exporters may write the weights beside the graph."""
    try:
        import onnx
    except ImportError:
        raise InputError("updates.train returns ONNX: install driftrounds with its onnx extra.") from None
    return bytes(onnx.load(path).SerializeToString())


class Trainer:
    """The user's own training function, as a way to fit the deployed model again."""

    def __init__(self, space: SearchSpace, strategy: Learning) -> None:
        self.space, self.strategy, self.name = space, strategy, str(space.settings.train)
        self._train = load_object(self.name, space.scoring.folder)
        self._takes = parameters_of(self._train, self.name)
        self.weighted = "weights" in self._takes

    def _model(self, rows: Rows) -> Any:
        # What it prints must not land among the JSON on standard output.
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            offered: dict[str, Callable[[], Any]] = {
                "sequences": lambda: self.space.scorer.sequences(rows, self.name),
                "weights": lambda: rows.weights / rows.weights.mean(),
                "patients": lambda: np.arange(len(rows)) if rows.patient is None else pd.factorize(rows.patient)[0],
                "folder": lambda: Path(folder),
            }
            extra = {name: make() for name, make in offered.items() if name in self._takes}
            model = self._train(feature_frame(self.space.inputs, rows).copy(), self.strategy.targets(rows), **extra)
            if isinstance(model, str | PathLike):
                return _with_weights(Path(model))
        if not (isinstance(model, bytes) or is_function(model) or hasattr(model, "predict")):
            raise Declined(
                f"{self.name} returned {type(model).__name__}, and not a scikit-learn model, a function or ONNX"
            )
        return model

    def fit(self, rows: Rows) -> Fitted:
        space, model = self.space, self._model(rows)
        if hasattr(model, "predict"):

            def of_estimator(new: Rows) -> Floats:
                return space.scorer.as_recorded(self.strategy.scores_of(model, feature_frame(space.inputs, new)))

            return Fitted(of_estimator, estimator=model)
        scoring = space.scoring.model_copy(update={"artifact": f"The model from {self.name}", "function": None})
        scorer = open_scorer(scoring, space.inputs, self.strategy.outputs, space.scorer.measurements, model)

        def score(new: Rows) -> Floats:
            if not np.isfinite(scores := scorer.score(new)[0]).all():
                raise Declined("it gives some rows no score")
            return scores

        return Fitted(score, estimator=model)


def _seeded(estimator: Any) -> Any:
    """An unseeded forest would make two runs of one audit differ."""
    fresh = clone(estimator)
    unseeded = [name for name, value in fresh.get_params().items() if name.endswith("random_state") and value is None]
    return fresh.set_params(**dict.fromkeys(unseeded, 0))


def _silenced(estimator: Any) -> Any:
    """LightGBM logs each fit to standard output, which may be carrying JSON."""
    for part in (estimator, *estimator.get_params().values()):
        if type(part).__module__.startswith("lightgbm.sklearn"):
            part.set_params(verbosity=-1)
    return estimator


def _template(model: Any) -> Any:
    """The model to fit again. What was searched for or tuned inside the file is kept, and is not sought again."""
    if type(model).__name__ == "FrozenEstimator":
        return _template(model.estimator)
    if hasattr(model, "best_estimator_"):
        return _template(model.best_estimator_)
    if isinstance(model, Pipeline):
        name, final = model.steps[-1]
        return clone(model).set_params(**{name: _template(final)})
    if has_threshold(model):
        return FixedThresholdClassifier(
            _template(getattr(model, "estimator_", model.estimator)),
            threshold=model.best_threshold_ if hasattr(model, "best_threshold_") else model.threshold,
            pos_label=positive_class(model),
            response_method=model.response_method,
        )
    # A booster that stopped early keeps its number of trees, since a refit has no rows set aside to stop by.
    if trees := getattr(model, "best_iteration_", None) or getattr(model, "best_iteration", -1) + 1:
        stops = [name for name in model.get_params() if name.startswith("early_stopping")]
        return clone(model).set_params(n_estimators=trees, **dict.fromkeys(stops))
    return model


def _weights_parameter(estimator: Any) -> str | None:
    """Weights go to the final step, if it takes them."""
    final, prefix = estimator, ""
    while isinstance(final, Pipeline):
        prefix, final = f"{prefix}{final.steps[-1][0]}__", final.steps[-1][1]
    return f"{prefix}sample_weight" if has_fit_parameter(final, "sample_weight") else None


def _fit(estimator: Any, inputs: Any, targets: Any, rows: Rows) -> Any:
    name = _weights_parameter(estimator) if np.ptp(rows.weights) > 0 else None
    return _silenced(estimator).fit(inputs, targets, **({name: rows.weights / rows.weights.mean()} if name else {}))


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
    """The candidates that learn from features."""

    def __init__(self, space: SearchSpace, strategy: Learning) -> None:
        self.space, self.inputs, self.scorer, self.strategy = space, space.inputs, space.scorer, strategy
        # Encoding, of text above all, costs more than most fits, so the searched models that encode alike share it.
        self._encoders: dict[tuple[int, str], tuple[Any, Any]] = {}
        self._encoded: dict[tuple[int, int], tuple[Any, Rows, Any]] = {}
        self._encoding = Lock()

    def _candidate(self, complexity: Complexity, description: str, fit: Callable[[Rows], Fitted]) -> Candidate:
        def guarded_fit(rows: Rows) -> Fitted:
            fitted: Fitted = _guarded(lambda: fit(rows))
            return replace(fitted, score=lambda new: _guarded(lambda: fitted.score(new)))

        return Candidate(complexity.action, complexity, description, guarded_fit)

    def _encoder(self, rows: Rows, **text: Any) -> tuple[Any, Any]:
        key = id(rows), repr(sorted(text.items()))
        if key not in self._encoders:
            encoder = preprocessor(self.inputs, **text)
            self._encoders[key] = encoder, _guarded(lambda: encoder.fit_transform(feature_frame(self.inputs, rows)))
            weakref.finalize(rows, self._encoders.pop, key)  # Faded rows are many, and serve only one fit.
        return self._encoders[key]

    def _encode(self, encoder: Any, rows: Rows) -> Any:
        key = id(encoder), id(rows)
        if key not in self._encoded:
            self._encoded[key] = encoder, rows, encoder.transform(feature_frame(self.inputs, rows))
        return self._encoded[key][-1]

    def _searched(self, complexity: Complexity, learner: Learner) -> Candidate:
        def fit(rows: Rows) -> Fitted:
            with self._encoding:
                encoder, matrix = self._encoder(rows, **learner.text)
            if learner.interactions:
                period = self.space.training_period
                old = period.holds(rows.time) if period else np.zeros(len(rows), bool)
                fitted = fit_extended(matrix, self.strategy.targets(rows), rows.weights, old)
            else:
                fitted = _fit(_seeded(learner.estimator), matrix, self.strategy.targets(rows), rows)
            whole = Pipeline([("encode", encoder), ("model", fitted)])
            parameters = {"model": learner.description}
            return Fitted(lambda new: self.strategy.scores_of(fitted, self._encode(encoder, new)), parameters, whole)

        description = f"A {'stand-in' if self.uses_surrogate else 'new'} {learner.description}"
        # On text, the SVMs all draw from one random generator.
        threadsafe = not self.inputs.text and not self.space.settings.estimators
        candidate = self._candidate(complexity, description, fit)
        weighted = learner.interactions or bool(_weights_parameter(learner.estimator))
        return replace(candidate, surrogate=self.uses_surrogate, threadsafe=threadsafe, weighted=weighted)

    def _learners(self, rows: Rows) -> list[Learner]:
        """The plain linear model, then the user's own, then the rest."""
        plain, *others = self.strategy.learners(bool(self.inputs.text), self._encoder(rows)[1].shape[1])
        configured = []
        for entry in self.space.settings.estimators:
            kind = load_object(entry.estimator, self.space.scoring.folder)
            for settings in ParameterGrid(entry.grid):
                listed = ", ".join(f"{key}={value!r}" for key, value in settings.items())
                of_model, of_text = split_settings(settings)
                try:
                    configured.append(Learner(f"{kind.__name__}({listed})", kind(**of_model), text=of_text))
                except TypeError as error:
                    raise InputError(f"updates.estimators: {error}") from None
        return [plain, *configured, *others]

    def refit(self, rows: Rows) -> Candidate:
        """The user's own training function; else the model file, fitted again; else a linear surrogate."""
        if self.space.settings.train:
            trainer = Trainer(self.space, self.strategy)
            return replace(self._candidate(Complexity.REFIT, "The same model", trainer.fit), weighted=trainer.weighted)
        if self.scorer.estimator is None:
            return self._searched(Complexity.REFIT, self._learners(rows)[0])
        scorer, template = self.scorer, _template(self.scorer.estimator)

        def fit(rows: Rows) -> Fitted:
            targets = scorer.model_targets(self.strategy.targets(rows))
            fitted = _fit(_seeded(template), scorer.model_inputs(rows), targets, rows)
            return Fitted(
                lambda new: scorer.as_recorded(self.strategy.scores_of(fitted, scorer.model_inputs(new))),
                estimator=fitted,
            )

        return replace(
            self._candidate(Complexity.REFIT, "The same model", fit), weighted=bool(_weights_parameter(template))
        )

    @property
    def uses_surrogate(self) -> bool:
        return self.scorer.estimator is None and not self.space.settings.train

    def new_models(self, rows: Rows) -> list[Candidate]:
        """The candidates for retraining. For a surrogate, a linear model counts as a refit, and is not tried twice."""
        learners = [learner for learner in self._learners(rows) if not (self.uses_surrogate and learner.linear)]
        return [self._searched(Complexity.RETRAIN, learner) for learner in learners]


def linear_baseline(inputs: InputSettings, strategy: UpdateStrategy, rows: Rows) -> Callable[[Rows], Prediction] | None:
    """The plain linear model on the same features, which a deep one often fails to beat. None if it cannot be fit."""
    rows = fully_labelled(rows)
    model = Pipeline(
        [("encode", preprocessor(inputs)), ("model", strategy.learners(bool(inputs.text), 1)[0].estimator)]
    )
    try:
        with threadpool_limits(1):
            _guarded(lambda: _fit(model, feature_frame(inputs, rows), strategy.targets(rows), rows))
    except Declined:
        return None

    def scores(new: Rows) -> Floats:
        return strategy.scores_of(model, feature_frame(inputs, new))

    use = strategy.operate(rows, Candidate("", Complexity.REFIT, "", lambda _: Fitted(scores)), scores(rows))
    return lambda new: replace(use, scores=scores(new))
