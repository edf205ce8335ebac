"""Progress on standard error, and tables on standard output. Users' text is never taken for markup."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from monitor.cli.streams import unescaped
from monitor.core.printable import printable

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


@contextmanager
def progress(name: str) -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda step: warn(f"{name}: {step}")
        return
    with console(stderr=True).status(plain(name)) as status:
        yield lambda step: status.update(plain(f"{name}: {step}"))
