"""Queries for the API, the gauges and the pages."""

import json
from collections.abc import Sequence
from datetime import date, datetime
from itertools import groupby

import sqlalchemy as sa
from pydantic import Field

from monitor.core.record import Action, Audit, Record, Revision
from monitor.core.state import ModelState
from monitor.store.legacy import parsed
from monitor.store.store import Store
from monitor.store.tables import audits, models, windows
from monitor.store.tables import listings as listings_table


class Runs(Record):
    """How a model's audits have been going."""

    settings: str | None = None
    last_success: datetime | None = None
    last_look: datetime | None = None
    """The last run that succeeded, be it an audit or an interim check."""
    last_failure: datetime | None = None
    last_error: str | None = None
    failures_in_a_row: int = 0
    failures: int = 0
    requested_at: datetime | None = None
    decided_at: datetime | None = None
    retired_at: datetime | None = None
    attempt: str | None = Field(None, exclude=True)
    """Set while the service runs an audit or an interim check."""


def runs(store: Store) -> dict[str, Runs]:
    with store.connect() as connection:
        rows = connection.execute(sa.select(models.c.name, *(models.c[name] for name in Runs.model_fields)))
        return {row.name: Runs(**row._asdict()) for row in rows}


def has_open_attempt(store: Store, model: str) -> bool:
    with store.connect() as connection:
        return connection.scalar(sa.select(models.c.attempt).where(models.c.name == model)) is not None


def listings(store: Store) -> dict[str, dict[str, bool]]:
    """By model, the configuration files that have listed it, and whether each still does."""
    found: dict[str, dict[str, bool]] = {}
    with store.connect() as connection:
        for row in connection.execute(sa.select(listings_table)):
            found.setdefault(row.model, {})[row.file] = row.listed
    return found


def state(store: Store, model: str) -> ModelState | None:
    with store.connect() as connection:
        stored = connection.scalar(sa.select(models.c.state).where(models.c.name == model))
    return parsed(ModelState, stored) if stored else None


def current_audits(store: Store, model: str, latest: int | None = None) -> list[Audit]:
    """In order of time."""
    current = sa.and_(*(audits.c[key] == windows.c[key] for key in ("model", "start", "revision")))
    query = sa.select(audits.c.record).join(windows, current).where(audits.c.model == model)
    with store.connect() as connection:
        records = connection.scalars(query.order_by(audits.c.start.desc()).limit(latest)).all()
    return [parsed(Audit, record) for record in reversed(records)]


def audit(store: Store, model: str, start: date, revision: int | None = None) -> Audit | None:
    """By default, the newest revision."""
    query = sa.select(audits.c.record).where(audits.c.model == model, audits.c.start == start)
    if revision is not None:
        query = query.where(audits.c.revision == revision)
    with store.connect() as connection:
        record = connection.scalar(query.order_by(audits.c.revision.desc()).limit(1))
    return parsed(Audit, record) if record else None


def _revisions(store: Store, model: str, starts: Sequence[date] | sa.Select[date]) -> dict[date, list[Revision]]:
    query = sa.select(audits).where(audits.c.model == model, audits.c.start.in_(starts))
    found: dict[date, list[Revision]] = {}
    with store.connect() as connection:
        rows = connection.execute(query.order_by(audits.c.start, audits.c.revision))
        for start, of_window in groupby(rows, lambda row: row.start):
            before: Action | None = None
            found[start] = []
            for row in of_window:
                action = json.loads(row.record)["recommendation"]["action"]
                was, before = before if before != action else None, action
                found[start].append(Revision(revision=row.revision, created_at=row.created_at, action=action, was=was))
    return found


def revisions(store: Store, model: str, start: date) -> list[Revision]:
    return _revisions(store, model, [start]).get(start, [])


def changes_of_advice(store: Store, model: str) -> dict[date, list[Revision]]:
    """By the first day of a current window, the revisions that changed its advice, oldest first."""
    revised = _revisions(
        store, model, sa.select(windows.c.start).where(windows.c.model == model, windows.c.revision > 1)
    )
    return {start: changes for start, made in revised.items() if (changes := [one for one in made if one.was])}
