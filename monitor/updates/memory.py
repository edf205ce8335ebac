"""Learning from all mature rows, with weights that fade."""

from dataclasses import replace

import numpy as np

from monitor.core.rows import Rows, scramble

# Half-lives in days, each with its words.
HALF_LIVES = {91: "three months", 365: "a year", 1461: "four years"}
_NEGLIGIBLE = 0.02


def fading(rows: Rows, half_life: int, *, weighted: bool = True) -> Rows:
    """The rows, in order of time, with weights that halve back from the newest.

    For a learner that takes no weights, each row is kept by lot in proportion to its weight instead.
    """
    fade = 0.5 ** ((rows.time[-1] - rows.time) / np.timedelta64(half_life, "D"))
    if weighted:
        return replace(rows, weights=rows.weights * fade)[fade >= _NEGLIGIBLE]
    return rows[scramble(rows.content + np.arange(len(rows), dtype="u8")) / 2.0**64 <= fade]
