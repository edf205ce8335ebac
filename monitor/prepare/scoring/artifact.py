"""Open a model file without running code that the user has not vouched for."""

import hashlib
import io
import json
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.prepare.scoring.mlflow_model import flavour_of, is_mlflow, read_model

# skops asks for trust even in scikit-learn's own trees and in plain containers of numbers.
_TRUSTED_PACKAGES = ("sklearn.", "scipy.sparse.", "numpy.dtype", "numpy.random.")
# These parts of scikit-learn read files, fetch data or hold other packages' code.
_NOT_MODELS = ("sklearn.datasets", "sklearn.externals", "sklearn.utils._testing", "sklearn.conftest", "sklearn._build")
_TRUSTED_TYPES = {"numpy.float32", "numpy.float64", "numpy.int32", "numpy.int64", "numpy.number", "numpy.uint8"}
# These hand the file's bytes to native code, so they are trusted only in a pinned file, as an exported one is.
_BOOSTER_TYPES = {
    "collections.OrderedDict",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRegressor",
}
# How the formats start.
_SKOPS, _XGBOOST, _LIGHTGBM = b"PK", b"{", b"tree"


def is_onnx(scoring: ScoringSettings) -> bool:
    return flavour_of(scoring) == "onnx" if is_mlflow(scoring) else str(scoring.artifact).lower().endswith(".onnx")


def is_function(model: Any) -> bool:
    return callable(model) and not hasattr(model, "predict")


def read_pinned(scoring: ScoringSettings) -> tuple[bytes, str]:
    """The bytes that are hashed are the bytes that are loaded."""
    try:
        content = read_model(scoring) if is_mlflow(scoring) else (scoring.folder / str(scoring.artifact)).read_bytes()
    except OSError as error:
        raise InputError(f"The artifact {scoring.artifact} cannot be read: {error.strerror}.") from None
    digest = hashlib.sha256(content).hexdigest()
    if scoring.artifact_sha256 and scoring.artifact_sha256.lower() != digest:
        raise InputError(f"{scoring.artifact} has changed: its SHA-256 is not the one in artifact_sha256.")
    return content, digest


def missing_library(model: str | None, error: ModuleNotFoundError) -> InputError:
    return InputError(f"{model} needs the Python module '{error.name}', which is not installed beside driftrounds.")


def _is_trusted(name: str, scoring: ScoringSettings) -> bool:
    if name in _TRUSTED_TYPES or name in scoring.trusted_types or (scoring.artifact_sha256 and name in _BOOSTER_TYPES):
        return True
    # Classes only: a function, even one of scikit-learn's, could be called with arguments of the file's choosing.
    is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper() or name.endswith(("_matrix", "_array", ".dtype"))
    return is_class and name.startswith(_TRUSTED_PACKAGES) and not name.startswith(_NOT_MODELS)


def _load_skops(content: bytes, scoring: ScoringSettings) -> Any:
    import skops.io

    unknown = skops.io.get_untrusted_types(data=content)
    if refused := [name for name in unknown if not _is_trusted(name, scoring)]:
        raise InputError(
            f"{scoring.artifact} holds code from outside scikit-learn's models. If you trust it, set "
            f"trusted_types = {refused!r}."
        )
    return skops.io.loads(content, trusted=unknown)


def _load_pickle(content: bytes) -> Any:
    import joblib

    return joblib.load(io.BytesIO(content))


def _load_xgboost(content: bytes) -> Any:
    """XGBoost's own format holds the trees and the objective, but not the settings that they were grown with."""
    import xgboost

    booster = xgboost.Booster(model_file=bytearray(content))
    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    kind = xgboost.XGBClassifier if objective.startswith(("binary:", "multi:")) else xgboost.XGBRegressor
    model = kind(n_estimators=booster.num_boosted_rounds(), enable_categorical="c" in (booster.feature_types or []))
    model.load_model(bytearray(content))
    model.base_score = None  # A refit finds its own intercept.
    return model


def load_estimator(content: bytes, digest: str, scoring: ScoringSettings) -> tuple[Any, str]:
    """The model, and a sentence on versions to add to any error that it causes."""
    import sklearn

    if content.startswith(_LIGHTGBM):
        raise InputError(
            f"{scoring.artifact} is a bare LightGBM Booster. Save the LGBMClassifier or LGBMRegressor, or score it "
            "through a function."
        )
    load: Callable[[bytes], Any]
    if content.startswith(_SKOPS) or str(scoring.artifact).lower().endswith(".skops"):
        load = partial(_load_skops, scoring=scoring)
    elif content.startswith(_XGBOOST):
        load = _load_xgboost
    elif scoring.artifact_sha256:
        load = _load_pickle
    else:
        raise InputError(
            f"{scoring.artifact} is taken to be a pickle, and loading a pickle runs code. Save the model with "
            f'skops or, if you trust this very file, set artifact_sha256 = "{digest}".'
        )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", sklearn.exceptions.InconsistentVersionWarning)
        try:
            estimator, failure = load(content), None
        except InputError:
            raise
        except ModuleNotFoundError as error:
            raise missing_library(scoring.artifact, error) from None
        except Exception as error:  # A damaged or outdated file can fail in any way.
            estimator, failure = None, type(error).__name__
    saved = {getattr(warning.message, "original_sklearn_version", None) for warning in caught} - {None}
    versions = f" It was saved with scikit-learn {saved.pop()}, and this is {sklearn.__version__}." if saved else ""
    if failure or not (hasattr(estimator, "predict") or is_function(estimator)):
        cause = f"cannot be loaded ({failure})" if failure else "holds no function, and no model with a predict method"
        raise InputError(f"{scoring.artifact} {cause}.{versions or f' This is scikit-learn {sklearn.__version__}.'}")
    return estimator, versions
