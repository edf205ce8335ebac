"""When updates are tried, and on which rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial

from detectors.performance.harm import Harm
from monitor.audit.checkpoint import Checkpoint, StandingStudy
from monitor.audit.concept import onset
from monitor.audit.evidence import AMPLE_EVENTS, Past, Pool, latest
from monitor.audit.looks import Look
from monitor.audit.plan import Plan
from monitor.audit.sites import of_sites
from monitor.audit.summary import WindowSummary
from monitor.core.groups import measurable_groups
from monitor.core.record import Comparison, Study, Trial
from monitor.core.rows import Rows
from monitor.updates.deploying import Update
from monitor.updates.selection import ModelSelection
from monitor.updates.space import SearchSpace
from monitor.updates.study import run_study

Progress = Callable[[str], None]
EVENTS_TO_LEARN = 200
# A wave is over within a season, and an update fitted to it does harm afterwards.
LASTING = timedelta(days=75)
TOO_EARLY = "It may be a passing wave, so no update is advised unless it lasts three months."
_PASSED = "It is not seen in the latest rows, so it may have been a wave, and no update is advised."
_YEAR = timedelta(days=364)
_TRACK_RECORD = 3 * _YEAR


@dataclass(frozen=True)
class Studied:
    checkpoint: Checkpoint
    study: Study
    comparisons: list[Comparison]
    update: Update | None = None


def study_for_information(plan: Plan, checkpoint: Checkpoint, recent: Pool) -> Studied:
    """Compare the recalibrations with a model that shows no harm."""
    selection = ModelSelection(plan.ladder, plan.baseline.support, recent.rows.sample(plan.study_rows))
    return Studied(checkpoint, *run_study(selection, recent.span, len(recent.rows), advising=False))


def _study(
    plan: Plan,
    checkpoint: Checkpoint,
    past: Past,
    since: date,
    harms: Sequence[Harm],
    incumbent: Trial | None,
    progress: Progress,
) -> Studied:
    """Judge the candidates on the rows since a day. They learn from the older rows too."""
    version, periods, limit = plan.version, plan.version.periods, plan.study_rows
    pool, available = past.with_features(list(filter(past.holds, checkpoint.pooled)), since, limit)
    # What a correction was fitted to can teach the next one. A model's own training rows would flatter its scores.
    corrected = version.number > 1 and version.scoring.recalibration
    first = (periods.training if corrected and periods.training else periods.reference).start
    history = past.history(first, pool, len(pool.rows) / max(available, 1), limit, checkpoint.broken)
    training = None if corrected or not harms else past.training(periods.training, limit)
    space = SearchSpace(
        version.inputs,
        version.checks.updates,
        version.scoring,
        plan.scorer,
        periods.training,
        training,
        history,
        searches=bool(harms),
    )
    action = incumbent.action if incumbent else None
    selection = ModelSelection(plan.ladder, plan.baseline.support, pool.rows, harms, space, progress, action)
    groups = partial(measurable_groups, version.inputs.subgroups, plan.baseline.support)
    study, comparisons = run_study(selection, pool.span, available, groups)
    # Without a winner, any candidate will do to stand for the study, since a user may still ask for one by name.
    name = study.winner or next(iter(selection.entries), None)
    return Studied(checkpoint, study, comparisons, Update.of(selection, study, version.scoring, name) if name else None)


def _has_passed(plan: Plan, rows: Rows, harms: Sequence[Harm]) -> bool:
    """Whether the last quarter of the rows is well in every harm and, but for the level, differs from the rest."""
    limits = plan.version.checks.harm.limits()
    whole, last = (
        {harm.subject: harm for harm in plan.baseline.harms(own, limits)} for own in (rows, rows[3 * len(rows) // 4 :])
    )
    tested = [harm.subject for harm in harms if harm.subject in whole and harm.subject in last]
    return bool(tested) and all(
        last[own].outdates(whole[own]) or (last[own].eased and last[own].aspect == "level") for own in tested
    )


def _answers(standing: StandingStudy, harmed: Sequence[Look], changed: date | None) -> bool:
    """Whether a study was of these harms. A new fit also answers the further signs of one change, as they show."""
    added = [look.harm for look in harmed if look.harm.subject not in standing.harms]
    if standing.onset != changed or len(harmed) - len(added) < len(standing.harms):
        return False
    trial = standing.study.winning_trial
    new_fit = trial is not None and trial.action != "recalibrate"
    return all(new_fit and harm.expected is not None for harm in added)  # A user's limit may need a new threshold.


def study_harm(
    plan: Plan,
    checkpoint: Checkpoint,
    window: WindowSummary,
    past: Past,
    harmed: Sequence[Look],
    progress: Progress,
    *,
    shown: bool,
) -> Studied:
    """Try every update on the rows since the harm began, unless an earlier study of the same harm still stands.

    It also stands while the harm is no longer `shown`, and has only not clearly ended.
    """
    changed, seen = onset(checkpoint), 0
    shown_since = min(look.span.start for look in harmed)
    harmed_since = min(checkpoint.harmed_since or date.max, shown_since)
    checkpoint = checkpoint.model_copy(update={"harmed_since": harmed_since})
    harms = sorted(look.harm.subject for look in harmed)
    if (standing := checkpoint.study) and (not shown or _answers(standing, harmed, changed)):
        standing = standing.model_copy(update={"labelled_since": standing.labelled_since + window.labelled})
        if not shown or standing.stands(window.span):
            return Studied(checkpoint.model_copy(update={"study": standing}), standing.study, standing.comparisons)
        seen = standing.labelled_before + standing.labelled_since

    since, held = changed or harmed_since, list(filter(past.holds, checkpoint.pooled))
    began = min(checkpoint.harm_onset or since, since)
    # An onset is only an estimate. If it leaves too little to learn from, take all the rows that showed harm.
    if plan.baseline.support(past.pool(latest(held, support=AMPLE_EVENTS), since).rows) < EVENTS_TO_LEARN:
        since = min(since, shown_since)
    harms_found = [look.harm for look in harmed]
    recent = past.pool(latest(held, since=since), since)
    passed = not shown or _has_passed(plan, recent.rows, harms_found)
    # A harm that the reference had too has lasted all along.
    too_early = any(harm.newly for harm in harms_found) and held[-1].span.end - began < LASTING
    if passed or too_early:
        wait = _PASSED if passed else TOO_EARLY
        studied = study_for_information(plan, checkpoint.model_copy(update={"study": None}), recent)
        return replace(studied, study=studied.study.model_copy(update={"conclusion": wait}))
    incumbent = standing.study.winning_trial if standing else None
    studied = _study(plan, checkpoint, past, since, harms_found, incumbent, progress)
    standing = StandingStudy(
        study=studied.study,
        comparisons=studied.comparisons,
        harms=harms,
        onset=changed,
        labelled_before=max(seen, studied.study.available, len(recent.rows)),
    )
    return replace(studied, checkpoint=checkpoint.model_copy(update={"study": standing}))


def study_again(
    plan: Plan, checkpoint: Checkpoint, window: WindowSummary, past: Past, progress: Progress
) -> Studied | None:
    """Weigh a deployed update against what has been learnt since. A new correction must be clearly better to win."""
    version, offer = plan.version, checkpoint.offer
    if version.number == 1 or not (version.scoring.recalibration or version.periods.training):
        return None
    first, end = version.periods.first_audited_day, window.span.end
    if offer:
        offer = offer.model_copy(update={"labelled_since": offer.labelled_since + window.labelled})
        if offer.stands(window.span):
            return Studied(checkpoint.model_copy(update={"offer": offer}), offer.study, offer.comparisons)
    # Each time there must be a good deal more to learn from.
    elif end - (last := checkpoint.weighed or first) < min(max(LASTING, (last - first) / 2), _YEAR):
        return None
    incumbent = offer.study.winning_trial if offer else None
    studied = _study(plan, checkpoint, past, max(first, end - _TRACK_RECORD), [], incumbent, progress)
    checkpoint = checkpoint.model_copy(update={"weighed": end, "offer": None})
    if not (study := studied.study).winner:
        return replace(studied, checkpoint=checkpoint)
    offer = StandingStudy(
        study=study, comparisons=studied.comparisons, harms=[], onset=None, labelled_before=study.available
    )
    return replace(studied, checkpoint=checkpoint.model_copy(update={"offer": offer}))


def study_site(plan: Plan, checkpoint: Checkpoint, past: Past, subject: str, look: Look) -> Studied | None:
    """Try a new intercept for one site, on that site's rows. None unless its harm has lasted, and that helps."""
    version, (column, _, level) = plan.version, subject.partition("=")
    since = min(look.span.start, look.span.end - LASTING)
    held = list(filter(past.holds, checkpoint.pooled))
    if held[0].span.start > since or not (
        candidate := plan.ladder.for_one_level(column, level, version.scoring.recalibration)
    ):
        return None
    pool, available = past.with_features(held, since, plan.study_rows * len(plan.reference.founders))
    rows = pool.rows[of_sites(pool.rows, column, [level])]
    # It has lasted if neither the first nor the last of these rows are well.
    if (
        not rows
        or (rows.time[0].item().date() - since) > LASTING / 4
        or any(_has_passed(plan, own, [look.harm]) for own in (rows, rows[::-1]))
    ):
        return None
    selection = ModelSelection(plan.ladder, plan.baseline.support, rows, [look.harm], only=candidate)
    study, comparisons = run_study(selection, pool.span, available * len(rows) // len(pool.rows))
    return (
        Studied(checkpoint, study, comparisons, Update.of(selection, study, version.scoring)) if study.winner else None
    )
