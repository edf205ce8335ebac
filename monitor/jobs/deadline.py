"""A time limit on an audit within this process."""

from collections.abc import Callable
from concurrent.futures import thread, wait
from datetime import timedelta

from monitor.alerts.background import in_background
from monitor.alerts.failures import timed_out
from monitor.audit.history.run import Progress, Result
from monitor.core.errors import EngineError


class AuditTimeout(EngineError):
    """An audit ran for longer than service.audit_timeout."""


def _release_executors() -> None:
    """At exit Python waits for every executor's threads, even a hung audit's, and has no public way to excuse them."""
    for worker in [own for own in thread._threads_queues if own.daemon]:
        del thread._threads_queues[worker]  # type: ignore[attr-defined]


def within(limit: timedelta | None, audit: Callable[[Progress], Result], progress: Progress) -> Result:
    """Give up on an audit after `limit`. It writes nothing itself, and ends at its next step or with the process."""
    if limit is None:
        return audit(progress)
    abandoned = False

    def step(name: str) -> None:
        if abandoned:
            raise AuditTimeout(timed_out(limit))
        progress(name)

    running = in_background(lambda: audit(step))
    if not wait([running], limit.total_seconds()).done:
        abandoned = True
        _release_executors()
        raise AuditTimeout(timed_out(limit))
    return running.result()
