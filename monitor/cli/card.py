"""driftrounds card."""

from datetime import UTC, datetime
from pathlib import Path

from monitor.cli import exit_status
from monitor.cli.audit import audit_all
from monitor.cli.terminal import say
from monitor.config import Config
from monitor.core.errors import InputError
from monitor.core.output import write_result
from monitor.report.card import model_card
from monitor.report.card_xml import XML_START, card_xml
from monitor.report.pages import HTML_START, card_page

# How our own files begin.
_MARKS = {".html": HTML_START, ".xml": XML_START}


def run_card(config: Config, name: str, out: Path, as_of: datetime | None) -> int:
    if (kind := out.suffix.lower()) not in _MARKS:
        raise InputError("--out must end in .html or .xml. For a PDF, print the HTML file from a browser.")
    model = config.model(name)
    results, failures = audit_all(config, [model], as_of)
    if failures:
        return exit_status(failures[name])
    written = (as_of or model.schedule.local(datetime.now(UTC))).date()
    card = model_card(model, results[0].state, results[0].audits, written)
    write_result(out, (card_xml(card) if kind == ".xml" else card_page(card)).encode(), _MARKS[kind].encode())
    say(f"Wrote {out}.")
    return 0
