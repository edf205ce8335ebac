"""driftrounds report."""

from datetime import UTC, datetime
from pathlib import Path

from monitor.cli import exit_status
from monitor.cli.audit import audit_all
from monitor.cli.terminal import say
from monitor.config import Config
from monitor.core.errors import InputError
from monitor.core.output import as_csv, write_result
from monitor.report.pages import committee_report
from monitor.report.tables import KEYS, table_csv

# How our own files begin.
_MARKS = {".html": b'<!doctype html>\n<html lang="en" data-made-by="driftrounds">', ".csv": as_csv(KEYS, []).strip()}


def run_report(config: Config, name: str, out: Path, as_of: datetime | None, table: str) -> int:
    if (kind := out.suffix.lower()) not in _MARKS:
        raise InputError("--out must end in .html or .csv. For a PDF, print the HTML file from a browser.")
    results, failures = audit_all(config, [config.model(name)], as_of)
    if failures:
        return exit_status(failures[name])
    (result,) = results
    if kind == ".csv":
        content = table_csv(result.audits, table)
    else:
        content = committee_report(result.state, result.audits, (as_of or datetime.now(UTC)).date()).encode()
    write_result(out, content, _MARKS[kind])
    say(f"Wrote {out}.")
    return 0
