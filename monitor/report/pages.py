"""Render the templates."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from functools import cache
from itertools import groupby
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape

from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.shares import percent
from monitor.core import words
from monitor.core.fairness import FAIRNESS_METRICS, disparities
from monitor.core.periods import window_name
from monitor.core.printable import printable
from monitor.core.record import Audit, OperatingPoint, Revision
from monitor.core.state import CHOICES, Decision, ModelState, cost_of, lead_of
from monitor.core.version import __version__
from monitor.report import card_layout, charts, ranking
from monitor.report.card import ModelCard
from monitor.report.charts import funnel
from monitor.report.portfolio import (
    Holding,
    awaits_decision,
    headline,
    inventory_entry,
    sparkline,
    standing_of,
    troubles,
)
from monitor.report.validation import gaps_of, summary

HTML_START = '<!doctype html>\n<html lang="en" data-made-by="driftrounds">'
# A command or a key in a message. With no quote or angle bracket in it, a match in HTML never leaves its element.
_BACKTICKED = re.compile(r'`([^`<>"\n]+)`')


_HEADINGS = {"precision": "PPV", "oe_ratio": "O/E", "stay_recall": "Stays warned in time"}


def _by_segment(points: Sequence[OperatingPoint]) -> dict[str | None, list[OperatingPoint]]:
    return {segment: list(run) for segment, run in groupby(points, lambda point: point.segment)}


def _prose(message: str) -> Markup:
    """One of the product's messages as HTML: escaped, with its commands and keys as code."""
    return Markup(_BACKTICKED.sub(r"<code>\1</code>", str(escape(message))))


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
    environment.globals |= {"words": words, "charts": charts, "ranking": ranking, "funnel": funnel}
    environment.globals |= {"product": __version__, "min_patients": MIN_PATIENTS, "retired": None, "user": None}
    environment.globals |= {"choices": CHOICES, "lead_of": lead_of, "cost_of": cost_of, "standing_of": standing_of}
    environment.globals |= {"for_committee": False, "error": None, "latest": None, "changes": {}}
    environment.filters |= {
        "day": _day,
        "prose": _prose,
        "plain": lambda message: message.replace("`", ""),
        "css": lambda text: "".join(f"\\{ord(letter):06x}" for letter in text),
        "sparkline": sparkline,
        "troubles": troubles,
        "awaits_decision": awaits_decision,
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
        "to_decide_on": lambda state: [f for f in state.objections if state.shows(f) and f.kind != "concept"],
        "disparities": lambda groups: list(disparities(groups)),
        "gaps": gaps_of,
        "summary": summary,
        "segments": _by_segment,
        "item_of": lambda key, table: table[key],
        "threshold_heading": lambda key: _HEADINGS.get(key) or words.sentence_case(words.metric_name(key)),
        "model_path": lambda name: f"/models/{quote(name)}",
    }
    environment.globals["fairness_metrics"] = FAIRNESS_METRICS
    environment.tests["measured_in"] = lambda name, groups: any(g.metrics[name].value is not None for g in groups)
    environment.tests["given_in"] = lambda name, record: getattr(record, name) is not None
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def committee_report(
    state: ModelState,
    audits: Sequence[Audit],
    written: date,
    retired: date | None = None,
    decisions: Sequence[Decision] = (),
    error: str | None = None,
    changes: Mapping[date, Sequence[Revision]] | None = None,
) -> str:
    """The evidence is that of the window that gave the current advice. Provisional advice has no audit.

    Until there are rows to audit, it is the report for going live.
    """
    advising = next((audit for audit in audits if audit.window == state.window and not state.provisional), None)
    shown = audits[-ranking.MAX_WINDOWS :]
    has_rows = any(audit.rows != 0 for audit in audits) or (
        state.interim and (state.interim.rows or state.interim.pages)
    )
    going_live = state.local_validation and not (has_rows or state.awaiting)
    return render(
        "going_live.html" if going_live else "report.html",
        state=state,
        audits=shown,
        audit=advising,
        written=written,
        retired=retired,
        decisions=decisions,
        error=error,
        changes=changes or {},
        for_committee=True,
    )


def portfolio_report(holdings: Sequence[Holding], written: date) -> str:
    ordered = sorted(
        holdings, key=lambda holding: ranking.concern(holding.state, failing=bool(holding.error)), reverse=True
    )
    title = headline([(holding.state, bool(holding.error)) for holding in holdings])
    undecided = [holding.name for holding in ordered if awaits_decision(holding.state)]
    entries = [inventory_entry(holding.model, holding.state, written) for holding in ordered]
    return render(
        "portfolio.html", holdings=ordered, headline=title, undecided=undecided, entries=entries, written=written
    )


def card_page(card: ModelCard, user: object = None) -> str:
    """With a `user` it is the dashboard's page, and has links."""
    return printable(render("card.html", card=card, layout=card_layout, user=user))
