"""Updates as plain scikit-learn models on a user's raw columns, so that they run without driftrounds."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, SplineTransformer

from detectors.core.logistic import RISK_FLOOR
from monitor.config.scoring import Recalibration, Term

_EDGES = (RISK_FLOOR, 1 - RISK_FLOOR)
_Part = tuple[Any, list[Any], list[float]]
"""A transformer, values to fit it on, and the coefficients of its columns."""


def _as_read(levels: list[str]) -> list[Any]:
    """Levels in the type that pandas.read_csv gives their column."""
    if {level.lower() for level in levels} <= {"true", "false"}:
        return [float(level.lower() == "true") for level in levels]
    numbers = pd.to_numeric(pd.Series(levels), errors="coerce")
    return numbers.astype(float).tolist() if numbers.notna().all() and numbers.is_unique else levels


def on_raw_columns(estimator: Any) -> Any:
    """A searched model knows each level as a word. This copy takes codes and truth values as pandas reads them."""
    if "encode" not in getattr(estimator, "named_steps", {}):
        return estimator
    columns: Any = (estimator := deepcopy(estimator)).named_steps["encode"]
    for index, (name, encoder, chosen) in enumerate(getattr(columns, "transformers_", [])):
        if name != "categorical" or not isinstance(encoder, OneHotEncoder) or not len(chosen):
            continue
        known = [[level for level in levels if isinstance(level, str)] for levels in encoder.categories_]
        if [*map(_as_read, known)] == known:
            continue
        for place, words in enumerate(known):
            encoder.categories_[place] = np.array([*_as_read(words), *encoder.categories_[place][len(words) :]], object)
        # It fills nothing in. It passes every column on as objects, for which levels need not be in order.
        as_objects = SimpleImputer(strategy="constant", fill_value=np.nan, keep_empty_features=True)
        as_objects.fit(pd.DataFrame([["level"] * len(chosen)], columns=chosen, dtype=object))
        del encoder.feature_names_in_
        columns.transformers_[index] = (name, make_pipeline(as_objects, encoder), chosen)
    return estimator


def _parts(term: Term) -> list[_Part]:
    if term.levels:
        values = dict(sorted(zip(_as_read(list(term.levels)), term.levels.values(), strict=True)))
        levels = [*values, np.nan]
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        return [(encoder, levels, [*values.values(), term.missing])]
    knots, heights = (list(coordinates) for coordinates in zip(*term.points, strict=True))
    line = make_pipeline(
        SimpleImputer(strategy="constant", fill_value=knots[0]),
        MinMaxScaler((knots[0], knots[-1]), clip=True),
        SplineTransformer(degree=1, knots=np.array(knots)[:, None], extrapolation="continue"),
    )
    return [(line, knots, heights), (MissingIndicator(features="all"), knots, [term.missing - heights[0]])]


def revision_model(revision: Recalibration, score: str) -> Pipeline:
    """A revision as a model. `score` names the column of the model's own probabilities."""
    intercept, slope = revision.of()
    log_odds = make_pipeline(MinMaxScaler(_EDGES, clip=True), FunctionTransformer(logit))
    parts: list[tuple[str, _Part]] = [(score, (log_odds, list(_EDGES), [slope]))]
    parts += [(term.column, part) for term in revision.terms for part in _parts(term)]
    size = max(len(values) for _, (_, values, _) in parts)
    frame = pd.DataFrame({name: (values * size)[:size] for name, (_, values, _) in parts})
    columns = ColumnTransformer([(str(index), part[0], [name]) for index, (name, part) in enumerate(parts)]).fit(frame)
    model = LogisticRegression()
    model.coef_ = np.array([[value for _, part in parts for value in part[2]]])
    model.intercept_, model.classes_, model.n_features_in_ = np.array([intercept]), np.arange(2), model.coef_.size
    return Pipeline([("columns", columns), ("model", model)])
