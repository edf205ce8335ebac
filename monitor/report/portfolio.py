"""Many models at a glance. One that is failing, stopped or unproven never looks healthy."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby, pairwise
from typing import Literal

from monitor.config import Model
from monitor.core.periods import Span
from monitor.core.record import PAGING_ACTIONS, Audit, Record
from monitor.core.state import Decision, ModelState
from monitor.core.words import ACTIONS, subject_name

_SPARK_WIDTH, _SPARK_HEIGHT = 80, 20
# A sparkline spans at least this share of its level, so that noise does not look like a fall.
_LEAST_RANGE = 0.15


@dataclass(frozen=True)
class Standing:
    style: str
    label: str
    line: str
    """One short sentence on why."""


def standing_of(state: ModelState | None, error: str | None = None) -> Standing:
    """`error` is why the model's audit is failing, if it is."""
    advice = state.recommendation if state else None
    why = (advice.plain.change or advice.plain.advice) if advice and advice.plain else advice.reason if advice else ""
    if state and state.action and state.action in PAGING_ACTIONS:
        return Standing(state.action, ACTIONS[state.action][0], why)
    if error:
        return Standing("alert", "Audit failing", error)
    if state is None:
        return Standing("insufficient_evidence", "No advice yet", "No window has been audited.")
    if state.failed_limits:
        return Standing("alert", "Fails its limits", state.validation_note or "")
    if state.source_stopped:
        return Standing("alert", "Source stopped", f"The last row is from {state.last_row}.")
    if state.vanished:
        return Standing("alert", "Scores rewritten" if state.rewritten else "Rows vanished", state.vanished_note or "")
    if state.awaiting:
        return Standing("watch", "Awaiting evidence", state.awaiting_note or "")
    if state.alerts:
        first, new = (
            next((alert for alert in state.alerts if alert.interim), state.alerts[0]),
            any(alert.interim for alert in state.alerts),
        )
        label = ("New alert" if new else "Open alert") + "s" * (len(state.alerts) > 1)
        return Standing("alert" if new else "watch", label, f"A change in {subject_name(first.finding)}.")
    if state.action is None:
        return Standing(
            "insufficient_evidence", "No advice yet", state.validation_note or "No window has been audited."
        )
    if state.action == "keep" and state.since_then:
        return Standing("insufficient_evidence", "Keep, earlier", "The latest window could not be judged.")
    return Standing(state.action, ACTIONS[state.action][0], why)


def troubles(state: ModelState | None, error: str | None) -> list[str]:
    """All that keeps a model from being judged, but for what its standing says already."""
    found = {"Audit failing": bool(error)}
    if state:
        found |= {"Source stopped": state.source_stopped, "Scores rewritten": bool(state.rewritten)}
        found["Rows vanished"] = state.vanished != state.rewritten
        found |= {"Awaiting evidence": state.awaiting is not None}
    return [label for label, holds in found.items() if holds and label != standing_of(state, error).label]


def awaits_decision(state: ModelState | None) -> bool:
    """Whether there is advice to act, or an alert, that no decision covers."""
    if state is None or state.decision:
        return False
    return bool(state.action in PAGING_ACTIONS or state.objections or state.awaiting)


def headline(models: Sequence[tuple[ModelState | None, bool]]) -> str:
    """Of each model's state, and whether its audit is failing."""
    of = f"of {len(models)} model{'s' * (len(models) != 1)}"
    acting = sum(state is not None and state.action in PAGING_ACTIONS for state, _ in models)
    blind = sum(failing or bool(state and (state.source_stopped or state.vanished)) for state, failing in models)
    alerted = sum(bool(state and state.alerts) for state, _ in models)
    kept = sum(standing_of(state).style == "keep" for state, _ in models)
    if acting:
        return f"Action is advised for {acting} {of}" + (f", and {blind} cannot be watched" if blind else "")
    if blind:
        return f"{blind} {of} cannot be watched"
    if alerted:
        new = any(alert.interim for state, _ in models if state for alert in state.alerts)
        return f"{'New alerts' if new else 'Alerts'} are open for {alerted} {of}"
    return "No update is advised" if kept == len(models) else f"Evidence is awaited for {len(models) - kept} {of}"


def sparkline(course: Sequence[float | None]) -> str:
    """An SVG path, 80 by 20. A window without a value is a gap."""
    if len(known := [value for value in course if value is not None]) < 2:
        return ""
    middle = (max(known) + min(known)) / 2
    spread = max(max(known) - min(known), _LEAST_RANGE * abs(middle)) or 1.0
    step, path = _SPARK_WIDTH / (len(course) - 1), ""
    for index, (before, value) in enumerate(pairwise([None, *course])):
        if value is not None:
            down = _SPARK_HEIGHT / 2 - (value - middle) / spread * (_SPARK_HEIGHT - 4)
            path += f"{'M' if before is None else 'L'}{index * step:.1f},{down:.1f}h0"
    return path


class InventoryEntry(Record):
    """One model's line in the inventory. What is not given is None."""

    model: str
    intended_use: str | None
    risk_level: str | None
    owner: str | None
    validated_on: Span | None
    """The rows of the last local validation."""
    validation_result: Literal["fails", "meets", "undecided"] | None
    """Against its limits, if it has any."""
    next_review: date | None
    """The card's, or the day on which a decision runs out, if that is sooner."""
    review_overdue: bool


def inventory_entry(model: Model, state: ModelState | None, today: date) -> InventoryEntry:
    card, validation = model.card_on(today), state.local_validation if state else None
    if validation and validation.version != model.version_on(today).number:
        validation = None
    review = min(filter(None, [card.next_review, state.decided_until if state else None]), default=None)
    return InventoryEntry(
        model=model.name,
        intended_use=card.intended_use,
        risk_level=card.risk_level,
        owner=model.schedule.owner,
        validated_on=validation.reference.period if validation else None,
        validation_result=validation.result if validation else None,
        next_review=review,
        review_overdue=review is not None and review < today,
    )


@dataclass(frozen=True)
class Holding:
    """One model in the portfolio's report."""

    model: Model
    state: ModelState | None
    audits: Sequence[Audit] = ()
    decisions: Sequence[Decision] = ()
    error: str | None = None

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def updates(self) -> list[tuple[Audit, Audit]]:
        """For each change of version, the last measured window before it and the latest after it."""
        measured = [audit for audit in self.audits if audit.metrics[audit.key_metrics[0]].value is not None]
        return list(pairwise(list(run)[-1] for _, run in groupby(measured, lambda audit: audit.version)))
