"""The operator's commands: test-alert, incidents, acknowledge and backup."""

import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from pathlib import Path

from monitor.alerts.decisions import decide
from monitor.alerts.delivery import Courier
from monitor.alerts.incidents import acknowledge
from monitor.alerts.receivers import all_destinations, destinations, send
from monitor.cli import BAD_INPUT, FAILED
from monitor.cli.terminal import print_table, say, warn
from monitor.config import Config
from monitor.config.schedule import ALERT_URLS
from monitor.core.errors import InputError, StoreError
from monitor.core.output import write_new
from monitor.core.state import CHOICES, Choice
from monitor.report.portfolio import awaits_decision
from monitor.store import Store
from monitor.store.incidents import Incident, list_incidents

_OUTCOMES = {
    "sent": "sent",
    "failed": "NOT sent; the receiver refused it or could not be reached",
    "unanswered": "NOT sent, as far as is known; the receiver did not answer in time",
}


def send_test_alert(config: Config, name: str | None) -> int:
    targets = destinations(config.model(name).schedule.alert_urls_env) if name else all_destinations(config)
    if not targets:
        raise InputError(f"No destination is set. Put Apprise URLs in {ALERT_URLS}.")
    body = "This is a test. Nothing is wrong, and nothing needs doing."
    for problem in targets.problems:
        warn(f"Error: {problem}")
    sent = {to: send(url, "driftrounds: test alert", body, config.service.link()) for to, url in targets.urls.items()}
    for to, outcome in sent.items():
        say(f"{to}: {_OUTCOMES[outcome]}")
    if targets.problems:
        return BAD_INPUT
    return 0 if set(sent.values()) == {"sent"} else FAILED


def _existing_store(config: Config) -> Store:
    """An empty store, made by a wrong URL, would say that nothing is open."""
    return Store(config.store_url, config.folder, existing=True, if_old="migrate")


def _ending(incident: Incident) -> str:
    return f"{incident.ending} {incident.resolved_at.date()}" if incident.resolved_at else ""


def show_incidents(config: Config, *, resolved_too: bool) -> None:
    listed = list_incidents(_existing_store(config), open_only=not resolved_too)
    print_table(
        ["Number", "Model", "Level", "Opened", "Ended", "Acknowledged by"],
        ([i.id, i.model, i.level, i.opened_at.date(), _ending(i), i.acknowledged_by or ""] for i in listed),
    )


def run_acknowledge(config: Config, number: int, user: str, note: str, *, take: bool) -> None:
    if not acknowledge(_existing_store(config), number, user, note, datetime.now(UTC), take=take):
        raise InputError(f"There is no incident {number}.")
    say(f"Incident {number} is acknowledged." if take else f"The note is on incident {number}.")


def run_decide(config: Config, name: str, choice: Choice, user: str, note: str, until: date | None) -> None:
    store = _existing_store(config)
    decision, state = decide(store, config.model(name).name, choice, user, note, datetime.now(UTC), until)
    Courier(config, store).finish()
    say(f"{decision.summary}\n{CHOICES[choice][1]}")
    if awaits_decision(state):
        say(f"\nThis still awaits a decision. {state.verdict}", "bold")


def run_backup(config: Config, out: Path) -> None:
    """Copying the file by hand would miss what is still in its write-ahead log."""
    store = Store(config.store_url, config.folder, existing=True, if_old="keep")
    if not store.is_sqlite:
        raise InputError("This store is in PostgreSQL. Back it up with pg_dump.")
    write_new(out, b"", private=True)
    try:
        with closing(sqlite3.connect(str(store.engine.url.database))) as live, closing(sqlite3.connect(out)) as copy:
            live.backup(copy)
    except sqlite3.Error as error:
        out.unlink()
        raise StoreError(f"The backup failed: {error}.") from None
    say(f"Wrote {out}.")
