"""The driftrounds command. Each command imports what it needs when it runs, so that --help is quick."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from monitor.cli.machine import tune
from monitor.core.errors import InputError, describe

FAILED, BAD_INPUT, ALERTED = 1, 2, 3


def exit_status(error: Exception) -> int:
    return BAD_INPUT if isinstance(error, InputError) else FAILED


@contextmanager
def importing() -> Iterator[None]:
    """What is imported lasts as long as the process, so the garbage collector need never search it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main() -> None:
    tune()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A level's name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")  # A library's warning may quote data.
    from monitor.cli.commands import app

    try:
        app(prog_name="driftrounds")
    except Exception as error:
        if os.environ.get("DRIFTROUNDS_DEBUG"):
            raise
        print(f"Error: {describe(error)}", file=sys.stderr)
        sys.exit(exit_status(error))
    finally:
        gc.freeze()  # Spares the interpreter a last search of everything that was imported.
