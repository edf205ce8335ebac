"""Progress on standard error, and tables on standard output. Users' text is never taken for markup."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Column, Table
from rich.text import Text

from monitor.cli.streams import unescaped
from monitor.core.printable import printable

if TYPE_CHECKING:
    from monitor.audit.decide.evaluation import Progress

# Enough to tell from a log that long work goes on.
_SECONDS_BETWEEN_LINES = 60
# In a pipe or a log there is no width to ask for.
_UNATTENDED_WIDTH = 120


def plain(text: object, style: str = "") -> Text:
    """Control characters in a level's name could move the cursor or retitle the window."""
    return Text(printable(str(text)), style)


def console(*, stderr: bool = False) -> Console:
    stream = unescaped(sys.stderr if stderr else sys.stdout)
    return Console(file=stream, highlight=False, width=None if stream.isatty() else _UNATTENDED_WIDTH)


def say(text: object = "", style: str = "") -> None:
    console().print(plain(text, style))


def warn(text: object) -> None:
    console(stderr=True).print(plain(text), soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, right: Sequence[str] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        table.add_column(plain(heading), justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    console().print(table)


def _occasional_lines(name: str) -> "Progress":
    due = -math.inf

    def report(step: str, done: float | None = None) -> None:
        nonlocal due
        if monotonic() >= due:
            due = monotonic() + _SECONDS_BETWEEN_LINES
            warn(f"{name}: {step}")

    return report


@contextmanager
def progress(name: str) -> Iterator["Progress"]:
    """One bar on a terminal, which is erased at the end. Elsewhere the first step, and then a line now and then."""
    stderr = console(stderr=True)
    if not (sys.stderr.isatty() and stderr.is_interactive):
        yield _occasional_lines(name)
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.fields[step]}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
    )
    # Standard output may be a pipe, and is left alone.
    with Bar(*columns, console=stderr, transient=True, expand=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(name), total=None, step="")

        def report(step: str, done: float | None = None) -> None:
            bar.update(task, total=None if done is None else 1, completed=done, step=printable(step))

        yield report
