"""The models that the search tries. Each is plain scikit-learn, so that an exported one runs without driftrounds."""

from typing import Any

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
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC, LinearSVR

from monitor.config.inputs import InputSettings
from monitor.updates.ladder import Learner

_MAX_TERMS = 20_000
_MAX_LEVELS = 30
# Most learners fit each class or label apart, so beyond this many they must be small.
_MANY_OUTCOMES = 5


def preprocessor(inputs: InputSettings) -> ColumnTransformer:
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    encoder = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=5, max_categories=_MAX_LEVELS)
    steps: list[tuple[str, Any, Any]] = [
        ("numeric", make_pipeline(imputer, StandardScaler()), [*inputs.numbers, *inputs.embedding_columns]),
        ("categorical", encoder, inputs.categorical),
    ]
    for index, column in enumerate(inputs.text):
        words = TfidfVectorizer(ngram_range=(1, 2), min_df=2, max_features=_MAX_TERMS, sublinear_tf=True)
        steps.append((f"text{index}", words, column))
    return ColumnTransformer(steps, sparse_threshold=1.0 if inputs.text else 0.0)


def _logistic(strength: float) -> LogisticRegression:
    return LogisticRegression(C=strength, max_iter=300)


def classifiers(
    *, sparse: bool, width: int, probabilities: bool, outcomes: int = 2, interactions: bool = False
) -> list[Learner]:
    """The classifiers to search, most promising first, since a small budget cuts from the end."""

    def svm(strength: float) -> Any:
        machine = LinearSVC(C=strength, random_state=0, tol=1e-3)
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
    return [
        Learner("linear regression", Ridge(), linear=True),
        *([] if sparse else [Learner("gradient boosting (depth 3)", boosting)]),
        Learner("random forest", forest),
        Learner("linear SVM", LinearSVR(C=0.1, loss="squared_epsilon_insensitive", random_state=0)),
    ]
