"""Derive a model's current state from its record. Only evidence of health clears what stood before."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from itertools import takewhile

from detectors.core.finding import Cause, Finding, Subject
from detectors.core.segment import EVERYBODY
from monitor.audit.evidence.growth import no_worse
from monitor.audit.history.versions import VersionRecord
from monitor.audit.verdict.reasons import NOTHING_YET
from monitor.config import Version
from monitor.core.record import DRIFT_KINDS, OF_OUTCOMES, PAGING_ACTIONS, Audit, Recommendation
from monitor.core.state import Awaiting, Interim, Masked, ModelState, OpenAlert, Scope

# An interim check gives the worst of several runs of rows, every day, so its figure must have grown twice as far.
_STEPS_BETWEEN_AUDITS = 2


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
            since = alerts[about].since if about in alerts else day
            alerts[about] = OpenAlert(finding=finding, since=since, interim=interim, seen=day)
    return list(alerts.values())


def _open_alerts(audits: Sequence[Audit]) -> list[OpenAlert]:
    alerts: list[OpenAlert] = []
    for audit in audits:
        findings = [replace(f, status="watch") if audit.coped and audit.copes_with(f) else f for f in audit.findings]
        alerts = open_alerts(alerts, findings, audit.window.start)
    return alerts


def unanswered(alerts: Sequence[OpenAlert], audits: Sequence[Audit]) -> list[OpenAlert]:
    """An interim check's alerts on outcomes, less those that an audit of the same days or later ones has cleared."""

    def is_cleared(alert: OpenAlert, audit: Audit) -> bool:
        later = audit.window.end >= (alert.seen or alert.since) and alert.finding.kind in OF_OUTCOMES
        return later and any(f.about == alert.finding.about and f.status in ("ok", "watch") for f in audit.findings)

    return [alert for alert in alerts if not any(is_cleared(alert, audit) for audit in audits)]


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


def is_void(alerts: Sequence[Finding], scope: Scope | None) -> bool:
    """Whether advice rested only on alerts whose subjects are no longer watched."""
    grounds = [alert for alert in alerts if alert.kind not in DRIFT_KINDS]
    return bool(scope and grounds and all(map(scope.why_not, grounds)))


def _of_outcomes(audit: Audit) -> Audit:
    """An audit as its outcomes alone would make it."""
    if served := audit.despite_faults:
        findings = [*(finding for finding in audit.findings if finding.kind not in OF_OUTCOMES), *served.findings]
        return audit.model_copy(update={"recommendation": served.recommendation, "findings": findings})
    return audit.model_copy(update={"recommendation": NOTHING_YET}) if audit.recommendation.unjudged else audit


def _lost_sight(previous: ModelState, state: ModelState) -> bool:
    """Whether a state is calmer than the one before only because this run saw less, or had a wrong clock."""
    if previous.version != state.version or state.action in PAGING_ACTIONS or is_void(previous.objections, state.scope):
        return False
    clock_back = previous.as_of is not None and state.as_of is not None and state.as_of < previous.as_of
    # A source seems to stop when the clock jumps ahead. One that rewrites scores may not log those that patients get.
    if (state.source_stopped and not previous.source_stopped) or state.rewritten:
        return previous.action in PAGING_ACTIONS or bool(previous.alerts)
    # Advice about a broken feed ends when the feed is fixed, though its window cannot be judged yet.
    if previous.action not in PAGING_ACTIONS or previous.about_a_feed or previous.window is None:
        return False
    if state.action != "keep" or state.window is None:
        return True
    return state.window.end < previous.window.end or (clock_back and state.window == previous.window)


def _advising(current: Sequence[Audit], scope: Scope, *, broken: bool) -> list[Audit]:
    """The audits whose advice counts, of which the last gives the state's."""
    decided = _decided(current)

    def is_over(audit: Audit) -> bool:
        """Advice to fix a feed ends with the fault, though the windows since may be too small to judge."""
        of_a_feed = audit.recommendation.action == "investigate" and any(f.is_fault for f in audit.findings)
        return (of_a_feed and not broken) or (audit.recommendation.action != "keep" and is_void(audit.alerts, scope))

    while decided and is_over(decided[-1]):
        decided.pop()
    # An old keep must not lead while a site that it never covered awaits validation.
    if decided and decided[-1].recommendation.action == "keep" and current[-1].recommendation.affected:
        decided.append(current[-1])
    return decided or list(current)


