"""Whether something, such as treatment or a label, goes with the model's scores."""

from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Bools
from detectors.core.patients import MIN_PATIENTS
from monitor.core.rows import Rows
from monitor.tasks.protocols import Traits


@dataclass(frozen=True)
class Singled:
    """The rows that a model singles out, and what they and the others are called."""

    rows: Bools
    name: str
    others: str


def flags_of(rows: Rows, traits: Traits) -> Bools | None:
    """The rows with any score at the threshold or above, if the model has one."""
    if traits.threshold is None:
        return None
    flags = rows.scores >= traits.threshold
    return np.asarray(flags.any(axis=1) if flags.ndim == 2 else flags)


def singled_out(rows: Rows, traits: Traits) -> list[Singled]:
    """The flagged rows. Without a threshold: those of each predicted class, or each outer quarter of the scores."""
    if (flags := flags_of(rows, traits)) is not None:
        return [Singled(flags, "flagged patients", "unflagged patients")]
    if rows.patients.count < MIN_PATIENTS:
        return []
    if rows.scores.ndim == 2:
        predicted = rows.scores.argmax(axis=1)
        return [Singled(predicted == own, "patients of one predicted class", "the others") for own in set(predicted)]
    low, high = np.quantile(rows.scores, [0.25, 0.75])
    return [
        Singled(rows.scores >= high, "patients with the highest predictions", "the others"),
        Singled(rows.scores <= low, "patients with the lowest predictions", "the others"),
    ]
