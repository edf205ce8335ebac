"""Work on large arrays, side by side."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Made = TypeVar("Made")
# NumPy frees the interpreter only in work on large arrays, and beyond a few threads the reading cannot keep up.
ROWS_FOR_A_THREAD = 10_000
THREADS = min(os.cpu_count() or 1, 3)


def side_by_side(work: Callable[[Item], Made], items: Iterable[Item], rows: int) -> list[Made]:
    """What `work` makes of each item, in order. It uses threads if each has enough `rows` to gain by it."""
    if rows < ROWS_FOR_A_THREAD:
        return list(map(work, items))
    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(work, items))
