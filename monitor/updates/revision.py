"""A revision: the model's own log-odds, with an intercept, a slope and a ridge-penalised term for each input.

It sits on top of the score, so it can be deployed over a vendor's model. See Steyerberg 2004 and Feng 2022.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Floats
from detectors.core.disclosure import MIN_PATIENTS
from detectors.core.encoding import choose_terms
from detectors.core.logistic import Gaussian, fit_coefficients, logit
from detectors.core.patients import Patients
from monitor.config.scoring import Recalibration, Term
from monitor.core.rows import Rows
from monitor.prepare.scoring.correction import own_scores
from monitor.updates.strategy import Declined

# Prior SDs in log-odds: of a level or of a number's effect over one SD, of a bend in that line, and of the slope.
_EFFECT_SD, _BEND_SD, _SLOPE_SD = 0.35, 0.2, 0.5
_FLAT = 100.0
_KNOTS, _FEW_KNOTS, _MANY_NUMBERS = (0.01, 0.2, 0.5, 0.8, 0.99), (0.01, 0.99), 15
_MOST_LEVELS = 150
# A score that has lost its worth keeps this much weight, so that the revision can be undone.
_LEAST_SLOPE = 0.05


@dataclass(frozen=True)
class _Block:
    """One input's columns of the design, as rows; their prior; and the term that their coefficients make."""

    design: Array
    covariance: Floats
    term: Callable[[list[float]], Term]


def _of_levels(name: str, column: pd.Categorical, patients: Patients, most: int) -> _Block | None:
    levels = [str(term.level) for term in choose_terms({name: column}, patients, max_levels=most)]
    if len(levels) < 2:
        return None
    place = np.append(pd.Index(levels).get_indexer(column.categories), -1)[column.codes]
    design = np.arange(len(levels))[:, None] == place
    covariance = np.eye(len(levels)) * _EFFECT_SD**2
    return _Block(design, covariance, lambda values: Term(column=name, levels=dict(zip(levels, values, strict=True))))


def _of_numbers(name: str, column: Floats, patients: Patients, shares: Sequence[float]) -> _Block | None:
    gaps = np.isnan(column)
    if patients[~gaps].count < 4 * MIN_PATIENTS or not (sd := (known := np.sort(column[~gaps])).std()):
        return None
    # The outer knots have 11 rows beyond them, and all are rounded, so that none is one patient's value.
    edge, digits = MIN_PATIENTS / len(known), 1 - int(np.floor(np.log10(sd)))
    knots = np.unique(np.quantile(known, np.clip(shares, edge, 1 - edge)).round(digits))
    if len(knots) < 2:
        return None
    line = np.append((knots - known.mean()) / sd, 0)
    covariance = _EFFECT_SD**2 * np.outer(line, line) + np.diag([*[_BEND_SD**2] * len(knots), _EFFECT_SD**2])
    # Each knot's hat is the ramp up to it, less the ramp up to the next.
    ramps = np.fmin(np.fmax((column - knots[:-1, None]) / np.diff(knots)[:, None], 0), 1)
    design = np.vstack([~gaps, ramps, gaps * (patients[gaps].count >= MIN_PATIENTS)], dtype=np.float32)
    design[:-2] -= ramps

    def term(values: list[float]) -> Term:
        return Term(column=name, points=list(zip(knots.tolist(), values[:-1], strict=True)), missing=values[-1])

    return _Block(design, covariance, term)


def _blocks(columns: dict[str, Any], patients: Patients) -> list[_Block]:
    levelled = [name for name, column in columns.items() if isinstance(column, pd.Categorical)]
    shares = _KNOTS if len(columns) - len(levelled) <= _MANY_NUMBERS else _FEW_KNOTS
    most = _MOST_LEVELS // max(len(levelled) // 2, 1)
    blocks = [
        _of_levels(name, column, patients, most) if name in levelled else _of_numbers(name, column, patients, shares)
        for name, column in columns.items()
    ]
    return [block for block in blocks if block]


def fit_revision(rows: Rows, inputs: Sequence[str]) -> Recalibration:
    from scipy.linalg import block_diag  # Slow to import, and only degradation needs it.

    if not (blocks := _blocks({name: rows.features[name] for name in inputs}, rows.patients)):
        raise Declined("no input varies enough")
    logits = logit(own_scores(rows))
    design = np.vstack([np.ones(len(rows)), logits, *(block.design for block in blocks)], dtype=np.float32).T
    # Weights above one stand for patients who were not sampled, and are no further evidence.
    weights = rows.weights / max(1.0, float(rows.weights @ rows.weights / rows.weights.sum()))
    for slope, slope_sd in ((1.0, _SLOPE_SD), (_LEAST_SLOPE, 1e-4)):
        covariance = block_diag(_FLAT, slope_sd**2, *(block.covariance for block in blocks))
        prior = Gaussian(np.zeros(len(covariance)), covariance)
        fitted, _, converged = fit_coefficients(design, rows.labels, slope * logits, weights, prior)
        if (slope := slope + fitted[1]) >= _LEAST_SLOPE:
            break
    if not converged:
        raise Declined("the fit did not converge")
    parts = np.split(fitted[2:].round(4), np.cumsum([len(block.design) for block in blocks])[:-1])
    terms = [block.term(values.tolist()) for block, values in zip(blocks, parts, strict=True)]
    return Recalibration(intercept=round(float(fitted[0]), 6), slope=round(float(slope), 6), terms=terms)
