"""Secrets come from the environment, or from a file that the environment names."""

import os
from pathlib import Path

from monitor.core.errors import InputError


def optional_secret(variable: str) -> str | None:
    if path := os.environ.get(f"{variable}_FILE"):
        try:
            return Path(path).read_text(encoding="utf-8").strip() or None
        except OSError as error:
            raise InputError(f"The file that {variable}_FILE names cannot be read: {error.strerror}.") from None
    return os.environ.get(variable) or None


def secret(variable: str) -> str:
    if (value := optional_secret(variable)) is None:
        raise InputError(f"Set the environment variable {variable}, or {variable}_FILE to a file that holds its value.")
    return value
