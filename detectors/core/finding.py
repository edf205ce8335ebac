"""A detector returns a `Check`; `judge` turns a family of checks into findings within one error budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal

import numpy as np

from detectors.core.segment import EVERYBODY, Segment

Status = Literal["ok", "watch", "alert", "not_evaluable"]
Kind = Literal[
    "feature",
    "missingness",
    "text",
    "multivariate",
    "score",
    "label",
    "concept",
    "performance",
    "subgroup",
    "fairness",
    "quality",
]
SEVERITY: dict[Status, int] = {"ok": 0, "not_evaluable": 1, "watch": 2, "alert": 3}


class Cause(StrEnum):
    """What a check of the data feed looks for."""

    EMPTY = "empty"
    CONSTANT = "constant"
    RECODED = "recoded"
    PLACEHOLDER = "placeholder"
    UNIT = "unit"
    RANGE = "range"
    DUPLICATES = "duplicates"
    VOLUME = "volume"
    LOW_VOLUME = "low_volume"
    """Far fewer rows than usual, but enough to judge by."""
    LABELS = "labels"
    MEASUREMENTS = "measurements"
    """Far more stays than usual have no row in the table of measurements."""
    NOT_LIVE = "not_live"
    """The configured update is not in production's scores."""
    APPLIED_HERE = "applied_here"
    """The audit applies a correction that the log is not seen to hold. It never alerts."""
    OTHER_MODEL = "other_model"
    """The model's file does not give production's scores, which are the ones audited."""
    REVIEW_DUE = "review_due"
    """Something that needs no labels has moved, and no chart review covers those days."""
    NEW_SITE = "new_site"
    """The reference lacks the site. It never alerts."""


# These alert, but leave the inputs and scores fit to judge by.
_INPUTS_SOUND = (Cause.LOW_VOLUME, Cause.LABELS, Cause.OTHER_MODEL)


@dataclass(frozen=True)
class Subject:
    """What a finding is about. An alert keeps its subject from one window to the next."""

    kind: Kind
    measure: str = ""
    """A column, a metric or a detector. A subgroup's tests make one finding, and so have none."""
    outcome: str | None = None
    """The class or label, if the model has several."""
    segment: Segment = EVERYBODY

    def __str__(self) -> str:
        measure = f"{self.measure}:{self.outcome}" if self.outcome else self.measure
        return ": ".join(filter(None, [str(self.segment), measure]))


@dataclass(frozen=True)
class Finding:
    """The result of one check, with its status."""

    kind: Kind
    subject: str
    """For readers. `about` is what programs compare."""
    status: Status
    message: str
    p: float | None = None
    effect: float | None = None
    threshold: float | None = None
    details: dict[str, Any] = field(default_factory=dict)
    segment: Segment = EVERYBODY
    measure: str = ""
    """For a subgroup, the metric that its message tells of."""
    outcome: str | None = None
    cause: Cause | None = None

    def __post_init__(self) -> None:
        if not self.measure and self.segment == EVERYBODY:
            object.__setattr__(self, "measure", self.subject)

    @classmethod
    def of(cls, about: Subject, status: Status, message: str, **fields: Any) -> "Finding":
        parts: dict[str, Any] = {"segment": about.segment, "measure": about.measure, "outcome": about.outcome}
        return cls(about.kind, str(about), status, message, **parts | fields)

    @property
    def about(self) -> Subject:
        if self.kind in ("subgroup", "fairness") and self.segment != EVERYBODY:
            return Subject(self.kind, segment=self.segment)
        return Subject(self.kind, self.measure, self.outcome, self.segment)

    @property
    def is_fault(self) -> bool:
        """Whether it says that a segment's inputs or scores are unfit to judge by."""
        return self.kind == "quality" and self.status == "alert" and self.cause not in _INPUTS_SOUND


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
    segment: Segment = EVERYBODY
    cause: Cause | None = None

    @property
    def about(self) -> Subject:
        return Subject(self.kind, self.subject, segment=self.segment)

    def finding(self, status: Status, p: float | None = None) -> Finding:
        figures = {} if self.withheld else {"p": p, "effect": self.effect}
        return Finding.of(
            self.about,
            status,
            self.message,
            threshold=self.threshold,
            details=self.details,
            cause=self.cause,
            **figures,
        )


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
