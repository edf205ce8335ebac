"""The dashboard's pages and forms."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal, TypeVar
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel, ValidationError

from monitor.alerts.incidents import MAX_NAME, MAX_NOTE
from monitor.core.errors import InputError, Outdated
from monitor.report.card_xml import card_xml
from monitor.report.pages import card_page, committee_report, portfolio_report, render
from monitor.report.portfolio import Holding, headline
from monitor.report.ranking import MAX_WINDOWS, concern
from monitor.report.tables import TABLES, table_csv, table_rows
from monitor.service.api import (
    XML,
    Acknowledgement,
    NewDecision,
    Number,
    acknowledge_as,
    card_of,
    decide_as,
    found,
    inventory_of,
    request_audit,
    status_of,
)
from monitor.service.overview import Overview
from monitor.store import incidents, reading
from monitor.store.decisions import list_decisions

Form = TypeVar("Form", bound=BaseModel)


@dataclass(frozen=True)
class _Refused:
    form: str
    typed: dict[str, str]
    reason: str
    status: int


async def _fields(request: Request) -> dict[str, str]:
    """A form's fields, less the empty ones."""
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


def _filled_in(kind: type[Form], fields: dict[str, str]) -> Form:
    try:
        return kind.model_validate({"note": ""} | fields)
    except ValidationError as error:
        raise InputError(f"The form's {error.errors()[0]['loc'][0]} is missing or cannot be read.") from None


def _download(content: bytes | str, name: str, kind: str) -> Response:
    return Response(content, 200, {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}, kind)


def dashboard_router(overview: Overview) -> APIRouter:
    router, store = APIRouter(include_in_schema=False), overview.store

    @router.get("/")
    def all_models(request: Request) -> Response:
        everyone = overview.all()
        live, retired = [m for m in everyone if not m.retired], [m for m in everyone if m.retired]
        live.sort(key=lambda m: concern(m.state, failing=m.runs.failures_in_a_row > 0), reverse=True)
        page = render(
            "overview.html",
            headline=headline([(status.state, bool(status.error)) for status in live]),
            models=live,
            entries=inventory_of(overview, live),
            retired_models=retired,
            incidents=incidents.list_incidents(store, open_only=True),
            user=request.state.user,
        )
        return HTMLResponse(page)

    @router.get("/report.html")
    def portfolio() -> Response:
        holdings = []
        for status in overview.live():
            # The audits serve only to compare versions.
            audits = reading.current_audits(store, status.name) if status.state and status.state.version > 1 else []
            model, decisions = overview.config.model(status.name), list_decisions(store, status.name)
            holdings.append(Holding(model, status.state, audits, decisions, status.error))
        return _download(portfolio_report(holdings, overview.clock().date()), "models.html", "text/html")

    def model_page(model: str, request: Request, refused: _Refused | None = None) -> Response:
        status = status_of(overview, model)
        page = render(
            "model.html",
            model=status,
            retired=status.retired_on,
            audits=reading.current_audits(store, model, MAX_WINDOWS),
            incidents=incidents.list_incidents(store, model=model),
            decisions=list_decisions(store, model),
            user=request.state.user,
            now=overview.clock(),
            tables=TABLES,
            max_name=MAX_NAME,
            max_note=MAX_NOTE,
            refused=refused,
        )
        return HTMLResponse(page, refused.status if refused else 200)

    def submit(model: str, request: Request, form: str, fields: dict[str, str], act: Callable[[], object]) -> Response:
        """Act on a form. If it is refused, the page comes back as it is now, with the reason and what was typed."""
        try:
            act()
        except InputError as error:
            return model_page(
                model, request, _Refused(form, fields, str(error), 409 if isinstance(error, Outdated) else 422)
            )
        return RedirectResponse(f"/models/{quote(model)}#{form}", 303)

    @router.get("/models/{model}")
    def one_model(model: str, request: Request) -> Response:
        return model_page(model, request)

    @router.get("/models/{model}/audits/{start}")
    def one_audit(
        model: str, start: date, request: Request, revision: Annotated[int | None, Query(ge=1, lt=2**31)] = None
    ) -> Response:
        status = status_of(overview, model)
        audit = found(reading.audit(store, model, start, revision), "audit")
        revisions = reading.revisions(store, model, start)
        page = render(
            "audit.html",
            audit=audit,
            revisions=revisions,
            error=status.error,
            latest=status.state.latest if status.state else None,
            retired=status.retired_on,
            user=request.state.user,
        )
        return HTMLResponse(page)

    @router.get("/models/{model}/validation")
    def validation(model: str, request: Request) -> Response:
        status = status_of(overview, model)
        found(status.state and status.state.local_validation, "validation yet")
        shown = {"retired": status.retired_on, "error": status.error, "decisions": [], "user": request.state.user}
        return HTMLResponse(render("going_live.html", state=status.state, **shown))

    @router.get("/models/{model}/card")
    def card(model: str, request: Request) -> Response:
        return HTMLResponse(card_page(card_of(overview, model), request.state.user))

    @router.get("/models/{model}/card.xml")
    def card_as_xml(model: str) -> Response:
        return _download(card_xml(card_of(overview, model)), f"{model}-card.xml", XML)

    @router.get("/models/{model}/report.html")
    def report(model: str) -> Response:
        status = status_of(overview, model)
        state, audits = found(status.state, "report yet"), reading.current_audits(store, model)
        today, decisions = overview.clock().date(), list_decisions(store, model)
        changes = reading.changes_of_advice(store, model)
        page = committee_report(state, audits, today, status.retired_on, decisions, status.error, changes)
        return _download(page, f"{model}.html", "text/html")

    @router.get("/models/{model}/{table}.csv")
    def results(model: str, table: str) -> Response:
        status = status_of(overview, model)
        content = table_csv(table_rows(status.state, reading.current_audits(store, model), table), status.retired_on)
        return _download(content, f"{model}-{table}.csv", "text/csv")

    @router.post("/models/{model}/audits")
    def audit_now(model: str) -> Response:
        request_audit(overview, model)
        return RedirectResponse(f"/models/{quote(model)}", 303)

    @router.post("/models/{model}/decisions")
    def add_decision(model: str, request: Request, fields: Annotated[dict[str, str], Depends(_fields)]) -> Response:
        return submit(
            model,
            request,
            "decisions",
            fields,
            lambda: decide_as(request, overview, model, _filled_in(NewDecision, fields)),
        )

    @router.post("/incidents/{number}/{action}")
    def add_note(
        number: Number,
        action: Literal["acknowledge", "notes"],
        request: Request,
        fields: Annotated[dict[str, str], Depends(_fields)],
    ) -> Response:
        incident = found(next(iter(incidents.list_incidents(store, number=number)), None), "incident")

        def act() -> None:
            acknowledge_as(request, overview, number, _filled_in(Acknowledgement, fields), take=action == "acknowledge")

        return submit(incident.model, request, f"incident-{number}", fields, act)

    return router
