"""Work shared with forked helpers. Threads gain little, since NumPy's calls on a window are too short."""

import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice, product
from multiprocessing.connection import Connection, wait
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


def single_threaded() -> bool:
    """Whether the numerical libraries were told to start no threads, as the command tells them."""
    return all(os.environ.get(name) == "1" for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"))


def _helpers() -> int:
    """Forking is unsafe on macOS, and a library that had started threads would wait for them in vain."""
    if not (count := os.environ.get(PROCESSES, "1").strip() or "1").isdecimal():
        raise InputError(f"{PROCESSES} must be a whole number, such as 1.")
    return max(int(count) - 1, 0) if sys.platform == "linux" and single_threaded() else 0


def end_with_parent(status: int) -> None:
    """End this process when the one that started it does, even if that is killed."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(status)

    threading.Thread(target=wait, daemon=True).start()


def _take(taken: mmap.mmap, index: int) -> bool:
    """Whoever is free takes the next item. There is no lock to be left held: an item taken twice is only done twice."""
    was_free, taken[index] = not taken[index], True
    return was_free


def _help(work: Callable[[int], Any], taken: mmap.mmap, pipe: Connection) -> None:
    """Do each offered item that nobody has taken. At any error, end without a word: it may quote a patient's data."""
    try:
        os.environ[PROCESSES] = "1"
        gc.freeze()  # The parent's garbage, such as a connection, is not ours to close.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        end_with_parent(1)
        sender = ThreadPoolExecutor(1)  # The parent reads only between items of its own.
        while True:
            if _take(taken, index := pipe.recv()):
                sender.submit(pipe.send_bytes, pickle.dumps((index, work(index)), pickle.HIGHEST_PROTOCOL))
    finally:
        os._exit(1)


@contextmanager
def _helper(work: Callable[[int], Any], taken: mmap.mmap) -> Iterator[Connection]:
    """The pipe to a new helper. It has one of its own, so that its end is seen even in the middle of a result."""
    ours, theirs = multiprocessing.Pipe()
    helper = multiprocessing.get_context("fork").Process(target=_help, args=(work, taken, theirs), daemon=True)
    with ours:
        with theirs:
            helper.start()
        try:
            yield ours
        finally:
            helper.kill()
            helper.join()


def _shared(work: Callable[[int], Made], left: deque[int], helpers: int) -> Iterator[Made]:
    """Each result in order, until something fails. The indices of those that are not given remain in `left`."""
    taken, made, offered = mmap.mmap(-1, left[-1] + 1), dict[int, Made](), left[0]
    pa.default_memory_pool().release_unused()  # A helper would keep its own copy of what has been freed.
    with ExitStack() as stack:
        pipes = [stack.enter_context(_helper(work, taken)) for _ in range(helpers)]
        while ahead := list(islice(left, _AHEAD)):
            for index, pipe in product(range(offered, ahead[-1] + 1), pipes):
                pipe.send(index)
            offered = ahead[-1] + 1
            if left[0] in made:
                yield made.pop(left.popleft())
            elif ready := wait(pipes, None if all(taken[index] for index in ahead) else 0):
                made.update(pipe.recv() for pipe in pipes if pipe in ready)
            elif (own := next((index for index in ahead if _take(taken, index)), None)) is not None:
                made[own] = work(own)


def in_parallel(work: Callable[[Item], Made], items: Sequence[Item], *, fork: bool = True) -> Iterator[Made]:
    """As `map`. Once the work proves long, helpers share it, so `work` must return all that it has to show.

    What fails while it is shared is done again here. So an error comes in its turn, and a lost helper loses nothing.
    """
    left, helpers, seconds = deque(range(len(items))), _helpers() if fork else 0, 0.0
    while left:
        if helpers and len(left) > 1 and seconds * len(left) >= _WORTH_SECONDS * max(len(items) - len(left), 1):
            with suppress(Exception):
                yield from _shared(lambda index: work(items[index]), left, helpers)
            helpers = 0
        else:
            started = time.perf_counter()
            made = work(items[left.popleft()])
            seconds += time.perf_counter() - started
            yield made
