"""The rules of incidents, as pure functions: what is wrong, what evidence ends it, and which event a change is."""

from collections.abc import Sequence
from datetime import date

from detectors.core.finding import Finding
from monitor.audit.evidence.benign_drift import is_within, moves
from monitor.core.record import DRIFT_KINDS, PAGING_ACTIONS, Action, Record
from monitor.core.state import Awaiting, Decision, ModelState
from monitor.store.incidents import EventName

# A model incident's level is its advice to act, or one of these.
DRIFT, AWAITING, INVALID = "drift", "awaiting evidence", "fails its limits"
STOPPED, VANISHED = "stopped", "rows vanished"
FAILING = "failing"


class Grounds(Record):
    """What an open incident rests on, and so what evidence it takes to end it."""

    version: int
    day: date
    """Evidence must reach this day: the first of the window at fault, or the last that a stopped source gave."""
    action: Action | None = None
    until_keep: bool = False
    """Only `keep` answers degradation. Alerts and a broken feed need just their own checks to pass."""
    interim: bool = False
    """An interim check raised it, so a later one may answer it."""
    validation: bool = False
    """The reference failed its limits, so meeting them answers it too."""


def _needs_keep(grounds: Grounds, state: ModelState) -> bool:
    return grounds.until_keep or grounds.version != state.version


def is_answered(grounds: Grounds, state: ModelState) -> bool:
    """Whether the state has looked again at what a model incident rests on."""
    if grounds.interim and grounds.version == state.version and state.interim:
        return True
    if grounds.validation and grounds.version == state.version and (state.failed_limits or state.meets_limits):
        return True
    if _needs_keep(grounds, state) or grounds.interim:
        return state.action == "keep" and state.window is not None and state.window.end >= grounds.day
    return state.latest is not None and state.latest.end >= grounds.day


def with_unanswered(state: ModelState, grounds: Grounds | None) -> ModelState:
    """The state, marked as awaiting evidence if it has lost sight of an open incident's cause."""
    if grounds is None or state.awaiting or state.action in PAGING_ACTIONS or is_answered(grounds, state):
        return state
    return state.model_copy(update={"awaiting": Awaiting(version=grounds.version, action=grounds.action)})


def model_level(state: ModelState) -> str | None:
    if state.action in PAGING_ACTIONS:
        return state.action
    if state.failed_limits:
        return INVALID
    if state.awaiting:
        return AWAITING
    return DRIFT if state.alerts else None


def _only_interim_alerts(state: ModelState) -> bool:
    return model_level(state) == DRIFT and all(alert.interim for alert in state.alerts)


def _on_trial(state: ModelState) -> Grounds:
    return Grounds(version=state.version, day=date.min, action="investigate", until_keep=True, validation=True)


def model_grounds(state: ModelState, earlier: Grounds | None) -> Grounds | None:
    """What the model incident rests on after this state."""
    if state.interim and (state.provisional or _only_interim_alerts(state)):
        if earlier and not earlier.interim and not is_answered(earlier, state):
            return earlier
        if state.failed_limits:  # A later interim check answers what this one found, and says nothing of the limits.
            return _on_trial(state)
        action = state.action if state.provisional else None
        return Grounds(version=state.version, day=state.interim.through, action=action, interim=True)
    if state.action in PAGING_ACTIONS and state.window:
        broken_feed = state.about_a_feed
        if broken_feed and earlier and _needs_keep(earlier, state):
            return earlier  # Fixing the feed will not answer it.
        return Grounds(version=state.version, day=state.window.start, action=state.action, until_keep=not broken_feed)
    if state.awaiting:
        if earlier and earlier.validation:
            return earlier
        day = earlier.day if earlier else date.min
        return Grounds(version=state.awaiting.version, day=day, action=state.awaiting.action, until_keep=True)
    if state.failed_limits:
        return _on_trial(state)
    if state.alerts:
        return Grounds(version=state.version, day=max(alert.since for alert in state.alerts if not alert.interim))
    return None


