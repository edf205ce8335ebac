"""What is said about an incident."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import quote

from detectors.core.finding import Finding
from monitor.alerts.rules import AWAITING, DRIFT, FAILING, INVALID, STOPPED, VANISHED, Grounds
from monitor.core.printable import one_line
from monitor.core.record import DRIFT_KINDS, Recommendation
from monitor.core.state import CHOICES, Decision, ModelState, cost_of, lead_of
from monitor.core.words import ACTIONS, case_tables
from monitor.store.incidents import ENDINGS, EventName
from monitor.store.outbox import Message

_MAX_ALERTS_LISTED = 5


@dataclass(frozen=True)
class News:
    headline: str
    happened: str | Sequence[str | None]
    """One line, or several. No text within one can begin another."""
    what_to_do: str
    path: str = ""

    @property
    def what_happened(self) -> str:
        lines = [self.happened] if isinstance(self.happened, str) else self.happened
        return "\n".join(one_line(line) for line in lines if line)


RETIRED = News(
    "it is no longer watched",
    "The model is no longer in the configuration, so it is retired and this incident is closed. "
    "Its cause was not seen to end.",
    "If the model is still in use, put it back in the configuration. If it was renamed, follow it under its new name.",
)
_ENDINGS = {
    STOPPED: "Rows are arriving again.",
    VANISHED: "The source and the audits agree again: the rows are back, or the audits were restated without them.",
    FAILING: "Audits run again.",
    AWAITING: "The version in use has been shown to work, and no alert is open.",
}
_WITHDRAWN = "The provisional alert is withdrawn: newer rows no longer show its cause."
_RECONFIGURED = "The model's settings have changed. Under the new ones, no alert is open."
_RESTATED = "The audits were restated from the source as it is now, and no alert is open."


def _alerts(state: ModelState) -> list[str]:
    listed = [
        f"{alert.finding.subject} ({alert.finding.kind}{', provisional' * alert.interim}): {alert.finding.message}"
        for alert in sorted(state.alerts, key=lambda alert: not alert.interim)
    ]
    return _some(listed)


def _some(lines: list[str]) -> list[str]:
    more = [f"And {len(lines) - _MAX_ALERTS_LISTED} more."] if len(lines) > _MAX_ALERTS_LISTED else []
    return [*lines[:_MAX_ALERTS_LISTED], *more]


def _verdict(advice: Recommendation) -> list[str]:
    """As on the pages, with the table of patients as lines."""
    lines = []
    for table in case_tables(advice):
        lines += [
            f"{name}, per 1,000 {table.unit}: {cases.flagged} flagged, {cases.missed} missed, "
            f"{cases.false_flags} needless flags"
            for name, cases, _ in table.rows
        ]
        lines.append(table.title)
    return [" ".join(lead_of(advice)[1:]), *lines, *cost_of(advice), advice.reason]


def about_decision(decision: Decision, dropped: str = "") -> News:
    happened = " ".join(filter(None, [dropped, "What the decision covers has not ended.", decision.summary]))
    return News("a decision is in force", happened, CHOICES[decision.decision][1])


def unwatched(alerts: Sequence[Finding], state: ModelState) -> str:
    """What became of those of some alerts whose subjects are no longer watched."""
    reasons = dict.fromkeys(f"{alert.subject} {why}." for alert in alerts if (why := state.unwatched(alert)))
    return " ".join(_some(list(reasons)))


def about_unwatched(dropped: str) -> News:
    to_do = "If that was not intended, put it right. Otherwise, nothing more for this incident."
    return News(
        "an alert can no longer be checked", f"{dropped} Its cause was not seen to end. No alert is open now.", to_do
    )


def about_state(level: str, state: ModelState, undecided: Sequence[Finding] = ()) -> News:
    """The news of a model or source incident at this level."""
    since = f" since {state.last_row}" if state.last_row else ""
    stopped = f"No row has arrived{since}, so the model is not being watched."
    if level == VANISHED:
        return News(
            f"audited {'scores were rewritten in' if state.rewritten else 'rows have vanished from'} its source",
            " ".join(filter(None, [state.vanished_note, stopped if state.source_stopped else None])),
            "Restore the export or the query. Or `driftrounds audit --restate` accepts the source as it is.",
        )
    if level == STOPPED:
        to_do = "Check the export or the query. If the model is retired, remove it from the configuration."
        return News("its source has stopped", stopped, to_do)
    if level == INVALID:
        to_do = "Investigate before relying on it. This incident stays open until it meets its limits or gets keep."
        return News("it fails its limits", [state.validation_note, *_alerts(state)], to_do)
    if level == AWAITING:
        to_do = "Treat the model as unproven. This incident stays open until an audit of the version in use says keep."
        return News(AWAITING, [state.awaiting_note, *_alerts(state)], to_do)
    if level == DRIFT:
        to_do = (
            "No update is advised. Check that the change is real, and not a fault in the data. "
            "The alert ends once outcomes under the change rule out degradation."
        )
        if any(alert.interim for alert in state.alerts):
            to_do += " A provisional alert is from an interim check, and is withdrawn if its cause ends."
        return News("its data have changed", _alerts(state), to_do)
    assert state.recommendation and state.window, "any other level is advice to act"
    name, meaning = ACTIONS[state.recommendation.action]
    subjects = _some(list(dict.fromkeys(f"{f.subject}." for f in undecided if f.kind not in (*DRIFT_KINDS, "concept"))))
    open_now = " ".join(["Open alerts:", *subjects]) if len(subjects) > 1 else None
    happened = [*_verdict(state.recommendation), state.masked_note, open_now]
    if state.provisional:
        to_do = f"{meaning} This alert is withdrawn if newer rows show that its cause has ended."
        return News(f"{name.lower()}, provisionally", [*happened, state.caveat], to_do)
    return News(name.lower(), happened, meaning, f"/audits/{state.window.start}")


def about_failure(error: str) -> News:
    to_do = "Fix the cause. The service retries by itself, and the earlier advice remains in effect until then."
    return News("its audit is failing", error, to_do)


def about_ending(level: str) -> News:
    """The news that an incident at this level is resolved. It speaks of that incident alone."""
    return News("resolved", _ENDINGS.get(level, "No alert is open now."), "Nothing more for this incident.")


def about_health(level: str, state: ModelState, grounds: Grounds | None, *, restated: bool) -> News:
    """The news that a model incident is resolved, which says so if it took more than new rows."""
    news = about_ending(level)
    if grounds and grounds.settings and state.scope and grounds.settings != state.scope.settings:
        why = _RECONFIGURED if grounds.version == state.version else news.what_happened
    else:
        why = _RESTATED if restated else _WITHDRAWN if grounds and grounds.interim else news.what_happened
    return replace(news, happened=" ".join(filter(None, [why, state.coped_note])))


def message(model: str, number: int, event: EventName, level: str, news: News) -> Message:
    severity = {"resolved": "success", "decided": "success", "retired": "warning", "closed": "warning"}.get(event)
    happened = ENDINGS.get(event) or ("stays open" if event in ("awaiting", "returned") else event)
    return Message(
        title=f"driftrounds: {model}: {news.headline} (incident {number} {happened})",
        body=f"Model: {model}\nWhat happened: {news.what_happened}\nWhat to do: {news.what_to_do}",
        path=f"/models/{quote(model)}{news.path}",
        severity=severity or ("warning" if level in (DRIFT, AWAITING) else "failure"),
    )
