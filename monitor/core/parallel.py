"""Work shared with forked helpers. Threads gain little, since NumPy's calls on a window are too short."""

import gc
import mmap
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa

from monitor.core.errors import InputError

Item = TypeVar("Item")
Made = TypeVar("Made")
PROCESSES = "DRIFTROUNDS_PROCESSES"
# Less work than this does not repay the pages that a fork has to copy.
_WORTH_SECONDS = 0.4
# Results wait in memory for their turn, so no more items than this are begun ahead of it.
_AHEAD = 8
_inherited: Callable[[int], Any] | None = None


def single_threaded() -> bool:
    """Whether the numerical libraries were told to start no threads, as the command tells them."""
    return all(os.environ.get(name) == "1" for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"))


def _helpers() -> int:
    """Forking is unsafe on macOS, and a library that had started threads would wait for them in vain."""
    if not (count := os.environ.get(PROCESSES, "1").strip() or "1").isdecimal():
        raise InputError(f"{PROCESSES} must be a whole number, such as 1.")
    return max(int(count) - 1, 0) if sys.platform == "linux" and single_threaded() and not _inherited else 0


def end_with_parent(status: int) -> None:
    """End this process when the one that started it does, even if that is killed."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(status)

    threading.Thread(target=wait, daemon=True).start()


def end_helpers(but: Collection[object] = ()) -> None:
    """At exit Python would wait for them."""
    for helper in set(multiprocessing.active_children()).difference(but):
        helper.kill()


def _begin_helping(work: Callable[[int], Any]) -> None:
    global _inherited
    _inherited = work
    gc.freeze()  # The parent's garbage, such as a connection, is not ours to close.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    end_with_parent(1)


def _help(index: int) -> Any:
    assert _inherited
    return _inherited(index)


def _attempt(work: Callable[[int], Made], index: int) -> Future[Made]:
    future = Future[Made]()
    try:
        future.set_result(work(index))
    except Exception as error:
        future.set_exception(error)
    return future


def _shared(work: Callable[[int], Made], left: deque[int], helpers: int) -> Iterator[Made]:
    """Each result in order, until something fails. The indices of those that are not given remain in `left`."""
    # Whoever is free takes the next item. There is no lock to be left held: an item taken twice is only done twice.
    taken = mmap.mmap(-1, left[-1] + 1)

    def unless_taken(index: int) -> Made | None:
        was_taken, taken[index] = taken[index], True
        return None if was_taken else work(index)

    pa.default_memory_pool().release_unused()  # A helper would keep its own copy of what has been freed.
    others = multiprocessing.active_children()
    pool = ProcessPoolExecutor(helpers, multiprocessing.get_context("fork"), _begin_helping, (unless_taken,))
    futures: dict[int, Future[Made]] = {}
    try:
        while ahead := list(islice(left, _AHEAD)):
            futures |= {index: pool.submit(_help, index) for index in ahead if index not in futures}
            if not futures[left[0]].done() and (free := [index for index in ahead if not taken[index]]):
                taken[free[0]] = True
                futures[free[0]] = _attempt(work, free[0])
            elif futures[left[0]].exception():
                return
            else:
                yield futures.pop(left.popleft()).result()
    finally:
        pool.shutdown(cancel_futures=True)
        end_helpers(but=others)  # If one could not be forked, the pool forgets the rest.


def in_parallel(work: Callable[[Item], Made], items: Sequence[Item], *, fork: bool = True) -> Iterator[Made]:
    """As `map`. Once the work proves long, helpers share it, so `work` must return all that it has to show.

    What fails in a helper is done again here. So an error is raised where it arises, and a lost helper loses nothing.
    """
    left, helpers, seconds = deque(range(len(items))), _helpers() if fork else 0, 0.0
    while left:
        if helpers and len(left) > 1 and seconds * len(left) >= _WORTH_SECONDS * max(len(items) - len(left), 1):
            with suppress(BrokenExecutor, OSError):
                yield from _shared(lambda index: work(items[index]), left, helpers)
            helpers = 0
        else:
            started = time.perf_counter()
            made = work(items[left.popleft()])
            seconds += time.perf_counter() - started
            yield made
