"""Score rows with a scikit-learn model or a booster, giving it each column in the form that it was fitted on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.pipeline import Pipeline

from detectors.core.arrays import Floats
from detectors.core.segment import level_key
from monitor.config.inputs import InputSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.core.levels import as_numbers, shared_keys
from monitor.core.rows import Rows
from monitor.prepare.parsing.precision import Precision
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.base import Scored, Scorer, flat_features
from monitor.prepare.scoring.probabilities import gives_flags
from monitor.prepare.scoring.thresholds import has_threshold


def column_named(name: str, columns: Sequence[str]) -> str:
    """The column that a model calls `name`: LightGBM replaces spaces, and a column transformer adds a prefix."""
    spelt = {column.replace(" ", "_"): column for column in columns} | {column: column for column in columns}
    return spelt.get(name) or spelt.get(name.partition("__")[2], name)


def _ungarbled(column: str, levels: pa.Array) -> list[Any]:
    """XGBoost (3.2) counts a level's characters as bytes, so from the first that is not ASCII its record is wrong."""
    if pa.types.is_string(levels.type) and not all(level.isascii() for level in levels.cast(pa.binary()).to_pylist()):
        raise InputError(
            f"The XGBoost model has categories of '{column}' that are not ASCII, and XGBoost does not keep their "
            "names whole. Fit it with an encoder before it, or with ASCII names, or score it through a function."
        )
    return list(levels.to_pylist())


def booster_categories(estimator: Any, columns: Sequence[str], categorical: Sequence[str]) -> dict[str, Any]:
    """Each category column's type. It is empty for any other kind of model."""
    found: dict[str, Any] = {}
    if levels := getattr(getattr(estimator, "booster_", None), "pandas_categorical", None):
        names = [column_named(name, columns) for name in estimator.booster_.feature_name()]
        chosen = [names[index] for index in estimator.booster_.params.get("categorical_column", [])]
        if len(chosen) != len(levels):  # Ordered categories are not among those.
            chosen = [name for name in names if name in categorical]
        found = dict(zip(chosen, levels, strict=True)) if len(chosen) == len(levels) else {}
    elif hasattr(estimator, "get_booster") and "c" in (estimator.get_booster().feature_types or []):
        booster = estimator.get_booster()
        stored = booster.get_categories(export_to_arrow=True) if hasattr(booster, "get_categories") else None
        if stored is None or stored.empty():
            if booster.feature_names is None:  # It was given codes, by an encoder before it.
                return {}
            raise InputError(
                "The XGBoost model does not hold its categories, so their codes cannot be known. Fit and run it with "
                "XGBoost 3.1 or later, or score it through a function."
            )
        stored_levels = {
            column_named(name, columns): categories for name, categories in stored.to_arrow() if categories is not None
        }
        found = {name: _ungarbled(name, categories) for name, categories in stored_levels.items()}
    return {name: pd.CategoricalDtype(categories) for name, categories in found.items()}


def _unwrap(estimator: Any) -> Any:
    """The fitted model inside a search, a calibrator or a threshold tuner."""
    if calibrated := getattr(estimator, "calibrated_classifiers_", None):
        return _unwrap(calibrated[0].estimator)
    if type(estimator).__name__ == "FrozenEstimator":
        return _unwrap(estimator.estimator)
    if hasattr(estimator, "best_estimator_"):
        return _unwrap(estimator.best_estimator_)
    return _unwrap(getattr(estimator, "estimator_", estimator.estimator)) if has_threshold(estimator) else estimator


def _fitted_levels(estimator: Any, columns: list[str], categorical: list[str]) -> dict[str, Any]:
    """Each column's levels as the model's encoder knows them. Given "2" for 2, it would silently ignore the column."""
    estimator = _unwrap(estimator)
    levels: dict[str, Any] = {}
    if isinstance(estimator, Pipeline):
        for _, step in reversed(estimator.steps):
            levels |= _fitted_levels(step, columns, categorical)
    elif isinstance(estimator, ColumnTransformer):
        for _, transformer, chosen in estimator.transformers_:
            names = np.atleast_1d(np.array(columns, object)[chosen] if isinstance(chosen, slice) else chosen)
            if names.dtype.kind in "ib" and names.size and len(columns) == estimator.n_features_in_:
                names = np.array(columns, object)[names]
            levels |= _fitted_levels(transformer, names.tolist(), categorical)
    elif hasattr(estimator, "categories_"):
        encoded = list(getattr(estimator, "feature_names_in_", columns))
        if len(encoded) == len(estimator.categories_):
            levels = dict(zip(encoded, estimator.categories_, strict=True))
    elif getattr(estimator, "_preprocessor", None) is not None:  # Gradient boosting encodes for itself.
        levels = _fitted_levels(estimator._preprocessor, columns, categorical)
    else:
        levels = booster_categories(estimator, columns, categorical)
    return levels


def _listed(fitted: Any) -> Any:
    return fitted.categories if isinstance(fitted, pd.CategoricalDtype) else fitted


def _words(fitted: Any) -> list[str]:
    return [str(level) for level in _listed(fitted) if isinstance(level, str)]


