"""A logistic regression extended by the few interactions that stand out in the recent rows.

Old rows help to fix the main effects, but would dilute an interaction that is new. So it is fitted on the recent
rows alone, and the old ones get an intercept of their own. The result is a plain scikit-learn pipeline.
"""

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from detectors.core.arrays import Array, Bools, Floats

_MAX_PAIRS = 6
# Above the largest z that chance gives among this many pairs.
_CLEARANCE = 0.5


def _fit(design: Floats, targets: Array, weights: Floats, old: Bools) -> LogisticRegression:
    model = LogisticRegression(max_iter=300).fit(np.column_stack([design, old]), targets, weights / weights.mean())
    model.coef_, model.n_features_in_ = model.coef_[:, :-1], design.shape[1]
    return model


def _standing_out(matrix: Floats, targets: Array, risks: Floats) -> list[tuple[int, int]]:
    """By the score test of each product of two columns, squares included."""
    information = risks * (1 - risks)
    centred = matrix - information @ matrix / information.sum()
    means = (centred.T * information) @ centred / information.sum()
    scores = (centred.T * (targets - risks)) @ centred - means * np.sum(targets - risks)
    variances = ((centred**2).T * information) @ centred**2 - means**2 * information.sum()
    first, second = np.triu_indices(matrix.shape[1])
    z = np.abs(scores / np.sqrt(variances + 1))[first, second]
    chosen = [i for i in np.argsort(-z, kind="stable")[:_MAX_PAIRS] if z[i] > np.sqrt(2 * np.log(len(z))) + _CLEARANCE]
    return [(int(first[i]), int(second[i])) for i in chosen]


def fit_extended(matrix: Floats, targets: Array, weights: Floats, old: Bools) -> Pipeline:
    risks = _fit(matrix, targets, weights, old).predict_proba(matrix[~old])[:, 1]
    products = [
        (f"{a}x{b}", PolynomialFeatures((2, 2), interaction_only=a != b, include_bias=False), sorted({a, b}))
        for a, b in _standing_out(matrix[~old], targets[~old], risks)
    ]
    expand = ColumnTransformer([("inputs", "passthrough", list(range(matrix.shape[1]))), *products])
    design = expand.fit_transform(matrix)
    design[old, matrix.shape[1] :] = 0
    return make_pipeline(expand, _fit(design, targets, weights, old))
