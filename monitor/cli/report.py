"""driftrounds report."""

from datetime import UTC, datetime
from pathlib import Path

from monitor.cli import exit_status
from monitor.cli.audit import audit_all
from monitor.cli.terminal import say
from monitor.config import Config
from monitor.core.errors import InputError, describe
from monitor.core.output import as_csv, write_result
from monitor.core.state import Decision
from monitor.report.pages import HTML_START, committee_report, portfolio_report
from monitor.report.portfolio import Holding
from monitor.report.tables import KEYS, table_csv, table_rows
from monitor.store import Store, reading
from monitor.store.decisions import list_decisions

# How our own files begin.
_MARKS = {".html": HTML_START.encode(), ".csv": as_csv(KEYS, []).strip()}


def run_report(config: Config, name: str | None, out: Path, as_of: datetime | None, table: str) -> int:
    if (kind := out.suffix.lower()) not in _MARKS:
        raise InputError("--out must end in .html or .csv. For a PDF, print the HTML file from a browser.")
    models = [config.model(name)] if name else list(config.models.values())
    results, failures = audit_all(config, models, as_of)
    if name and failures:
        return exit_status(failures[name])
    store, written = None if as_of else Store(config.store_url, config.folder), (as_of or datetime.now(UTC)).date()

    def decisions(model: str) -> list[Decision]:
        return list_decisions(store, model) if store else []

    if kind == ".csv":
        content = table_csv([row for result in results for row in table_rows(result.state, result.audits, table)])
    elif name:
        (result,), changes = results, reading.changes_of_advice(store, name) if store else {}
        page = committee_report(result.state, result.audits, written, decisions=decisions(name), changes=changes)
        content = page.encode()
    else:
        holdings = [
            Holding(config.model(result.state.model), result.state, result.audits, decisions(result.state.model))
            for result in results
        ]
        for model, error in failures.items():  # What stood against it is not lost from view.
            state = reading.state(store, model) if store else None
            holdings.append(Holding(config.model(model), state, (), decisions(model), describe(error)))
        content = portfolio_report(holdings, written).encode()
    write_result(out, content, _MARKS[kind])
    say(f"Wrote {out}.")
    return max(map(exit_status, failures.values()), default=0)
