"""Errors that are the user's to fix, and how to describe the rest without quoting data."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path

from monitor.core.printable import printable


class InputError(Exception):
    """Bad configuration or data. The message says where, and never quotes an identifier, a note or a secret."""


class StoreError(Exception):
    """The store cannot be reached or written. The message holds no secret."""


class EngineError(Exception):
    """Spark failed. The message quotes no data."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.6)
    return f" Did you mean '{close[0]}'?" if close else ""


def utf8_path(path: str) -> str:
    """A path that is needed as text: in the store, in a configuration, or by Arrow."""
    try:
        path.encode()
    except UnicodeEncodeError:
        raise InputError(f"The path {path} is not valid UTF-8. Rename the file or its folder.") from None
    return path


def describe(error: BaseException) -> str:
    """Another library's message may quote a patient's data, so only its type and place are given."""
    if isinstance(error, InputError | StoreError | EngineError):
        return printable(str(error))
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return f"unexpected {type(error).__name__} at {places}"


class Outdated(InputError):
    """What was asked for rests on a state that has since changed."""
