"""Files that the user asks for."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from monitor.core.errors import InputError


def make_folder(path: Path) -> None:
    """For patient data."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path} cannot be made: {error.strerror}.") from None


def write_new(path: Path, content: bytes, *, private: bool = False) -> None:
    """Never replaces a file, which may hold a reviewer's work. `private` is for patient data."""
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            file.write(content)
    except FileExistsError:
        raise InputError(f"{path} exists already. Choose another name, or remove it.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def write_result(path: Path, content: bytes, mark: bytes = b"") -> None:
    """Replaces only an empty file, or one of ours that begins with `mark`: a slip must not cost the user a file."""
    try:
        if path.is_file():
            with path.open("r+b") as file:
                if file.read(len(mark) or 1) in (mark, b""):
                    file.seek(0)
                    file.write(content)
                    file.truncate()
                    return
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
    write_new(path, content)


def as_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """With the mark by which Excel knows UTF-8, and with no text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell for cell in row]
        for row in [headings, *rows]
    )
    return text.getvalue().encode("utf-8-sig")
