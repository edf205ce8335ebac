"""The rules of incidents, as pure functions: what is wrong, what evidence ends it, and which event a change is."""

from collections.abc import Sequence
from datetime import date

from detectors.core.finding import Finding
from monitor.alerts.cover import is_covered
from monitor.audit.history.state import is_void
from monitor.core.record import DRIFT_KINDS, PAGING_ACTIONS, Action, Record
from monitor.core.state import Awaiting, ModelState
from monitor.store.incidents import EventName

# A model incident's level is its advice to act, or one of these.
DRIFT, AWAITING, INVALID = "drift", "awaiting evidence", "fails its limits"
STOPPED, VANISHED = "stopped", "rows vanished"
FAILING = "failing"
_UPDATES = ("recalibrate", "refit", "retrain")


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
    alerts: list[Finding] = []
    """Those that were open at the last run."""
    told: list[Finding] | None = None
    """Those that its messages have told of. None if an earlier release sent them."""
    of_a_feed: bool = False
    """Its last message was of a broken feed."""
    segment: str | None = None
    """The site or group that its last message's advice was for. None for everybody."""
    settings: str | None = None


def _needs_keep(grounds: Grounds, state: ModelState) -> bool:
    return grounds.until_keep or grounds.version != state.version


def is_answered(grounds: Grounds, state: ModelState) -> bool:
    """Whether the state has looked again at what a model incident rests on."""
    if grounds.version == state.version and is_void(grounds.alerts, state.scope) and not grounds.of_a_feed:
        return True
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


def advised_segment(state: ModelState) -> str | None:
    evidence = state.recommendation and state.recommendation.evidence
    return evidence.segment if evidence else None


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


def has_news(alerts: Sequence[Finding], told: Sequence[Finding], level: str) -> bool:
    """Whether an incident has an alert that no message has told of. Beside advice to act, drift is none."""
    matters = [alert for alert in alerts if level == DRIFT or alert.kind not in DRIFT_KINDS]
    return not all(is_covered(alert, told) for alert in matters)


def transition(
    sent: Sequence[str], level: str | None, *, news: bool = False, of_a_feed: bool = False, moved: bool = False
) -> EventName | None:
    """The message that takes an incident to `level`, which is None if nothing is wrong. None if there is no news.

    `sent` holds the levels of the open incident's messages, oldest first, and is empty if none is open. `news` says
    that there is a new or grown alert, and `of_a_feed` that the broken feed of the last message no longer leads.
    `moved` says that the advice is now for other patients, so that an update which was told of would do harm.
    """
    if not sent:
        return "opened" if level else None
    last = sent[-1]
    if level is None:
        return "resolved"
    if moved and not news and last in _UPDATES and level in ("investigate", *_UPDATES):
        return "revised"
    if level == last:
        return "escalated" if news else "returned" if of_a_feed else None
    if level == AWAITING:
        return "awaiting"
    if level in (DRIFT, STOPPED):
        return "eased"
    if news or last in (DRIFT, STOPPED, AWAITING):
        return "escalated"
    last_lull = max((index for index, past in enumerate(sent) if past in (DRIFT, AWAITING)), default=0)
    # The same degradation is no news without its update, or with one that has been told of and not withdrawn.
    if level == "investigate" or level in sent[last_lull:]:
        return "returned" if of_a_feed else "revised" if last == "investigate" and level in _UPDATES else None
    smaller = last in _UPDATES and level in _UPDATES and _UPDATES.index(level) < _UPDATES.index(last)
    return "eased" if smaller else "escalated"
