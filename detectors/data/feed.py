"""Signs that a column's feed broke, as opposed to its patients changing. Each check names the likely cause.

Every rule asks for a gross change, and returns None when the window does not look like its fault.
"""

from dataclasses import replace

import numpy as np
from scipy.special import bdtr, bdtrc

from detectors.core.disclosure import enough
from detectors.core.finding import Cause, Check
from detectors.core.patients import paired_size
from detectors.core.shares import MARGIN_H, Share, p_beyond, percent
from detectors.data.categorical import Levels, LevelSummary
from detectors.data.distribution import Distribution
from detectors.data.numeric import MARGIN_KS, NumericDrift, ks_p
from detectors.data.quantiles import OUTER_TAIL, Quantiles

# Practice changes what is measured by degrees; half of all patients at once is a lost join or interface.
EMPTIED_RISE = 0.5
# A patient without a score gets nothing from the model, and is left out of every metric.
UNSCORED_RISE = 0.05
# A column is stuck if one value is all there is, where the reference had it at most this often.
_STUCK_BELOW = 0.8
_RECODED_SHARE = 0.9
_PLACEHOLDERS = (-9999.0, -999.0, -99.0, -9.0, -1.0, 0.0, 99.0, 999.0, 9999.0, 99999.0)
# A placeholder must be this common now, and ten times rarer before.
_PLACEHOLDER_SHARE = 0.02
_OUT_OF_RANGE_SHARE = 0.10
# Sicker patients can double a skewed lab value, so a small factor must be a known conversion and a large shift.
_CONVERSIONS = {2.2046: "kg and lb", 2.54: "inches and cm", 2.8: "urea and urea nitrogen", 4.0: "calcium units"}
_CONVERSION_TOLERANCE = 0.1
_CONVERSION_KS = 0.4
_ANY_FACTOR = 5.0


def _fault(subject: str, cause: Cause, message: str, p: float) -> Check:
    return Check("quality", subject, message, p=p, material=True, cause=cause)


def p_of_rise(before: Share, after: Share, allowance: float = 0.0) -> float:
    h, size = after.change_from(before)
    return p_beyond(max(h, 0.0), MARGIN_H + allowance, size)


def emptied(
    subject: str, before: Share, after: Share, rise: float = EMPTIED_RISE, allowance: float = 0.0
) -> Check | None:
    """A column that has gone empty. The shares are those of missing values."""
    if after.value - before.value < rise and not (after.value == 1 and before.value < 0.9):
        return None
    message = (
        f"{subject} is empty for {after}, against {before} in the reference. "
        "Likely cause: a renamed field, a failed join or a stopped interface."
    )
    return replace(_fault(subject, Cause.EMPTY, message, p_of_rise(before, after, allowance)), effect=after.published)


def _stuck(subject: str, share_before: float, n: float, m: float) -> Check | None:
    if share_before > _STUCK_BELOW:
        return None
    message = f"{subject} has one value for every patient. Likely cause: a default written in place of real values."
    return _fault(subject, Cause.CONSTANT, message, p_of_rise(Share(share_before, n, False), Share(1.0, m, False)))


def level_fault(subject: str, before: LevelSummary, after: Levels, *, may_be_constant: bool = False) -> Check | None:
    n, m = before.patients.effective, after.patients.effective
    if not enough(min(before.patients.count, after.patients.count)):
        return None
    if len(after.shares) == 1 and len(before.shares) + before.rare_levels > 1:
        share = before.shares.get(next(iter(after.shares)), before.rare_bound)
        return None if may_be_constant else _stuck(subject, share, n, m)
    unseen = min(1.0, sum(share for name, share in after.shares.items() if name not in before.shares))
    if unseen < _RECODED_SHARE:
        return None
    # A healthy feed brings levels that the reference does not name as often as the reference had rare ones.
    expected = min(1.0, before.rest + before.folded)
    if expected > 0.5:
        return None
    message = f"Nearly all values of {subject} were never seen in the reference. Likely cause: a new coding."
    return _fault(subject, Cause.RECODED, message, p_of_rise(Share(expected, n, False), Share(unseen, m, False)))


