"""Gaps in the labels that bias every figure: labels that follow the flags, and labels that have yet to arrive."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import ndtr

from detectors.core.arrays import Bools
from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.core.shares import MARGIN_H, Share, arcsine_change, p_beyond
from monitor.audit.checks.treatment import Singled, flags_of, singled_out
from monitor.config.outcome import OutcomeSettings
from monitor.core.record import Metric, Metrics, recorded
from monitor.core.rows import BLANK, LAST_EVENT, SILENT, Rows
from monitor.prepare.reader import Window
from monitor.tasks.protocols import Baseline

# The others have a label at most this often, relative to the flagged. A recall of 0.55 then shows as 0.65.
_ONE_SIDED = 2 / 3
_ALPHA = 1e-4
# Of the events that the scores predict among the unflagged. Not even a class-weighted model is that far off.
_NONE_FOUND, _ENOUGH_EXPECTED = 0.03, 30
# The share of labels that the last days keep. A weekend or a holiday can thin out a few days, so those must lose more.
_THINNED, _EMPTIED, _WEEK = 0.8, 0.4, 7
# Events that tail off: the parts of the window that are tried, the loss by its end, and the level of the test.
_RAMPS, _EVENTS_LOST, _RAMP_ALPHA = (0.25, 0.5, 1.0), 0.25, 0.004
_TOO_SHORT = "label_delay looks too short: set it to the time until every outcome is recorded."
_REASONS = {
    "verification": "which patients have an outcome depends on the model's score",
    "label_delay": "label_delay looks too short, so outcomes are still arriving",
}


@dataclass(frozen=True)
class Gap:
    """Why some rows' outcomes cannot judge the model."""

    kind: Literal["verification", "label_delay"]
    message: str
    p: float | None = None
    """None if it is a suspicion, which withholds a verdict but alerts nobody."""

    def withhold(self, metrics: Metrics, baseline: Baseline, scored: Rows) -> Metrics:
        """The metrics without those that cannot be known."""
        known = {name: metrics[name] for name in ("alerts_per_100_days",) if name in metrics}
        if self.kind == "verification" and "precision" in metrics:
            known["precision"] = metrics["precision"]
        if "flag_rate" in metrics and scored.labels.ndim == 1:  # It needs no label, so it is taken from every row.
            known |= recorded({"flag_rate": baseline.metrics(scored.as_non_events())["flag_rate"]})
        return dict.fromkeys(metrics, Metric(value=None, reason=_REASONS[self.kind])) | known


def recorded_among(rows: Rows) -> tuple[Rows, Bools]:
    """The rows in which an empty cell can be told from a recorded outcome, and which of them have one.

    Where a blank means no event, those are the non-events: some are written out, and some are blank.
    """
    if BLANK not in rows.extras:
        return rows, rows.accounted_for
    rows = rows[~(rows.labels.reshape(len(rows), -1) == 1).any(axis=1)] if len(rows) else rows
    return rows, rows.extras[BLANK] == 0


def _p_of_one_sided(rows: Rows, known: Bools, among: Bools) -> float:
    """Whether the rows with an outcome, as weighted, hold more of those singled out than all the rows do."""
    weights = rows.weights * known
    if among.all() or not among.any() or weights[~among].mean() >= _ONE_SIDED * weights[among].mean():
        return 1.0
    size = rows.patients[known].reweighted(rows.weights[known]).effective
    # Those with an outcome are a part of all, and the larger the part the less it can differ by chance.
    size /= 1 - known.mean() if np.ptp(rows.weights[known]) == 0 and not known.all() else 1
    shares = float(among.mean()), float(weights[among].sum() / weights.sum())
    return p_beyond(float(arcsine_change(shares[0], size, shares[1], size)), 0.0, size)


def _remedy(outcome: OutcomeSettings, others: str) -> str:
    first = 'remove blank_label = "negative", ' if outcome.blank_label == "negative" else ""
    return f"To find out, {first}draw {others} with `driftrounds review sample`, and have their charts reviewed."


