"""The JSON API, version 1."""

from collections.abc import Sequence
from datetime import date
from typing import Annotated, TypeVar

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from pydantic import BaseModel

from monitor.alerts.decisions import decide
from monitor.alerts.incidents import acknowledge as acknowledge_incident
from monitor.core.record import Audit, Audits, Revision
from monitor.core.state import Choice, Decision
from monitor.report.card import ModelCard, model_card
from monitor.report.card_xml import card_xml
from monitor.report.portfolio import InventoryEntry, inventory_entry
from monitor.report.tables import TABLES, Row, table_rows
from monitor.service.overview import ModelStatus, Overview
from monitor.store import incidents, reading, writing
from monitor.store.decisions import list_decisions
from monitor.store.incidents import Incident

XML = "application/xml"
Found = TypeVar("Found")
# The store's integers have 32 bits.
Number = Annotated[int, Path(ge=1, lt=2**31)]


class Models(BaseModel):
    models: list[ModelStatus]


class Inventory(BaseModel):
    models: list[InventoryEntry]


class Revisions(BaseModel):
    revisions: list[Revision]


class Rows(BaseModel):
    rows: list[Row]


class Incidents(BaseModel):
    incidents: list[Incident]


class Acknowledgement(BaseModel):
    note: str
    user: str = ""
    """Used only when the service runs without credentials."""
    seen: int | None = None
    """The escalations that were known of. It is refused if there have been more."""


class NewDecision(BaseModel):
    decision: Choice
    note: str
    by: str = ""
    """Used only when the service runs without credentials."""
    until: date | None = None
    seen: str | None = None
    """The `token` that came with the list of decisions. It is refused if there has been news since."""


class Decisions(BaseModel):
    decisions: list[Decision]
    token: str | None


def found(value: Found | None, what: str) -> Found:
    if value is None:
        raise HTTPException(404, f"There is no such {what}.")
    return value


def status_of(overview: Overview, name: str) -> ModelStatus:
    return found(overview.one(name), "model")


def known_model(overview: Overview, name: str) -> str:
    return status_of(overview, name).name


def card_of(overview: Overview, name: str) -> ModelCard:
    status = status_of(overview, name)
    if status.retired:
        raise HTTPException(404, "This model has left the configuration, and its card with it.")
    model, measured = overview.config.model(name), status.state and status.state.measured
    audit = reading.audit(overview.store, name, measured.start) if measured else None
    today = model.schedule.local(overview.clock()).date()
    return model_card(model, status.state, [audit] if audit else [], today, failing=bool(status.error))


def inventory_of(overview: Overview, statuses: Sequence[ModelStatus]) -> list[InventoryEntry]:
    today = overview.clock().date()
    return [inventory_entry(overview.config.model(status.name), status.state, today) for status in statuses]


def acknowledge_as(
    request: Request, overview: Overview, number: int, body: Acknowledgement, *, take: bool = True
) -> Incident:
    user = request.state.user.name or body.user
    incident = acknowledge_incident(overview.store, number, user, body.note, overview.clock(), body.seen, take=take)
    return found(incident, "incident")


def decide_as(request: Request, overview: Overview, name: str, body: NewDecision) -> Decision:
    if status_of(overview, name).retired:
        raise HTTPException(409, "This model has left the configuration, so there is nothing to decide on.")
    user = request.state.user.name or body.by
    return decide(overview.store, name, body.decision, user, body.note, overview.clock(), body.until, body.seen)[0]


def request_audit(overview: Overview, name: str) -> None:
    if status_of(overview, name).retired:
        raise HTTPException(409, "This model is retired. To audit it, put it back in the configuration.")
    with overview.store.transaction() as connection:
        writing.request_audit(connection, name, overview.clock())


