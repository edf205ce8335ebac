"""A detector returns a `Check`; `judge` turns a family of checks into findings within one error budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

Status = Literal["ok", "watch", "alert", "not_evaluable"]
Kind = Literal[
    "feature", "missingness", "text", "multivariate", "score", "label", "concept", "performance", "subgroup", "quality"
]
SEVERITY: dict[Status, int] = {"ok": 0, "not_evaluable": 1, "watch": 2, "alert": 3}


@dataclass(frozen=True)
class Finding:
    kind: Kind
    subject: str
    status: Status
    message: str
    p: float | None = None
    effect: float | None = None
    threshold: float | None = None
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Check:
    """One test, before allowing for the others in its family."""

    kind: Kind
    subject: str
    message: str
    p: float | None = None
    """Of the test that can alert. None if it could not be run; the message then says why."""
    p_change: float = 1.0
    """Of the test for any change, however small."""
    material: bool = False
    notable: bool = False
    """Worth a `watch` whatever the tests say."""
    effect: float | None = None
    threshold: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    withheld: bool = False
    """Its p-value and effect would give away a count of fewer than 11 patients."""

    def finding(self, status: Status, p: float | None = None) -> Finding:
        p, effect = (None, None) if self.withheld else (p, self.effect)
        return Finding(self.kind, self.subject, status, self.message, p, effect, self.threshold, self.details)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjusted p-values.

    >>> holm([0.01, 0.04, 0.03])
    [0.03, 0.06, 0.06]
    """
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(p)) for p in adjusted]


def judge(checks: Sequence[Check], alpha: float = 0.05, watch_alpha: float = 0.05) -> list[Finding]:
    """`alert` when significant and material; `watch` when real but small. A finding's p is Holm-adjusted."""
    tested = [(check.p, check.p_change) for check in checks if check.p is not None]
    adjusted = zip(holm([p for p, _ in tested]), holm([p for _, p in tested]), strict=True)
    findings = []
    for check in checks:
        if check.p is None:
            findings.append(check.finding("not_evaluable"))
            continue
        p, p_change = next(adjusted)
        if p <= alpha and check.material:
            findings.append(check.finding("alert", p))
        else:
            findings.append(check.finding("watch" if check.notable or p_change <= watch_alpha else "ok", p))
    return findings
