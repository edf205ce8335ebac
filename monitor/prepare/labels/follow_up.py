"""Follow-up: how long each row was followed, and the weights with which those with a known outcome represent all."""

from dataclasses import replace

import numpy as np

from detectors.core.arrays import Array, Bools, Floats
from detectors.core.censoring import Incidence, longest_follow_up, still_followed
from detectors.core.disclosure import enough
from detectors.core.logistic import logit
from detectors.core.segment import level_key
from monitor.config.outcome import OutcomeSettings
from monitor.core.rows import CENSORED, FOLLOW_UP_WEIGHT, FOLLOWED, LIMIT, OFFSET, Rows
from monitor.prepare.labels.timeline import Elapsed, Timeline
from monitor.prepare.parsing.codebook import Cells
from monitor.prepare.parsing.words import with_synonyms
from monitor.sources.table import NOT_A_VALUE

_DAY = np.timedelta64(1, "D")
# Sicker patients may leave sooner, so losses are estimated within bands of the score.
_BANDS, _ROWS_A_BAND = 5, 200
# With fewer still followed, a handful of patients would decide every figure.
_FEWEST_FOLLOWED = 0.2


def _from_status(cells: Cells, outcome: OutcomeSettings) -> tuple[Floats, Bools, Bools]:
    table, column = cells.table, str(outcome.label)
    days = cells.numbers(str(outcome.duration))
    if (days < 0).any():
        problem = "follow-up cannot be negative. If this is a code for an unknown length, list it under missing."
        raise table.error(str(outcome.duration), int((days < 0).argmax()), problem)
    codes, texts = table.distinct(column)
    keys, competing = [level_key(text) for text in texts], set(map(level_key, outcome.competing))
    unknown = set(map(level_key, cells.settings.missing)) | (NOT_A_VALUE if outcome.blank_label == "unknown" else set())
    events, others, blank = (
        np.array([key in values for key in keys], bool)[codes]
        for values in (with_synonyms(outcome.positive or ["1"]) - competing, competing, unknown)
    )
    return np.where(blank & ~events & ~others, np.nan, days), events, others


def _days(elapsed: Array) -> Floats:
    return np.asarray(np.nan_to_num(elapsed / _DAY, nan=np.inf))


def _from_times(timeline: Timeline, outcome: OutcomeSettings, event: Elapsed) -> tuple[Floats, Bools, Bools]:
    other, end = timeline.until(outcome.competing_time), timeline.until(outcome.follow_up_end)
    # An event wins a tie, which a shared day is if either has no time.
    events = ~np.isnat(event.first) & ~(other.last < event.first)
    others = ~np.isnat(other.first) & ~events
    followed = np.where(_days(end.last) >= outcome.horizon_days, _days(end.last), _days(end.outcome))
    days = np.select([events, others], [_days(event.outcome), _days(other.outcome)], followed)
    return np.where(np.minimum(days, _days(other.outcome)) < 0, np.nan, days), events, others


def read_follow_up(timeline: Timeline, outcome: OutcomeSettings, event: Elapsed) -> tuple[Floats, dict[str, Floats]]:
    """Whether the event was seen within the horizon; the days until then; and whether follow-up was lost first."""
    cells = timeline.cells
    days, events, others = _from_status(cells, outcome) if outcome.duration else _from_times(timeline, outcome, event)
    horizon = outcome.horizon_days
    labels = np.where(np.isnan(days), np.nan, events & (days <= horizon))
    lost = ~events & ~others & (days < horizon)
    # Such as 1825 days against 1826: years counted without their leap days lose at most a day each.
    last = np.nanmax(days, initial=0)
    if 0 < horizon - last <= np.ceil(horizon / 365) and enough(int((lost & (days == last)).sum())):
        cells.table.notes.add(
            f"Follow-up stops at {last:g} days, short of the horizon of {horizon:g}, so those rows count as lost. "
            f'If it is capped there, set horizon = "{last:g}d".'
        )
    return labels, {FOLLOWED: np.minimum(days, horizon), CENSORED: lost.astype(float)}


