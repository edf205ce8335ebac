"""Draw rows for review, each with the number of rows that it stands for."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Floats, Ints
from detectors.core.disclosure import MIN_PATIENTS
from detectors.performance.stratified import neyman_shares
from monitor.config.schedule import PeriodSettings
from monitor.core.errors import InputError
from monitor.core.output import as_csv
from monitor.core.periods import DAY, Span, period_of
from monitor.core.rows import hash_texts, scramble
from monitor.prepare.joins.reviews import KEY, WEIGHT, review_keys
from monitor.prepare.labels.strata import with_proxy
from monitor.prepare.reader import Reader, Window
from monitor.tasks.binary.coding import DEFAULT_THRESHOLDS

SECOND = "{}_second"
# Until there are reviews, a guess at each stratum's odds of the event, which counts as this many of them. It is for
# scores far below the threshold, near it and above; times the likelihood ratio of a proxy's no, yes or silence.
# A poor guess costs power, and biases nothing.
_ODDS, _PROXY_RATIOS, _GUESS_WEIGHT = np.array([0.02, 0.15, 3.0]), np.array([0.15, 15.0, 1.0]), 10.0


@dataclass(frozen=True)
class Unreviewed:
    """A reference that has scores, and too few labels to be fitted."""

    span: Span
    rows: int
    expected_rate: float | None
    """The event rate that a binary model's scores imply: its mean risk, or else the share that it flags."""


def unreviewed(reader: Reader) -> Unreviewed | None:
    """The reference, if labels are what it lacks."""
    version = reader.preparation.version
    window, scoring = reader.read(version.periods.reference), version.scoring
    rows = window.rows[window.mature & window.rows.has_score]
    if not rows.with_outcomes().patients.count < MIN_PATIENTS <= rows.patients.count:
        return None
    risks: Array = rows.scores
    if "points" in (window.score_type, scoring.score_type):
        risks = risks >= (DEFAULT_THRESHOLDS["points"] if scoring.threshold is None else scoring.threshold)
    size = round(len(rows) / window.share)
    return Unreviewed(window.span, size, float(risks.mean()) if version.outcome.yes_or_no else None)


def span_to_review(periods: PeriodSettings, day: date) -> Span:
    """The days that are judged together with this one: the whole reference, or a window."""
    reference, span = periods.reference, period_of(day, periods.window)
    if day > reference.end:
        return Span(start=max(span.start, reference.end + DAY), end=span.end)
    return reference if day >= reference.start else span


def allocate(sizes: Ints, shares: Floats, total: int) -> Ints:
    """The rows to draw from each stratum: as near to these shares as their sizes allow, and two from each at first."""
    counts = np.zeros(len(sizes), np.intp)
    for _ in range(min(total, int(sizes.sum()))):
        counts[np.where(counts < sizes, np.where(counts < 2, counts - 2, counts / shares), np.inf).argmin()] += 1
    return counts


def _strata(reader: Reader, window: Window) -> Ints:
    return with_proxy(reader.preparation.task.review_strata(window.rows, window.score_type), window.rows)


def _shares(reader: Reader, window: Window, strata: Ints, sizes: Ints) -> Floats:
    """Neyman's for a binary model, by the reviews so far. Otherwise half are in proportion, and half equal."""
    version = reader.preparation.version
    if not version.outcome.yes_or_no:
        return np.asarray((sizes / sizes.sum() + 1 / len(sizes)) / 2)
    ratios = _PROXY_RATIOS[strata % 3] if version.outcome.proxy_label else np.ones(len(strata))
    odds = _ODDS[strata // 3] * ratios
    events, reviewed = _GUESS_WEIGHT * odds / (1 + odds), np.full(len(strata), _GUESS_WEIGHT)
    for known in [
        window,
        *([reader.read(version.periods.reference)] if window.span != version.periods.reference else []),
    ]:
        members = (_strata(reader, known) == strata[:, None]) & known.rows.has_label
        events, reviewed = events + members @ np.nan_to_num(known.rows.labels), reviewed + members.sum(axis=1)
    rates, flagged = events / reviewed, strata // 3 == 2
    # Events that the model ceases to find would be spread over its scores, and seen by the proxy as events are now.
    by_proxy = np.bincount(strata % 3, sizes * rates, 3) / np.maximum(np.bincount(strata % 3, sizes * ~flagged, 3), 1)
    return neyman_shares(sizes.astype(float), rates, flagged, sizes * by_proxy[strata % 3])


def draw_worksheet(reader: Reader, span: Span, size: int, *, stratified: bool, seed: int) -> tuple[bytes, int, int]:
    """The worksheet, the rows in it and the rows that they were drawn from. It does not show the model's score."""
    version = reader.preparation.version
    if not version.source.id:
        raise InputError('To draw a sample, name the column that identifies each row: id = "...".')
    window = reader.read(span)
    open_to_review = window.mature & window.rows.has_score & ~window.rows.has_label
    rows = window.rows[open_to_review]
    if not len(rows):
        raise InputError(f"No row from {span} is scored, past its label_delay and still without a label.")
    identifiers = rows.extras[version.source.id]
    if pd.isna(identifiers).any() or not pd.Index(identifiers).is_unique:
        raise InputError(
            f"'{version.source.id}' is empty or repeated in some rows from {span}, so it cannot identify them."
        )
    strata = _strata(reader, window)[open_to_review] if stratified else np.zeros(len(rows), np.intp)
    kinds, strata, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    counts = allocate(sizes, _shares(reader, window, kinds, sizes) if len(sizes) > 1 else np.ones(1), size)
    if not counts.all():
        raise InputError(f"A stratified sample needs at least {len(sizes)} rows.")
    order = np.argsort(scramble(hash_texts(identifiers) + np.uint64(seed + 1)))
    chosen = np.concatenate([order[strata[order] == stratum][:count] for stratum, count in enumerate(counts)])
    chosen = np.sort(chosen)  # By time, so that the order does not give the stratum away.
    labels = [*version.outcome.columns, *map(SECOND.format, version.outcome.columns)]
    columns = [
        identifiers[chosen],
        np.datetime_as_string(rows.time[chosen], "m").tolist(),
        *(rows.features[name][chosen] for name in version.inputs.text),
        *([""] * len(chosen) for _ in labels),
        review_keys(identifiers[chosen]),
        # Two decimals: with three, 1.250 could be read as a thousand.
        [f"{weight:.2f}" for weight in (sizes / counts)[strata[chosen]]],
    ]
    headings = [version.source.id, version.source.time, *version.inputs.text, *labels, KEY, WEIGHT]
    return as_csv(headings, zip(*columns, strict=True)), len(chosen), len(rows)
