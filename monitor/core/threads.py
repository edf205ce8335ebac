"""Independent jobs on a few threads, for work in which NumPy or scikit-learn frees the interpreter."""

import os
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Made = TypeVar("Made")
# Each holds its job's rows in memory.
_MOST_THREADS = 3


def side_by_side(jobs: Sequence[Callable[[], Made]]) -> list[Made]:
    """Their results, in order. Each job's own sums stay on one thread, so no result depends on the machine."""
    if len(jobs) < 2:
        return [job() for job in jobs]
    libraries = ThreadpoolController()
    # Filters of warnings belong to the process: this undoes whatever the jobs leave of theirs.
    with warnings.catch_warnings(action="ignore"), libraries.limit(limits=1):
        # OpenMP keeps its limit by thread.
        pool = ThreadPoolExecutor(
            min(os.cpu_count() or 1, _MOST_THREADS), initializer=lambda: libraries.limit(limits=1)
        )
        with pool:
            return list(pool.map(lambda job: job(), jobs))
