"""Degradation of a model without probabilities: a fall in recall or specificity. Neither depends on the event rate."""

from dataclasses import dataclass, replace

import numpy as np

from detectors.core.disclosure import enough
from detectors.core.estimate import share_and_size
from detectors.core.outcomes import Outcomes
from detectors.core.patients import paired_size
from detectors.core.shares import arcsine_change
from detectors.performance.degradation import Z_TAIL, Degradation, HarmLimits, matching, worsening
from detectors.performance.power import angle


@dataclass(frozen=True)
class FlagRates:
    """Recall and specificity, each with its effective sample size; None if it rests on fewer than 11 patients."""

    recall: tuple[float, float] | None
    specificity: tuple[float, float] | None

    @classmethod
    def of(cls, outcomes: Outcomes) -> "FlagRates":
        def share_right(side: Outcomes) -> tuple[float, float] | None:
            if not enough(side.patients.count):
                return None
            return share_and_size(side.flags == side.events, side.weights, side.patients)

        return cls(share_right(outcomes[outcomes.events]), share_right(outcomes[~outcomes.events]))


def flag_harms(reference: FlagRates | Outcomes, outcomes: Outcomes, limits: HarmLimits) -> list[Degradation]:
    """Recall and specificity, against the reference's."""
    then, now = reference if isinstance(reference, FlagRates) else FlagRates.of(reference), FlagRates.of(outcomes)
    tests = []
    for metric, old, new, drop, stated, loadings in (
        ("recall", then.recall, now.recall, limits.recall_drop, limits.stated.recall_drop, (-1, 0)),
        (
            "specificity",
            then.specificity,
            now.specificity,
            limits.specificity_drop,
            limits.stated.specificity_drop,
            (0, 1),
        ),
    ):
        if old is None or new is None:
            continue
        (before, n), (after, m) = old, new
        # On the arcsine scale the standard error is the same for every share.
        change, on_angle = float(arcsine_change(before, n, after, m)), paired_size(n, m) ** -0.5
        variance = max((before + after) / 2 * (1 - (before + after) / 2), 1 / (n + m))
        standard_error = matching(after - before, change / on_angle, on_angle * variance**0.5)
        moved = (before - after, standard_error), (loadings[0] * variance, loadings[1] * variance)
        message = f"{metric.capitalize()} is {after:.2f}, against {before:.2f} in the reference."
        lowest = float(np.sin(max(angle(before) + change - Z_TAIL * on_angle, 0) / 2) ** 2)
        test = worsening(metric, message, after, before, *moved, -drop)
        tests.append(
            replace(test, watched=int(metric == "specificity")).bounded(
                before - lowest, stated, f"{metric} as low as {lowest:.2f}"
            )
        )
    return tests
