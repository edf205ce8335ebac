"""The driftrounds command. Each command imports what it needs when it runs, so that --help is quick."""

import os
import sys
import warnings

from monitor.cli.streams import escaping_streams
from monitor.core.errors import InputError, describe

FAILED, BAD_INPUT, ALERTED = 1, 2, 3


def exit_status(error: Exception) -> int:
    return BAD_INPUT if isinstance(error, InputError) else FAILED


def _configure_libraries() -> None:
    """Settings that libraries read on import. A value that the user has set is kept."""
    # Our matrices are small: threads inside them only cost time, and would make sums depend on the machine.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # Arrow's default pool keeps what it has freed, where NumPy cannot use it.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def main() -> None:
    _configure_libraries()
    if not sys.warnoptions:
        warnings.simplefilter("ignore")  # A library's warning may quote data.
    from monitor.cli.commands import app

    with escaping_streams():
        try:
            app(prog_name="driftrounds")
        except Exception as error:
            if os.environ.get("DRIFTROUNDS_DEBUG"):
                raise
            print(f"Error: {describe(error)}", file=sys.stderr)
            sys.exit(exit_status(error))