def _one_sided_gap(rows: Rows, known: Bools, singled: Singled, outcome: OutcomeSettings, p: float) -> Gap:
    inside, outside = (Share.of(known[part], rows.patients[part]) for part in (singled.rows, ~singled.rows))
    what = "A non-event is written out, and not left blank," if BLANK in rows.extras else "There is a label"
    few = not enough(min(rows.patients[part].count for part in (singled.rows, ~singled.rows)))
    hidden = few or inside.withheld or outside.withheld
    figures = "" if hidden else f" {what} for {inside} of them, and for {outside} of {singled.others}."
    message = (
        f"Outcomes are recorded mostly for {singled.name} (verification bias).{figures} So what the model misses "
        f"cannot be known, nor how well it ranks or is calibrated. {_remedy(outcome, singled.others)}"
    )
    return Gap("verification", message, None if hidden else p)


def _none_found(rows: Rows, outcome: OutcomeSettings, baseline: Baseline) -> Gap | None:
    """Where only events are ever written, the one sign is that the unflagged have next to none."""
    flags = flags_of(rows, baseline.traits)
    if outcome.blank_label != "negative" or flags is None or not baseline.calibration(rows):
        return None
    expected, seen = rows.scores[~flags].sum(), rows.labels[~flags].sum()
    works = rows.labels[flags].sum() >= max(MIN_PATIENTS, 5 * _NONE_FOUND * rows.scores[flags].sum())
    if not works or rows.patients[~flags].effective * expected < _ENOUGH_EXPECTED * max((~flags).sum(), 1):
        return None
    message = (
        "Next to no event is recorded for unflagged patients, though their scores predict many. If only flagged "
        "patients are tested (verification bias), what the model misses cannot be known. "
        + _remedy(outcome, "unflagged patients")
    )
    return Gap("verification", message) if seen <= _NONE_FOUND * expected else None


def one_sided(window: Window, outcome: OutcomeSettings, baseline: Baseline) -> Gap | None:
    """Verification bias: outcomes are recorded mostly for the patients whom the model singles out."""
    mature = window.rows.without_features()[window.mature & window.rows.has_score]
    rows, known = recorded_among(mature)
    if not known.all() and enough(rows.patients[known].count):
        groups = singled_out(rows, baseline.traits)
        for singled in groups:
            if (p := _p_of_one_sided(rows, known, singled.rows) * len(groups)) <= _ALPHA:
                return _one_sided_gap(rows, known, singled, outcome, p)
    return _none_found(mature.with_outcomes(), outcome, baseline) if mature.has_label.any() else None


def _labels_tail_off(mature: Rows) -> Gap | None:
    """The last days have far fewer recorded outcomes than the days before them."""
    rows, known = recorded_among(mature)
    if known.all() or not known.any():
        return None
    days, day = np.unique(rows.time.astype("datetime64[D]"), return_inverse=True)
    if len(days) < 2:
        return None
    sizes, counts = np.bincount(day).cumsum(), np.bincount(day, known).cumsum()
    early, late = sizes[:-1], sizes[-1] - sizes[:-1]
    before, after = counts[:-1] / early, (counts[-1] - counts[:-1]) / late
    short = days[-1] - days[1:] < np.timedelta64(_WEEK - 1, "D")
    thin = after < before * np.where(short, _EMPTIED * (before > _THINNED), _THINNED)
    if not thin.any():
        return None
    cut = int((thin * (before - after) * np.sqrt(early * late)).argmax())
    if not enough(min(rows.patients[part].count for part in (day <= cut, day > cut))):
        return None
    head, tail = (Share.of(known[part], rows.patients[part]) for part in (day <= cut, day > cut))
    h, size = tail.change_from(head)
    if h >= 0 or (p := p_beyond(h, MARGIN_H, size) * len(days)) > _ALPHA:
        return None
    what = "non-events are written out, and not left blank," if BLANK in rows.extras else "there is a label"
    first = days[cut + 1].item()
    message = f"From {first.day} {first:%B %Y} on, {what} for {tail}, against {head} before. {_TOO_SHORT}"
    hidden = head.withheld or tail.withheld
    return Gap("label_delay", f"{message} If it is right, outcomes no longer reach the export.", None if hidden else p)


