"""Whether the labels or the log, and not the model, explain the outcomes. Advice that they could flip is withheld."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from detectors.core.finding import Cause
from detectors.core.shares import percent
from detectors.performance.degradation import Z_TAIL, Degradation
from monitor.audit.decide.evaluation import Evaluation
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence.pools import Past, latest
from monitor.audit.reference.optimism import doubt_of_reference
from monitor.audit.reference.plan import Plan
from monitor.core.rows import Rows
from monitor.prepare.scoring.correction import own_scores

# In standard errors. Chance gives this 1 time in 700.
_BEYOND_CHANCE = 3.0
# The longest that an outcome may take to arrive, as death within a year does.
_LATEST_ARRIVAL = timedelta(days=365)
_LATE = (
    "Events fall more and more towards the end of the export, just as they do when outcomes are still arriving. Check "
    "that label_delay is the time until every outcome is recorded. No update is advised until a later export shows "
    "whether these rows gain events."
)
_TWICE = (
    "It goes away without the recalibration, which is applied here, so the logged scores seem to hold it already. "
    "If they do, set update_in_log = true."
)


def _blanks(plan: Plan, found: Evaluation, past: Past, level: Degradation) -> tuple[float, float, str] | None:
    """The level if the extra blanks were all non-events, and if they were all events; and a sentence about them."""
    windows = [w for w in latest(past.held(found.checkpoint.pooled), since=level.since) if w.blank is not None]
    usual, labelled = plan.reference.flow.unlabelled, sum(window.labelled for window in windows)
    if not labelled:
        return None
    rows = sum(window.labelled / max(1 - (window.blank or 0), 0.01) for window in windows)
    share, before = 1 - labelled / rows, usual.value + usual.slack
    variance = share * (1 - share) * (plan.reference.flow.volume.rows_a_patient / rows + 1 / usual.effective)
    if share - before <= _BEYOND_CHANCE * variance**0.5:
        return None
    known = past.pool(windows).rows
    rate, extra = (
        float(np.clip(np.average(known.labels, weights=known.weights), 1e-6, 1 - 1e-6)),
        (1 - before) / (1 - share) - 1,
    )
    sentence = f"{percent(share)} of mature rows lack a label, against {usual} in the reference."
    return level.value - np.log1p(extra / (1 - rate)), level.value + np.log1p(extra / rate), sentence


def _level(found: Evaluation) -> Degradation | None:
    """Of a binary model's risks."""
    return next((test for test in found.whole if test.measure == ("calibration_intercept", None)), None)


def doubt_of_keep(plan: Plan, found: Evaluation, past: Past) -> str | None:
    if (level := _level(found)) is None or (blanks := _blanks(plan, found, past, level)) is None:
        return None
    low, high, sentence = blanks
    if (
        max(-low, high)
        <= np.log(plan.version.checks.harm.limits().stated.odds_factor) - Z_TAIL * (level.outside or (0, 0))[1]
    ):
        return None
    return (
        f"{sentence} Depending on what the extra blanks hide, the true odds are between {np.exp(low):.2f} and "
        f"{np.exp(high):.2f} times those predicted. Find out why the labels are missing."
    )


def _falls_towards_the_end(plan: Plan, rows: Rows, z: float) -> bool:
    if (link := plan.strategy.link(rows)) is None or not link.is_binary:
        return False
    levels = link.monthly(rows, rows.scores, next(iter(plan.reference.detectors.values())).design_effect)
    # Within the last run of months with too few events, a step is flat, and labels that are late are not.
    run = slice(min(np.flatnonzero(np.r_[True, levels.estimates[:, 0] > 0])[-1], len(levels.months) - 1), None)
    estimates, information = levels.estimates[run, 0], levels.information[run, 0]
    time = levels.months[run] - np.average(levels.months[run], weights=information)
    falling = (information * time) @ estimates < -z * np.sqrt(information @ time**2)
    return bool(len(time) > 1 and falling and estimates[-1] < -np.log(plan.version.checks.harm.odds_factor))


def _applied_twice(plan: Plan, found: Evaluation, window: WindowSummary, rows: Rows) -> bool:
    if not found.degraded or not any(finding.cause == Cause.APPLIED_HERE for finding in window.findings):
        return False
    undone = plan.baseline.degradations(replace(rows, scores=own_scores(rows)), plan.version.checks.harm.limits())
    tested = [test for test in undone if test.measure in {alert.measure for alert in found.degraded}]
    return bool(tested) and not any(test.material for test in tested)


def doubt_of_update(plan: Plan, found: Evaluation, window: WindowSummary, past: Past, began: date) -> str | None:
    """Why no update should be fitted to the rows since a day."""
    held = past.held(found.checkpoint.pooled)
    rows = past.pool(latest(held, since=began), began).rows
    if _applied_twice(plan, found, window, rows):
        return _TWICE
    if found.degraded and not found.site and (doubt := doubt_of_reference(plan, rows, began)):
        return doubt
    if (level := _level(found)) and (blanks := _blanks(plan, found, past, level)):
        (low, high, sentence), limit = blanks, np.log(plan.version.checks.harm.odds_factor)
        # Every update sets the level, so the blanks must leave it either material throughout, or nowhere.
        if not (low > limit or high < -limit or max(-low, high) < limit):
            return (
                f"{sentence} The extra blanks alone could explain this, so no update is advised until they are known."
            )
    # This is asked in every window, so advice that is in effect gives way only to what chance would hardly give.
    z = _BEYOND_CHANCE if found.checkpoint.study and found.checkpoint.study.study.winner else Z_TAIL
    young = (past.reader.source.last_day or date.min) - held[-1].span.end < _LATEST_ARRIVAL
    unsure = young and not past.settled and plan.version.outcome.label_delay < _LATEST_ARRIVAL
    return _LATE if unsure and not plan.version.outcome.followed_for and _falls_towards_the_end(plan, rows, z) else None
