"""Tick often, and ask the store what is due.

Only what is due goes by the wall clock. Ticks, timeouts and liveness go by monotonic time, so that they carry on when
the clock is set. A scheduling library's interval job would sleep until the clock had caught up again.
"""

import logging
import multiprocessing
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.process import BaseProcess

from monitor.alerts.background import in_background
from monitor.alerts.delivery import Courier
from monitor.alerts.failures import CUT_SHORT, report_failure, timed_out
from monitor.core.errors import StoreError, describe
from monitor.core.logs import log
from monitor.service import worker
from monitor.service.overview import Overview
from monitor.store import writing

_TICK_SECONDS = 1
# An audit that runs this long gives up its place in the queue, so that hung ones cannot block the rest.
_SLOW_SECONDS = 120
# Memory still bounds how many may run at once.
_MAX_OVERRUN = 4
_STALLED_SECONDS = 300
# How long a stop waits for each thing that may be hanging on a store or a receiver.
_STOP_SECONDS = 5


@dataclass(frozen=True)
class _Job:
    process: BaseProcess
    started: float
    attempt: str
    suspect: bool
    """Its last audit died with the service."""


class Scheduler:
    def __init__(self, overview: Overview) -> None:
        self.overview, self.config, self.store = overview, overview.config, overview.store
        self._jobs: dict[str, _Job] = {}
        self._not_before: dict[str, float] = {}
        self._errors: dict[str, str] = {}
        self._last_tick = time.monotonic()
        self._stopping = threading.Event()
        self._courier = Courier(self.config, self.store, self._stopping.is_set, overview.clock)
        tasks: dict[str, Callable[[], object]] = {"scheduling": self._tick, "delivery": self._courier.dispatch}
        self._threads = [threading.Thread(target=self._repeat, args=task, daemon=True) for task in tasks.items()]

    @property
    def alive(self) -> bool:
        return time.monotonic() - self._last_tick < _STALLED_SECONDS

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """An audit is one transaction, so one that is cut short leaves nothing behind and is still due."""
        self._stopping.set()
        for thread in self._threads:
            thread.join(_STOP_SECONDS)
        jobs = list(self._jobs.values())
        for job in jobs:
            job.process.kill()
            job.process.join()
        if jobs:
            withdrawing = in_background(lambda: self._withdraw(jobs))
            self._guarded("stopping", lambda: withdrawing.result(_STOP_SECONDS))
        self._courier.wait(_STOP_SECONDS)

    def _withdraw(self, jobs: list[_Job]) -> None:
        with self.store.transaction() as connection:
            writing.withdraw_attempts(connection, [job.attempt for job in jobs])

    def _repeat(self, name: str, task: Callable[[], object]) -> None:
        while not self._stopping.is_set():
            self._guarded(name, task)
            self._stopping.wait(_TICK_SECONDS)

    def _guarded(self, name: str, task: Callable[[], object]) -> None:
        """A lasting fault is logged once, not on every tick."""
        try:
            task()
            if self._errors.pop(name, None):
                log(f"{name} works again")
        except Exception as error:
            if self._errors.get(name) != describe(error):
                self._errors[name] = describe(error)
                log(f"{name} failed", logging.ERROR, error=self._errors[name])

    def _tick(self) -> None:
        self._last_tick = now = time.monotonic()
        for name in list(self._jobs):
            self._collect(name, now)
        workers = self.config.service.workers
        statuses, moment = self.overview.live(), self.overview.clock()
        due = [status for status in statuses if status.due(moment)]
        for status in sorted(due, key=lambda own: min(own.next_audit or moment, own.next_look or moment)):
            busy = [job for job in self._jobs.values() if now - job.started < _SLOW_SECONDS]
            if len(busy) >= workers or len(self._jobs) >= _MAX_OVERRUN * workers or self._stopping.is_set():
                break
            # Audits that died together are retried apart, so that the one at fault does not take the others again.
            suspect = status.runs.last_error == CUT_SHORT
            if suspect and any(job.suspect for job in busy):
                continue
            if status.name not in self._jobs and self._not_before.get(status.name, now) <= now:
                attempt = uuid.uuid4().hex
                process = multiprocessing.get_context("spawn").Process(
                    target=worker.work, args=(self.config, status.name, attempt)
                )
                process.start()
                self._jobs[status.name] = _Job(process, now, attempt, suspect)
                log("audit started", model=status.name)

    def _collect(self, name: str, now: float) -> None:
        job, limit = self._jobs[name], self.config.service.audit_timeout
        status, error = job.process.exitcode, None
        if status is None:
            if now - job.started < limit.total_seconds():
                return
            job.process.kill()
            error = timed_out(limit)
        elif status not in (worker.DONE, worker.FAILED, worker.GAVE_WAY, worker.STORE_DOWN):
            error = f"The audit's process ended with status {status}. It may have run out of memory."
        job.process.join()
        job.process.close()
        del self._jobs[name]
        if status not in (worker.DONE, worker.FAILED):
            # The store may hold no trace of this attempt, and so no back-off.
            self._not_before[name] = now + self.config.service.retry_after.total_seconds()
        if error:
            log("audit failed", logging.ERROR, model=name, error=error)
            try:
                report_failure(self.store, self.config.models[name], error, self.overview.clock())
            except StoreError as second:
                log("failure not recorded", logging.ERROR, model=name, error=str(second))