def cut(rows: Rows, limits: Floats) -> Rows:
    """The rows as they stood after these many days each. One that has no follow-up yet has no label."""
    days, limits = rows.extras[FOLLOWED], np.maximum(limits, 0)
    labels = np.where(limits <= 0, np.nan, np.where(rows.has_label & (days > limits), 0.0, rows.labels))
    extras = {FOLLOWED: np.minimum(days, limits), CENSORED: rows.extras[CENSORED] * (days < limits), LIMIT: limits}
    return replace(rows, labels=labels, extras=rows.extras | extras)


def as_known(rows: Rows, outcome: OutcomeSettings, known_by: np.datetime64) -> Rows:
    """The rows with their follow-up so far. In the binary task a row counts only once its horizon has passed."""
    so_far = np.divide(known_by - rows.time, _DAY) if outcome.task == "survival" else np.full(len(rows), np.inf)
    return cut(rows, np.minimum(so_far, outcome.horizon_days))


def _bands(rows: Rows) -> list[Array]:
    known = np.flatnonzero(rows.has_label & rows.has_score)
    scores, count = rows.scores[known], min(_BANDS, max(len(known) // _ROWS_A_BAND, 1))
    band = np.digitize(scores, np.quantile(scores, np.arange(1, count) / count) if len(known) else [])
    return [known[band == number] for number in np.unique(band)]


def _for_losses(rows: Rows, bands: list[Array]) -> tuple[Floats, Floats]:
    """Each row's inverse chance of remaining followed, and the shift in log-odds from leaving out the lost."""
    days, lost = rows.extras[FOLLOWED], rows.extras[CENSORED] == 1
    weights, offsets = np.ones(len(rows)), np.zeros(len(rows))
    for band in bands:
        if len(kept := band[~lost[band]]) < len(band):
            weights[kept] = 1 / still_followed(days[band], lost[band], days[kept])
            events, others = (kept[rows.labels[kept] == label] for label in (1, 0))
            if len(others):  # A band without events takes them to come half way.
                # Events come mostly from the rows followed longest, so those count for more among the others too.
                without = np.average(weights[others], weights=rows.extras[LIMIT][others])
                offsets[band] = np.log(without / (weights[events].mean() if len(events) else without**0.5))
    return weights, offsets


def weighted(rows: Rows, outcome: OutcomeSettings, incidence: Incidence | None) -> tuple[Rows, Incidence | None]:
    """The rows without the labels of the lost, and weighted to represent all at the horizon.

    For a survival task, `incidence` is the reference's; without one it is fitted to these rows.
    """
    horizon, bands, lost = outcome.horizon_days, _bands(rows), rows.extras[CENSORED] == 1
    days = rows.extras[FOLLOWED]
    reach = min((longest_follow_up(days[band], lost[band], _FEWEST_FOLLOWED) for band in bands), default=np.inf)
    if outcome.task == "survival" and bands:
        rows = cut(rows, np.minimum(rows.extras[LIMIT], reach))
        if incidence is None and len(known := rows.with_outcomes()):
            days, lost, limits = (known.extras[key] for key in (FOLLOWED, CENSORED, LIMIT))
            incidence = Incidence.fit(days, known.labels == 1, lost == 1, limits, known.scores, _bands(known), horizon)
        rows = cut(rows, np.minimum(rows.extras[LIMIT], incidence.days[-1] if incidence else horizon))
        bands = _bands(rows)
    elif reach < horizon:  # Too few of some band reach the horizon to represent the rest of it.
        bands = [np.concatenate(bands)]
    weights, offsets = _for_losses(rows, bands)
    limits = rows.extras[LIMIT]
    if incidence and (early := (limits < horizon) & rows.has_label & rows.has_score).any():
        so_far, in_the_end = incidence.risks(limits[early], rows.scores[early])
        offsets[early] += logit(so_far) - logit(in_the_end)
        # A row counts for as much of the risk as it has been exposed to.
        ratios = np.where(rows.labels[early] == 1, in_the_end / so_far, (1 - in_the_end) / (1 - so_far))
        weights[early] *= ratios * incidence.share(limits[early])
    censored = rows.has_label & (rows.extras[CENSORED] == 1)
    extras = rows.extras | {CENSORED: censored.astype(float), FOLLOW_UP_WEIGHT: weights, OFFSET: offsets}
    labels = np.where(censored, np.nan, rows.labels)
    return replace(rows, labels=labels, weights=rows.weights * weights, extras=extras), incidence
