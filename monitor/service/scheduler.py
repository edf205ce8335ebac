"""Run audits, interim checks and retries on APScheduler, at the times that the store gives.

Each model has one job, for its next due time. APScheduler fires it, and its thread pool runs it. A loop on monotonic
time keeps the jobs equal to the store, so a replica's audit, a request or a jump of the clock takes effect within a
tick. That loop is no interval job: one would sleep through a jump back, and list every second of a jump forward.
"""

import logging
import multiprocessing
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC
from multiprocessing.process import BaseProcess

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.date import DateTrigger

from monitor.alerts.delivery import Courier, in_background
from monitor.alerts.incidents import CUT_SHORT, report_failure, timed_out
from monitor.core.errors import StoreError, describe
from monitor.core.logs import log
from monitor.service import worker
from monitor.service.overview import ModelStatus, Overview
from monitor.store import writing

_TICK_SECONDS = 1
_POLL_SECONDS = 0.1
# An audit that runs this long gives up its slot, so that hung ones cannot block the rest.
_SLOW_SECONDS = 120
# Memory still bounds how many may run at once.
_MAX_OVERRUN = 4
_STALLED_SECONDS = 300
# How long a stop waits for each thing that may be hanging on a store or a receiver.
_STOP_SECONDS = 5


class Scheduler:
    """The service's background work: scheduled runs, and the delivery of alerts.

    Jobs never touch the store. Python waits for a pool's threads at exit, so a frozen store would prevent a stop.
    """

    def __init__(self, overview: Overview) -> None:
        self.overview, self.config, self.store = overview, overview.config, overview.store
        workers = self.config.service.workers
        self._apscheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(_MAX_OVERRUN * workers), "heartbeat": ThreadPoolExecutor(1)},
            job_defaults={"coalesce": True, "misfire_grace_time": None, "max_instances": 1},
        )
        self._slots = threading.Semaphore(workers)
        # Audits that died together are retried apart, so that the one at fault does not take the others again.
        self._suspect_slot = threading.Lock()
        # Starting a process reaps every ended one, and meanwhile another thread could miss its exit status.
        self._reaping = threading.Lock()
        self._statuses: dict[str, ModelStatus] = {}
        self._running: set[str] = set()
        self._not_before: dict[str, float] = {}
        self._unrecorded: deque[tuple[str, str]] = deque()
        self._stopped_attempts: list[str] = []
        self._errors: dict[str, str] = {}
        self._last_beat = time.monotonic()
        self._stopping = threading.Event()
        self._courier = Courier(self.config, self.store, self._stopping.is_set, overview.clock)
        tasks: dict[str, Callable[[], object]] = {"scheduling": self._tick, "delivery": self._courier.dispatch}
        self._threads = [threading.Thread(target=self._repeat, args=task, daemon=True) for task in tasks.items()]

    @property
    def alive(self) -> bool:
        """Whether the loop still adds jobs, and APScheduler still fires them."""
        return time.monotonic() - self._last_beat < _STALLED_SECONDS

    def start(self) -> None:
        # A model that waits for a slot is still due, and APScheduler would warn on each tick that it skips the copy.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._apscheduler.start()
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """An audit is one transaction, so one that is cut short leaves nothing behind and is still due."""
        self._stopping.set()
        for thread in self._threads:
            thread.join(_STOP_SECONDS)
        self._apscheduler.shutdown()
        if self._stopped_attempts:
            withdrawing = in_background(self._withdraw)
            self._guarded("stopping", lambda: withdrawing.result(_STOP_SECONDS))
        self._courier.wait(_STOP_SECONDS)

    def _withdraw(self) -> None:
        with self.store.transaction() as connection:
            writing.withdraw_attempts(connection, self._stopped_attempts)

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

    def _beat(self) -> None:
        self._last_beat = time.monotonic()

    def _tick(self) -> None:
        """Make each idle model's job agree with the store."""
        self._apscheduler.add_job(self._beat, id="heartbeat", executor="heartbeat", replace_existing=True)
        running = self._running.copy()  # Taken first, so that what is read next includes every run that has ended.
        self._record_failures()
        self._statuses = {status.name: status for status in self.overview.live()}
        times = {name: status.next_run for name, status in self._statuses.items() if status.next_run}
        for name in sorted(times, key=times.__getitem__):
            if name in running or time.monotonic() < self._not_before.get(name, 0):
                continue
            job = self._apscheduler.get_job(job_id := f"model/{name}")
            if job is None or job.next_run_time != times[name]:
                self._apscheduler.add_job(
                    self._run, DateTrigger(times[name], UTC), [name], id=job_id, replace_existing=True
                )
        self._apscheduler.wakeup()  # Its sleep was worked out before any jump of the clock.

    def _record_failures(self) -> None:
        while self._unrecorded:
            name, error = self._unrecorded.popleft()
            try:
                report_failure(self.store, self.config.models[name], error, self.overview.clock())
            except StoreError as second:
                log("failure not recorded", logging.ERROR, model=name, error=str(second))

    def _run(self, name: str) -> None:
        """The job: wait for a slot, and run the model's audit or interim check if it is still due."""
        with ExitStack() as slots:
            if self._statuses[name].runs.last_error == CUT_SHORT:
                slots.enter_context(self._suspect_slot)
            slots.enter_context(self._slots)
            if self._stopping.is_set() or not self._statuses[name].due(self.overview.clock()):
                return
            self._running.add(name)
            status = None
            try:
                status = self._supervise(name, slots.close)
            finally:
                if status not in (worker.DONE, worker.FAILED):
                    # The store may hold no trace of this attempt, and so no back-off.
                    self._not_before[name] = time.monotonic() + self.config.service.retry_after.total_seconds()
                self._running.remove(name)

    def _supervise(self, name: str, give_up_slots: Callable[[], None]) -> int | None:
        """Run a worker process, and return its exit status. None if it had to be killed."""
        attempt, limit, started = uuid.uuid4().hex, self.config.service.audit_timeout, time.monotonic()
        process = multiprocessing.get_context("spawn").Process(target=worker.work, args=(self.config, name, attempt))
        with self._reaping:
            process.start()
        log("audit started", model=name)
        while (status := self._exit_status(process)) is None and not self._stopping.wait(_POLL_SECONDS):
            if (seconds := time.monotonic() - started) >= limit.total_seconds():
                break
            if seconds >= _SLOW_SECONDS:
                give_up_slots()
        with self._reaping:
            process.kill()
            process.join()
            process.close()
        if status is None and self._stopping.is_set():
            self._stopped_attempts.append(attempt)
        elif status not in (worker.DONE, worker.FAILED, worker.GAVE_WAY, worker.STORE_DOWN):
            crashed = f"The audit's process ended with status {status}. It may have run out of memory."
            error = timed_out(limit) if status is None else crashed
            log("audit failed", logging.ERROR, model=name, error=error)
            self._unrecorded.append((name, error))
        return status

    def _exit_status(self, process: BaseProcess) -> int | None:
        with self._reaping:
            return process.exitcode
