"""The dashboard's pages and forms."""

from datetime import UTC, date, datetime
from typing import Annotated
from urllib.parse import parse_qsl, quote

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from monitor.alerts import incidents
from monitor.report.pages import committee_report, render
from monitor.report.ranking import MAX_WINDOWS, concern
from monitor.report.tables import TABLES, table_csv
from monitor.service.api import Acknowledgement, Number, acknowledge_as, found, known_model, request_audit
from monitor.service.overview import Overview
from monitor.store import reading


async def _acknowledgement(request: Request) -> Acknowledgement:
    fields = dict(parse_qsl((await request.body()).decode(errors="replace")))
    return Acknowledgement(user=fields.get("user", ""), note=fields.get("note", ""))


def _download(content: bytes | str, name: str, kind: str) -> Response:
    return Response(content, 200, {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}, kind)


def dashboard_router(overview: Overview) -> APIRouter:
    router, store = APIRouter(include_in_schema=False), overview.store

    @router.get("/")
    def all_models() -> Response:
        models = sorted(
            overview.all(), key=lambda m: concern(m.state, failing=m.runs.failures_in_a_row > 0), reverse=True
        )
        return HTMLResponse(render("overview.html", models=models, now=datetime.now(UTC)))

    @router.get("/models/{model}")
    def one_model(model: str, request: Request) -> Response:
        page = render(
            "model.html",
            model=overview.one(known_model(overview, model)),
            audits=reading.current_audits(store, model, MAX_WINDOWS),
            incidents=incidents.list_incidents(store, model=model),
            user=request.state.user,
            now=datetime.now(UTC),
            tables=TABLES,
            max_name=incidents.MAX_NAME,
            max_note=incidents.MAX_NOTE,
        )
        return HTMLResponse(page)

    @router.get("/models/{model}/audits/{start}")
    def one_audit(model: str, start: date, revision: Annotated[int | None, Query(ge=1, lt=2**31)] = None) -> Response:
        audit = found(reading.audit(store, known_model(overview, model), start, revision), "audit")
        return HTMLResponse(render("audit.html", audit=audit, revisions=reading.revisions(store, model, start)))

    @router.get("/models/{model}/report.html")
    def report(model: str) -> Response:
        state = found(overview.one(known_model(overview, model)).state, "report yet")
        page = committee_report(state, reading.current_audits(store, model), datetime.now(UTC).date())
        return _download(page, f"{model}.html", "text/html")

    @router.get("/models/{model}/{table}.csv")
    def results(model: str, table: str) -> Response:
        audits = reading.current_audits(store, known_model(overview, model))
        return _download(table_csv(audits, table), f"{model}-{table}.csv", "text/csv")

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
