"""Derive a model's current state from its record. Only evidence of health clears what stood before."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime

from detectors.core.finding import Cause, Finding, Status, Subject
from detectors.core.segment import EVERYBODY
from monitor.audit.history.versions import VersionRecord
from monitor.config.checks import Limit
from monitor.core.record import PAGING_ACTIONS, Audit, Metrics
from monitor.core.state import Awaiting, Interim, ModelState, OpenAlert
from monitor.core.words import interval, metric_name, sentence_case


def open_alerts(
    earlier: Sequence[OpenAlert], findings: Sequence[Finding], day: date, *, interim: bool = False
) -> list[OpenAlert]:
    """The alerts after some findings. One stays open until its check runs and passes: unknown is never healthy."""
    # Of two checks with one name, such as a column called volume, the one in alert counts.
    now = {finding.about: finding for finding in sorted(findings, key=lambda finding: finding.status == "alert")}
    monitored = {EVERYBODY, *(finding.segment for finding in findings if finding.kind == "quality")}
    of_inputs = (finding for finding in findings if finding.kind == "missingness" or finding.cause == Cause.DUPLICATES)
    seen = {finding.segment for finding in of_inputs if finding.status != "not_evaluable"}

    def has_ended(about: Subject) -> bool:
        if about in now:
            return now[about].status in ("ok", "watch")
        # A column's fault is reported only while it lasts. A site without checks of its current is in another segment.
        return about.kind == "quality" and (about.segment in seen or (bool(seen) and about.segment not in monitored))

    alerts = {alert.finding.about: alert for alert in earlier if not has_ended(alert.finding.about)}
    for about, finding in now.items():
        if finding.status == "alert":
            alerts[about] = OpenAlert(
                finding=finding, since=alerts[about].since if about in alerts else day, interim=interim
            )
    return list(alerts.values())


def _open_alerts(audits: Sequence[Audit]) -> list[OpenAlert]:
    alerts: list[OpenAlert] = []
    for audit in audits:
        findings = [replace(f, status="watch") if audit.coped and audit.copes_with(f) else f for f in audit.findings]
        alerts = open_alerts(alerts, findings, audit.window.start)
    return alerts


def _decided(audits: Sequence[Audit]) -> list[Audit]:
    return [audit for audit in audits if audit.recommendation.action != "insufficient_evidence"]


def _is_measured(audit: Audit) -> bool:
    """Whether it has a figure that takes outcomes."""
    return any(metric.value is not None for name, metric in audit.metrics.items() if name != "flag_rate")


def _awaiting(audits: Sequence[Audit], version: int, previous: ModelState | None) -> Awaiting | None:
    """What stood against an earlier version, if this one has no verdict of its own yet."""
    if _decided([audit for audit in audits if audit.version == version]):
        return None
    for number in range(version - 1, 0, -1):
        current = [audit for audit in audits if audit.version == number]
        action = decided[-1].recommendation.action if (decided := _decided(current)) else None
        if action in PAGING_ACTIONS or _open_alerts(current):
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
    # Advice about a broken feed ends when the feed is fixed, though its window cannot be judged yet.
    if previous.action not in PAGING_ACTIONS or previous.about_a_feed or previous.window is None:
        return False
    if state.action != "keep" or state.window is None:
        return True
    return state.window.end < previous.window.end or (clock_back and state.window == previous.window)


def current_state(
    model: str,
    owner: str | None,
    version: int,
    record: VersionRecord,
    now: datetime,
    *,
    stopped: bool,
    previous: ModelState | None = None,
) -> ModelState:
    """The state after a run. `record` has the audits of every version, and `previous` is the state before the run."""
    current = [audit for audit in record.audits if audit.version == version]
    alerts, decided, since = _open_alerts(current), _decided(current), None
    if not any(alert.finding.kind == "quality" for alert in alerts):
        # Advice to fix a feed ends with the fault, though the windows since may be too small to judge.
        while (
            decided
            and decided[-1].recommendation.action == "investigate"
            and any(f.is_fault for f in decided[-1].findings)
        ):
            decided.pop()
    # An old keep must not lead while a site that it never covered awaits validation.
    if decided and decided[-1].recommendation.action == "keep" and current[-1].recommendation.affected:
        decided.append(current[-1])
    decided = decided or current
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
        latest=current[-1].window if current else None,
        since_then=current[-1].recommendation.reason if current and current[-1] is not decided[-1] else None,
        measured=next((a.window for a in reversed(current) if _is_measured(a)), None),
        alerts=alerts,
        coped=current[-1].coped if current else [],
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
    fresh = {alert.finding.about for alert in state.alerts}
    alerts = [alert for alert in previous.alerts if alert.finding.about not in fresh]
    advice = {name: getattr(previous, name) for name in ("recommendation", "window", "since")}
    return state.model_copy(
        update=advice | {"alerts": [*alerts, *state.alerts], "coped": [], "as_of": max(now, previous.as_of or now)}
    )


def with_interim(state: ModelState, interim: Interim | None) -> ModelState:
    """The state with what an interim check found. That can add an alert, and clears nothing."""
    if interim is None:
        return state
    known = {alert.finding.about for alert in state.alerts}
    fresh = [alert for alert in interim.alerts if alert.finding.about not in known]
    update: dict[str, object] = {"interim": interim, "alerts": [*state.alerts, *fresh]}
    # A feed that breaks is news beside any advice.
    action, broken = interim.recommendation.action, any(alert.finding.is_fault for alert in fresh)
    if action in PAGING_ACTIONS and (broken or state.action not in PAGING_ACTIONS):
        since = min((alert.since for alert in interim.alerts), default=interim.through)
        update |= {"recommendation": interim.recommendation, "window": interim.window, "since": since}
        update |= {"provisional": True, "since_then": None}
    return state.model_copy(update=update)


def _against_limit(name: str, metrics: Metrics, limit: Limit) -> Finding:
    metric, words = metrics.get(name), sentence_case(metric_name(name))
    if metric is None or metric.low is None or metric.high is None:
        return Finding("performance", name, "not_evaluable", f"{words} cannot be estimated.")
    low, high = -float("inf") if limit.min is None else limit.min, float("inf") if limit.max is None else limit.max
    status: Status = "ok" if low <= metric.low and metric.high <= high else "not_evaluable"
    if metric.high < low or metric.low > high:
        status = "alert"
    demands = [
        f"{side} {bound:g}" for side, bound in (("at least", limit.min), ("at most", limit.max)) if bound is not None
    ]
    return Finding(
        "performance",
        name,
        status,
        f"{words} is {interval(metric)}, and must be {' and '.join(demands)}.",
        effect=metric.value,
    )


def validate(metrics: Metrics, limits: Mapping[str, Limit]) -> list[Finding]:
    """A reference against the limits, before any window is audited.

    A limit is met only when the whole 95% interval meets it, and broken only when none of it does.
    """
    return [_against_limit(name, metrics, limit) for name, limit in limits.items()]
