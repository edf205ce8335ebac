"""The decision table. The first row that applies gives a window's advice."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from detectors.core.finding import Finding
from detectors.core.patients import MIN_PATIENTS
from detectors.performance.input_effects import INPUT_EFFECTS
from monitor.audit.deployment import APPLIED_HERE, NEVER_LIVE
from monitor.audit.evidence import ENOUGH_EVENTS
from monitor.audit.harm import Assessment
from monitor.audit.looks import Look, Ruling
from monitor.audit.plain import change_in, in_plain_words, with_change
from monitor.audit.plan import Plan
from monitor.audit.power import labels_to_keep
from monitor.audit.sites import newcomers
from monitor.audit.studies import TOO_EARLY
from monitor.audit.summary import WindowSummary
from monitor.audit.volume import LOW_VOLUME
from monitor.core.record import Comparison, Impact, Recommendation, Study, group_subject
from monitor.core.words import metric_name
from monitor.updates.impact import cases_of

_MAX_NAMED = 3


@dataclass(frozen=True)
class Verdicts:
    """What the checks that cross windows found."""

    support: int = 0
    labelled: int = 0
    """These two are of the longest pool."""
    whole: Assessment | None = None
    harmed_groups: Sequence[Finding] = ()
    since: date | None = None
    study: Study | None = None
    site: Ruling | None = None
    """The one site that is off, if the study is of that site."""
    groups: Sequence[Finding] = ()


def _listed(names: Sequence[str], most: int = _MAX_NAMED) -> str:
    shown = [*names[:most], *([f"{len(names) - most} more"] if len(names) > most else [])]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else shown[0]


def _wanting(plan: Plan, labelled: int, cause: str, at_least: int = MIN_PATIENTS) -> Recommendation:
    """Insufficient evidence. `labelled` are the rows that count so far."""
    if (total := labels_to_keep(plan)) is None:
        reason = f"{cause} The reference has too few labels for any number of new ones to be enough: review more of it."
        return Recommendation(
            action="insufficient_evidence", reason=reason, labels_needed=plan.reference.record.labelled
        )
    needed = max(total - labelled, at_least) if labelled < total else total
    amount = f"{needed:,} more labelled rows are needed" + (f", of {total:,} in all" if needed < total else "")
    return Recommendation(action="insufficient_evidence", reason=f"{cause} About {amount}.", labels_needed=needed)


def too_few_labels(plan: Plan, window: WindowSummary) -> str | None:
    """Why row 2 of the table applies, if it does."""
    if not window.audited:
        return "The window has no data."
    if window.label_fault:
        return window.label_fault.message
    if window.gap and window.mature:
        return window.gap.message
    if window.evidence.patients.count < MIN_PATIENTS:
        if window.mature_share < 1:
            return "Outcomes are not known yet for most rows; the window will be audited again as they mature."
        who = "untreated patients" if window.treatment and window.treatment.untreated_only else "patients"
        return f"Fewer than {MIN_PATIENTS} {who} in the window have a label."
    if plan.baseline.support(window.evidence):
        return None
    so_far = " so far" if plan.version.outcome.followed_for else ""
    return f"Every labelled patient in the window had the same outcome{so_far}."


def _follows_flags(plan: Plan, window: WindowSummary) -> bool:
    return any(own and own.follows_flags for own in (window.treatment, plan.reference.treatment))


def _instead_of_update(window: WindowSummary, study: Study) -> str:
    """Why no update is advised where treatment follows the flags."""
    if window.treatment and not window.treatment.untreated_only:
        doubt = "Treated patients could not be left out, and treatment that works looks like a model that is wrong."
    else:
        doubt = (
            "The untreated were judged, but if clinicians choose whom to treat by signs that the model lacks, or "
            "treat soon after a score, even a sound model looks wrong."
        )
    return (
        f"Treatment follows the model's flags, so its own alerts may have changed these outcomes. {doubt} An update "
        "could stop flagging the patients whom treatment saves, so have a clinician review this first. "
        f"{study.conclusion}"
    )


def in_full(
    plan: Plan, window: WindowSummary, advice: Recommendation, study: Study | None, comparisons: Sequence[Comparison]
) -> Recommendation:
    """The advice with what it means in patients: on the rows of its study for an update, or else on the window's."""
    now = cases_of(window.metrics)
    impact = study.impact if study and advice.candidate else Impact(deployed=now, advised=now) if now else None
    reference = cases_of(plan.reference.record.metrics)
    impact = impact and impact.model_copy(update={"reference": reference})
    return in_plain_words(plan, window, advice.model_copy(update={"impact": impact}), comparisons)