def numeric_fault(
    detector: NumericDrift, after: Distribution, *, may_be_constant: bool = False, allowance: float = 0.0
) -> Check | None:
    subject, before = detector.subject, detector.reference
    if not len(before.cuts) or not enough(after.patients.count) or detector.is_same_constant(after):
        return None
    if after.values[0] == after.values[-1]:
        if may_be_constant or before.is_constant:
            return None
        share = before.share_at_most(after.values[0])
        return _stuck(subject, share, before.patients.effective, after.patients.effective)
    return (
        _placeholder(subject, before, after)
        or _changed_unit(detector, after, allowance)
        or _out_of_range(subject, before, after)
    )


def _placeholder(subject: str, before: Quantiles, after: Distribution) -> Check | None:
    values = np.array([*_PLACEHOLDERS, after.values[0], after.values[-1]])
    now = after.up_to(values) - after.below(values)
    for value, share in zip(values[now >= _PLACEHOLDER_SHARE], now[now >= _PLACEHOLDER_SHARE], strict=True):
        low, high = before.usual_range(OUTER_TAIL)
        earlier = before.share_at_most(value)
        if low < value < high or earlier > share / 10 or not enough(after.patients[after.unsorted == value].count):
            continue
        # Among patients with this value, the part that falls in the window is binomial if nothing changed.
        n, m = before.patients.effective, after.patients.effective
        in_window, in_reference = round(share * m), round(earlier * n)
        p = float(bdtrc(in_window - 1, in_window + in_reference, m / (n + m)))
        # A cap or a floor that the whole distribution drifted into is no placeholder: one stands apart.
        others = after.values[after.values != value]
        if value not in _PLACEHOLDERS and np.abs(others - value).min() < (high - low) / 2:
            continue
        message = (
            f"{subject} is exactly {value:g} for {percent(share)} of patients, which the reference hardly had. "
            "Likely cause: a placeholder for missing values."
        )
        return _fault(subject, Cause.PLACEHOLDER, message, min(1.0, p * len(values)))
    return None


def _changed_unit(detector: NumericDrift, after: Distribution, allowance: float) -> Check | None:
    before = detector.reference
    old, new = (side.quantiles([0.25, 0.5, 0.75]) for side in (before, after))
    if old[1] <= 0 or new[1] <= 0:
        return None
    factor = float(new[1] / old[1])
    size = max(factor, 1 / factor)
    known = [name for ratio, name in _CONVERSIONS.items() if abs(np.log(size / ratio)) < _CONVERSION_TOLERANCE]
    if not known and size < _ANY_FACTOR:
        return None
    distance = detector.distance(after)
    if distance < _CONVERSION_KS or before.quantiles(0.01) < 0 or detector.distance(after, factor) > distance / 2:
        return None
    message = (
        f"{detector.subject} keeps its shape but is {size:.3g} times {'larger' if factor > 1 else 'smaller'}. "
        f"Likely cause: a change of unit{f' ({known[0]})' if known else ''}."
    )
    effective = paired_size(before.patients.effective, after.patients.effective)
    return _fault(detector.subject, Cause.UNIT, message, ks_p(distance, MARGIN_KS + allowance, effective))


def _out_of_range(subject: str, before: Quantiles, after: Distribution) -> Check | None:
    """Values far outside the reference's range.

    This catches a unit with an offset, such as Fahrenheit, and one that changed during the window.
    """
    floor, ceiling = before.fences()
    outside = float(after.below(floor) + 1 - after.up_to(ceiling))
    if outside < _OUT_OF_RANGE_SHARE or before.is_nearly_constant:
        return None
    share = Share.of((after.unsorted < floor) | (after.unsorted > ceiling), after.patients)
    message = (
        f"{subject} lies far outside the reference's range for {share}. "
        "Likely cause: a change of unit or of instrument, or a column swapped for another."
    )
    earlier = Share(min(before.far_out_at_most(), 1.0), before.patients.effective, False)
    return _fault(subject, Cause.RANGE, message, p_of_rise(earlier, share))


def p_of_fewer(seen: int, exposure: float, seen_before: float, exposure_before: float) -> float:
    """The exact conditional test that one Poisson rate is below another."""
    return float(bdtr(seen, seen + round(seen_before), exposure / (exposure + exposure_before)))
