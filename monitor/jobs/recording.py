"""Audit one model and commit its audits, state, incidents and messages in one transaction."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from monitor.alerts.failures import report_failure
from monitor.alerts.incidents import ModelIncidents
from monitor.audit.history import Run
from monitor.audit.ledger import Ledger
from monitor.audit.run import Progress, Result, audit_model, quiet
from monitor.config import Config, Model
from monitor.core.errors import StoreError, describe
from monitor.store import Store, writing
from monitor.store.ledger import StoredLedger


def dry_run(config: Config, model: Model) -> Run:
    """A run whose ledger is never committed. It starts from the stored record, if there is one at hand."""
    try:
        ledger: Ledger = StoredLedger(Store(config.store_url, config.folder, existing=True), model.name)
    except StoreError:
        ledger = Ledger()
    return Run(model.name, ledger, model.schedule.local(datetime.now(UTC)))


def run_and_store(
    store: Store,
    model: Model,
    progress: Progress = quiet,
    *,
    restate: bool = False,
    still_due: Callable[[], bool] | None = None,
    clock: Callable[[], datetime] = lambda: datetime.now(UTC),
) -> Result | None:
    """Audit a model and commit the result. With `still_due`, gives way to a process that has it, or has just had it."""
    with store.lock(f"model/{model.name}", wait=still_due is None) as connection:
        if still_due and not still_due():
            return None
        started = clock()
        try:
            ledger = StoredLedger(store, model.name)
            result = audit_model(model, started, ledger, progress, restate=restate)
            with store.transaction(connection):
                previous = writing.lock_model(connection, model.name)
                state = ModelIncidents(connection, model.name, clock()).follow_state(
                    result.state, previous, restated=restate
                )
                writing.record_success(connection, state, model.digest, started)
                ledger.commit(connection, clock())
        except Exception as error:
            with suppress(StoreError):  # The first error says more.
                report_failure(store, model, describe(error), clock())
            raise
    return replace(result, state=state)
