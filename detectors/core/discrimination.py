"""AUROC and average precision, with each row's influence. Labels may be probabilities, to give expected values."""

import numpy as np

from detectors.core.arrays import Floats, Ints


def placements(labels: Floats, ranks: Ints, weights: Floats) -> tuple[float, Floats, Floats]:
    """AUROC, and each row's influence on it as an event and as a non-event (DeLong 1988)."""
    events, others = np.bincount(ranks, weights * labels), np.bincount(ranks, weights * (1 - labels))
    event_total, other_total = events.sum(), others.sum()
    others_below = (np.cumsum(others) - others / 2) / other_total
    events_above = 1 - (np.cumsum(events) - events / 2) / event_total
    value = min(1.0, float(events @ others_below / event_total))
    as_event, as_other = (others_below - value) / event_total, (events_above - value) / other_total
    return value, weights * as_event[ranks], weights * as_other[ranks]


def auroc(labels: Floats, ranks: Ints, weights: Floats) -> tuple[float, Floats]:
    value, as_event, as_other = placements(labels, ranks, weights)
    return value, labels * as_event + (1 - labels) * as_other


def average_precision(labels: Floats, ranks: Ints, weights: Floats) -> tuple[float, Floats]:
    events, rows = np.bincount(ranks, weights * labels), np.bincount(ranks, weights)
    flagged = np.cumsum(rows[::-1])[::-1]
    precision = np.cumsum(events[::-1])[::-1] / flagged
    value = min(1.0, float(events @ precision / events.sum()))
    # A row also moves the precision at every event that scores no higher than it does.
    gain, loss = np.cumsum(events / flagged)[ranks], np.cumsum(events * precision / flagged)[ranks]
    return value, weights * (labels * (precision[ranks] - value + gain) - loss) / events.sum()
