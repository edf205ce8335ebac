"""The configuration, with each model checked against its task."""

from pathlib import Path
from typing import Any

from monitor.config import Config, Model, parse_model, read_config
from monitor.core.errors import InputError
from monitor.tasks import task_of
from monitor.tasks.protocols import Unsuited


def _checked(model: Model) -> Model:
    for version in model.versions:
        try:
            task_of(version)
        except Unsuited as problem:
            where = f".versions[{version.number - 2}]" if version.number > 1 else ""
            raise InputError(f"models.{model.name}{where} {problem}.") from None
    return model


def load_config(path: Path) -> Config:
    config = read_config(path)
    for model in config.models.values():
        _checked(model)
    return config


def load_model(name: str, keys: dict[str, Any], folder: Path) -> Model:
    return _checked(parse_model(name, keys, folder))
