"""A model's one current state, which gauges, incidents, the overview and --fail-on all use."""

from collections.abc import Sequence
from datetime import date

from monitor.config import Version
from monitor.core.record import Audit
from monitor.core.state import ModelState, OpenAlert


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
    name: str,
    owner: str | None,
    spec: Version,
    audits: Sequence[Audit],
    last_row: date | None,
    *,
    stopped: bool,
    notes: list[str],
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
        owner=owner,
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
