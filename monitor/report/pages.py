"""Render the templates."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from functools import cache
from typing import Any
from urllib.parse import quote

import jinja2

from detectors.core.patients import MIN_PATIENTS
from detectors.core.shares import percent
from monitor.core import words
from monitor.core.periods import window_name
from monitor.core.record import Audit
from monitor.core.state import ModelState
from monitor.core.version import __version__
from monitor.report import charts, impact, ranking
from monitor.report.funnel import funnel


def _day(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def _moment(moment: datetime) -> str:
    return f"{_day(moment := moment.astimezone(UTC))}, {moment:%H:%M} UTC"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("monitor.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"words": words, "charts": charts, "ranking": ranking, "impact": impact, "funnel": funnel}
    environment.globals |= {"product": __version__, "min_patients": MIN_PATIENTS, "retired": None}
    environment.filters |= {
        "day": _day,
        "moment": _moment,
        "window": window_name,
        "count": words.count,
        "percent": percent,
        "interval": words.interval,
        "difference": words.difference,
        "p": words.p_value,
        "metric": lambda key: words.sentence_case(words.metric_name(key)),
        "subject": words.subject_name,
        "new_alerts": ranking.new_alerts,
        "model_path": lambda name: f"/models/{quote(name)}",
    }
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def committee_report(state: ModelState, audits: Sequence[Audit], written: date, retired: date | None = None) -> str:
    """The evidence is that of the window that gave the current advice. Provisional advice has no audit."""
    advising = next((audit for audit in audits if audit.window == state.window and not state.provisional), None)
    shown = audits[-ranking.MAX_WINDOWS :]
    return render("report.html", state=state, audits=shown, audit=advising, written=written, retired=retired)
