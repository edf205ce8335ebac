"""The decision table. The first row that applies gives a window's advice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from detectors.core.finding import Finding
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.input_effects import INPUT_EFFECTS
from monitor.audit.evidence import ENOUGH_EVENTS
from monitor.audit.flow import LOW_VOLUME
from monitor.audit.harm import ROWS_GONE, Look
from monitor.audit.plan import Plan
from monitor.audit.summary import WindowSummary
from monitor.core.record import Recommendation, Study, Subgroup

_MAX_NAMED = 3


@dataclass(frozen=True)
class Verdicts:
    """What the checks that cross windows found."""

    support: int = 0
    harmed: Sequence[Look] = ()
    harmed_groups: Sequence[Finding] = ()
    since: date | None = None
    study: Study | None = None
    unsettled: bool = False


def _listed(names: Sequence[str], most: int = _MAX_NAMED) -> str:
    shown = [*names[:most], *([f"{len(names) - most} more"] if len(names) > most else [])]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else shown[0]


def _wanting(plan: Plan, support: int, cause: str, at_least: int = 1) -> Recommendation:
    per_event = plan.reference.record.labelled / max(plan.reference.flow.support, 1)
    needed = max(math.ceil((ENOUGH_EVENTS - support) * per_event), at_least)
    reason = f"{cause} About {needed:,} more labelled rows are needed."
    return Recommendation(action="insufficient_evidence", reason=reason, labels_needed=needed)


def too_few_labels(plan: Plan, window: WindowSummary) -> str | None:
    """Why row 2 of the table applies, if it does."""
    if not window.audited:
        return "The window has no data."
    if window.label_fault:
        return window.label_fault.message
    if window.evidence.patients.count < MIN_PATIENTS:
        if window.mature_share < 1:
            return "Outcomes are not known yet for most rows; the window will be audited again as they mature."
        return f"Fewer than {MIN_PATIENTS} patients in the window have a label."
    return (
        None if plan.baseline.support(window.evidence) else "Every labelled patient in the window had the same outcome."
    )


def _treatment_caution(column: str | None, subgroups: Sequence[Subgroup]) -> str:
    """A caution, if treatment follows the model's flags: it changes the outcomes that an update would learn from."""
    rates = [
        (rate, group.level)
        for group in subgroups
        if group.column == column and (rate := group.metrics.get("flag_rate")) and rate.value is not None
    ]
    if len(rates) < 2:
        return ""
    (least, _), (most, level) = (pick(rates, key=lambda pair: pair[0].value or 0.0) for pick in (min, max))
    if (most.low or 0.0) <= (least.high or 1.0):
        return ""
    return (
        f"Caution: the model's own alerts may have changed these outcomes. It flagged {most.value:.0%} of patients "
        f"with {column} = {level}, against {least.value:.0%} of the least flagged group. A model that learns from "
        "treated outcomes can stop flagging the patients whom treatment saves, so have a clinician review this first. "
    )


def advise(plan: Plan, window: WindowSummary, verdicts: Verdicts) -> Recommendation:
    advice = _decide(plan, window, verdicts)
    if any(f.status == "alert" and f.details.get("cause") == LOW_VOLUME for f in window.findings):
        caution = "The window has far fewer rows than usual, so check that the export is whole."
        return advice.model_copy(update={"reason": f"{advice.reason} {caution}"})
    return advice


def _decide(plan: Plan, window: WindowSummary, verdicts: Verdicts) -> Recommendation:
    if faults := window.faults:
        more = f" {len(faults) - 2} more faults are among the findings." if len(faults) > 2 else ""
        reason = f"A feed looks broken. {' '.join(fault.message for fault in faults[:2])}{more}"
        return Recommendation(action="investigate", reason=f"{reason} Mend it before judging or updating the model.")
    if cause := too_few_labels(plan, window):
        unlabelled = (window.mature - (window.counts.labelled or 0) or window.mature) if window.label_fault else 0
        return _wanting(plan, verdicts.support, cause, max(MIN_PATIENTS, unlabelled))
    if plan.reference.caveats.invalid:
        return Recommendation(action="investigate", reason=plan.reference.caveats.invalid)
    # One harmed group shows in the inputs' effects too, and is then the better account.
    one_group = verdicts.harmed_groups and [look.harm.metric for look in verdicts.harmed] == [INPUT_EFFECTS]
    if verdicts.harmed and not one_group and (study := verdicts.study):
        outcomes = [look.harm.outcome for look in verdicts.harmed if look.harm.outcome]
        many = len(affected := list(dict.fromkeys(outcomes))) > _MAX_NAMED
        harms = " ".join(look.harm.message for look in verdicts.harmed[: 1 if many else _MAX_NAMED])
        reason = f"{f'The change began around {verdicts.since:%B %Y}. ' if verdicts.since else ''}{harms} "
        if (span := verdicts.harmed[0].span) != window.span:
            reason += f"This is from the rows since {span.start.day} {span.start:%B %Y}. "
        if many:
            reason += f"In all, {len(affected)} outcomes are affected: {_listed(affected, 10)}. "
        if trial := study.winning_trial:
            reason += _treatment_caution(plan.version.inputs.treatment, window.subgroups)
            return Recommendation(action=trial.action, reason=reason + study.conclusion, candidate=trial.candidate)
        return Recommendation(action="investigate", reason=reason + study.conclusion, labels_needed=study.labels_needed)
    if groups := verdicts.harmed_groups:
        reason = f"The model holds overall, but not for {_listed([group.subject for group in groups])}."
        return Recommendation(action="investigate", reason=f"{reason} For {groups[0].subject}: {groups[0].message}")
    if verdicts.unsettled:
        return _wanting(plan, verdicts.support, ROWS_GONE, window.labelled)
    if verdicts.support < ENOUGH_EVENTS:
        cause = f"No harm is seen, but there are under {ENOUGH_EVENTS} {plan.baseline.traits.support_noun} to judge by."
        return _wanting(plan, verdicts.support, cause)
    reason = "There was enough data to see harm, and none was seen."
    if plan.reference.caveats.warning:
        reason += f" {plan.reference.caveats.warning}"
    inputs = ("feature", "missingness", "text")
    if drifted := list(dict.fromkeys(f.subject for f in window.findings if f.status == "alert" and f.kind in inputs)):
        reason += f" The inputs have drifted ({_listed(drifted)}), and the model has coped."
    return Recommendation(action="keep", reason=reason)
