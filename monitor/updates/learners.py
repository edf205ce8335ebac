"""The models that the search tries. Each is plain scikit-learn, so that an exported one runs without driftrounds."""

from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import LinearSVC, LinearSVR

from detectors.core.arrays import Array, Bools, Floats
from monitor.config.inputs import InputSettings
from monitor.updates.strategy import Learner

_MAX_TERMS = 20_000
_MAX_LEVELS = 30
# Most learners fit each class or label apart, so beyond this many they must be small.
_MANY_OUTCOMES = 5
# An exact kernel SVM costs the square of the rows, so on text the kernel is approximated from this many of them.
_TEXT_LANDMARKS = 200


def preprocessor(inputs: InputSettings, **text: Any) -> ColumnTransformer:
    """The encoder of a model's features. `text` overrides parameters of each text column's TfidfVectorizer."""
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=5, max_categories=_MAX_LEVELS)
    steps: list[tuple[str, Any, Any]] = [
        ("numeric", make_pipeline(imputer, StandardScaler()), [*inputs.numbers, *inputs.embedding_columns]),
        ("categorical", encoder, inputs.categorical),
    ]
    for index, column in enumerate(inputs.text):
        words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, max_features=_MAX_TERMS, sublinear_tf=True)
        steps.append((f"text{index}", words.set_params(**text), column))
    return ColumnTransformer(steps, sparse_threshold=1.0 if inputs.text else 0.0)


def _on_phrases(description: str, estimator: Any, longest: int) -> Learner:
    return Learner(f"{description} (1- to {longest}-grams)", estimator, text={"ngram_range": (1, longest)})


def _text_kernels(svm: Any) -> list[Learner]:
    """SVMs with a kernel. TF-IDF rows have length 1, so gamma is 1 whatever the number of terms."""
    shared = {"gamma": 1.0, "n_components": _TEXT_LANDMARKS, "random_state": 0}
    return [
        Learner("SVM with a polynomial kernel", make_pipeline(Nystroem("poly", degree=2, coef0=1, **shared), svm)),
        Learner("SVM with a radial kernel", make_pipeline(Nystroem("rbf", **shared), svm)),
    ]


def _logistic(strength: float) -> LogisticRegression:
    return LogisticRegression(C=strength, max_iter=300)


def classifiers(
    *, sparse: bool, width: int, probabilities: bool, outcomes: int = 2, interactions: bool = False
) -> list[Learner]:
    """The classifiers to search, most promising first, since a small budget cuts from the end."""

    def svm(strength: float) -> Any:
        machine = LinearSVC(C=strength, dual="auto" if sparse else False, random_state=0, tol=1e-3)
        return CalibratedClassifierCV(machine, cv=3) if probabilities else machine

    def boosting(depth: int, rounds: int) -> Any:
        return HistGradientBoostingClassifier(
            max_depth=depth, max_iter=rounds, min_samples_leaf=30, max_bins=32, early_stopping=False, random_state=0
        )

    if sparse:
        forest = RandomForestClassifier(50, min_samples_leaf=2, max_samples=0.6, random_state=0)
        return [
            Learner("logistic regression", _logistic(1.0), linear=True),
            Learner("linear SVM (C = 0.1)", svm(0.1)),
            Learner("random forest", forest),
            Learner("logistic regression (C = 10)", _logistic(10.0), linear=True),
            Learner("linear SVM (C = 1)", svm(1.0)),
            _on_phrases("linear SVM", svm(1.0), 6),
            _on_phrases("random forest", forest, 6),
            _on_phrases("linear SVM", svm(1.0), 3),
            *_text_kernels(svm(1.0)),
        ]
    if outcomes > _MANY_OUTCOMES:
        forest = RandomForestClassifier(40, min_samples_leaf=10, max_samples=0.5, random_state=0)
        return [
            Learner("logistic regression", _logistic(1.0), linear=True),
            Learner("logistic regression (C = 0.05)", _logistic(0.05), linear=True),
            Learner("random forest", forest),
            Learner(
                "gradient boosting (depth 2)", boosting(2, 20).set_params(l2_regularization=5.0, learning_rate=0.2)
            ),
            Learner("linear SVM", svm(0.1)),
        ]
    kernel = Nystroem(gamma=0.3 / width, n_components=80, random_state=0)
    return [
        Learner("logistic regression", _logistic(1.0), linear=True),
        *([Learner("logistic regression with interactions", None, interactions=True)] if interactions else []),
        Learner("gradient boosting (depth 3)", boosting(3, 60)),
        Learner("SVM with a radial kernel", make_pipeline(kernel, svm(1.0))),
        Learner("random forest", RandomForestClassifier(50, min_samples_leaf=15, max_samples=0.5, random_state=0)),
        Learner("gradient boosting (depth 5)", boosting(5, 50)),
    ]


def regressors(*, sparse: bool) -> list[Learner]:
    boosting = HistGradientBoostingRegressor(max_depth=3, min_samples_leaf=30, early_stopping=False, random_state=0)
    forest = RandomForestRegressor(50, min_samples_leaf=15, max_features=0.3, max_samples=0.5, random_state=0)
    svm = LinearSVR(C=0.1, loss="squared_epsilon_insensitive", dual="auto" if sparse else False, random_state=0)
    of_text = [*(_on_phrases("linear regression", Ridge(), longest) for longest in (6, 3)), *_text_kernels(svm)]
    return [
        Learner("linear regression", Ridge(), linear=True),
        *([] if sparse else [Learner("gradient boosting (depth 3)", boosting)]),
        Learner("random forest", forest),
        Learner("linear SVM", svm),
        *(of_text if sparse else []),
    ]


# A logistic regression extended by the few interactions that stand out in the recent rows.
#
# Old rows help to fix the main effects, but would dilute an interaction that is new. So it is fitted on the recent
# rows alone, and the old ones get an intercept of their own. The result is a plain scikit-learn pipeline.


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
    weighted = centred * np.sqrt(information)[:, None]
    squares = weighted * centred
    means = weighted.T @ weighted / information.sum()  # A matrix times its own transpose takes half the work.
    scores = (centred.T * (targets - risks)) @ centred - means * np.sum(targets - risks)
    variances = squares.T @ squares - means**2 * information.sum()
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
