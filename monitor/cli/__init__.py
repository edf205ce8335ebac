"""The driftrounds command. Each command imports what it needs when it runs, so that --help is quick."""

import ctypes
import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from monitor.core.errors import InputError, describe

FAILED, BAD_INPUT, ALERTED = 1, 2, 3
_M_ARENA_MAX = -8


def exit_status(error: Exception) -> int:
    return BAD_INPUT if isinstance(error, InputError) else FAILED


def _share_memory() -> None:
    """Arrow and each thread would keep what they have freed for themselves, which adds a third to the peak."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_ARENA_MAX, 1)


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
    # Our matrices are small: threads inside them only cost time, and would make sums depend on the machine.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    _share_memory()
    gc.set_threshold(50_000)  # By default, a fifth of the time spent on imports and records goes on seeking cycles.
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
