"""What a decision covers: the alerts that its page showed, at that size, each for as long as it lasts."""

from collections.abc import Sequence
from datetime import date, timedelta

from detectors.core.finding import Cause, Finding
from detectors.data.feed import EMPTIED_RISE
from monitor.audit.evidence.benign_drift import is_within, moves
from monitor.audit.evidence.growth import no_worse
from monitor.audit.history.state import open_alerts
from monitor.core.record import DRIFT_KINDS, OF_OUTCOMES, PAGING_ACTIONS
from monitor.core.state import Cover, Decision, ModelState, OpenAlert, Standing

_DEGRADATIONS = ("performance", "subgroup")
# The longest run of an interim check. Until it lies wholly within an outage, it understates the outage.
_TRAILING = timedelta(days=28)
# While a model is taken out of use, its rows and labels dwindle.
_OF_RETIRING = (Cause.VOLUME, Cause.LOW_VOLUME, Cause.LABELS)


def _same_fault(now: Finding, then: Finding) -> bool:
    """The size of a fault is the share of rows that it affects, where it has one. Twice as many are news."""
    if then.kind == "missingness":  # A column that is nearly half empty is over half on some days.
        share = then.details.get("window_share") or 0
        return now.cause == Cause.EMPTY and share < EMPTIED_RISE and (now.effect or 1) <= 2 * share
    alike = (now.kind, now.cause) == (then.kind, then.cause)
    return alike and not (now.effect and then.effect and now.effect > 2 * then.effect)


def is_covered(now: Finding, seen: Sequence[Finding]) -> bool:
    """Whether an alert holds no news for those who saw some earlier ones."""
    same = [earlier for earlier in seen if earlier.about == now.about]
    degradations = [earlier for earlier in seen if earlier.kind in _DEGRADATIONS]
    if now.kind in ("concept", "label") and (degradations or same):  # The tests of degradation say how large these are.
        return True
    if now.kind in DRIFT_KINDS:
        broken = any(earlier.is_fault and _column(earlier) == _column(now) for earlier in seen)
        return broken or any(not moves(earlier) or is_within(moves(now), moves(earlier)) for earlier in same)
    if now.kind not in _DEGRADATIONS:
        return any(_same_fault(now, earlier) for earlier in seen if _column(earlier) == _column(now))
    # A group may come to show a degradation of the whole model as its own evidence grows.
    alike = [
        earlier
        for earlier in degradations
        if (earlier.measure, earlier.outcome) == (now.measure, now.outcome)
        and (earlier in same or earlier.kind == "performance")
    ]
    return any(no_worse(now, earlier) for earlier in alike)


def _column(finding: Finding) -> tuple[object, str]:
    return finding.segment, finding.measure


def _alerts(state: ModelState) -> list[OpenAlert]:
    """All that need a person. A fault that an interim check sees is newer than the audit's of the same subject."""
    again = [a for a in (state.interim.alerts if state.interim else ()) if a.finding.kind == "quality"]
    limits = [OpenAlert(finding=finding, since=date.min) for finding in state.failed_limits]
    return [*state.alerts, *(alert for alert in again if alert not in state.alerts), *limits]


def _advises(state: ModelState) -> bool:
    """Whether the outcomes call for a person, whatever the alerts."""
    return bool(state.awaiting) or (state.action in PAGING_ACTIONS and not state.unjudged)


def standing_on(state: ModelState) -> Standing:
    """What a decision covers when it is made."""

    def cover(alert: OpenAlert) -> Cover:
        is_new = state.latest is not None and alert.since >= state.latest.start
        found_on = alert.since if alert.interim else state.latest.end if state.latest and is_new else None
        checked = (alert.seen or alert.since) if alert.interim else None
        return Cover(finding=alert.finding, checked=checked, settles=found_on and found_on + _TRAILING)

    shown = [alert for alert in _alerts(state) if state.shows(alert.finding)]
    return Standing(covers=list(map(cover, shown)), advice=_advises(state), stopped=state.source_stopped)


def _reaches(cover: Cover, alert: OpenAlert) -> bool:
    """Whether an alert may be of the episode that a cover is of, though that was seen to end."""
    if cover.ended is None:
        return True
    if cover.finding.kind in DRIFT_KINDS:  # Near its limit, drift comes and goes from one check to the next.
        return alert.since <= cover.ended + _TRAILING
    # The audit of a window finds again the fault that was fixed within it.
    return not alert.interim and (alert.seen or alert.since) <= cover.ended


def _quiets(decision: Decision, alert: OpenAlert) -> bool:
    finding, covers = alert.finding, [cover for cover in decision.covers if _reaches(cover, alert)]
    with_a_fault = any(cover.finding.is_fault and alert.since <= (cover.settles or date.min) for cover in covers)
    if with_a_fault and finding.kind in ("score", "multivariate"):  # These follow from a broken input.
        return True
    retiring = decision.decision == "retire" and finding.cause in _OF_RETIRING
    return retiring or is_covered(finding, [cover.finding for cover in covers])


def _lingers(fault: Finding, alerts: Sequence[OpenAlert]) -> bool:
    """Whether a column is still half as empty as makes a fault. One near that limit comes and goes by chance."""
    gaps = [
        a.finding.details for a in alerts if a.finding.kind == "missingness" and _column(a.finding) == _column(fault)
    ]
    rises = [(shares.get("window_share") or 0) - (shares.get("reference_share") or 0) for shares in gaps]
    return fault.cause == Cause.EMPTY and any(rise >= EMPTIED_RISE / 2 for rise in rises)


