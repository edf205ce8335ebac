"""The decision table. The first row that applies gives the advice."""

from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.finding import Finding
from detectors.performance.input_effects import INPUT_EFFECTS
from monitor.audit.decide.evaluation import Evaluation
from monitor.audit.decide.reviewed import is_stale
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.reference.plan import Plan
from monitor.audit.reference.power import labels_to_keep
from monitor.audit.verdict import reasons
from monitor.audit.verdict.plain import in_plain_words
from monitor.core.record import PAGING_ACTIONS, Impact, Recommendation
from monitor.updates.comparing import cases_of


def _unvalidated_sites(plan: Plan, window: WindowSummary, found: Evaluation) -> list[Finding]:
    if (sites := plan.sites) is None:
        return []
    present = (group.segment for group in window.subgroups if group.column == sites.column)
    new = {site for site in present if sites.is_new(site.levels[0])}
    return [f for f in found.findings if f.kind == "subgroup" and f.segment in new and f.status != "ok"]


def _decide(plan: Plan, window: WindowSummary, found: Evaluation) -> Recommendation:
    if faults := window.faults:
        return reasons.for_faults(faults)
    if cause := reasons.too_few_labels(plan, window):
        if window.site_faults and not window.label_fault:
            return reasons.for_faults(window.site_faults)
        if window.gap and window.gap.kind == "verification":  # No row so far counts towards a verdict.
            return reasons.wanting(plan, 0, cause)
        unlabelled = (window.mature - (window.counts.labelled or 0) or window.mature) if window.label_fault else 0
        return reasons.wanting(
            plan,
            found.labelled,
            cause,
            max(MIN_PATIENTS, unlabelled),
            None if unlabelled else found.checkpoint.labels_needed,
        )
    if found.unusable:
        return reasons.wanting(plan, found.labelled, found.unusable)
    if invalid := plan.reference.caveats.invalid:
        return Recommendation(action="investigate", reason=invalid)
    # Where treatment follows the flags, an update could stop flagging the patients whom it saves.
    may_update = not any(rows and rows.follows_flags for rows in (window.treatment, plan.reference.treatment))
    if found.site:
        return reasons.for_degradation(plan, window, found.of_site, found.began, found.study, may_update=may_update)
    groups = [finding for finding in found.findings if finding.kind == "subgroup" and finding.status == "alert"]
    # One degraded pair of groups shows in the inputs' effects too, and is then the better account.
    if (degraded := found.degraded) and not (
        len(groups) == 1 and [test.metric for test in degraded] == [INPUT_EFFECTS]
    ):
        onset = found.checkpoint.onset
        return reasons.for_degradation(plan, window, degraded, onset, found.study, may_update=may_update)
    offered = found.study and found.study.winning_trial and may_update and not (window.site_faults or window.unknowable)
    if found.study and offered:
        return reasons.for_better_update(found.study, groups)
    if groups:
        return reasons.for_groups(groups)
    if window.site_faults:
        return reasons.for_faults(window.site_faults)
    if window.unknowable:
        return reasons.for_unknowable(window)
    untested = [measure for measures in found.checkpoint.degraded_of("performance").values() for measure in measures]
    cause = reasons.why_not_keep(plan, found.whole, untested, None if found.sampled else found.support)
    if found.sampled and (cause or is_stale(window)):
        return reasons.for_more_reviews(plan, found.whole, cause or f"The reviews end on {window.last_outcome}.")
    if cause:
        # With all that usually suffice, the next window's may settle it.
        more = window.labelled if found.labelled >= (labels_to_keep(plan) or 0) else MIN_PATIENTS
        return reasons.wanting(plan, found.labelled, cause, more, found.checkpoint.labels_needed)
    if found.doubt:
        return Recommendation(action="insufficient_evidence", reason=found.doubt)
    if new := _unvalidated_sites(plan, window, found):
        return reasons.for_new_site(new[0])
    return reasons.for_keep(plan, window, found.whole, found.since)


def advise(plan: Plan, window: WindowSummary, found: Evaluation) -> Recommendation:
    """The advice with what it means in patients: on the rows of its study for an update, or else on the window's."""
    advice, now = _decide(plan, window, found), cases_of(window.metrics)
    if advice.action not in PAGING_ACTIONS and (request := reasons.review_due(found.findings)):
        advice = request
    impact = found.study.impact if found.study and advice.candidate else now and Impact(deployed=now, advised=now)
    impact = impact and impact.model_copy(update={"reference": cases_of(plan.reference.record.metrics)})
    reason = " ".join([advice.reason, *reasons.cautions(window)])
    on_outcomes = found.degraded or any(test.status == "alert" for test in found.groups)
    if on_outcomes if advice.action in PAGING_ACTIONS else advice.labels_needed and not found.unusable:
        reason = reasons.under_repeats(plan, reason)
    return in_plain_words(
        plan, window, advice.model_copy(update={"impact": impact, "reason": reason}), found.comparisons
    )
