"""The one budget for false pages: 5% of model-years, split between the families of checks."""

from typing import Literal

from monitor.core.periods import WINDOWS_A_YEAR, Length

Family = Literal["sequential", "adwin", "performance", "subgroup", "data", "feed"]
YEARLY_SHARES: dict[Family, float] = {
    # The earliest warning of harm, so it gets most.
    "sequential": 0.035,
    # Held by ADWIN's delta, not by a p-value.
    "adwin": 0.001,
    "performance": 0.006,
    "subgroup": 0.003,
    # Margin rules spend almost none of theirs.
    "data": 0.004,
    "feed": 0.001,
}
# For a question already paid for: once a change is established, or while an alert stands, is there harm?
FOLLOW_UP_ALPHA = 0.05
# A material estimate with this p-value is an early sign.
EARLY_SIGN_ALPHA = 0.01
# A watch pages nobody, so each family has a budget of its own for false ones.
_YEARLY_WATCH = 0.05


def alpha(family: Family, length: Length) -> float:
    return YEARLY_SHARES[family] / WINDOWS_A_YEAR[length]


def watch_alpha(length: Length) -> float:
    return _YEARLY_WATCH / WINDOWS_A_YEAR[length]
