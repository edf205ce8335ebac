"""Retire the models that have left a configuration, and bring back those that have returned to it."""

import os
import tomllib
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from monitor.alerts.incidents import ModelIncidents
from monitor.config import Config
from monitor.core.decoding import read_text
from monitor.core.errors import InputError, utf8_path
from monitor.store import Store, decisions, reading, writing


def _file_key(config: Config, store: Store) -> str:
    """The file's name in the store. It is relative to an SQLite store that lies near, so a project can be moved."""
    path = config.folder.resolve() / config.path.name
    if store.folder:
        with suppress(ValueError):  # They are on different drives.
            return os.path.relpath(path, store.folder)
    return str(path)


def _is_only_candidate(config: Config, store: Store, model: str) -> bool:
    """Whether a model that no file has listed, as in a store of format 0001, can only have come from this file."""
    if store.folder is None or not store.folder.is_relative_to(config.folder.resolve()):
        return False
    for path in {*config.folder.glob("*.toml"), *store.folder.glob("*.toml")}:
        try:
            if model in tomllib.loads(read_text(path)).get("models", {}):
                return False
        except (InputError, tomllib.TOMLDecodeError, TypeError):
            return False  # It may be the model's file, in the middle of an edit.
    return True


def follow_configuration(config: Config, store: Store, moment: datetime) -> list[str]:
    """Record which models this file lists, and return those that it has now retired.

    A model is retired when the last of the files that listed it has dropped it.
    """
    file, runs, listings = utf8_path(_file_key(config, store)), reading.runs(store), reading.listings(store)
    for name in config.models:
        others = listings.get(name, {}).keys() - {file}
        # A file that was renamed or moved will never run again to drop its models.
        gone = [other for other in others if not Path(store.folder or "", other).exists()]
        returned = name in runs and runs[name].retired_at
        if returned or gone or not listings.get(name, {}).get(file):
            with store.transaction() as connection:
                state = writing.lock_model(connection, name)
                writing.record_listing(connection, name, [file], listed=True)
                writing.record_listing(connection, name, gone, listed=False)
                if returned:
                    writing.record_return(connection, name)
                    if state:
                        state = ModelIncidents(connection, name, moment).follow_state(state, state)
                        decisions.store_state(connection, state, moment)
    retired = []
    for name in sorted(runs.keys() - config.models.keys()):
        files = listings.get(name, {})
        if runs[name].retired_at or not (file in files if files else _is_only_candidate(config, store, name)):
            continue
        with store.transaction() as connection:
            writing.lock_model(connection, name)
            writing.record_listing(connection, name, [file], listed=False)
            if not any(listed for other, listed in files.items() if other != file):
                writing.record_retirement(connection, name, moment)
                ModelIncidents(connection, name, moment).retire()
                retired.append(name)
    return retired