def advise(
    plan: Plan, window: WindowSummary, verdicts: Verdicts, comparisons: Sequence[Comparison] = ()
) -> Recommendation:
    advice = in_full(plan, window, _decide(plan, window, verdicts), verdicts.study, comparisons)
    cautions = [own.message for own in window.findings if own.details.get("cause") == APPLIED_HERE]
    if any(f.status == "alert" and f.details.get("cause") == LOW_VOLUME for f in window.findings):
        cautions.append("The window has far fewer rows than usual, so check that the export is whole.")
    return advice.model_copy(update={"reason": " ".join([advice.reason, *cautions])})


def for_faults(faults: Sequence[Finding]) -> Recommendation:
    if not_live := [fault for fault in faults if fault.details["cause"] == NEVER_LIVE]:
        return Recommendation(action="investigate", reason=not_live[0].message)
    more = f" {len(faults) - 2} more faults are among the findings." if len(faults) > 2 else ""
    reason = f"A feed looks broken. {' '.join(fault.message for fault in faults[:2])}{more}"
    advice = Recommendation(action="investigate", reason=f"{reason} Mend it before judging or updating the model.")
    return with_change(advice, f"A feed of data looks broken: {_listed([fault.subject for fault in faults])}.")


def for_harm(
    plan: Plan, window: WindowSummary, harmed: Sequence[Look], since: date | None, study: Study | None, where: str = ""
) -> Recommendation:
    first = harmed[0]
    began = since or (first.span.start if first.harm.newly else None)
    return with_change(_for_harm(plan, window, harmed, since, study), change_in(plan, first.harm, began, where))


def _for_harm(
    plan: Plan, window: WindowSummary, harmed: Sequence[Look], since: date | None, study: Study | None
) -> Recommendation:
    many = len(affected := list(dict.fromkeys(look.harm.outcome for look in harmed if look.harm.outcome))) > _MAX_NAMED
    harms = " ".join(look.harm.message for look in harmed[: 1 if many else _MAX_NAMED])
    reason = f"{f'The change began around {since:%B %Y}. ' if since else ''}{harms} "
    if (span := harmed[0].span) != window.span:
        reason += f"This is from the rows since {span.start.day} {span.start:%B %Y}. "
    if many:
        reason += f"In all, {len(affected)} outcomes are affected: {_listed(affected, 10)}. "
    if study is None:
        return Recommendation(action="investigate", reason=reason + TOO_EARLY)
    if trial := study.winning_trial:
        if _follows_flags(plan, window):
            return Recommendation(action="investigate", reason=reason + _instead_of_update(window, study))
        return Recommendation(action=trial.action, reason=reason + study.conclusion, candidate=trial.candidate)
    return Recommendation(action="investigate", reason=reason + study.conclusion, labels_needed=study.labels_needed)


def _why_not_keep(plan: Plan, verdicts: Verdicts, whole: Assessment) -> str | None:
    """What is left open, with its estimate."""
    open_ = [own for own in whole.rulings if own.blocks_keep]
    estimates = " ".join(own.look.harm.message for own in sorted(open_, key=lambda own: own.finding.p or 1)[:2])
    if whole.standing:
        names = _listed([metric_name(name) for name in whole.standing])
        return f"The harm that was found, in {names}, cannot be tested on these rows."
    if verdicts.support < ENOUGH_EVENTS:
        so_far = estimates or " ".join(own.look.harm.message for own in whole.rulings[:1])
        return f"There are under {ENOUGH_EVENTS} {plan.baseline.traits.support_noun} to judge by. {so_far}".strip()
    if not any(own.could_hide for own in whole.rulings):
        return "No test of harm can be run on these rows."
    return f"Harm is neither shown nor ruled out. {estimates}" if open_ else None


