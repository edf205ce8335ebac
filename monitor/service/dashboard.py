"""The dashboard's pages and forms."""

from datetime import date
from typing import Annotated
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from monitor.alerts.incidents import MAX_NAME, MAX_NOTE
from monitor.report.pages import committee_report, render
from monitor.report.ranking import MAX_WINDOWS, concern
from monitor.report.tables import TABLES, table_csv
from monitor.service.api import Acknowledgement, Number, acknowledge_as, found, request_audit, status_of
from monitor.service.overview import Overview
from monitor.store import incidents, reading


async def _acknowledgement(request: Request) -> Acknowledgement:
    fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
    return Acknowledgement(user=fields.get("user", ""), note=fields.get("note", ""))


def _download(content: bytes | str, name: str, kind: str) -> Response:
    return Response(content, 200, {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}, kind)


def dashboard_router(overview: Overview) -> APIRouter:
    router, store = APIRouter(include_in_schema=False), overview.store

    @router.get("/")
    def all_models() -> Response:
        everyone = overview.all()
        live, retired = [m for m in everyone if not m.retired], [m for m in everyone if m.retired]
        live.sort(key=lambda m: concern(m.state, failing=m.runs.failures_in_a_row > 0), reverse=True)
        return HTMLResponse(render("overview.html", models=live, retired_models=retired, now=overview.clock()))

    @router.get("/models/{model}")
    def one_model(model: str, request: Request) -> Response:
        status = status_of(overview, model)
        page = render(
            "model.html",
            model=status,
            retired=status.retired_on,
            audits=reading.current_audits(store, model, MAX_WINDOWS),
            incidents=incidents.list_incidents(store, model=model),
            user=request.state.user,
            now=overview.clock(),
            tables=TABLES,
            max_name=MAX_NAME,
            max_note=MAX_NOTE,
        )
        return HTMLResponse(page)

    @router.get("/models/{model}/audits/{start}")
    def one_audit(model: str, start: date, revision: Annotated[int | None, Query(ge=1, lt=2**31)] = None) -> Response:
        retired = status_of(overview, model).retired_on
        audit = found(reading.audit(store, model, start, revision), "audit")
        revisions = reading.revisions(store, model, start)
        return HTMLResponse(render("audit.html", audit=audit, revisions=revisions, retired=retired))

    @router.get("/models/{model}/report.html")
    def report(model: str) -> Response:
        status = status_of(overview, model)
        state, audits = found(status.state, "report yet"), reading.current_audits(store, model)
        page = committee_report(state, audits, overview.clock().date(), status.retired_on)
        return _download(page, f"{model}.html", "text/html")

    @router.get("/models/{model}/{table}.csv")
    def results(model: str, table: str) -> Response:
        retired = status_of(overview, model).retired_on
        content = table_csv(reading.current_audits(store, model), table, retired)
        return _download(content, f"{model}-{table}.csv", "text/csv")

    @router.post("/models/{model}/audits")
    def audit_now(model: str) -> Response:
        request_audit(overview, model)
        return RedirectResponse(f"/models/{quote(model)}", 303)

    @router.post("/incidents/{number}/acknowledge")
    def acknowledge(
        number: Number, request: Request, form: Annotated[Acknowledgement, Depends(_acknowledgement)]
    ) -> Response:
        incident = acknowledge_as(request, overview, number, form)
        return RedirectResponse(f"/models/{quote(incident.model)}#incident-{number}", 303)

    return router
