"""Audit one model and commit its audits, state, incidents and messages in one transaction."""

import logging
from collections.abc import Callable
from concurrent.futures import thread, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal

from monitor.alerts.delivery import in_background
from monitor.alerts.incidents import CUT_SHORT, ModelIncidents, report_failure, timed_out
from monitor.audit.history.ledger import Ledger
from monitor.audit.history.run import Progress, Result, audit_model, check_between_audits, quiet
from monitor.audit.history.versions import Run
from monitor.config import Config, Model
from monitor.core.errors import EngineError, StoreError, describe
from monitor.core.logs import log
from monitor.store import Store, reading, writing
from monitor.store.ledger import StoredLedger

# A time limit on an audit within this process.


class AuditTimeout(EngineError):
    """An audit ran for longer than service.audit_timeout."""


def _release_executors() -> None:
    """At exit Python waits for every executor's threads, even a hung audit's, and has no public way to excuse them."""
    for worker in [worker for worker in thread._threads_queues if worker.daemon]:
        del thread._threads_queues[worker]  # type: ignore[attr-defined]


def within(limit: timedelta | None, audit: Callable[[Progress], Result], progress: Progress) -> Result:
    """Give up on an audit after `limit`. It writes nothing itself, and ends at its next step or with the process."""
    if limit is None:
        return audit(progress)
    abandoned = False

    def step(name: str, done: float | None = None) -> None:
        if abandoned:
            raise AuditTimeout(timed_out(limit))
        progress(name, done)

    running = in_background(lambda: audit(step))
    if not wait([running], limit.total_seconds()).done:
        abandoned = True
        _release_executors()
        raise AuditTimeout(timed_out(limit))
    return running.result()


def dry_run(config: Config, model: Model) -> Run:
    """A run whose ledger is never committed. It starts from the stored record, if there is one at hand."""
    try:
        ledger: Ledger = StoredLedger(Store(config.store_url, config.folder, existing=True), model.name)
    except StoreError:
        ledger = Ledger()
    return Run(model.name, ledger, model.schedule.local(datetime.now(UTC)))


@dataclass(frozen=True)
class Scheduled:
    """An audit that the service starts. It gives way to a process that has the model, or has just had it."""

    attempt: str
    """Kept in the store while it runs, so that its death is noticed even if nothing survives to report it."""
    due: Callable[[], Literal["audit", "look"] | None]


def run_and_store(
    store: Store,
    model: Model,
    progress: Progress = quiet,
    *,
    restate: bool = False,
    scheduled: Scheduled | None = None,
    timeout: timedelta | None = None,
    clock: Callable[[], datetime] = lambda: datetime.now(UTC),
) -> Result | None:
    """Audit a model and commit the result, or record the failure. None if a scheduled audit is no longer due."""
    with store.lock(f"model/{model.name}", wait=scheduled is None) as connection:
        due: str | None = "audit"
        if scheduled:
            if reading.has_open_attempt(store, model.name):
                log("audit failed", logging.ERROR, model=model.name, error=CUT_SHORT)
                report_failure(store, model, CUT_SHORT, clock())
            if not (due := scheduled.due()):
                return None
            with store.transaction(connection):
                writing.begin_attempt(connection, model.name, scheduled.attempt)
        started = clock()
        try:
            ledger = StoredLedger(store, model.name)
            interim = check_between_audits(model, started, ledger, progress) if due == "look" else None
            result = interim or within(
                timeout, lambda step: audit_model(model, started, ledger, step, restate=restate), progress
            )
            with store.transaction(connection):
                previous = writing.lock_model(connection, model.name)
                state = ModelIncidents(connection, model.name, clock()).follow_state(
                    result.state, previous, restated=restate
                )
                writing.record_success(connection, state, model.digest, started, audited=not interim)
                ledger.commit(connection, clock())
        except Exception as error:
            with suppress(StoreError):  # The first error says more.
                report_failure(store, model, describe(error), clock())
            raise
    return replace(result, state=state)
