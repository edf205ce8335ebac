"""On more threads, sums come out in another order, and small fits are slower."""

import os
from contextlib import AbstractContextManager, nullcontext

from threadpoolctl import threadpool_limits


def one_thread() -> AbstractContextManager[object]:
    # The command has set this already. Asking again takes the loader's lock, which a window's thread may be after.
    if all(os.environ.get(name) == "1" for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS")):
        return nullcontext()
    limits: AbstractContextManager[object] = threadpool_limits(1)
    return limits
