"""The configuration, with each model checked against its task."""

from pathlib import Path
from typing import Any

from monitor.config import Config, Model, parse_model, read_config
from monitor.core.errors import InputError
from monitor.tasks import task_kind


def _checked(model: Model) -> Model:
    for version in model.versions:
        if problem := task_kind(version).mistake(version):
            where = f".versions[{version.number - 2}]" if version.number > 1 else ""
            raise InputError(f"models.{model.name}{where} {problem}.")
    return model


def load_config(path: Path) -> Config:
    config = read_config(path)
    for model in config.models.values():
        _checked(model)
    return config


def load_model(name: str, keys: dict[str, Any], folder: Path) -> Model:
    return _checked(parse_model(name, keys, folder))
