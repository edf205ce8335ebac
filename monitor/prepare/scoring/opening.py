"""Open a model from a file or from MLflow, without running code that the user has not vouched for.

MLflow only fetches the file; it never loads the model.
"""

import hashlib
import io
import json
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from monitor.config.inputs import InputSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.core.usercode import load_with_digest
from monitor.prepare.joins.measurements import Measurements
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.base import Digests, FunctionScorer, LoggedScores, Scorer, missing_library

_SCHEMES = ("models:/", "runs:/", "file:")
# The key under which each flavour names its file.
_FLAVOURS = {"sklearn": "pickled_model", "lightgbm": "data", "xgboost": "data", "onnx": "data"}
_SETTINGS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}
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


@dataclass(frozen=True)
class Serving:
    """How a model is called, as far as its MLmodel file or its file's name says."""

    flavour: str | None = None
    columns: tuple[str, ...] = ()
    """The columns of its signature, in order."""
    model_class: str | None = None


def is_mlflow(scoring: ScoringSettings) -> bool:
    return str(scoring.artifact).startswith(_SCHEMES) or (scoring.folder / str(scoring.artifact)).is_dir()


@contextmanager
def _folder(scoring: ScoringSettings) -> Iterator[Path]:
    """Nothing is kept between runs, since an alias may have moved."""
    if not (uri := str(scoring.artifact)).startswith(_SCHEMES):
        yield scoring.folder / uri
        return
    os.environ.update(_SETTINGS)  # Telemetry starts on import.
    from mlflow.artifacts import download_artifacts

    # Without one, MLflow would make an empty store in the working folder.
    if not uri.startswith("file:") and not os.environ.get("MLFLOW_TRACKING_URI"):
        raise InputError(f"{uri} needs MLFLOW_TRACKING_URI, the address of your MLflow server or store.")
    with TemporaryDirectory() as temporary:
        try:
            folder = download_artifacts(uri, dst_path=temporary)
        except Exception as error:  # Its message may hold the store's password.
            cause = getattr(error, "error_code", type(error).__name__)
            raise InputError(f"MLflow cannot fetch {uri} ({cause}).") from None
        yield Path(folder)


def _signature_columns(description: Any) -> tuple[str, ...]:
    """Empty if there is no signature, or one of tensors, arrays or unnamed columns."""
    inputs = json.loads((description.get("signature") or {}).get("inputs") or "[]")
    named = all(column["type"] not in ("tensor", "array") and isinstance(column.get("name"), str) for column in inputs)
    return tuple(column["name"] for column in inputs) if named else ()


def _described(folder: Path, name: str | None) -> tuple[Serving, Path]:
    """How the model is served, and its file."""
    import yaml

    try:
        description = yaml.safe_load((folder / "MLmodel").read_bytes())
        flavours, columns = description["flavors"], _signature_columns(description)
        files = [
            (Serving(flavour, columns, flavours[flavour].get("model_class")), folder / flavours[flavour][key])
            for flavour, key in _FLAVOURS.items()
            if flavour in flavours
        ]
    except (OSError, yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"{name} is not an MLflow model: it has no readable MLmodel file.") from None
    if not files:
        raise InputError(f"{name} has none of the flavours {', '.join(_FLAVOURS)}. Score it through a function.")
    if ".." in files[0][1].parts[len(folder.parts) :] or not files[0][1].is_relative_to(folder):
        raise InputError(f"The MLmodel file of {name} names a file outside its folder.")
    return files[0]


@contextmanager
def _opened(scoring: ScoringSettings) -> Iterator[tuple[Serving, Path]]:
    try:
        if is_mlflow(scoring):
            with _folder(scoring) as folder:
                yield _described(folder, scoring.artifact)
        else:
            file = scoring.folder / str(scoring.artifact)
            yield Serving("onnx" if file.name.lower().endswith(".onnx") else None), file
    except ModuleNotFoundError as error:
        extra = "onnx" if error.name == "onnx" else "mlflow"
        raise InputError(
            f"{scoring.artifact} needs {error.name}: install driftrounds with its {extra} extra."
        ) from None


def _with_weights(content: bytes, folder: Path, scoring: ScoringSettings) -> bytes:
    """An ONNX model with the weights from other files put back, so that a pin covers them."""
    import onnx

    try:
        model = onnx.load_model_from_string(content)
        graph_alone = model.SerializeToString()
        onnx.load_external_data_for_model(model, str(folder))
        whole = bytes(model.SerializeToString())
    except Exception as error:
        raise InputError(
            f"{scoring.artifact} cannot be loaded as ONNX ({type(error).__name__}). If its weights are in another "
            "file, that must be in the same folder."
        ) from None
    # A single file keeps its own checksum. The pin of an MLflow model has always been of the rewritten graph.
    return content if whole == graph_alone and not is_mlflow(scoring) else whole


def is_function(model: Any) -> bool:
    return callable(model) and not hasattr(model, "predict")


def _digests(file: bytes, content: bytes, serving: Serving) -> Digests:
    pinned, called = hashlib.sha256(content).hexdigest(), [serving.columns, serving.model_class]
    served = hashlib.sha256(json.dumps([pinned, *called], default=str).encode()).hexdigest() if any(called) else pinned
    return Digests(pinned if file is content else hashlib.sha256(file).hexdigest(), pinned, served)


