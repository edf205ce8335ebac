"""One audit in a process of its own, which can be killed if it hangs and gives its memory back when it ends."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import warnings

from monitor.config import Config
from monitor.core.errors import StoreError, describe
from monitor.core.logs import log, log_as_json
from monitor.service.overview import Due, Overview
from monitor.store import Store
from monitor.store.store import Busy

DONE, FAILED, GAVE_WAY, STORE_DOWN = 0, 10, 11, 12


def _due(overview: Overview, name: str) -> Due | None:
    status = overview.one(name)
    return status.due(overview.clock()) if status else None


def _end_with_service() -> None:
    """End this process when the service does, even if that is killed."""
    service = multiprocessing.parent_process()
    assert service
    service.join()
    os._exit(GAVE_WAY)


def work(config: Config, name: str, attempt: str) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # The service decides when its workers stop.
        signal.signal(stop, lambda *_: None)
    threading.Thread(target=_end_with_service, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(10)  # Scrapes and pages come first.
    warnings.simplefilter("ignore")  # A library's warning may quote data.
    log_as_json()
    from monitor.jobs.recording import Scheduled, run_and_store

    try:
        store = Store(config.store_url, config.folder)
        scheduled = Scheduled(attempt, lambda: _due(Overview(config, store), name))
        result = run_and_store(store, config.models[name], scheduled=scheduled)
    except Busy:
        sys.exit(GAVE_WAY)
    except Exception as error:
        log("audit failed", logging.ERROR, model=name, error=describe(error))
        sys.exit(STORE_DOWN if isinstance(error, StoreError) else FAILED)
    if result:
        log("audit finished", model=name, windows=len(result.audits), advice=result.state.action)
