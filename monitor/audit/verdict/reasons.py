"""The reason that goes with each piece of advice."""

from collections.abc import Sequence
from datetime import date

from detectors.core.disclosure import FEW, MIN_PATIENTS, enough
from detectors.core.finding import Cause, Finding
from detectors.performance.degradation import Degradation, Measure
from monitor.audit.decide.reviewed import BATCH
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence.pools import ENOUGH_EVENTS
from monitor.audit.reference.plan import Plan
from monitor.audit.reference.power import labels_to_keep
from monitor.audit.verdict.headline import of_feeds
from monitor.audit.verdict.plain import with_change
from monitor.core.periods import Span
from monitor.core.record import Recommendation, Study
from monitor.core.rows import LIMIT
from monitor.core.words import day_name, listed, metric_name
from monitor.updates.conclusion import TOO_EARLY

PASSED = "It is not seen in the latest rows, so it may have been a wave, and no update is advised."
NOTHING_YET = Recommendation(
    action="insufficient_evidence", reason="No degradation is shown so far. Only a window's audit can give keep."
)
_ONLY_THERE = "Find the cause there: no change is advised for the other patients."
_UNDER_A_FAULT = (
    "This is of the scores under a broken feed, which may be the cause. No new update is fitted until the feed is "
    "fixed, or its column is taken out of the configuration."
)
_MAX_NAMED = 3


def wanting(
    plan: Plan, labelled: int, cause: str, at_least: int = MIN_PATIENTS, before: int | None = None
) -> Recommendation:
    """Insufficient evidence. `labelled` are the rows that count so far, and `before` is the count given last time."""
    if plan.reference.reviewed and plan.reference.reviewed.sampled:
        return for_more_reviews(plan, (), cause)
    if (total := labels_to_keep(plan)) is None:
        reason = f"{cause} The reference has too few labels for any number of new ones to be enough: review more of it."
        return Recommendation(
            action="insufficient_evidence", reason=reason, labels_needed=plan.reference.record.labelled
        )
    needed = min(max(total - labelled, at_least), before or max(total, at_least))
    amount = f"{needed:,} more labelled rows are needed" + (
        f", of {total:,} in all" if labelled < total and needed < total else ""
    )
    return Recommendation(action="insufficient_evidence", reason=f"{cause} About {amount}.", labels_needed=needed)


def for_more_reviews(plan: Plan, rulings: Sequence[Degradation], cause: str) -> Recommendation:
    reason = f"{cause} Review a batch of {BATCH} charts, then ask `driftrounds review status`."
    posteriors = plan.reference.reviewed.posteriors if plan.reference.reviewed else {}
    for test in rulings:  # Once the reference has most of the variance, its reviews are worth more than the window's.
        before = posteriors.get(test.metric)
        if before and test.moved and not test.cleared and 2 * before.draws().var() > test.moved[1] ** 2:
            reason += f" The reference's own {test.metric} is now the less certain, so review more of that too."
    return Recommendation(action="insufficient_evidence", reason=reason, labels_needed=BATCH)


def review_due(findings: Sequence[Finding]) -> Recommendation | None:
    if not (due := [f for f in findings if (f.cause, f.status) == (Cause.REVIEW_DUE, "alert")]):
        return None
    advice = Recommendation(action="investigate", reason=due[0].message, labels_needed=BATCH, unjudged=True)
    return with_change(advice, f"The model's flags or inputs have changed, and {BATCH} charts need review.")


def too_few_labels(plan: Plan, window: WindowSummary) -> str | None:
    """Why the window's labels cannot judge the model, if they cannot."""
    if not window.audited:
        return "The window has no data."
    if window.label_fault:
        return window.label_fault.message
    if window.gap and window.mature:
        return window.gap.message
    if not enough(window.evidence.patients.count):
        if window.mature_share < 1:
            return "Outcomes are not known yet for most rows; the window will be audited again as they mature."
        who = "untreated patients" if window.treatment and window.treatment.untreated_only else "patients"
        return f"{FEW.capitalize()} {who} in the window have a label."
    if plan.baseline.support(window.evidence):
        return None
    so_far = " so far" if plan.version.outcome.followed_for else ""
    return f"Every labelled patient in the window had the same outcome{so_far}."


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


def of_rows(ruling: Degradation, window: WindowSummary) -> str:
    """The days that a ruling rests on, unless they are the window's. An `ok` always names them."""
    rows, bounds = (Span(start=since, end=window.last_outcome) for since in (ruling.since, ruling.bounds_since))
    sentences = [] if rows.start == window.span.start else [f"Based on rows from {rows}."]
    if ruling.status == "ok" and ruling.bounds:
        sentences.insert(0, f"The outcomes from {bounds} rule out serious degradation.")
    return " ".join(sentences)


def under_repeats(plan: Plan, message: str) -> str:
    """An alert's words, led by the advice to name the patients if their rows look repeated."""
    lead = "Set `patient` first: rows close in time are alike, as if patients had several each."
    return f"{lead} {message.replace(f'{lead} ', '')}" if plan.reference.design_effect > 1 else message


def cautions(window: WindowSummary) -> list[str]:
    """What a reader should know beside any advice."""
    notes = [finding.message for finding in window.findings if finding.cause == Cause.APPLIED_HERE]
    if any((finding.status, finding.cause) == ("alert", Cause.LOW_VOLUME) for finding in window.findings):
        notes.append("The window has far fewer rows than usual, so check that the export is whole.")
    return notes


def for_faults(faults: Sequence[Finding]) -> Recommendation:
    more = f" {len(faults) - 2} more faults are among the findings." if len(faults) > 2 else ""
    reason = f"A feed looks broken. {' '.join(fault.message for fault in faults[:2])}{more}"
    reason = f"{reason} Fix it before judging or updating the model."
    reason = next((fault.message for fault in faults if fault.cause == Cause.NOT_LIVE), reason)
    return with_change(Recommendation(action="investigate", reason=reason, unjudged=True), of_feeds(faults, None))


