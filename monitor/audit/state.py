"""A model's one current state, which gauges, incidents, the overview and --fail-on all use."""

from collections.abc import Sequence
from datetime import date

from detectors.core.finding import Finding
from monitor.config import ModelSpec
from monitor.core.periods import Span, window_name
from monitor.core.record import PAGING_ACTIONS, Action, Audit, Recommendation, Record
from monitor.core.words import ACTIONS


class OpenAlert(Record):
    finding: Finding
    since: date


class ModelState(Record):
    model: str
    version: int
    owner: str | None
    recommendation: Recommendation | None
    """The latest advice other than insufficient_evidence, if there has been any; None before the first window."""
    window: Span | None
    """The window that gave the advice."""
    since: date | None
    """The start of the first window in the run that gave this advice."""
    latest: Span | None
    since_then: str | None
    """Why later windows than the one that gave the advice could not be judged, if there are any."""
    measured: Span | None
    """The latest window that has metrics."""
    alerts: list[OpenAlert]
    source_stopped: bool
    last_row: date | None
    notes: list[str]

    @property
    def action(self) -> Action | None:
        return self.recommendation.action if self.recommendation else None

    @property
    def verdict(self) -> str:
        if not self.recommendation or not self.window:
            return f"No advice yet: no window has closed with rows in it since the reference of version {self.version}."
        return " ".join(
            filter(None, [f"{ACTIONS[self.recommendation.action][0]}.", self.recommendation.reason, self.caveat])
        )

    @property
    def caveat(self) -> str | None:
        if not (self.since_then and self.window and self.latest):
            return None
        judged, latest = window_name(self.window), window_name(self.latest)
        return f"That is as of {judged}; {latest} could not be judged. {self.since_then}"

    @property
    def pages(self) -> bool:
        return bool(self.alerts) or self.action in PAGING_ACTIONS or self.source_stopped


def _open_alerts(audits: Sequence[Audit]) -> list[OpenAlert]:
    """An alert stays open until its check runs again and passes: unknown is never healthy."""
    alerts: dict[tuple[str, str], OpenAlert] = {}
    for audit in audits:
        findings = {(finding.kind, finding.subject): finding for finding in audit.findings}
        inputs_seen = any(f.kind == "missingness" and f.status != "not_evaluable" for f in audit.findings)
        # A column's fault is reported only while it lasts.
        for key in [key for key in alerts if key[0] == "quality" and key not in findings and inputs_seen]:
            del alerts[key]
        for key, finding in findings.items():
            if finding.status == "alert":
                alerts[key] = OpenAlert(
                    finding=finding, since=alerts[key].since if key in alerts else audit.window.start
                )
            elif finding.status != "not_evaluable":
                alerts.pop(key, None)
    return list(alerts.values())


def current_state(
    name: str, spec: ModelSpec, audits: Sequence[Audit], last_row: date | None, *, stopped: bool, notes: list[str]
) -> ModelState:
    own = [audit for audit in audits if audit.version == spec.number]
    decided = [audit for audit in own if audit.recommendation.action != "insufficient_evidence"] or own
    since = None
    for audit in reversed(decided):
        if audit.recommendation.action != decided[-1].recommendation.action:
            break
        since = audit.window.start
    return ModelState(
        model=name,
        version=spec.number,
        owner=spec.owner,
        recommendation=decided[-1].recommendation if decided else None,
        window=decided[-1].window if decided else None,
        since=since,
        latest=own[-1].window if own else None,
        since_then=own[-1].recommendation.reason if own and own[-1] is not decided[-1] else None,
        measured=next((a.window for a in reversed(own) if any(m.value is not None for m in a.metrics.values())), None),
        alerts=_open_alerts(own),
        source_stopped=stopped,
        last_row=last_row,
        notes=notes,
    )
