"""Draw rows for review, each with the number of rows that it stands for."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Ints
from detectors.core.disclosure import MIN_PATIENTS
from monitor.config.schedule import PeriodSettings
from monitor.core.errors import InputError
from monitor.core.output import as_csv
from monitor.core.periods import DAY, Span, period_of
from monitor.core.rows import hash_texts, scramble
from monitor.prepare.joins.reviews import KEY, WEIGHT, review_keys
from monitor.prepare.reader import Reader
from monitor.tasks.binary.coding import DEFAULT_THRESHOLDS

SECOND = "{}_second"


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


def allocate(sizes: Ints, total: int) -> Ints:
    """The rows to draw from each stratum: half in proportion and half equally, so no weight more than doubles."""
    wanted = (sizes / sizes.sum() + 1 / len(sizes)) / 2
    counts = np.zeros(len(sizes), np.intp)
    for _ in range(min(total, int(sizes.sum()))):
        counts[np.where(counts < sizes, counts / wanted, np.inf).argmin()] += 1
    return counts


def draw_worksheet(reader: Reader, span: Span, size: int, *, stratified: bool, seed: int) -> tuple[bytes, int, int]:
    """The worksheet, the rows in it and the rows that they were drawn from. It does not show the model's score."""
    version = reader.preparation.version
    if not version.source.id:
        raise InputError('To draw a sample, name the column that identifies each row: id = "...".')
    window = reader.read(span)
    rows = window.rows[window.mature & window.rows.has_score & ~window.rows.has_label]
    if not len(rows):
        raise InputError(f"No row from {span} is scored, past its label_delay and still without a label.")
    identifiers = rows.extras[version.source.id]
    if pd.isna(identifiers).any() or not pd.Index(identifiers).is_unique:
        raise InputError(
            f"'{version.source.id}' is empty or repeated in some rows from {span}, so it cannot identify them."
        )
    strata = reader.preparation.task.strata(rows, window.score_type) if stratified else np.zeros(len(rows))
    _, strata, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    counts = allocate(sizes, size)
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