def api_router(overview: Overview) -> APIRouter:
    router, store = APIRouter(prefix="/api/v1"), overview.store

    @router.get("/models")
    def list_models() -> Models:
        """Each model's current state and schedule, the open window as `state.interim`. Retired models come last."""
        return Models(models=overview.all())

    @router.get("/models/{model}")
    def get_model(model: str) -> ModelStatus:
        return status_of(overview, model)

    @router.get("/inventory")
    def get_inventory() -> Inventory:
        """Each configured model's use, risk level, owner, last validation and next review."""
        return Inventory(models=inventory_of(overview, overview.live()))

    @router.get("/models/{model}/card")
    def get_card(model: str) -> ModelCard:
        return card_of(overview, model)

    @router.get("/models/{model}/card.xml", response_class=Response, responses={200: {"content": {XML: {}}}})
    def get_card_xml(model: str) -> Response:
        """In the format of the CHAI Applied Model Card."""
        return Response(card_xml(card_of(overview, model)), media_type=XML)

    @router.get("/audits")
    def list_audits(model: str | None = None, latest: Annotated[int | None, Query(ge=1, lt=2**31)] = None) -> Audits:
        """The current audit of every window, by model and then by time; or only each model's `latest` few."""
        names = [status.name for status in overview.all()] if model is None else [known_model(overview, model)]
        return Audits(audits=[audit for name in names for audit in reading.current_audits(store, name, latest)])

    @router.get("/models/{model}/audits")
    def list_model_audits(model: str) -> Audits:
        return list_audits(model)

    @router.post("/models/{model}/audits", status_code=202)
    def audit_now(model: str) -> ModelStatus:
        """Make an audit due now. It has run once `runs.last_success` is later than `runs.requested_at`."""
        request_audit(overview, model)
        return status_of(overview, model)

    @router.get("/models/{model}/audits/{start}")
    def get_audit(model: str, start: date) -> Audit:
        """The newest revision of the window that starts on this day."""
        return found(reading.audit(store, known_model(overview, model), start), "audit")

    @router.get("/models/{model}/audits/{start}/revisions")
    def list_revisions(model: str, start: date) -> Revisions:
        return Revisions(
            revisions=found(reading.revisions(store, known_model(overview, model), start) or None, "audit")
        )

    @router.get("/models/{model}/audits/{start}/revisions/{revision}")
    def get_revision(model: str, start: date, revision: Number) -> Audit:
        return found(reading.audit(store, known_model(overview, model), start, revision), "revision")

    @router.get("/models/{model}/tables/{table}")
    def get_table(model: str, table: str) -> Rows:
        """The rows of a CSV table, such as `thresholds`, `fairness` or `validation`."""
        found(table in TABLES or None, "table")
        return Rows(rows=table_rows(status_of(overview, model).state, reading.current_audits(store, model), table))

    @router.get("/models/{model}/decisions")
    def get_decisions(model: str) -> Decisions:
        """Newest first. One in force has a `standing`, and one that has ended an `ending`."""
        state = status_of(overview, model).state
        return Decisions(decisions=list_decisions(store, model), token=state.token if state else None)

    @router.post("/models/{model}/decisions", status_code=201)
    def add_decision(model: str, body: NewDecision, request: Request) -> Decision:
        return decide_as(request, overview, model, body)

    @router.get("/incidents")
    def list_incidents(model: str | None = None, open: bool = False) -> Incidents:
        """Newest first."""
        name = None if model is None else known_model(overview, model)
        return Incidents(incidents=incidents.list_incidents(store, model=name, open_only=open))

    @router.get("/incidents/{number}")
    def get_incident(number: Number) -> Incident:
        return found(next(iter(incidents.list_incidents(store, number=number)), None), "incident")

    @router.post("/incidents/{number}/acknowledge")
    def acknowledge(number: Number, body: Acknowledgement, request: Request) -> Incident:
        return acknowledge_as(request, overview, number, body)

    @router.post("/incidents/{number}/notes")
    def add_note(number: Number, body: Acknowledgement, request: Request) -> Incident:
        """A further note, which leaves the incident with whoever has it."""
        return acknowledge_as(request, overview, number, body, take=False)

    return router
