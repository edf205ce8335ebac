"""How many labelled rows it takes to show non-inferiority. The audit and `review plan` both ask here."""

import math

from detectors.performance.degradation import TAIL
from detectors.performance.power import cases_to_see_drop, standard_errors_needed
from monitor.audit.evidence.pools import ENOUGH_EVENTS
from monitor.audit.reference.plan import Plan


def labels_to_keep(plan: Plan) -> int | None:
    """The random rows that would show non-inferiority four times in five, were the model as in its reference.

    None if no number would, because the reference itself has too few.
    """
    reference, stated = plan.reference, plan.version.checks.harm.limits().stated
    metrics, watched = reference.record.metrics, plan.baseline.traits.tested
    sizes: list[float | None] = [
        ENOUGH_EVENTS * reference.design_effect * reference.record.labelled / max(reference.flow.support, 1)
    ]
    limits = {
        "calibration_intercept": (-math.log(stated.odds_factor), math.log(stated.odds_factor)),
        "calibration_slope": stated.slope,
    }
    for name, (low, high) in limits.items():
        if (
            (metric := metrics.get(name))
            and metric.value is not None
            and metric.low is not None
            and metric.high is not None
        ):
            # A reference that is off itself leaves less room, but its estimate is not taken too far.
            room = max(min(metric.value - low, high - metric.value), (high - low) / 4)
            standard_error = (metric.high - metric.low) / (2 * 1.96)
            sizes.append(reference.record.labelled * (standard_errors_needed(2 * TAIL) * standard_error / room) ** 2)
    if ("specificity", None) in watched and (rate := metrics["event_rate"].value):
        for name, drop, share in (
            ("recall", stated.recall_drop, rate),
            ("specificity", stated.specificity_drop, 1 - rate),
        ):
            if (before := metrics[name].value or 0) > drop:
                cases = cases_to_see_drop(
                    before, before - drop, reference.flow.labelled_patients * share, alpha=2 * TAIL
                )
                sizes.append(cases and cases / share)
    return None if None in sizes else math.ceil(max(filter(None, sizes)))
