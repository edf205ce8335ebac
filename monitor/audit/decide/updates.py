"""When updates are tried, and on which rows."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from detectors.concept.change_point import MEMORY
from detectors.core.segment import Segment
from detectors.performance.degradation import Degradation, HarmLimits
from monitor.audit.decide.doubts import doubt_of_update
from monitor.audit.decide.evaluation import Evaluation, Policy
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence.checkpoint import KeptStudy
from monitor.audit.evidence.concept import onset
from monitor.audit.evidence.pools import AMPLE_EVENTS, ENOUGH_EVENTS, Past, Pool, latest
from monitor.audit.reference.plan import Plan
from monitor.audit.verdict.reasons import PASSED
from monitor.core.record import Trial
from monitor.core.rows import Rows
from monitor.updates.conclusion import TOO_EARLY
from monitor.updates.deploying import Update
from monitor.updates.forecast import OUTLASTS_A_SEASON, Forecast, opposes
from monitor.updates.selection import ModelSelection
from monitor.updates.space import SearchSpace
from monitor.updates.study import run_study

EVENTS_TO_LEARN = 200
_QUARTER, _YEAR = timedelta(days=89), timedelta(days=364)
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


def _without_update(plan: Plan, found: Evaluation, recent: Pool, why: str) -> Evaluation:
    found = _for_information(plan, _carrying(found, study=None), recent)
    assert found.study
    return replace(found, study=found.study.model_copy(update={"conclusion": why}))


def _of_segment(plan: Plan, rows: Rows, segment: Segment | None) -> Rows:
    return rows[plan.among(rows, segment)] if segment else rows


def _forecast(plan: Plan, found: Evaluation, rows: Rows, began: date, *, advised: bool) -> Forecast | None:
    if (link := plan.strategy.link(rows)) is None:
        return None
    start, scoring = next(iter(plan.reference.detectors.values())), plan.version.scoring
    return Forecast(
        link,
        plan.strategy.outputs,
        rows,
        began,
        limit=float(np.log(min(plan.version.checks.harm.odds_factor, HarmLimits.odds_factor))),
        in_use=scoring.recalibration,
        onsets=sorted({began, *(change.onset for change in found.checkpoint.change_points)}),
        design_effect=start.design_effect,
        grain=start.model.grain,
        advised=advised,
        recorded=found.checkpoint.levels,
        only=found.site.levels[0] if found.site else None,
    )


def _select(
    plan: Plan, found: Evaluation, past: Past, since: date, began: date, incumbent: Trial | None, policy: Policy
) -> tuple[Evaluation, bool]:
    """Judge the candidates on the rows since a day; they learn from older rows too. Also, if new fits were searched."""
    version, periods, degraded = plan.version, plan.version.periods, found.to_answer
    limit = plan.study_rows * (
        len(plan.reference.memberships[found.site.levels[0].column].named) or 1 if found.site else 1
    )
    pool, available = past.with_features(past.held(found.checkpoint.pooled), since, limit)
    # What a correction was fitted to can teach the next one. A model's own training rows would flatter its scores.
    corrected = version.number > 1 and version.scoring.recalibration
    first = (periods.training if corrected and periods.training else periods.reference).start
    history = past.history(first, pool, len(pool.rows) / max(available, 1), limit, found.checkpoint.broken)
    training = None if corrected or not degraded or found.site else past.training(periods.training, limit)
    space = SearchSpace(
        version.inputs, version.checks.updates, version.scoring, plan.scorer, periods.training, training, history
    )
    if not (rows := _of_segment(plan, pool.rows, found.site)):
        return found, False
    every = _of_segment(plan, Rows.concat([history, pool.rows]) if history else pool.rows, found.site)
    forecast = _forecast(plan, found, every, began, advised=incumbent is not None)
    action = incumbent.action if incumbent else None
    selection = ModelSelection(
        plan.strategy, plan.baseline.support, rows, degraded, space, policy.progress, action, forecast
    )
    groups = None if found.site else plan.measurable_groups
    study, comparisons = run_study(selection, pool.span, available * len(rows) // len(pool.rows), groups)
    # Without a winner, any candidate will do to stand for the study, since a user may still ask for one by name.
    name = study.winner or next(iter(selection.entries), None)
    update = Update.of(selection, study, version.scoring, name) if name else None
    searched = not forecast or (selection.searches and not selection.only_the_level)
    return replace(found, study=study, comparisons=comparisons, update=update), searched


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


def _can_correct(plan: Plan, rows: Rows, site: Segment) -> bool:
    """One site or group can have an intercept of its own, unless that would bring a new attribute into the model."""
    inputs, link = plan.version.inputs, plan.strategy.link(rows)
    is_known = site.column in (inputs.site, *inputs.categorical) and site.levels[0].kind == "named"
    return is_known and link is not None and link.is_binary


def _for_degradation(plan: Plan, found: Evaluation, window: WindowSummary, past: Past, policy: Policy) -> Evaluation:
    """Try the updates on the rows since the degradation began, unless an earlier study of it still holds.

    That also holds while the degradation is no longer shown, and has only not clearly ended.
    """
    checkpoint, degraded, seen = found.checkpoint, found.to_answer, 0
    changed, shown_since = found.began or onset(checkpoint), min(test.since for test in degraded)
    degraded_since, shown = (
        min(checkpoint.degraded_since or date.max, shown_since),
        any(test.shown for test in degraded),
    )
    found, held = _carrying(found, degraded_since=degraded_since), past.held(checkpoint.pooled)
    since = changed or degraded_since
    # What the reference had too has lasted all along.
    is_new = checkpoint.onset or found.site or any(test.newly for test in degraded)
    began = min(checkpoint.onset or since, since) if is_new else plan.version.periods.reference.start
    # An onset is only an estimate. If it leaves too little to learn from, take all the rows that showed degradation.
    if plan.baseline.support(past.pool(latest(held, support=AMPLE_EVENTS), since).rows) < EVENTS_TO_LEARN:
        since = min(since, shown_since)
    recent = past.pool(latest(held, since=since), since)
    if not (rows := _of_segment(plan, recent.rows, found.site)) or (
        found.site and not _can_correct(plan, rows, found.site)
    ):
        return _carrying(found, study=None)
    if link := plan.strategy.link(rows):
        levels = link.monthly(rows, rows.scores, rows.unnamed).after(checkpoint.levels)
        found = _carrying(found, levels=levels.storable(MEMORY))
    if doubt := doubt_of_update(plan, found, window, past, began):
        return _without_update(plan, found, recent, doubt)
    if (kept := checkpoint.study) and (not shown or _answers(kept, degraded, changed)):
        kept = kept.model_copy(update={"labelled_since": kept.labelled_since + window.labelled})
        if not shown or kept.holds(window.span):
            return _as_before(_carrying(found, study=kept), kept)
        seen = kept.labelled_before + kept.labelled_since
    if not shown or (not found.site and _has_passed(plan, rows, degraded)):
        return _without_update(plan, found, recent, PASSED)
    # Flags have no level to forecast, so their degradation itself must outlast a season.
    if link is None and held[-1].span.end - began < OUTLASTS_A_SEASON:
        return _without_update(plan, found, recent, TOO_EARLY)
    found, searched = _select(plan, found, past, since, began, kept.study.winning_trial if kept else None, policy)
    if not found.study or not (found.study.winner or searched):  # It is cheap to try again.
        return _carrying(found, study=None)
    kept = KeptStudy(
        study=found.study,
        comparisons=list(found.comparisons),
        measures=[test.measure for test in degraded],
        onset=changed,
        labelled_before=max(seen, found.study.available, len(rows)),
        site=found.site,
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
    elif end - (last := found.checkpoint.weighed or first) < min(max(_QUARTER, (last - first) / 2), _YEAR):
        return None
    incumbent = offer.study.winning_trial if offer else None
    if doubt_of_update(plan, found, window, past, first):
        return None
    (found, _), offer = _select(plan, found, past, max(first, end - _TRACK_RECORD), first, incumbent, policy), None
    if (study := found.study) and study.winner:
        comparisons = list(found.comparisons)
        offer = KeptStudy(
            study=study, comparisons=comparisons, measures=[], onset=None, labelled_before=study.available
        )
    return _carrying(found, weighed=end, offer=offer)


def _between_audits(plan: Plan, found: Evaluation, window: WindowSummary, past: Past, policy: Policy) -> Evaluation:
    """Updates are tried afresh once degradation has outlasted a season and has enough events."""
    checkpoint, degraded = found.checkpoint, found.to_answer
    if not degraded or plan.reference.caveats.invalid:
        return found
    since = found.began or checkpoint.onset or min(test.since for test in degraded)
    if any(test.shown for test in degraded):
        pool = past.pool(latest(past.held(checkpoint.pooled), since=since), since)
        if pool.span.end - since >= OUTLASTS_A_SEASON and plan.baseline.support(pool.rows) >= EVENTS_TO_LEARN:
            return _for_degradation(plan, _carrying(found, study=None), window, past, policy)
    return _as_before(found, checkpoint.study) if checkpoint.study else found


def _unless_outdated(plan: Plan, found: Evaluation, past: Past, kept: KeptStudy | None) -> KeptStudy | None:
    """An earlier study, unless it was of other patients, or the latest months point against its winner."""
    if kept is None or kept.site != found.site:
        return None
    if not kept.study.levels:
        return kept
    rows = _of_segment(
        plan, past.pool(latest(past.held(found.checkpoint.pooled), support=AMPLE_EVENTS)).rows, kept.site
    )
    link = plan.strategy.link(rows) if rows else None
    return None if link and opposes(link.monthly(rows, rows.scores), link.names, kept.study.levels) else kept


def try_updates(plan: Plan, found: Evaluation, window: WindowSummary, past: Past, policy: Policy) -> Evaluation:
    """The evaluation with the study of updates that it calls for."""
    study, offer = (
        _unless_outdated(plan, found, past, kept) for kept in (found.checkpoint.study, found.checkpoint.offer)
    )
    found = _carrying(found, study=study, offer=offer)
    if not policy.may_try_updates:
        return _as_before(found, study) if found.to_answer and study else found
    if policy.interim:
        return _between_audits(plan, found, window, past, policy)
    if found.to_answer:
        return _for_degradation(plan, found, window, past, policy)
    if not found.checkpoint.degraded_of("performance") and (
        again := _after_an_update(plan, found, window, past, policy)
    ):
        return again
    recent = past.pool(latest(past.held(found.checkpoint.pooled), support=ENOUGH_EVENTS))
    return _for_information(plan, _carrying(found, offer=None), Pool(recent.span, plan.established(recent.rows)))
