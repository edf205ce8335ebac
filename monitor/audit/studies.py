"""When updates are tried, and on which rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from monitor.audit.checkpoint import Checkpoint, StandingStudy
from monitor.audit.concept import onset
from monitor.audit.evidence import AMPLE_EVENTS, Past, Pool, latest
from monitor.audit.looks import Look
from monitor.audit.plan import Plan
from monitor.audit.summary import WindowSummary
from monitor.core.groups import measurable_groups
from monitor.core.record import Comparison, Study
from monitor.updates.deploying import Update
from monitor.updates.selection import ModelSelection
from monitor.updates.space import SearchSpace
from monitor.updates.study import run_study

Progress = Callable[[str], None]
EVENTS_TO_LEARN = 200


@dataclass(frozen=True)
class Studied:
    checkpoint: Checkpoint
    study: Study
    comparisons: list[Comparison]
    update: Update | None = None


def study_for_information(plan: Plan, checkpoint: Checkpoint, recent: Pool) -> Studied:
    """Compare the recalibrations with a model that shows no harm."""
    selection = ModelSelection(plan.ladder, plan.baseline.support, recent.rows.sample(plan.study_rows))
    return Studied(checkpoint, *run_study(selection, recent.span, len(recent.rows)))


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
    version, changed, seen = plan.version, onset(checkpoint), 0
    shown_since = min(look.span.start for look in harmed)
    harmed_since = min(checkpoint.harmed_since or date.max, shown_since)
    checkpoint = checkpoint.model_copy(update={"harmed_since": harmed_since})
    harms = sorted(look.harm.subject for look in harmed)
    if (standing := checkpoint.study) and (not shown or (standing.harms, standing.onset) == (harms, changed)):
        standing = standing.model_copy(update={"labelled_since": standing.labelled_since + window.labelled})
        if not shown or standing.stands(window.span):
            return Studied(checkpoint.model_copy(update={"study": standing}), standing.study, standing.comparisons)
        seen = standing.labelled_before + standing.labelled_since

    since, held = changed or harmed_since, list(filter(past.holds, checkpoint.pooled))
    # An onset is only an estimate. If it leaves too little to learn from, take all the rows that showed harm.
    if plan.baseline.support(past.pool(latest(held, support=AMPLE_EVENTS), since).rows) < EVENTS_TO_LEARN:
        since = min(since, shown_since)
    pool, available = past.with_features(held, since, plan.study_rows)
    period = version.periods.training
    training = past.training(period, plan.study_rows)
    space = SearchSpace(version.inputs, version.checks.updates, version.scoring.folder, plan.scorer, period, training)
    selection = ModelSelection(
        plan.ladder, plan.baseline.support, pool.rows, [look.harm for look in harmed], space, progress
    )
    groups = partial(measurable_groups, version.inputs.subgroups, plan.baseline.support)
    study, comparisons = run_study(selection, pool.span, available, groups)
    standing = StandingStudy(
        study=study, comparisons=comparisons, harms=harms, onset=changed, labelled_before=max(seen, available)
    )
    update = Update.of(selection, study, version.scoring) if study.winner else None
    return Studied(checkpoint.model_copy(update={"study": standing}), study, comparisons, update)