def under_a_fault(advice: Recommendation) -> Recommendation:
    """Advice from the outcomes of rows whose feed is broken."""
    if advice.unjudged:
        return NOTHING_YET
    reason = f"{advice.reason.replace(f' {TOO_EARLY}', '')} {_UNDER_A_FAULT}"
    return advice.model_copy(update={"reason": reason})


def for_degradation(
    window: WindowSummary, degraded: Sequence[Degradation], study: Study | None, *, may_update: bool
) -> Recommendation:
    site = degraded[0].subject.segment
    many = len(affected := list(dict.fromkeys(test.outcome for test in degraded if test.outcome))) > _MAX_NAMED
    sentences, since = [f"Only {site} is off; the figures are its own."] if site.levels else [], window.span.start
    for test in degraded[: 1 if many else _MAX_NAMED]:  # Each figure follows the first day of its rows.
        sentences.append(
            test.message if test.since == since else f"In the rows since {day_name(test.since)}: {test.message}"
        )
        since = test.since
    if many:
        sentences.append(f"In all, {len(affected)} outcomes are affected: {listed(affected, 10)}.")
    reason, trial = " ".join(sentences), study.winning_trial if study else None
    if study is None:
        return Recommendation(action="investigate", reason=f"{reason} {_ONLY_THERE if site.levels else TOO_EARLY}")
    if trial is None:
        reason = f"{reason} {study.conclusion}"
        return Recommendation(action="investigate", reason=reason, labels_needed=study.labels_needed)
    if may_update:
        return Recommendation(action=trial.action, reason=f"{reason} {study.conclusion}", candidate=trial.candidate)
    return Recommendation(action="investigate", reason=f"{reason} {_instead_of_update(window, study)}")


def for_groups(groups: Sequence[Degradation]) -> Recommendation:
    each = (f"For {g.subject}, since {day_name(g.since)}: {g.message}" for g in groups[:_MAX_NAMED])
    reason = f"No degradation is shown overall, but it is for {listed([str(group.subject) for group in groups])}."
    return Recommendation(action="investigate", reason=" ".join([reason, *each]))


def for_untested(alert: Finding) -> Recommendation:
    """An interim check's alert on outcomes, when there are no newer ones to judge."""
    where = f"For {alert.subject}: " if alert.kind == "subgroup" else ""
    return Recommendation(action="investigate", reason=f"{where}{alert.message} No newer outcome can be judged.")


def for_unknowable(window: WindowSummary) -> Recommendation:
    where = "" if window.treatment and window.treatment.few_flagged_untreated else " in the reference"
    reason = (
        f"Nearly all flagged patients were treated{where}, so what would have become of them cannot be known, and "
        "keep cannot be earned for them. No degradation is shown among the untreated. To judge the flags, leave some "
        "unshown, as in a silent period or a randomised hold-out."
    )
    return Recommendation(action="insufficient_evidence", reason=reason)


def for_better_update(study: Study, groups: Sequence[Degradation]) -> Recommendation:
    assert study.winning_trial
    seen = (
        f"Degradation is shown for {listed([str(group.subject) for group in groups])}, and"
        if groups
        else "No new degradation is shown, but"
    )
    reason = f"{seen} more has been learnt since the last update. {study.conclusion}"
    return Recommendation(action=study.winning_trial.action, reason=reason, candidate=study.winner)


def for_new_site(site: Finding) -> Recommendation:
    reason = f"Degradation is ruled out at the other sites, but {site.subject} is new, and has yet to be validated."
    return Recommendation(action="insufficient_evidence", reason=f"{reason} {site.message}")


def why_not_keep(
    plan: Plan, rulings: Sequence[Degradation], untested: Sequence[Measure], support: int | None
) -> str | None:
    """What is left open, with its estimate. `untested` are the open alerts that these rows could not test."""
    undecided = sorted((test for test in rulings if test.blocks_keep), key=lambda test: test.p_adjusted or 1)
    estimates = " ".join(test.message for test in undecided[:2])
    if untested:
        names = listed([metric_name(*measure) for measure in untested])
        return f"The degradation that was found, in {names}, cannot be tested on these rows."
    if support is not None and support < ENOUGH_EVENTS:
        so_far = estimates or " ".join(test.message for test in rulings[:1])
        return f"There are under {ENOUGH_EVENTS} {plan.baseline.traits.support_noun} to judge by. {so_far}".strip()
    if not any(test.bounds for test in rulings):
        return "No test of degradation can be run on these rows."
    return f"Degradation is neither shown nor ruled out. {estimates}" if undecided else None


def for_keep(plan: Plan, window: WindowSummary, rulings: Sequence[Degradation], since: date) -> Recommendation:
    hidden = "; ".join(worst for test in rulings for worst in test.bounds)
    days = Span(start=since, end=window.last_outcome)
    early = LIMIT in window.judged.extras and window.judged.extras[LIMIT].min() < plan.version.outcome.horizon_days
    so_far = " over the follow-up so far" if early else ""
    reason = (
        f"The outcomes from {days} rule out serious degradation{so_far}. The worst that could still hide: {hidden}."
    )
    if window.treatment and window.treatment.untreated_only:
        reason += " This is from the untreated patients."
    if warning := plan.reference.caveats.warning:
        reason += f" {warning}"
    inputs = ("feature", "missingness", "text")
    if drifted := list(dict.fromkeys(f.subject for f in window.findings if f.status == "alert" and f.kind in inputs)):
        reason += f" The inputs have drifted ({listed(drifted)})."
    return Recommendation(action="keep", reason=reason)
