"""Score rows with a scikit-learn model, giving it each column in the form that it was fitted on."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.pipeline import Pipeline

from monitor.config.inputs import InputSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.core.levels import level_key
from monitor.core.rows import Rows
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.artifact import load_estimator, read_pinned
from monitor.prepare.scoring.base import Scored, Scorer, flat_features


def _unwrap(estimator: Any) -> Any:
    """The fitted model inside a search, a calibrator or a threshold tuner."""
    if calibrated := getattr(estimator, "calibrated_classifiers_", None):
        return _unwrap(calibrated[0].estimator)
    if type(estimator).__name__ == "FrozenEstimator":
        return _unwrap(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return _unwrap(estimator.best_estimator_)
    return _unwrap(estimator.estimator_) if "Threshold" in type(estimator).__name__ else estimator


def _fitted_levels(estimator: Any, columns: list[str]) -> dict[str, Any]:
    """Each column's levels as the model's encoder knows them. Given "2" for 2, it would silently ignore the column."""
    estimator = _unwrap(estimator)
    levels: dict[str, Any] = {}
    if isinstance(estimator, Pipeline):
        for _, step in reversed(estimator.steps):
            levels |= _fitted_levels(step, columns)
    elif isinstance(estimator, ColumnTransformer):
        for _, transformer, chosen in estimator.transformers_:
            names = np.atleast_1d(np.array(columns, object)[chosen] if isinstance(chosen, slice) else chosen)
            if names.dtype.kind in "ib" and names.size and len(columns) == estimator.n_features_in_:
                names = np.array(columns, object)[names]
            levels |= _fitted_levels(transformer, names.tolist())
    elif hasattr(estimator, "categories_"):
        encoded = list(getattr(estimator, "feature_names_in_", columns))
        if len(encoded) == len(estimator.categories_):
            levels = dict(zip(encoded, estimator.categories_, strict=True))
    elif getattr(estimator, "_preprocessor", None) is not None:  # Gradient boosting encodes for itself.
        levels = _fitted_levels(estimator._preprocessor, columns)
    return levels


def _as_fitted(column: pd.Categorical, fitted: Any) -> Any:
    """Without an encoder to ask, levels take the type that pandas.read_csv would give them."""
    names = pd.Series(column.categories, dtype=object)
    known = {level_key(str(level)): level for level in ([] if fitted is None else fitted) if not pd.isna(level)}
    numbers = pd.to_numeric(names, errors="coerce")
    if any(isinstance(level, str) for level in known.values()) or (fitted is None and numbers.isna().any()):
        values = np.array([*(known.get(level_key(name), name) for name in names), np.nan], object)
        if fitted is not None or not set(names.str.lower()) <= {"true", "false"}:
            return values[column.codes]
    truths = names.map(level_key).map({"yes": 1.0, "no": 0.0})
    numbers = np.append(numbers.fillna(truths).to_numpy(float), np.nan)[column.codes]
    return numbers.astype(np.int64) if (numbers == numbers.round()).all() else numbers


def _takes_bare_text(estimator: Any) -> bool:
    estimator = _unwrap(estimator)
    if isinstance(estimator, Pipeline):
        return _takes_bare_text(estimator.steps[0][1])
    return isinstance(estimator, CountVectorizer | HashingVectorizer)


class SklearnScorer(Scorer):
    def __init__(
        self, scoring: ScoringSettings, inputs: InputSettings, outputs: Outputs, estimator: Any = None
    ) -> None:
        """Without an `estimator`, the configured artifact is loaded."""
        self.scoring, self.inputs, self.outputs, self._versions = scoring, inputs, outputs, ""
        if estimator is None:
            content, self.digest = read_pinned(scoring)
            estimator, self._versions = load_estimator(content, self.digest, scoring)
        self.estimator = estimator
        offered = [*inputs.numbers, *inputs.categorical, *inputs.text, *inputs.embedding_columns]
        self._columns = list(getattr(estimator, "feature_names_in_", offered))
        if absent := [name for name in self._columns if name not in offered]:
            raise InputError(
                f"{scoring.artifact} takes the column '{absent[0]}'. List it under numeric, categorical or text."
            )
        self._levels = _fitted_levels(estimator, self._columns)

    def model_inputs(self, rows: Rows) -> Any:
        if _takes_bare_text(self.estimator) and len(self.inputs.text) == 1:
            return pd.Series(rows.features[self.inputs.text[0]])
        offered = flat_features(self.inputs, rows)
        columns = {name: offered[name] for name in self._columns}
        for name in set(self.inputs.categorical) & set(columns):
            columns[name] = _as_fitted(columns[name], self._levels.get(name))
        frame = pd.DataFrame(columns, copy=False)
        return frame if hasattr(self.estimator, "feature_names_in_") else frame.to_numpy()

    def _usable(self, rows: Rows) -> Any:
        """Rows with no gap and no level that the model has not met."""
        usable, offered = np.ones(len(rows), bool), flat_features(self.inputs, rows)
        for name in self._columns:
            column = offered[name]
            usable &= ~pd.isna(column)
            if name in self._levels and isinstance(column, pd.Categorical):
                usable &= pd.Series(_as_fitted(column, self._levels[name])).isin(self._levels[name]).to_numpy()
        return usable

    def _predict(self, rows: Rows) -> Scored:
        scores, score_type = self.outputs.from_estimator(self.estimator, self.model_inputs(rows))
        return np.asarray(scores, float), score_type

    def score(self, rows: Rows) -> Scored:
        """Each row's score. Rows that the model cannot take get none, so a broken feed is a finding and not a crash."""
        scores, score_type = np.full(rows.scores.shape, np.nan), None
        try:
            try:
                return self._predict(rows) if len(rows) else (scores, None)
            except (ValueError, TypeError):
                if (usable := self._usable(rows)).any():
                    scores[usable], score_type = self._predict(rows[usable])
                return scores, score_type
        except InputError:
            raise
        except Exception as error:  # The model's own message may quote a patient's data.
            raise InputError(
                f"{self.scoring.artifact} could not score the rows ({type(error).__name__}). It is given "
                f"{', '.join(self._columns[:12])} as a DataFrame.{self._versions}"
            ) from None
