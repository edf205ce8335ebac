"""A correction applied to a model's scores: its intercept and slope, and for a revision its terms."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, logit

from detectors.core.arrays import Floats
from detectors.core.segment import level_key
from monitor.config.scoring import Recalibration, Term
from monitor.core.rows import LOGGED, Rows
from monitor.prepare.protocols import Outputs


def own_scores(rows: Rows) -> Floats:
    """The model's scores before any correction. Each correction replaces the last, so that they never pile up."""
    return rows.extras.get(LOGGED, rows.scores)


def added_log_odds(terms: Sequence[Term], rows: Rows) -> Floats:
    """A level that a term does not list adds nothing."""
    total = np.zeros(len(rows))
    for term in terms:
        column = (rows.groups | rows.features)[term.column]
        if term.levels:
            known = {level_key(level): value for level, value in term.levels.items()}
            values = [term.levels.get(name, known.get(level_key(name), 0.0)) for name in column.categories]
            total += np.array([*values, term.missing])[column.codes]
        else:
            total += np.where(np.isnan(column), term.missing, np.interp(column, *np.transpose(term.points)))
    return total


def uncorrected(outputs: Outputs, correction: Recalibration, scores: Floats, rows: Rows) -> Floats:
    """The scores that `corrected` turns into these."""
    if correction.terms:
        scores = expit(logit(scores) - added_log_odds(correction.terms, rows))
    each = {name: correction.of(name) for name in correction.names}
    intercept, slope = correction.of()
    inverse = Recalibration(
        intercept={name: -a / b for name, (a, b) in each.items()} or -intercept / slope,
        slope={name: 1 / b for name, (_, b) in each.items()} if isinstance(correction.slope, dict) else 1 / slope,
    )
    return outputs.recalibrated(scores, inverse)


def corrected(outputs: Outputs, correction: Recalibration, scores: Floats, rows: Rows) -> Floats:
    scores = outputs.recalibrated(scores, correction)
    return expit(logit(scores) + added_log_odds(correction.terms, rows)) if correction.terms else scores