def _unproven_sites(plan: Plan, window: WindowSummary, verdicts: Verdicts) -> list[Finding]:
    if (column := plan.version.inputs.site) is None:
        return []
    new = {group_subject(column, level) for level in newcomers(window.evidence, column, plan.reference.founders)}
    new &= {group.subject for group in window.subgroups}
    return [own for own in verdicts.groups if own.subject in new and own.status != "ok"]


def _decide(plan: Plan, window: WindowSummary, verdicts: Verdicts) -> Recommendation:
    if faults := window.faults:
        return for_faults(faults)
    if (cause := too_few_labels(plan, window)) or (whole := verdicts.whole) is None:
        if window.site_faults and not window.label_fault:
            return for_faults(window.site_faults)
        if window.gap and window.gap.kind == "verification":  # No row so far counts towards a verdict.
            return _wanting(plan, 0, cause or "")
        unlabelled = (window.mature - (window.counts.labelled or 0) or window.mature) if window.label_fault else 0
        return _wanting(plan, verdicts.labelled, cause or "", max(MIN_PATIENTS, unlabelled))
    if invalid := plan.reference.caveats.invalid:
        return Recommendation(action="investigate", reason=invalid)
    if (site := verdicts.site) and verdicts.study:
        advice = for_harm(plan, window, [site.look], None, verdicts.study, f" at {site.finding.subject}")
        return advice.model_copy(
            update={"reason": f"Only {site.finding.subject} is off; the figures are its own. {advice.reason}"}
        )
    # One harmed group shows in the inputs' effects too, and is then the better account.
    one_group = verdicts.harmed_groups and [look.harm.metric for look in whole.harmed] == [INPUT_EFFECTS]
    if whole.harmed and not one_group and verdicts.study:
        return for_harm(plan, window, whole.harmed, verdicts.since, verdicts.study)
    if groups := verdicts.harmed_groups:
        reason = f"No harm is shown overall, but it is for {_listed([group.subject for group in groups])}."
        advice = Recommendation(action="investigate", reason=f"{reason} For {groups[0].subject}: {groups[0].message}")
        return with_change(advice, f"The model does harm in one group of patients: {groups[0].subject}.")
    if window.site_faults:
        return for_faults(window.site_faults)
    if window.unknowable:
        where = "" if window.treatment and window.treatment.few_flagged_untreated else " in the reference"
        reason = (
            f"Nearly all flagged patients were treated{where}, so what would have become of them cannot be known, and "
            "keep cannot be earned for them. No harm is shown among the untreated. To judge the flags, leave some "
            "unshown, as in a silent period or a randomised hold-out."
        )
        return Recommendation(action="insufficient_evidence", reason=reason)
    if (study := verdicts.study) and (trial := study.winning_trial) and not _follows_flags(plan, window):
        reason = f"No new harm is shown, but more has been learnt since the last update. {study.conclusion}"
        return Recommendation(action=trial.action, reason=reason, candidate=trial.candidate)
    if cause := _why_not_keep(plan, verdicts, whole):
        return _wanting(plan, verdicts.labelled, cause)
    if unproven := _unproven_sites(plan, window, verdicts):
        reason = f"Harm is ruled out at the other sites, but {unproven[0].subject} is new, and has yet to be validated."
        return Recommendation(action="insufficient_evidence", reason=f"{reason} {unproven[0].message}")
    hidden = "; ".join(worst for ruling in whole.rulings for worst in ruling.could_hide)
    reason = f"The outcomes rule out serious harm. The worst that could still hide: {hidden}."
    if window.treatment and window.treatment.untreated_only:
        reason += " This is from the untreated patients."
    if warning := plan.reference.caveats.warning:
        reason += f" {warning}"
    inputs = ("feature", "missingness", "text")
    if drifted := list(dict.fromkeys(f.subject for f in window.findings if f.status == "alert" and f.kind in inputs)):
        reason += f" The inputs have drifted ({_listed(drifted)})."
    return Recommendation(action="keep", reason=reason)
