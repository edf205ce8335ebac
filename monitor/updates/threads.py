"""On more threads, sums come out in another order, and small fits are slower."""

from contextlib import AbstractContextManager, nullcontext

from threadpoolctl import threadpool_limits

from monitor.core.parallel import single_threaded


def one_thread() -> AbstractContextManager[object]:
    limits: AbstractContextManager[object] = nullcontext() if single_threaded() else threadpool_limits(1)
    return limits
