"""What some rows come to in plain counts: the events seen and expected, and the cases that a threshold makes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from detectors.core.arrays import Bools, Floats
from detectors.core.disclosure import enough
from monitor.core.record import Cases, Unit
from monitor.core.rows import STAY, Rows
from monitor.tasks.binary.baseline import BinaryBaseline
from monitor.tasks.protocols import Baseline
from monitor.tasks.views import ViewsBaseline


@dataclass(frozen=True)
class Counts:
    """A figure is None where the outcome has none, or it would be of fewer than 11 patients."""

    unit: Unit
    size: int
    observed: float | None = None
    expected: float | None = None
    cases: Cases | None = None


def _cases(events: Bools, flags: Bools, weights: Floats) -> Cases:
    flagged, missed, needless = (
        round(1000 * float(weights @ part / weights.sum())) for part in (flags, events & ~flags, flags & ~events)
    )
    return Cases(flagged=flagged, missed=missed, false_flags=needless)


def _by_stay(rows: Rows, flags: Bools) -> tuple[Bools, Bools]:
    """A stay with the event counts as flagged only within the horizon before it."""
    stay, events = pd.factorize(rows.extras[STAY])[0], rows.labels == 1
    had_event = np.bincount(stay, events) > 0
    return had_event, np.bincount(stay, flags & (events | ~had_event[stay])) > 0


def _yes_or_no(baseline: Baseline, rows: Rows, outcome: str | None) -> tuple[Rows, Bools | None, bool] | None:
    """The rows with one event each, their flags, and whether their scores are risks."""
    if isinstance(baseline, BinaryBaseline):
        return rows, rows.scores >= baseline.threshold, baseline.score_type == "probability"
    if not isinstance(baseline, ViewsBaseline):
        return None
    if not (view := next((p.view for p in baseline.parts if p.view.name == outcome and not p.view.stacked), None)):
        return None
    seen = baseline.seen(view, rows)
    flags = (
        seen.scores >= baseline.threshold
        if rows.labels.ndim == 2
        else np.isin(rows.scores.argmax(axis=1), view.columns)
    )
    return seen[seen.has_label], flags[seen.has_label] if view.columns else None, baseline.probabilities


def count(baseline: Baseline, rows: Rows, outcome: str | None = None, flagged: Bools | None = None) -> Counts:
    """Of labelled rows. `outcome` is a class or label, and `flagged` takes the place of the model's own flags."""
    unit: Unit = "patients" if rows.patients.count == len(rows) and rows.unnamed == 1 else "predictions"
    if rows.scores.ndim == 1 and not isinstance(baseline, BinaryBaseline):
        means = (float(f"{np.average(values, weights=rows.weights):.4g}") for values in (rows.labels, rows.scores))
        return Counts(unit, len(rows), next(means), next(means))
    if (binary := _yes_or_no(baseline, rows, outcome)) is None:
        return Counts(unit, len(rows))
    rows, flags, are_risks = binary
    events, weights, flags = rows.labels == 1, rows.weights, flags if flagged is None else flagged
    shown = enough(min(rows.patients[part].count for part in (events, ~events)))
    if isinstance(baseline, BinaryBaseline) and baseline.horizon and flags is not None:
        events, flags = _by_stay(rows, flags)
        unit, weights, are_risks = "stays", np.ones(len(events)), False
    if not shown:
        return Counts(unit, len(events))
    expected = round(float(weights @ rows.scores), 1) if are_risks else None
    cases = None if flags is None else _cases(events, flags, weights)
    return Counts(unit, len(events), round(float(weights @ events)), expected, cases)
