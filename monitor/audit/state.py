"""Derive a model's current state from its record. Only evidence of health clears what stood before."""

from collections.abc import Sequence
from datetime import date, datetime

from monitor.audit.history import Standing
from monitor.audit.summary import is_fault
from monitor.core.record import PAGING_ACTIONS, Audit, respelt
from monitor.core.state import Awaiting, Interim, ModelState, OpenAlert


def _open_alerts(audits: Sequence[Audit]) -> list[OpenAlert]:
    """The alerts that stand. One stays open until its check runs again and passes: unknown is never healthy."""
    alerts: dict[tuple[str, str], OpenAlert] = {}
    for audit in audits:
        findings = {(finding.kind, finding.subject): finding for finding in audit.findings}
        groups = [subject for kind, subject in findings if kind == "subgroup"]
        alerts = {(kind, respelt(subject, groups)): alert for (kind, subject), alert in alerts.items()}
        inputs_seen = any(f.kind == "missingness" and f.status != "not_evaluable" for f in audit.findings)
        # A column's fault is reported only while it lasts.
        for key in [key for key in alerts if key[0] == "quality" and key not in findings and inputs_seen]:
            del alerts[key]
        for key, finding in findings.items():
            if finding.status == "alert" and not audit.copes_with(finding):
                alerts[key] = OpenAlert(
                    finding=finding, since=alerts[key].since if key in alerts else audit.window.start
                )
            elif finding.status != "not_evaluable":
                alerts.pop(key, None)
    return list(alerts.values())


def _decided(audits: Sequence[Audit]) -> list[Audit]:
    return [audit for audit in audits if audit.recommendation.action != "insufficient_evidence"]


def _awaiting(audits: Sequence[Audit], version: int, previous: ModelState | None) -> Awaiting | None:
    """What stood against an earlier version, if this one has no verdict of its own yet."""
    if _decided([audit for audit in audits if audit.version == version]):
        return None
    for number in range(version - 1, 0, -1):
        own = [audit for audit in audits if audit.version == number]
        action = decided[-1].recommendation.action if (decided := _decided(own)) else None
        if action in PAGING_ACTIONS or _open_alerts(own):
            return Awaiting(version=number, action=action if action in PAGING_ACTIONS else None)
        if action:
            break
    if previous and previous.version != version and (previous.action in PAGING_ACTIONS or previous.alerts):
        return Awaiting(version=previous.version, action=previous.action if previous.action in PAGING_ACTIONS else None)
    return previous.awaiting if previous else None


def _lost_sight(previous: ModelState, state: ModelState) -> bool:
    """Whether a state is calmer than the one before only because this run saw less, or had a wrong clock."""
    if previous.version != state.version or state.action in PAGING_ACTIONS:
        return False
    clock_back = previous.as_of is not None and state.as_of is not None and state.as_of < previous.as_of
    if state.source_stopped and not previous.source_stopped:  # As it seems to have when the clock jumps ahead.
        return previous.action in PAGING_ACTIONS or bool(previous.alerts)
    # Advice about a broken feed ends when the feed is mended, though its window cannot be judged yet.
    if previous.action not in PAGING_ACTIONS or previous.about_a_feed or previous.window is None:
        return False
    if state.action != "keep" or state.window is None:
        return True
    return state.window.end < previous.window.end or (clock_back and state.window == previous.window)


def current_state(
    model: str,
    owner: str | None,
    version: int,
    record: Standing,
    now: datetime,
    *,
    stopped: bool,
    previous: ModelState | None = None,
) -> ModelState:
    """The state after a run. `record` has the audits of every version, and `previous` is the state before the run."""
    own = [audit for audit in record.audits if audit.version == version]
    alerts, decided, since = _open_alerts(own), _decided(own), None
    if not any(alert.finding.kind == "quality" for alert in alerts):
        # Advice to mend a feed ends with the fault, though the windows since may be too small to judge.
        while (
            decided and decided[-1].recommendation.action == "investigate" and any(map(is_fault, decided[-1].findings))
        ):
            decided.pop()
    decided = decided or own
    for audit in reversed(decided):
        if audit.recommendation.action != decided[-1].recommendation.action:
            break
        since = audit.window.start
    # A clock that goes back brings no row.
    no_new_row = (
        previous and previous.source_stopped and (record.last_row or date.min) <= (previous.last_row or date.min)
    )
    state = ModelState(
        model=model,
        version=version,
        owner=owner,
        recommendation=decided[-1].recommendation if decided else None,
        window=decided[-1].window if decided else None,
        since=since,
        latest=own[-1].window if own else None,
        since_then=own[-1].recommendation.reason if own and own[-1] is not decided[-1] else None,
        measured=next((a.window for a in reversed(own) if any(m.value is not None for m in a.metrics.values())), None),
        alerts=alerts,
        coped=own[-1].coped if own else [],
        source_stopped=stopped or bool(no_new_row),
        last_row=record.last_row,
        notes=sorted(record.notes),
        vanished=record.vanished,
        aged_out_before=record.aged_out_before,
        awaiting=_awaiting(record.audits, version, previous),
        as_of=now,
    )
    if previous is None or not _lost_sight(previous, state):
        return state
    fresh = {(alert.finding.kind, alert.finding.subject) for alert in state.alerts}
    alerts = [alert for alert in previous.alerts if (alert.finding.kind, alert.finding.subject) not in fresh]
    advice = {name: getattr(previous, name) for name in ("recommendation", "window", "since")}
    return state.model_copy(
        update=advice | {"alerts": [*alerts, *state.alerts], "coped": [], "as_of": max(now, previous.as_of or now)}
    )


def with_interim(state: ModelState, interim: Interim | None) -> ModelState:
    """The state with what a look found. That can add a page, and clears nothing."""
    if interim is None:
        return state
    known = {(alert.finding.kind, alert.finding.subject) for alert in state.alerts}
    fresh = [alert for alert in interim.alerts if (alert.finding.kind, alert.finding.subject) not in known]
    update: dict[str, object] = {"interim": interim, "alerts": [*state.alerts, *fresh]}
    # A feed that breaks is news beside any advice.
    action, broken = interim.recommendation.action, any(is_fault(alert.finding) for alert in fresh)
    if action in PAGING_ACTIONS and (broken or state.action not in PAGING_ACTIONS):
        since = min((alert.since for alert in interim.alerts), default=interim.through)
        update |= {"recommendation": interim.recommendation, "window": interim.window, "since": since}
        update |= {"provisional": True, "since_then": None}
    return state.model_copy(update=update)
