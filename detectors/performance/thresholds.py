"""Choosing a threshold."""

from collections.abc import Mapping

import numpy as np

from detectors.core.arrays import Bools, first_largest
from detectors.core.outcomes import Outcomes

_PLATEAU = 0.01
# A loss of recall or specificity that is a fifth of what counts as harm. Enough rows make any loss significant.
NEGLIGIBLE = 0.01
# McNemar's test needs six discordant cases to be significant.
_FORGIVEN_MISTAKES = 4.5


class Sweep:
    """The metrics at every threshold that makes a difference, lowest first."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes
        scores = np.unique(outcomes.scores)
        # Midway between neighbours, so that a threshold is no one patient's score.
        self.thresholds = np.concatenate([scores[:1], (scores[1:] + scores[:-1]) / 2])
        self.flagged, hits = (
            np.cumsum(np.bincount(outcomes.ranks, mass)[::-1])[::-1]
            for mass in (outcomes.weights, outcomes.weights * outcomes.labels)
        )
        total, events = self.flagged[0], hits[0]
        self.metrics = {
            "recall": hits / max(events, 1e-12),
            "specificity": 1 - (self.flagged - hits) / max(total - events, 1e-12),
            "precision": hits / self.flagged,
            "f1": 2 * hits / (self.flagged + events),
            "flag_rate": self.flagged / total,
        }

    def flagging(self, weight: float) -> float:
        """The threshold that comes closest to flagging this much."""
        return float(self.thresholds[first_largest(-np.abs(self.flagged - weight))]) if weight else np.inf

    def best_f1(self, rival: Outcomes | None = None) -> float:
        """If some thresholds are about as good as the rival on both recall and specificity, the best of those."""
        allowed: Bools = np.ones(len(self.thresholds), bool)
        if rival is not None and rival.rarer_class:
            right = rival.flags == rival.events
            for name, among in (("recall", rival.events), ("specificity", ~rival.events)):
                slack = max(_FORGIVEN_MISTAKES / among.sum(), NEGLIGIBLE / 2)
                floor = np.average(right[among], weights=rival.weights[among]) - slack
                allowed &= self.metrics[name] >= floor
        f1 = np.where(allowed | ~allowed.any(), self.metrics["f1"], -1)
        # The exact peak is luck, and may lie at the edge of a cliff; the middle of the plateau carries over better.
        plateau = self.thresholds[f1 >= f1.max() - _PLATEAU]
        return float(plateau[0] + plateau[-1]) / 2

    def nearest_within(self, limits: Mapping[str, tuple[float | None, float | None]]) -> float | None:
        """The least move that meets the limits with a standard error to spare or, failing that, at all."""
        for spare in (1.0, 0.0):
            allowed = np.ones(len(self.thresholds), bool)
            for name, (low, high) in limits.items():
                values = self.metrics[name]
                margin = spare * np.sqrt(np.abs(values * (1 - values)) / max(self.outcomes.rarer_class, 1))
                allowed &= (values - margin >= (low or 0)) & (values + margin <= (1 if high is None else high))
            if allowed.any():
                options = self.thresholds[allowed]
                return float(options[first_largest(-np.abs(options - self.outcomes.threshold))])
        return None