def read_pinned(scoring: ScoringSettings) -> tuple[bytes, Digests, Serving]:
    """The model's bytes, their SHA-256, and how it is served. The bytes that are hashed are those that are loaded."""
    try:
        with _opened(scoring) as (serving, file):
            content = main = file.read_bytes()
            if serving.flavour == "onnx":
                content = _with_weights(content, file.parent, scoring)
    except OSError as error:
        raise InputError(f"The artifact {scoring.artifact} cannot be read: {error.strerror}.") from None
    digests = _digests(main, content, serving)
    if (pin := (scoring.artifact_sha256 or digests.pinned).lower()) != digests.pinned:
        if pin == digests.file:
            raise InputError(
                f"artifact_sha256 covers the graph of {scoring.artifact}, but not its weights. If you trust those, set "
                f'artifact_sha256 = "{digests.pinned}".'
            )
        covered = f" With its weights, it is {digests.pinned}." if serving.flavour == "onnx" else ""
        raise InputError(f"{scoring.artifact} has changed: its SHA-256 is not the one in artifact_sha256.{covered}")
    return content, digests, serving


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


def _load_lightgbm(content: bytes) -> Any:
    import lightgbm

    text = content.decode()
    if "end of trees" not in text:
        raise EOFError
    # Given the trees' sizes, LightGBM parses them in threads, where any damage ends the process.
    return lightgbm.Booster(model_str=re.sub(r"(?m)^tree_sizes=.*\n", "", text))


def _is_booster(model: Any, library: str) -> bool:
    """Whether it is a library's own Booster, and not its scikit-learn class. The library need not be installed."""
    return type(model).__name__ == "Booster" and type(model).__module__.startswith(f"{library}.")


def _load_xgboost(content: bytes, model_class: str | None, is_quantity: bool) -> Any:
    """XGBoost's own format holds the trees and the objective, but not the settings that they were grown with."""
    import xgboost

    booster = xgboost.Booster(model_file=bytearray(content))
    objective = json.loads(booster.save_config())["learner"]["objective"]["name"]
    if not (is_quantity or objective.startswith(("binary:", "multi:", "reg:logistic"))):
        raise InputError(
            f"The XGBoost model's objective, {objective}, gives no probabilities. Check task, or score it through a "
            "function."
        )
    # Only the scikit-learn wrapper stops at the best iteration. It marks the files that it saves.
    if model_class.endswith(".Booster") if model_class else booster.attr("scikit_learn") is None:
        booster.set_attr(best_iteration=None, best_score=None)
    booster.set_attr(scikit_learn=None)  # The task chooses the wrapper: a regressor may give risks.
    kind = xgboost.XGBRegressor if is_quantity else xgboost.XGBClassifier
    model = kind(n_estimators=booster.num_boosted_rounds(), enable_categorical="c" in (booster.feature_types or []))
    model.load_model(booster.save_raw())
    model.base_score = None  # A refit finds its own intercept.
    return model


def load_estimator(
    content: bytes, digest: str, scoring: ScoringSettings, model_class: str | None = None, *, is_quantity: bool = False
) -> tuple[Any, str]:
    """The model, and a sentence on versions to add to any error that it causes."""
    import sklearn

    load: Callable[[bytes], Any]
    if content.startswith(_SKOPS) or str(scoring.artifact).lower().endswith(".skops"):
        load = partial(_load_skops, scoring=scoring)
    elif content.startswith(_XGBOOST):
        load = partial(_load_xgboost, model_class=model_class, is_quantity=is_quantity)
    elif content.startswith(_LIGHTGBM):
        load = _load_lightgbm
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
            if _is_booster(estimator, "xgboost"):
                estimator = _load_xgboost(estimator.save_raw(), "xgboost.core.Booster", is_quantity)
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


def _load(scoring: ScoringSettings, outputs: Outputs) -> tuple[Any, Digests | None, str, tuple[str, ...]]:
    """The configured model, its digests, a sentence on versions for its errors, and its signature's columns."""
    if scoring.function:
        function, code = load_with_digest(scoring.function, scoring.folder)
        return function, Digests(code, code, code) if code else None, "", ()
    content, digests, serving = read_pinned(scoring)
    if serving.flavour == "onnx":
        return content, digests, "", serving.columns
    model, versions = load_estimator(
        content, digests.pinned, scoring, serving.model_class, is_quantity=outputs.is_quantity
    )
    return model, digests, versions, serving.columns


def open_scorer(
    scoring: ScoringSettings,
    inputs: InputSettings,
    outputs: Outputs,
    measurements: Measurements | None,
    model: Any = None,
) -> Scorer:
    """The configured model or, in its place, a fitted scikit-learn `model`, a function, or the bytes of ONNX."""
    scorer: Scorer
    if model is None and scoring.score:
        of_file = scoring.model_copy(update={"score": None})
        scorer = LoggedScores(open_scorer(of_file, inputs, outputs, measurements) if scoring.has_file else None)
    else:
        model, digests, versions, signature = _load(scoring, outputs) if model is None else (model, None, "", ())
        # Each kind is imported only when needed: scikit-learn and skops take seconds.
        if isinstance(model, bytes):
            from monitor.prepare.scoring.onnx_model import OnnxScorer

            scorer = OnnxScorer(scoring, inputs, outputs, model, signature)
        elif is_function(model) or scoring.function:
            scorer = FunctionScorer(scoring, inputs, outputs, model)
        elif _is_booster(model, "lightgbm"):
            from monitor.prepare.scoring.lightgbm_model import LightGBMScorer

            scorer = LightGBMScorer(scoring, inputs, outputs, model, signature)
        else:
            from monitor.prepare.scoring.sklearn_model import SklearnScorer

            scorer = SklearnScorer(scoring, inputs, outputs, model, versions, signature)
        scorer.digests = digests
    scorer.measurements = measurements
    return scorer
