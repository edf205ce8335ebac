"""Reading yes-or-no outcomes and their scores, for binary models and for each of several labels."""

import numpy as np
from scipy.special import expit

from detectors.core.arrays import Floats
from detectors.core.segment import level_key
from detectors.performance.metrics import ScoreType
from monitor.config.outcome import OutcomeSettings
from monitor.config.scoring import ScoringSettings
from monitor.core.errors import InputError
from monitor.prepare.parsing.codebook import Cells
from monitor.prepare.parsing.numbers import is_text
from monitor.prepare.parsing.precision import Precision
from monitor.prepare.parsing.words import is_yes_or_no
from monitor.sources.table import NOT_A_VALUE

# What scikit-learn's predict does.
DEFAULT_THRESHOLDS: dict[ScoreType, float] = {"probability": 0.5, "points": 0.0, "flag": 0.5}


def read_outcome(cells: Cells, column: str, outcome: OutcomeSettings) -> Floats:
    return cells.yes_no(
        column, outcome.positive, outcome.negative, 0.0 if outcome.blank_label == "negative" else np.nan
    )


def read_probabilities(cells: Cells, column: str, score_type: str | None) -> Floats:
    scores = cells.numbers(column, "number") / 100 if score_type == "percent" else cells.numbers(column)
    if score_type == "logit":
        return np.asarray(expit(scores))
    if (outside := (scores < 0) | (scores > 1)).any():
        problem = (
            'the score is not a probability. For 0 to 100 set score_type = "percent"; for any other scale set '
            'score_type = "points" and a threshold; and list a code for no score under missing.'
        )
        raise cells.table.error(column, int(outside.argmax()), problem)
    return scores


def read_binary_scores(cells: Cells, column: str | None, score_type: str | None, outcome: OutcomeSettings) -> Floats:
    if column is None:
        return np.full(len(cells.table), np.nan)
    if score_type == "points":
        return cells.numbers(column)
    if is_text(cells.table.data[column]):
        codes, words = cells.table.distinct(column)
        missing = set(map(level_key, cells.settings.missing))
        strays = np.array([level_key(word) not in missing and not is_yes_or_no([word]) for word in words])[codes]
        if not strays.any():
            return cells.yes_no(column)
        named = set(map(level_key, [*outcome.positive, *outcome.negative, *cells.codebook.negatives.get(column, [])]))
        if len(words) < 10 and named & {level_key(word) for word in words if word.isalpha()}:
            return cells.yes_no(column, outcome.positive, outcome.negative)
        answers = np.array(
            [word.isalpha() and is_yes_or_no([word]) and level_key(word) not in NOT_A_VALUE for word in words]
        )
        if answers[codes].sum() > strays.sum():
            code = int(codes[strays.argmax()])
            problem = "is neither yes nor no, as the other scores are. If it means no score, list it under missing."
            raise cells.table.error_at(column, codes, code, words[code], problem)
    return read_probabilities(cells, column, score_type)


def risks_as_recorded(
    scores: Floats, score_type: ScoreType | None, precision: Precision, scoring: ScoringSettings
) -> Floats:
    if (score_type or scoring.score_type) in ("points", "flag"):
        return scores
    return precision.inside(scores, scoring.threshold or DEFAULT_THRESHOLDS["probability"])


def checked_probabilities(score_type: str | None, output: Floats) -> Floats:
    """What a network or a function returned, as probabilities unless it is declared to be in points."""
    scores = expit(output) if score_type == "logit" else output / (100 if score_type == "percent" else 1)
    if score_type != "points" and ((scores < 0) | (scores > 1)).any():
        raise InputError('The model returns values outside 0 to 1. If they are log-odds, set score_type = "logit".')
    return np.asarray(scores)
