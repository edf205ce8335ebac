"""The decision table. The first row that applies gives the advice."""

from dataclasses import replace

from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.finding import Finding
from monitor.audit.decide.evaluation import Evaluation
from monitor.audit.decide.locating import yields_to_a_group
from monitor.audit.decide.reviewed import is_stale
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence.pools import Past
from monitor.audit.reference.plan import Plan
from monitor.audit.reference.power import labels_to_keep
from monitor.audit.verdict import reasons
from monitor.audit.verdict.figures import Figures
from monitor.audit.verdict.verdict import Grounds, verdict
from monitor.core.record import PAGING_ACTIONS, Recommendation

# Of a 95% interval.
_ONE_TAIL = 0.025


def _unvalidated_sites(plan: Plan, window: WindowSummary, found: Evaluation) -> list[Finding]:
    if (sites := plan.sites) is None:
        return []
    present = (group.segment for group in window.subgroups if group.column == sites.column)
    new = {site for site in present if sites.is_new(site.levels[0])}
    return [f for f in found.findings if f.kind == "subgroup" and f.segment in new and f.status != "ok"]


def _without_evidence(plan: Plan, window: WindowSummary, found: Evaluation) -> Grounds | None:
    """The advice where the outcomes cannot judge the model."""
    if faults := window.faults:
        return Grounds(reasons.for_faults(faults), faults=faults)
    if cause := reasons.too_few_labels(plan, window):
        if window.site_faults and not window.label_fault:
            return Grounds(reasons.for_faults(window.site_faults))
        if window.gap and window.gap.kind == "verification":  # No row so far counts towards a verdict.
            return Grounds(reasons.wanting(plan, 0, cause))
        unlabelled = (window.mature - (window.counts.labelled or 0) or window.mature) if window.label_fault else 0
        before = None if unlabelled else found.checkpoint.labels_needed
        return Grounds(reasons.wanting(plan, found.labelled, cause, max(MIN_PATIENTS, unlabelled), before))
    if found.unusable:
        return Grounds(reasons.wanting(plan, found.labelled, found.unusable))
    if invalid := plan.reference.caveats.invalid:
        return Grounds(Recommendation(action="investigate", reason=invalid))
    return None


def _to_act(plan: Plan, window: WindowSummary, found: Evaluation) -> Grounds | None:
    # Where treatment follows the flags, an update could stop flagging the patients whom it saves.
    may_update = not any(rows and rows.follows_flags for rows in (window.treatment, plan.reference.treatment))
    groups = [test for test in found.groups if test.status == "alert"]
    of_a_pair = not found.site and len(groups) == 1 and bool(found.degraded) and yields_to_a_group(found.whole)
    if (degraded := found.to_answer) and not of_a_pair:
        advice = reasons.for_degradation(window, degraded, found.study, may_update=may_update)
        return Grounds(advice, degraded, found.began if found.site else found.checkpoint.onset)
    offered = may_update and not (window.site_faults or window.unknowable or of_a_pair)
    if offered and found.study and found.study.winning_trial:
        return Grounds(reasons.for_better_update(found.study, groups))
    if groups:
        return Grounds(reasons.for_groups(groups), groups)
    return Grounds(reasons.for_faults(window.site_faults)) if window.site_faults else None


def _doubt_of_group_limits(plan: Plan, found: Evaluation) -> str | None:
    """A group's limit that its whole interval breaks, or that was broken and cannot be tested, is no sign of health."""
    limits, ruled = plan.version.checks.group_limits, {test.subject for test in found.groups}
    for test in found.groups:
        if test.metric in limits and test.expected is None and test.material and test.p <= _ONE_TAIL:
            return f"For {test.subject}, {test.message}"
    for subject, measures in found.checkpoint.degraded_of("subgroup").items():
        if subject not in ruled and any(metric in limits for metric, _ in measures):
            return f"{subject} broke its limit, and has too few outcomes since to show that it meets it."
    return None


def _to_keep(plan: Plan, window: WindowSummary, found: Evaluation) -> Recommendation:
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
    if doubt := found.doubt or _doubt_of_group_limits(plan, found):
        return Recommendation(action="insufficient_evidence", reason=doubt)
    if new := _unvalidated_sites(plan, window, found):
        return reasons.for_new_site(new[0])
    return reasons.for_keep(plan, window, found.whole, found.since)


def advise(plan: Plan, window: WindowSummary, found: Evaluation, past: Past) -> Recommendation:
    grounds = _without_evidence(plan, window, found) or _to_act(plan, window, found)
    new = [site.segment for site in _unvalidated_sites(plan, window, found)]
    grounds = grounds or Grounds(_to_keep(plan, window, found), unvalidated=new)
    advice = grounds.advice
    if advice.action not in PAGING_ACTIONS and (request := reasons.review_due(found.findings)):
        advice = request
    reason = " ".join([advice.reason, *reasons.cautions(window)])
    if grounds.degraded or (advice.action not in PAGING_ACTIONS and advice.labels_needed and not found.unusable):
        reason = reasons.under_repeats(plan, reason)
    grounds = replace(grounds, advice=advice.model_copy(update={"reason": reason}))
    return verdict(Figures(plan, window, found, past), grounds)
