"""Write the references of the commands and of the Python API from the code: `python docs/generate.py`."""

import inspect
import textwrap
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import typer

import detectors
import monitor
from monitor.cli import ALERTED, BAD_INPUT, FAILED
from monitor.cli.commands import app
from monitor.jobs.notebook import FrameAudit

WIDTH = 110
NOTICE = "<!-- Written by docs/generate.py. Edit the code's help texts and docstrings, then run it. -->"


def _commands(group: Any, prefix: str) -> Iterator[str]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{prefix}{name} ")
        else:
            context = typer.Context(command, info_name=f"driftrounds {prefix}{name}", terminal_width=WIDTH)
            yield f"## {prefix}{name}"
            yield f"```text\n{command.get_help(context)}\n```"


def commands() -> Iterator[str]:
    yield "# Commands"
    yield NOTICE
    yield "This is each command's `--help`. `driftrounds --version` gives the version. A `DATE` looks like 2026-01-31."
    yield (
        f"The exit status is 0 on success, {BAD_INPUT} for bad input or configuration, {ALERTED} when `--fail-on` "
        f"matched, and otherwise {FAILED}."
    )
    yield from _commands(typer.main.get_command(app), "")


def _call(name: str, function: Callable[..., Any]) -> str:
    """A signature without its annotations, which for arrays run to several lines."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def _members(owner: type) -> Iterator[str]:
    for name, member in inspect.getmembers(owner):
        is_property = isinstance(member, property | cached_property)
        if not name.startswith("_") and (is_property or inspect.isroutine(member)):
            summary = " ".join((inspect.getdoc(member) or "").partition("\n\n")[0].split())
            yield f"- `{name if is_property else _call(name, member)}`{summary and ': '}{summary}"


def _entry(export: Any) -> Iterator[str]:
    yield f"### {export.__name__}"
    call = textwrap.fill(_call(export.__name__, export), WIDTH, subsequent_indent="    ")
    yield f"```text\n{call}\n```"
    yield inspect.cleandoc(export.__doc__)
    if inspect.isclass(export) and (members := "\n".join(_members(export))):
        yield members


def python() -> Iterator[str]:
    yield "# Python API"
    yield NOTICE
    yield (
        "The distribution `driftrounds` installs two packages, `monitor` and `detectors`. Both carry type annotations."
        "\nThe guide has [examples](../guides/auditing.md#in-a-notebook)."
    )
    yield "## monitor"
    yield "`from monitor import audit_frame`. It returns a `FrameAudit`. `monitor.__version__` is the version."
    yield from _entry(monitor.audit_frame)
    yield from _entry(FrameAudit)
    yield "## detectors"
    yield inspect.cleandoc(detectors.__doc__ or "")
    for name in detectors.__all__:
        yield from _entry(getattr(detectors, name))


def pages() -> dict[Path, str]:
    """The text of each generated page, by its path."""
    folder = Path(__file__).parent / "reference"
    return {folder / f"{page.__name__}.md": "\n\n".join(page()) + "\n" for page in (commands, python)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
