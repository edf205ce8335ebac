"""The one budget for false alerts: 5% of model-years, split between the families of checks."""

from typing import Literal

from monitor.core.periods import WINDOWS_A_YEAR, Length

Family = Literal["sequential", "adwin", "performance", "subgroup", "pairs", "data", "feed", "sites", "interim"]
YEARLY_SHARES: dict[Family, float] = {
    # The change-point model, for everybody and each group. Its threshold is set by simulation, and not by a p-value.
    "sequential": 0.034,
    # Held by ADWIN's delta, not by a p-value.
    "adwin": 0.001,
    "performance": 0.005,
    "subgroup": 0.001,
    "pairs": 0.001,
    # Margin rules spend almost none of theirs.
    "data": 0.002,
    "feed": 0.001,
    "sites": 0.002,
    # Between audits. The change-point model needs none of it, since its threshold is the same on every day.
    "interim": 0.003,
}
# For a question already paid for: once a change is established, or while an alert is open, is there degradation?
FOLLOW_UP_ALPHA = 0.05
# ADWIN knows only the size of ordinary variation, and not that it lasts a month, so its crossing pays for less.
AFTER_ADWIN_ALPHA = 0.002
# A material estimate with this p-value is an early sign.
EARLY_SIGN_ALPHA = 0.01
# Daily checks of a growing run of rows count as this many independent ones (`benchmarks/reviews.py`).
_LOOKS_A_WINDOW = 8
# A watch alerts nobody, so each family has a budget of its own for false ones.
_YEARLY_WATCH = 0.05


def alpha(family: Family, length: Length) -> float:
    return YEARLY_SHARES[family] / WINDOWS_A_YEAR[length]


def interim_alpha() -> float:
    """The level of each family of an interim check: feeds, drift and outcomes. New days come once a day at most."""
    return alpha("interim", "day") / 3


def review_alpha(length: Length) -> float:
    """For a sample of reviews. The concept detectors cannot use one, so it has their share.

    Holm's method leaves recall half of this, and in `benchmarks/reviews.py` a look after each batch about triples it.
    Where events are rare, specificity is known so well that it spends next to nothing.
    """
    return (YEARLY_SHARES["sequential"] + YEARLY_SHARES["adwin"]) / WINDOWS_A_YEAR[length]


def signal_alpha(length: Length, *, interim: bool) -> float:
    """For a move of the scores or the wording, which asks for a review."""
    return alpha("data", length) / (_LOOKS_A_WINDOW if interim else 1)


def watch_alpha(length: Length) -> float:
    return _YEARLY_WATCH / WINDOWS_A_YEAR[length]