def _events_tail_off(mature: Rows, baseline: Baseline) -> Gap | None:
    """A score test for events that dwindle towards the last row, given the scores and the window's own level.

    It is weak. In synthetic months of 240 events, each recorded within 30 days, it fired in 10 of 10 with a
    `label_delay` of 0 days, and in 13 of 20 with one of 14.
    """
    rows = mature.labelled()
    if not enough(rows.patients.count) or baseline.support(rows) < 2 * MIN_PATIENTS:
        return None
    events = (rows.labels.reshape(len(rows), -1) == 1).sum(axis=1)
    calibration = baseline.calibration(rows)
    risks = calibration[0].risks(calibration[1].logits) if calibration else np.ones(len(rows))
    expected = risks * events.sum() / risks.sum()
    age = (rows.time[-1] - rows.time) / max(rows.time[-1] - rows.time[0], np.timedelta64(1, "us"))
    for length in _RAMPS:
        ramp = np.maximum(1 - age / length, 0)
        ramp -= np.average(ramp, weights=expected)
        terms = ramp * (events - expected)
        # The variance under no change: a lack of events would shrink one taken from the residuals.
        variance = (ramp**2 @ (expected * np.maximum(1 - expected, 0.5))) * rows.patients.design_effect(terms)
        lost = -terms.sum() >= _EVENTS_LOST * (ramp**2 @ expected)
        if variance and lost and ndtr(terms.sum() / np.sqrt(variance)) * len(_RAMPS) <= _RAMP_ALPHA:
            cause = "Events dwindle towards the newest rows, where a blank counts as no event."
            return Gap("label_delay", f"{cause} {_TOO_SHORT}")
    return None


def silent_events(mature: Rows, outcome: OutcomeSettings) -> str | None:
    """Why the events table leaves some of these rows without an outcome, if it does."""
    if SILENT not in mature.extras or not mature.extras[SILENT].any():
        return None
    if len(ends := mature.extras[LAST_EVENT][np.isfinite(mature.extras[LAST_EVENT])]):
        last = np.datetime64(int(ends[0]), "D").item()
        kind = f"'{outcome.event_time}' event" if outcome.event_time else "event"
        return (
            f"The events table has no {kind} after {last.day} {last:%B %Y}, so rows whose horizon ends later have no "
            "outcome. Likely cause: its export ends there, events no longer reach it, or label_delay is too short."
        )
    return (
        "The events table has a gap far longer than any in the reference, or far more events that match no "
        "row, so the outcomes of these rows are unknown. Likely cause: events no longer reach the table, its "
        "keys have changed, it has begun to cover other patients, or label_delay is too short."
    )


def still_arriving(window: Window, outcome: OutcomeSettings, baseline: Baseline, written: Share | None) -> Gap | None:
    """Signs that `label_delay` is too short. `written` is the reference's share of non-events that are not blank."""
    if outcome.reviews:
        return None
    mature = window.rows.without_features()[window.mature]
    if gap := _labels_tail_off(mature):
        return replace(gap, message=silent_events(mature, outcome) or gap.message)
    rows, known = recorded_among(mature)
    if written and enough(rows.patients.count):  # A short window can lie wholly within the missing days.
        now = Share.of(known, rows.patients)
        h, size = now.change_from(written)
        if now.value < _EMPTIED * written.value and (p := p_beyond(h, MARGIN_H, size)) <= _ALPHA:
            cause = f"Non-events are written out, and not left blank, for {now}, against {written} in the reference."
            remedy = "If it is right, the export has changed."
            return Gap("label_delay", f"{cause} {_TOO_SHORT} {remedy}", None if now.withheld else p)
    # In an older window, events that dwindle are a change in the outcomes, which is for the tests of degradation.
    silent = (outcome.horizon is not None and outcome.task == "binary") or (BLANK in rows.extras and not known.all())
    return _events_tail_off(mature, baseline) if silent and window.newest else None


def written_share(reference: Window) -> Share | None:
    """Where a blank means no event, the share of non-events that are written out all the same, if most are."""
    rows, known = recorded_among(reference.rows.without_features()[reference.mature])
    if BLANK not in rows.extras or not len(rows) or known.mean() < _THINNED:
        return None
    return Share.of(known, rows.patients).coarsened()