def _followed(cover: Cover, state: ModelState) -> Cover | None:
    """A cover after a run: with the size that it has settled at, marked as ended, or None if nothing is left."""
    finding, interim = cover.finding, state.interim
    outcomes = state.unmasked() if finding.kind in OF_OUTCOMES else state
    is_open = any(alert.finding.about == finding.about for alert in _alerts(outcomes))
    latest = next((a for a in (interim.alerts if interim else ()) if a.finding.about == finding.about), None)
    if cover.ended and finding.kind in DRIFT_KINDS:
        if any(a.finding.about == finding.about and _reaches(cover, a) for a in state.alerts):
            return cover.model_copy(update={"ended": None})
        return cover if (state.last_row or date.max) <= cover.ended + _TRAILING else None
    if cover.ended:
        audited = state.latest is not None and state.latest.end >= cover.ended
        return None if audited and not (is_open and (state.window and state.window.start <= cover.ended)) else cover
    if state.unwatched(finding):
        return None
    if finding.kind in OF_OUTCOMES:  # Advice outlasts its alerts, until the outcomes show health.
        unanswered = _advises(outcomes) and not any(a.finding.kind in _DEGRADATIONS for a in outcomes.alerts)
        return cover if is_open or unanswered else None
    if interim and latest:
        settling = finding.kind in ("missingness", "quality") and interim.through <= (cover.settles or date.min)
        grown = settling and latest.finding.cause == finding.cause and not is_covered(latest.finding, [finding])
        return cover.model_copy(update={"checked": interim.through, "finding": latest.finding if grown else finding})
    if _lingers(finding, interim.alerts if interim and cover.checked else state.alerts):
        return cover
    if interim and cover.checked and (is_open or state.latest is None or state.latest.start <= cover.checked):
        alert = OpenAlert(finding=finding, since=interim.through)
        if not is_open or not open_alerts([alert], interim.findings, interim.through).count(alert):
            # Drift may have ended on any day since it was last seen, and is given no longer than from then.
            return cover.model_copy(update={"ended": cover.checked if finding.kind in DRIFT_KINDS else interim.through})
    return cover if is_open else None


def _has_grown(cover: Cover, decision: Decision, state: ModelState) -> bool:
    then = cover.finding
    same = [a for a in _alerts(state.unmasked()) if (a.finding.about, a.finding.measure) == (then.about, then.measure)]
    return cover.ended is None and not all(_quiets(decision, alert) for alert in same)


def after(decision: Decision, state: ModelState, today: date) -> Standing | str:
    """What a decision covers after a run; or, if it has ended, why."""
    assert decision.standing
    if decision.until and today >= decision.until:
        return "Its last day passed."
    if decision.version != state.version:
        waits = state.awaiting is not None and not state.objections and state.action not in PAGING_ACTIONS
        if decision.decision == "update" and waits:  # The promised update has come, and has yet to be judged.
            return Standing(advice=True)
        return f"Version {state.version} came into use."
    if decision.decision == "retire" and decision.standing.stopped and not state.source_stopped:
        return "Rows began to arrive again."
    lasting = Standing(
        covers=list(filter(None, (_followed(cover, state) for cover in decision.covers))),
        advice=decision.standing.advice and _advises(state.unmasked()),
        stopped=state.source_stopped,
    )
    followed = decision.model_copy(update={"standing": lasting})
    grown = [cover for cover in lasting.covers if _has_grown(cover, followed, state)]
    left = [cover for cover in lasting.covers if _column(cover.finding) not in [_column(c.finding) for c in grown]]
    if any(cover.finding.kind in _DEGRADATIONS for cover in grown):
        left, lasting = (
            [c for c in left if c.finding.kind not in (*OF_OUTCOMES, "label")],
            lasting.model_copy(update={"advice": False}),
        )
    if left or lasting.advice or (decision.decision == "retire" and not grown):
        return lasting.model_copy(update={"covers": left})
    if grown:
        return f"It became materially worse: {', '.join(dict.fromkeys(c.finding.subject for c in grown[:3]))}."
    if decision.covers or decision.standing.advice:
        return "What it covered ended."
    return "New alerts came." if _alerts(state) or _advises(state) else lasting


def undecided(decisions: Sequence[Decision], state: ModelState) -> list[Finding]:
    return [alert.finding for alert in _alerts(state) if not any(_quiets(each, alert) for each in decisions)]


def under(decisions: Sequence[Decision], state: ModelState) -> ModelState:
    """The state under the decisions in force, newest first. It names one only if nothing is left to decide on.

    Once a broken feed is decided on, the outcomes that it hid take the lead.
    """
    if decisions and state.masked and not any(finding.kind == "quality" for finding in undecided(decisions, state)):
        state = state.unmasked()
    if state.masked and decisions:
        hidden = [finding for finding in undecided(decisions, state.outcomes()) if finding.kind in OF_OUTCOMES]
        decided = not hidden and any(d.standing and d.standing.advice for d in decisions)
        state = state.model_copy(update={"masked": state.masked.model_copy(update={"decided": decided})})
    of_outcomes = any(alert.finding.kind in _DEGRADATIONS for alert in state.alerts) and not state.awaiting
    advice_covered = of_outcomes or not _advises(state) or any(d.standing and d.standing.advice for d in decisions)
    quiet = advice_covered and not undecided(decisions, state)
    until = min((decision.until for decision in decisions if decision.until), default=None)
    return state.model_copy(update={"decision": decisions[0] if decisions and quiet else None, "decided_until": until})
