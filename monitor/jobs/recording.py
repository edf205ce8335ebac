"""Audit one model and commit its audits, state, incidents and messages in one transaction."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from monitor.alerts.failures import report_failure
from monitor.alerts.incidents import ModelIncidents
from monitor.audit.run import Progress, Result, audit_model, quiet
from monitor.config import Model
from monitor.core.errors import StoreError, describe
from monitor.store import Store, writing
from monitor.store.ledger import StoredLedger


def run_and_store(
    store: Store,
    model: Model,
    progress: Progress = quiet,
    *,
    still_due: Callable[[], bool] | None = None,
    clock: Callable[[], datetime] = lambda: datetime.now(UTC),
) -> Result | None:
    """With `still_due`, gives way to another process that has the model, or has just audited it."""
    with store.lock(f"model/{model.name}", wait=still_due is None) as connection:
        if still_due and not still_due():
            return None
        started = clock()
        try:
            ledger = StoredLedger(store, model.name)
            result = audit_model(model, started, ledger, progress)
            with store.transaction(connection):
                previous = writing.lock_model(connection, model.name)
                state = ModelIncidents(connection, model.name, clock()).follow_state(result.state, previous)
                writing.record_success(connection, state, model.digest, started)
                ledger.commit(connection, [audit.window.start for audit in result.audits], clock())
        except Exception as error:
            with suppress(StoreError):  # The first error says more.
                report_failure(store, model, describe(error), clock())
            raise
    return replace(result, state=state)