def source_grounds(state: ModelState, earlier: Grounds | None) -> Grounds | None:
    """A stopped source has started again only once it gives a newer row, whatever the clock says."""
    if state.source_stopped:
        return Grounds(version=state.version, day=state.last_row or date.min)
    return earlier if earlier and (state.last_row or date.min) <= earlier.day else None


def source_level(state: ModelState, grounds: Grounds | None) -> str | None:
    if state.vanished:
        return VANISHED
    return STOPPED if grounds else None


def transition(history: Sequence[str], level: str | None) -> EventName | None:
    """The event that takes an incident to `level`, which is None if nothing is wrong.

    `history` holds the levels that the open incident has had, oldest first, and is empty if none is open. Advice that
    flickers between levels already announced has only "changed", which is recorded and not sent.
    """
    if not history:
        return "opened" if level else None
    current = history[-1]
    if level is None:
        return "resolved"
    if level == current:
        return None
    if level == AWAITING:
        return "awaiting"
    if level in (DRIFT, STOPPED):
        return "eased"
    if current in (DRIFT, STOPPED, AWAITING):
        return "escalated"
    last_lull = max((index for index, past in enumerate(history) if past in (DRIFT, AWAITING)), default=0)
    # A named update is news after "investigate", too.
    news = current == "investigate" or INVALID in (current, level)
    worse = news or PAGING_ACTIONS.index(level) > PAGING_ACTIONS.index(current)
    return "escalated" if worse and level not in history[last_lull:] else "changed"


# Whether a decision still stands: it covers what the committee saw, and nothing materially worse.


_IDEALS = {"calibration_intercept": 0.0, "calibration_slope": 1.0}
# The step of a user's own limit, which has no expected value to measure from.
_STEP_OF_A_LIMIT = 0.05
# A group's figures are noisier than the whole's.
_STEPS_FOR_A_GROUP = 2
_OF_OUTCOMES = ("performance", "subgroup")


def _no_worse(now: Finding, then: Finding) -> bool:
    """Whether a degradation has grown by less than the step that made it material."""
    if now.effect is None or then.effect is None or then.threshold is None:
        return True
    origin = _IDEALS.get(then.measure, then.details.get("expected"))
    if origin is None:
        side, step = then.effect - then.threshold, _STEP_OF_A_LIMIT
    else:
        side, step = then.threshold - origin, abs(then.threshold - origin)
        if (now.effect - origin) * side < 0 and abs(now.effect - origin) > step:  # It has turned.
            return False
    growth = (now.effect - then.effect) * (1 if side >= 0 else -1)
    return bool(growth < step * (_STEPS_FOR_A_GROUP if now.kind == "subgroup" else 1))


def _is_covered(now: Finding, seen: Sequence[Finding]) -> bool:
    same = [earlier for earlier in seen if earlier.about == now.about]
    degradations = [earlier for earlier in seen if earlier.kind in _OF_OUTCOMES]
    if now.kind in ("concept", "label") and (degradations or same):  # The tests of degradation say how large these are.
        return True
    if now.kind in DRIFT_KINDS:
        return any(not moves(earlier) or is_within(moves(now), moves(earlier)) for earlier in same)
    if now.kind not in _OF_OUTCOMES:
        return any(earlier.cause == now.cause for earlier in same)
    # A group may come to show a degradation of the whole model as its own evidence grows.
    alike = [
        earlier
        for earlier in degradations
        if (earlier.measure, earlier.outcome) == (now.measure, now.outcome)
        and (earlier in same or earlier.kind == "performance")
    ]
    return any(_no_worse(now, earlier) for earlier in alike)


def stands(decision: Decision, state: ModelState, today: date) -> bool:
    if decision.until and today >= decision.until:
        return False
    if decision.version != state.version:  # The promised update has come, and has yet to be judged.
        waits = state.awaiting is not None and not state.objections and state.action not in PAGING_ACTIONS
        return decision.decision == "update" and waits
    if decision.decision == "retire":
        return True
    if state.action in PAGING_ACTIONS and not state.alerts and decision.action not in PAGING_ACTIONS:
        return False
    return all(_is_covered(finding, decision.alerts) for finding in state.objections)
