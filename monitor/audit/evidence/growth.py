"""Whether a degradation that has been told of has grown materially."""

from detectors.core.finding import Finding

_IDEALS = {"calibration_intercept": 0.0, "calibration_slope": 1.0}
# The step of a user's own limit, which has no expected value to measure from. It is the default fall in AUROC.
_STEP_OF_A_LIMIT = 0.05
# A group's figures are noisier than the whole's.
_STEPS_FOR_A_GROUP = 2


def no_worse(now: Finding, then: Finding, steps: int = 1) -> bool:
    """Whether a degradation has grown by less than so many of the steps that made it material."""
    if now.effect is None or then.effect is None:
        return True
    if (threshold := now.threshold if then.threshold is None else then.threshold) is None:
        return abs(now.effect - then.effect) < steps * _STEP_OF_A_LIMIT
    origin = _IDEALS.get(then.measure, then.details.get("expected"))
    if origin is None:
        side, step = then.effect - threshold, _STEP_OF_A_LIMIT
    else:
        side, step = threshold - origin, abs(threshold - origin)
        if (now.effect - origin) * side < 0 and abs(now.effect - origin) > step:  # It has turned.
            return False
    growth = (now.effect - then.effect) * (1 if side >= 0 else -1)
    return bool(growth < steps * step * (_STEPS_FOR_A_GROUP if now.kind == "subgroup" else 1))
