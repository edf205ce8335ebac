"""Find the model's file in an MLflow folder or behind an MLflow URI. MLflow fetches; it never loads the model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError

_SCHEMES = ("models:/", "runs:/", "file:")
# The key under which each flavour names its file.
_FLAVOURS = {"sklearn": "pickled_model", "lightgbm": "data", "xgboost": "data", "onnx": "data"}
_SETTINGS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false"}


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


def _described(folder: Path, name: str | None) -> tuple[str, Path]:
    """The flavour and the model's file."""
    import yaml

    try:
        flavours = yaml.safe_load((folder / "MLmodel").read_bytes())["flavors"]
        files = [(own, folder / flavours[own][key]) for own, key in _FLAVOURS.items() if own in flavours]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        raise InputError(f"{name} is not an MLflow model: it has no readable MLmodel file.") from None
    if not files:
        raise InputError(f"{name} has none of the flavours {', '.join(_FLAVOURS)}. Score it through a function.")
    if ".." in files[0][1].parts[len(folder.parts) :] or not files[0][1].is_relative_to(folder):
        raise InputError(f"The MLmodel file of {name} names a file outside its folder.")
    return files[0]


@contextmanager
def _opened(scoring: ScoringSettings) -> Iterator[tuple[str, Path]]:
    try:
        with _folder(scoring) as folder:
            yield _described(folder, scoring.artifact)
    except ModuleNotFoundError as error:
        extra = "onnx" if error.name == "onnx" else "mlflow"
        raise InputError(
            f"{scoring.artifact} needs {error.name}: install driftrounds with its {extra} extra."
        ) from None


def flavour_of(scoring: ScoringSettings) -> str:
    with _opened(scoring) as (flavour, _):
        return flavour


def read_model(scoring: ScoringSettings) -> bytes:
    """The model's file. MLflow keeps an ONNX model's weights beside it; they are put back, so a pin covers them."""
    with _opened(scoring) as (flavour, file):
        if flavour != "onnx":
            return file.read_bytes()
        import onnx

        try:
            return bytes(onnx.load(file).SerializeToString())
        except Exception as error:
            raise InputError(f"{scoring.artifact} cannot be loaded as ONNX ({type(error).__name__}).") from None
