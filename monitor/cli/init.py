"""driftrounds init."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from monitor.cli.terminal import warn
from monitor.core.errors import InputError
from monitor.core.output import write_result
from monitor.jobs.starter.drafting import draft
from monitor.sources.times import AmbiguousDates


def run_init(file: Path, out: Path, given: Mapping[str, str]) -> None:
    source = Path(os.path.relpath(file, out.parent))
    source = file.absolute() if source.parts[:2] == ("..", "..") else source
    try:
        text = draft(file, source.as_posix(), given)
    except AmbiguousDates as doubt:
        raise InputError(f"{doubt} To init, pass it as --time-format.") from None
    write_result(out, text.encode())
    print(text, end="")
    warn(f"\nWrote {out}. Check the guesses, then run: driftrounds check {shlex.quote(str(out))}")
