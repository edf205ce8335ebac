"""The web application, and the process that serves it."""

import asyncio
import json
import logging
import signal
import socket
from collections.abc import Awaitable, Callable

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.exceptions import HTTPException

from monitor.alerts.receivers import problems_by_model
from monitor.alerts.retirement import follow_configuration
from monitor.config import Config
from monitor.core.errors import InputError, Outdated, StoreError
from monitor.core.logs import log, log_as_json
from monitor.core.version import __version__
from monitor.report.pages import render
from monitor.service.access import Access
from monitor.service.api import api_router
from monitor.service.dashboard import dashboard_router
from monitor.service.gauges import Gauges
from monitor.service.overview import Overview
from monitor.service.scheduler import Scheduler
from monitor.store import Store

_HEADERS = {
    # The pages run no script at all.
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"
_STOP_SECONDS = 5


def _refusal(request: Request, error: HTTPException) -> Response:
    if "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith("/api/"):
        return HTMLResponse(render("refusal.html", detail=error.detail), error.status_code, error.headers)
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)


def create_app(overview: Overview, access: Access, alive: Callable[[], bool] = lambda: True) -> FastAPI:
    # FastAPI's own /docs page loads from a CDN.
    app = FastAPI(
        title="driftrounds", version=__version__, docs_url=None, redoc_url=None, openapi_url="/api/v1/openapi.json"
    )
    gauges = Gauges(overview)

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        try:
            if request.scope["path"] != "/healthz":
                request.state.user = access.admit(request.method, request.headers)
            response = await proceed(request)
        except HTTPException as refusal:
            response = _refusal(request, refusal)
        response.headers.update(_HEADERS)
        return response

    app.exception_handler(HTTPException)(_refusal)

    @app.exception_handler(InputError)
    def bad_input(request: Request, error: InputError) -> Response:
        return _refusal(request, HTTPException(409 if isinstance(error, Outdated) else 422, str(error)))

    @app.exception_handler(RequestValidationError)
    def bad_address(request: Request, error: RequestValidationError) -> Response:
        if request.scope["path"].startswith("/api/"):
            # FastAPI's own answer quotes the input, and fails on text that is not Unicode.
            problems = [{key: each[key] for key in ("type", "loc", "msg")} for each in error.errors()]
            return Response(json.dumps({"detail": problems}), 422, media_type="application/json")
        return _refusal(request, HTTPException(404, "There is no page at this address."))

    @app.exception_handler(StoreError)
    def store_down(request: Request, error: StoreError) -> Response:
        return _refusal(request, HTTPException(503, "The store cannot be used just now."))

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        # Not in the pages' threads, which may all be waiting for the store.
        return Response(await asyncio.to_thread(gauges.scrape), media_type=_PROMETHEUS_TEXT)

    @app.get("/healthz", include_in_schema=False)
    async def health() -> Response:
        """About this process alone: restarting it would not fix a store that is down."""
        if alive() or not await asyncio.to_thread(gauges.refresh):
            return JSONResponse({"status": "ok"})
        return JSONResponse({"status": "the scheduler has stalled"}, 503)

    app.include_router(api_router(overview))
    app.include_router(dashboard_router(overview))
    return app


def serve(config: Config, host: str, port: int) -> None:
    access = Access(config.service, host)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host} port {port}: {error.strerror}. Choose another with --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    config = config.served_at(address)
    log_as_json()
    for name, problems in problems_by_model(config).items():
        for problem in problems:
            log("alerts cannot be sent", logging.ERROR, model=name, error=problem)
    overview = Overview(config, Store(config.store_url, config.folder))
    for name in follow_configuration(config, overview.store, overview.clock()):
        log("model retired", model=name)
    scheduler = Scheduler(overview)
    app = create_app(overview, access, lambda: scheduler.alive)
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=_STOP_SECONDS)
    )
    # uvicorn raises the signal again once it has stopped, which by default would end the process before we have.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, server.handle_exit)
    scheduler.start()
    log("serving", url=address, links=config.service.link(), models=len(config.models))
    try:
        server.run([listener])
    finally:
        scheduler.stop()
        overview.store.close()
        log("stopped")
