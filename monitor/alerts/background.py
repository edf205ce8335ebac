"""Work that its caller may stop waiting for."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Value = TypeVar("Value")


def in_background(task: Callable[[], Value]) -> Future[Value]:
    """Run a task in a thread that, unlike an executor's, does not keep the process from ending."""
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
