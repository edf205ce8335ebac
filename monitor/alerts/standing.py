"""Whether a decision still stands: it covers what the committee saw, and nothing materially worse."""

from collections.abc import Sequence
from datetime import date

from detectors.core.finding import Finding
from monitor.audit.evidence.benign_drift import is_within, moves
from monitor.core.decision import Decision
from monitor.core.record import DRIFT_KINDS, PAGING_ACTIONS
from monitor.core.state import ModelState

_IDEALS = {"calibration_intercept": 0.0, "calibration_slope": 1.0}
# The step of a user's own limit, which has no expected value to measure from.
_STEP_OF_A_LIMIT = 0.05
# A group's figures are noisier than the whole's.
_STEPS_FOR_A_GROUP = 2
_OF_OUTCOMES = ("performance", "subgroup")


def _no_worse(now: Finding, then: Finding) -> bool:
    """Whether a harm has grown by less than the step that made it material."""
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
    same = [own for own in seen if own.about == now.about]
    harms = [own for own in seen if own.kind in _OF_OUTCOMES]
    if now.kind in ("concept", "label") and (harms or same):  # The tests of harm say how large these are.
        return True
    if now.kind in DRIFT_KINDS:
        return any(not moves(own) or is_within(moves(now), moves(own)) for own in same)
    if now.kind not in _OF_OUTCOMES:
        return any(own.cause == now.cause for own in same)
    # A group may come to show a harm of the whole model as its own evidence grows.
    alike = [
        own
        for own in harms
        if (own.measure, own.outcome) == (now.measure, now.outcome) and (own in same or own.kind == "performance")
    ]
    return any(_no_worse(now, own) for own in alike)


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
