"""When updates are tried, and on which rows."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta

from detectors.performance.degradation import Degradation
from monitor.audit.decide.evaluation import Evaluation, Policy
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence.checkpoint import KeptStudy
from monitor.audit.evidence.concept import onset
from monitor.audit.evidence.pools import AMPLE_EVENTS, ENOUGH_EVENTS, Past, Pool, latest
from monitor.audit.reference.plan import Plan
from monitor.audit.verdict.reasons import PASSED, TOO_EARLY
from monitor.core.record import Trial
from monitor.core.rows import Rows
from monitor.updates.deploying import Update
from monitor.updates.selection import ModelSelection
from monitor.updates.space import SearchSpace
from monitor.updates.study import run_study

EVENTS_TO_LEARN = 200
# A wave is over within a season, and an update fitted to it does harm afterwards.
LASTING = timedelta(days=75)
_YEAR = timedelta(days=364)
_TRACK_RECORD = 3 * _YEAR


def _carrying(found: Evaluation, **changes: object) -> Evaluation:
    return replace(found, checkpoint=found.checkpoint.model_copy(update=changes))


def _as_before(found: Evaluation, kept: KeptStudy) -> Evaluation:
    return replace(found, study=kept.study, comparisons=kept.comparisons)


def _for_information(plan: Plan, found: Evaluation, recent: Pool) -> Evaluation:
    """Compare the recalibrations with a model that is not to be updated."""
    selection = ModelSelection(plan.strategy, plan.baseline.support, recent.rows.sample(plan.study_rows))
    study, comparisons = run_study(selection, recent.span, len(recent.rows), advising=False)
    return replace(found, study=study, comparisons=comparisons)


def _select(
    plan: Plan, found: Evaluation, past: Past, since: date, incumbent: Trial | None, policy: Policy
) -> Evaluation:
    """Judge the candidates on the rows since a day. They learn from the older rows too."""
    version, periods, limit, degraded = plan.version, plan.version.periods, plan.study_rows, found.degraded
    pool, available = past.with_features(past.held(found.checkpoint.pooled), since, limit)
    # What a correction was fitted to can teach the next one. A model's own training rows would flatter its scores.
    corrected = version.number > 1 and version.scoring.recalibration
    first = (periods.training if corrected and periods.training else periods.reference).start
    history = past.history(first, pool, len(pool.rows) / max(available, 1), limit, found.checkpoint.broken)
    training = None if corrected or not degraded else past.training(periods.training, limit)
    space = SearchSpace(
        version.inputs,
        version.checks.updates,
        version.scoring,
        plan.scorer,
        periods.training,
        training,
        history,
        searches=bool(degraded),
    )
    action = incumbent.action if incumbent else None
    selection = ModelSelection(
        plan.strategy, plan.baseline.support, pool.rows, degraded, space, policy.progress, action
    )
    study, comparisons = run_study(selection, pool.span, available, plan.measurable_groups)
    # Without a winner, any candidate will do to stand for the study, since a user may still ask for one by name.
    name = study.winner or next(iter(selection.entries), None)
    update = Update.of(selection, study, version.scoring, name) if name else None
    return replace(found, study=study, comparisons=comparisons, update=update)


def _has_passed(plan: Plan, rows: Rows, degraded: Sequence[Degradation]) -> bool:
    """Whether the last quarter of the rows is well in every metric and, but for the level, differs from the rest."""
    limits = plan.version.checks.harm.limits()
    whole, last = (
        {test.measure: test for test in plan.baseline.degradations(part, limits)}
        for part in (rows, rows[3 * len(rows) // 4 :])
    )
    tested = [test.measure for test in degraded if test.measure in whole and test.measure in last]
    return bool(tested) and all(
        last[measure].outdates(whole[measure]) or (last[measure].eased and last[measure].aspect == "level")
        for measure in tested
    )


def _answers(kept: KeptStudy, degraded: Sequence[Degradation], began: date | None) -> bool:
    """Whether a study was of these alerts. A new fit also answers the further signs of one change, as they show."""
    added = [test for test in degraded if test.measure not in kept.measures]
    if kept.onset != began or len(degraded) - len(added) < len(kept.measures):
        return False
    trial = kept.study.winning_trial
    new_fit = trial is not None and trial.action != "recalibrate"
    return all(new_fit and test.expected is not None for test in added)  # A user's limit may need a new threshold.


def for_degradation(plan: Plan, found: Evaluation, window: WindowSummary, past: Past, policy: Policy) -> Evaluation:
    """Try every update on the rows since the degradation began, unless an earlier study of it still holds.

    That also holds while the degradation is no longer shown, and has only not clearly ended.
    """
    checkpoint, degraded, seen = found.checkpoint, found.degraded, 0
    changed, shown_since = onset(checkpoint), min(test.since for test in degraded)
    degraded_since = min(checkpoint.degraded_since or date.max, shown_since)
    found = _carrying(found, degraded_since=degraded_since)
    if (kept := checkpoint.study) and (not found.shown or _answers(kept, degraded, changed)):
        kept = kept.model_copy(update={"labelled_since": kept.labelled_since + window.labelled})
        if not found.shown or kept.holds(window.span):
            return _as_before(_carrying(found, study=kept), kept)
        seen = kept.labelled_before + kept.labelled_since

    since, held = changed or degraded_since, past.held(checkpoint.pooled)
    began = min(checkpoint.onset or since, since)
    # An onset is only an estimate. If it leaves too little to learn from, take all the rows that showed degradation.
    if plan.baseline.support(past.pool(latest(held, support=AMPLE_EVENTS), since).rows) < EVENTS_TO_LEARN:
        since = min(since, shown_since)
    recent = past.pool(latest(held, since=since), since)
    passed = not found.shown or _has_passed(plan, recent.rows, degraded)
    # What the reference had too has lasted all along.
    if passed or (any(test.newly for test in degraded) and held[-1].span.end - began < LASTING):
        found = _for_information(plan, _carrying(found, study=None), recent)
        assert found.study
        return replace(found, study=found.study.model_copy(update={"conclusion": PASSED if passed else TOO_EARLY}))
    found = _select(plan, found, past, since, kept.study.winning_trial if kept else None, policy)
    assert found.study
    kept = KeptStudy(
        study=found.study,
        comparisons=list(found.comparisons),
        measures=[test.measure for test in degraded],
        onset=changed,
        labelled_before=max(seen, found.study.available, len(recent.rows)),
    )
    return _carrying(found, study=kept)


def _after_an_update(
    plan: Plan, found: Evaluation, window: WindowSummary, past: Past, policy: Policy
) -> Evaluation | None:
    """Weigh a deployed update against what has been learnt since. A new correction must be clearly better to win."""
    version, offer = plan.version, found.checkpoint.offer
    if version.number == 1 or not (version.scoring.recalibration or version.periods.training):
        return None
    first, end = version.periods.first_audited_day, window.span.end
    if offer:
        offer = offer.model_copy(update={"labelled_since": offer.labelled_since + window.labelled})
        if offer.holds(window.span):
            return _as_before(_carrying(found, offer=offer), offer)
    # Each time there must be a good deal more to learn from.
    elif end - (last := found.checkpoint.weighed or first) < min(max(LASTING, (last - first) / 2), _YEAR):
        return None
    incumbent = offer.study.winning_trial if offer else None
    found, offer = _select(plan, found, past, max(first, end - _TRACK_RECORD), incumbent, policy), None
    if (study := found.study) and study.winner:
        comparisons = list(found.comparisons)
        offer = KeptStudy(
            study=study, comparisons=comparisons, measures=[], onset=None, labelled_before=study.available
        )
    return _carrying(found, weighed=end, offer=offer)


def _for_one_site(plan: Plan, found: Evaluation, past: Past) -> Evaluation | None:
    """Try a new intercept for the one site that is off, on its rows. None unless that has lasted, and this helps."""
    if plan.sites is None:
        return None
    sites = [test for test in found.groups if test.subject.segment.column == plan.sites.column]
    off = [test for test in sites if test.status == "alert" or test.material]
    if not (len(off) == 1 < len(sites) and off[0].shown and off[0].aspect in ("level", "slope")):
        return None
    version, site, held = plan.version, off[0].subject.segment, past.held(found.checkpoint.pooled)
    since, (level,) = min(off[0].since, held[-1].span.end - LASTING), site.levels
    candidate = plan.strategy.for_one_level(level.column, level.name, version.scoring.recalibration)
    if held[0].span.start > since or level.kind != "named" or not candidate:
        return None
    pool, available = past.with_features(held, since, plan.study_rows * max(len(plan.sites.named), 1))
    rows = pool.rows[plan.sites.among(pool.rows, [site])]
    # It has lasted if neither the first nor the last of these rows are well.
    if (
        not rows
        or (rows.time[0].item().date() - since) > LASTING / 4
        or any(_has_passed(plan, part, off) for part in (rows, rows[::-1]))
    ):
        return None
    selection = ModelSelection(plan.strategy, plan.baseline.support, rows, off, only=candidate)
    study, comparisons = run_study(selection, pool.span, available * len(rows) // len(pool.rows))
    if not study.winner:
        return None
    update = Update.of(selection, study, version.scoring)
    return replace(found, study=study, comparisons=comparisons, update=update, site=off[0])


def _between_audits(plan: Plan, found: Evaluation, window: WindowSummary, past: Past, policy: Policy) -> Evaluation:
    """Updates are tried afresh once degradation has lasted and has enough events."""
    checkpoint = found.checkpoint
    if not found.degraded or plan.reference.caveats.invalid:
        return found
    since = checkpoint.onset or min(test.since for test in found.degraded)
    if found.shown:
        pool = past.pool(latest(past.held(checkpoint.pooled), since=since), since)
        if pool.span.end - since >= LASTING and plan.baseline.support(pool.rows) >= EVENTS_TO_LEARN:
            return for_degradation(plan, _carrying(found, study=None), window, past, policy)
    return _as_before(found, checkpoint.study) if checkpoint.study else found


def try_updates(plan: Plan, found: Evaluation, window: WindowSummary, past: Past, policy: Policy) -> Evaluation:
    """The evaluation with the study of updates that it calls for."""
    if not policy.may_try_updates:
        return _as_before(found, found.checkpoint.study) if found.degraded and found.checkpoint.study else found
    if policy.interim:
        return _between_audits(plan, found, window, past, policy)
    if of_site := _for_one_site(plan, found, past):
        return of_site
    if found.degraded:
        return for_degradation(plan, found, window, past, policy)
    if not found.checkpoint.degraded_of("performance") and (
        again := _after_an_update(plan, found, window, past, policy)
    ):
        return again
    recent = past.pool(latest(past.held(found.checkpoint.pooled), support=ENOUGH_EVENTS))
    return _for_information(plan, _carrying(found, offer=None), Pool(recent.span, plan.established(recent.rows)))