def _as_fitted(column: pd.Categorical, fitted: Any) -> Any:
    """Without an encoder to ask, levels take the type that pandas.read_csv would give them."""
    names = pd.Series(column.categories, dtype=object)
    words = [] if fitted is None else _words(fitted)
    if words or (fitted is None and pd.to_numeric(names, errors="coerce").isna().any()):
        known = {level_key(str(level)): level for level in (_listed(fitted) if words else []) if not pd.isna(level)}
        for key in shared_keys(words):
            del known[key]
        values = np.array([*(known.get(level_key(name), name) for name in names), np.nan], object)
        if fitted is not None or not set(names.str.lower()) <= {"true", "false"}:
            return values[column.codes]
    numbers = as_numbers(column)
    return numbers.astype(np.int64) if (numbers == numbers.round()).all() else numbers


def _as_categories(values: Any, dtype: pd.CategoricalDtype) -> pd.Categorical:
    """A level that a booster has not met is a missing value to it."""
    codes = {level: code for code, level in enumerate(dtype.categories)}
    return pd.Categorical.from_codes(pd.Series(values, dtype=object).map(codes.get).fillna(-1).astype(int), dtype=dtype)


def _takes_bare_text(estimator: Any) -> bool:
    estimator = _unwrap(estimator)
    if isinstance(estimator, Pipeline):
        return _takes_bare_text(estimator.steps[0][1])
    return isinstance(estimator, CountVectorizer | HashingVectorizer)


class SklearnScorer(Scorer):
    def __init__(
        self,
        scoring: ScoringSettings,
        inputs: InputSettings,
        outputs: Outputs,
        estimator: Any,
        versions: str = "",
        signature: Sequence[str] = (),
    ) -> None:
        """`versions` is a sentence to add to its errors. `signature` names the columns of an array."""
        self.scoring, self.inputs, self.outputs, self._versions = scoring, inputs, outputs, versions
        self.estimator = estimator
        offered = [*inputs.numbers, *inputs.categorical, *inputs.text, *inputs.embedding_columns]
        names = list(getattr(estimator, "feature_names_in_", []))
        # LightGBM makes up names for the columns of an array.
        self._by_name = names != [f"Column_{index}" for index in range(len(names))]
        self._columns = [column_named(name, offered) for name in names] if self._by_name else list(signature or offered)
        self._signed = bool(signature)
        self.unnamed = () if self._by_name or signature or _takes_bare_text(estimator) else offered
        if absent := [name for name in self._columns if name not in offered]:
            raise InputError(
                f"{scoring.artifact} takes the column '{absent[0]}'. List it under numeric, categorical or text."
            )
        self._levels = _fitted_levels(estimator, self._columns, inputs.categorical)
        self.categorical = [name for name in inputs.categorical if name in self._columns]
        self.levels = {name: _words(fitted) for name, fitted in self._levels.items()}
        self.threshold = outputs.threshold_of(estimator)

    def model_targets(self, targets: Any) -> Any:
        return self.outputs.as_classes_of(self.estimator, targets)

    def as_recorded(self, scores: Floats) -> Floats:
        gives_risks = hasattr(self.estimator, "predict_proba") and not gives_flags(self.estimator)
        precision = Precision.of(scores) if gives_risks else None
        outputs = self.outputs.at_threshold(self.threshold)
        return outputs.as_recorded(scores, "probability", precision) if precision else scores

    def model_inputs(self, rows: Rows) -> Any:
        if _takes_bare_text(self.estimator) and len(self.inputs.text) == 1:
            return pd.Series(rows.features[self.inputs.text[0]])
        offered = flat_features(self.inputs, rows)
        columns = {name: offered[name] for name in self._columns}
        for name in self.categorical:
            columns[name] = _as_fitted(columns[name], self._levels.get(name))
        for name, fitted in self._levels.items():
            if name in columns and isinstance(fitted, pd.CategoricalDtype):
                columns[name] = _as_categories(columns[name], fitted)
        frame = pd.DataFrame(columns, copy=False)
        # A refit is exported without the signature, so it has to learn the columns' names.
        return frame if self._by_name or self._signed else frame.to_numpy()

    def _usable(self, rows: Rows) -> Any:
        """Rows with no gap and no level that the model has not met."""
        usable, offered = np.ones(len(rows), bool), flat_features(self.inputs, rows)
        for name in self._columns:
            column = offered[name]
            usable &= ~pd.isna(column)
            if name in self._levels and isinstance(column, pd.Categorical):
                fitted = self._levels[name]
                usable &= pd.Series(_as_fitted(column, fitted)).isin(_listed(fitted)).to_numpy()
        return usable

    def run(self, inputs: Any) -> Scored:
        scores, score_type = self.outputs.from_estimator(self.estimator, inputs)
        return scores, "flag" if score_type == "probability" and gives_flags(self.estimator) else score_type

    def _predict(self, rows: Rows) -> Scored:
        inputs = self.model_inputs(rows)
        as_array = isinstance(inputs, pd.DataFrame) and not self._by_name
        scores, score_type = self.run(inputs.to_numpy() if as_array else inputs)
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
