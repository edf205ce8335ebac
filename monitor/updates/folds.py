"""Rows divided forward in time, with no patient on both sides, and the older rows that a fit may add."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Bools
from monitor.core.rows import Rows, scramble

# The latest quarter chooses nothing, and confirms the winner.
CHOOSING_SHARE = 0.75
# Within the rest, each fold is fitted on all rows before one cut and scored on those up to the next.
_CUTS = (0.34, 0.56, 0.78, 1.0)
# Rows whose weight has faded to less than this are left out, since they cost time and tell next to nothing.
_NEGLIGIBLE = 0.02


@dataclass(frozen=True)
class Fold:
    earlier: Rows
    later: Rows


def _among(patients: Array, others: Array) -> Bools:
    return np.asarray(pd.Index(patients).isin(others))


def forward_split(rows: Rows, cut: float, end: float = 1.0, salt: int = 0) -> Fold:
    earlier, later = rows[: round(cut * len(rows))], rows[round(cut * len(rows)) : round(end * len(rows))]
    if earlier.patient is None or later.patient is None:
        return Fold(earlier, later)
    # A patient who spans the cut goes to one side by lot; always dropping the same side would empty it of regulars.
    shared = later.patient[_among(later.patient, earlier.patient)]
    stays_earlier = scramble(shared + np.uint64(salt + 1)) < np.uint64(int(2**64 * min(cut / end, 0.7)))
    return Fold(
        earlier[~_among(earlier.patient, shared[~stays_earlier])],
        later[~_among(later.patient, shared[stays_earlier])],
    )


def forward_folds(rows: Rows) -> list[Fold]:
    return [forward_split(rows, _CUTS[index], _CUTS[index + 1], salt=index + 1) for index in range(len(_CUTS) - 1)]


def augmented(training: Rows, fold: Fold) -> Rows:
    """Old plus recent rows, without the patients who will judge the fit."""
    if training.patient is not None and fold.later.patient is not None:
        training = training[~_among(training.patient, fold.later.patient)]
    return Rows.concat([training, fold.earlier])


def fading(rows: Rows, half_life: int, *, weighted: bool = True) -> Rows:
    """The rows, in order of time, with weights that halve back from the newest.

    For a learner that takes no weights, each row is kept by lot in proportion to its weight instead.
    """
    fade = 0.5 ** ((rows.time[-1] - rows.time) / np.timedelta64(half_life, "D"))
    if weighted:
        return replace(rows, weights=rows.weights * fade)[fade >= _NEGLIGIBLE]
    return rows[scramble(rows.content + np.arange(len(rows), dtype="u8")) / 2.0**64 <= fade]
