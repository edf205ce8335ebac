"""`map` on a pool of threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Made = TypeVar("Made")


def in_parallel(work: Callable[[Item], Made], items: Iterable[Item], *, fork: bool | None = None) -> Iterator[Made]:
    """Each item's result, in order. An error is raised in its turn.

    `work` must be safe in threads: no user's code, database connection or `warnings.catch_warnings`. Work that was
    written for forks, and passes `fork`, is not, so it is done in turn.
    """
    if fork is not None:
        yield from map(work, items)
        return
    threads, begun = os.cpu_count() or 1, deque[Future[Made]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:  # `pool.map` would begin them all, and hold every result in memory.
            begun.append(pool.submit(work, item))
            if len(begun) > threads:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()
