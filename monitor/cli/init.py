"""driftrounds init."""

import os
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from monitor.cli.terminal import warn
from monitor.core.errors import InputError, utf8_path
from monitor.core.output import write_result
from monitor.jobs.starter.drafting import draft
from monitor.sources.times import AmbiguousDates


def run_init(files: Sequence[Path], out: Path, given: Mapping[str, str]) -> None:
    def source_of(file: Path) -> str:
        source = Path(os.path.relpath(file, out.parent))
        return utf8_path((file.absolute() if source.parts[:2] == ("..", "..") else source).as_posix())

    try:
        text = draft(files, source_of, given)
    except AmbiguousDates as doubt:
        raise InputError(f"{doubt} To init, pass it as --time-format.") from None
    write_result(out, text.encode())
    print(text, end="")
    ((name, keys),) = tomllib.loads(text)["models"].items()
    step = ["check", str(out)]
    if "reviews" in keys:
        step = ["review", "plan", str(out), "--model", name]
        warn("\nNo outcome was found. An audit needs some for the reference, so begin with a review of its charts.")
    else:
        warn(
            f"\nThe reference is the first rows, to {keys['reference']['end']}. If the model was fitted on any of "
            "them, it will seem to degrade afterwards: set `training` to the period that it was fitted on, and move "
            "`reference` after that."
        )
    warn(f"\nWrote {out}. Check the guesses, then run: driftrounds {shlex.join(step)}")