def _judged(state: ModelState, audits: Sequence[Audit], previous: ModelState | None) -> ModelState:
    """A state with the advice and the alerts of some audits."""
    assert state.scope
    current = [audit for audit in audits if audit.version == state.version]
    alerts = [alert for alert in _open_alerts(current) if not state.unwatched(alert.finding)]
    judged: dict[str, object] = {"alerts": alerts, "awaiting": _awaiting(audits, state.version, previous)}
    if decided := _advising(current, state.scope, broken=any(alert.finding.kind == "quality" for alert in alerts)):
        last = decided[-1]
        run = takewhile(lambda audit: audit.recommendation.action == last.recommendation.action, reversed(decided))
        judged |= {"recommendation": last.recommendation, "window": last.window, "since": list(run)[-1].window.start}
        judged["since_then"] = None if current[-1] is last else current[-1].recommendation.reason
    state = state.model_copy(update=judged)
    if previous is None or not _lost_sight(previous, state):
        return state
    fresh = {alert.finding.about for alert in alerts}
    kept = [a for a in previous.alerts if a.finding.about not in fresh and not state.unwatched(a.finding)]
    advice = {name: getattr(previous, name) for name in ("recommendation", "window", "since")}
    as_of = max(filter(None, [state.as_of, previous.as_of]))
    return state.model_copy(update=advice | {"alerts": [*kept, *alerts], "coped": [], "as_of": as_of})


def current_state(
    model: str,
    owner: str | None,
    version: Version,
    record: VersionRecord,
    now: datetime,
    *,
    stopped: bool,
    previous: ModelState | None = None,
) -> ModelState:
    """The state after a run. `record` has the audits of every version, and `previous` is the state before the run."""
    current = [audit for audit in record.audits if audit.version == version.number]
    # A clock that goes back brings no row.
    no_new_row = (
        previous and previous.source_stopped and (record.last_row or date.min) <= (previous.last_row or date.min)
    )
    bare = ModelState(
        model=model,
        version=version.number,
        owner=owner,
        recommendation=None,
        window=None,
        since=None,
        latest=current[-1].window if current else None,
        since_then=None,
        measured=next((a.window for a in reversed(current) if _is_measured(a)), None),
        alerts=[],
        coped=current[-1].coped if current else [],
        source_stopped=stopped or bool(no_new_row),
        last_row=record.last_row,
        notes=sorted(record.notes),
        vanished=record.vanished,
        rewritten=record.rewritten,
        aged_out_before=record.aged_out_before,
        as_of=now,
        scope=Scope(
            settings=version.digest,
            columns=[*version.inputs.features, version.scoring.name],
            groupings=version.inputs.groupings,
            gone=current[-1].gone if current else [],
        ),
    )
    state = _judged(bare, record.audits, previous)
    if not (state.unjudged or (current and current[-1].despite_faults)):
        return state
    # Only the fault that lasts: an earlier one's outcomes say nothing of today.
    lasting = len(list(takewhile(lambda audit: audit.despite_faults, reversed(current))))
    earlier = [audit.model_copy(update={"despite_faults": None}) for audit in record.audits[: -lasting or None]]
    audits = list(map(_of_outcomes, [*earlier, *record.audits[len(earlier) :]]))
    outcomes = _judged(bare, audits, previous.outcomes() if previous else None)
    return state.model_copy(update={"masked": Masked.of(outcomes)})


def _has_grown(interim: OpenAlert, audited: OpenAlert) -> bool:
    now, then = interim.finding, audited.finding
    comparable = now.kind in ("performance", "subgroup") and now.measure == then.measure
    return comparable and not no_worse(now, then, _STEPS_BETWEEN_AUDITS)


def _with_provisional(
    state: ModelState, interim: Interim, advice: Recommendation, alerts: Sequence[OpenAlert]
) -> ModelState:
    known = {alert.finding.about: alert for alert in state.alerts}
    fresh = [alert for alert in alerts if alert.finding.about not in known and not state.unwatched(alert.finding)]
    grown = {a.finding.about: a for a in alerts if a.finding.about in known and _has_grown(a, known[a.finding.about])}
    update: dict[str, object] = {"alerts": [*(known | grown).values(), *fresh]}
    # A feed that breaks, or degradation that has grown, is news beside any advice.
    is_news = state.action not in PAGING_ACTIONS or bool(grown) or any(alert.finding.is_fault for alert in fresh)
    if advice.action in PAGING_ACTIONS and is_news and not is_void([alert.finding for alert in alerts], state.scope):
        since = min((alert.since for alert in alerts), default=interim.through)
        update |= {"recommendation": advice, "window": interim.window, "since": since}
        update |= {"provisional": True, "since_then": None}
    return state.model_copy(update=update)


def with_interim(state: ModelState, interim: Interim | None) -> ModelState:
    """The state with what an interim check found. That can add an alert, and clears nothing."""
    if interim is None:
        return state
    outcomes, state = state.outcomes(), _with_provisional(state, interim, interim.recommendation, interim.alerts)
    if state.masked or state.unjudged or interim.masked:
        if masked := interim.masked:
            outcomes = _with_provisional(outcomes, interim, masked.recommendation or NOTHING_YET, masked.alerts)
        elif not interim.recommendation.unjudged:
            outcomes = _with_provisional(outcomes, interim, interim.recommendation, interim.alerts)
        state = state.model_copy(update={"masked": Masked.of(outcomes)})
    return state.model_copy(update={"interim": interim})
