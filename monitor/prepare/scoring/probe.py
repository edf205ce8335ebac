"""Aggregates of what a function gives for a period's rows, kept so that a change of its weights shows.

The hash of a function's code misses whatever it loads. A probe holds no row: only a hash of the inputs and a weighted
mean of the scores, for each of a few blocks of 11 patients or more.
"""

import hashlib

import numpy as np
import pandas as pd

from detectors.core.arrays import Floats, Ints
from detectors.core.disclosure import MIN_PATIENTS, enough
from monitor.core.periods import Span
from monitor.core.record import Record
from monitor.core.rows import Rows, mix, scramble
from monitor.prepare.parsing.codebook import Codebook
from monitor.prepare.scoring.base import FunctionScorer, feature_frame, named_for
from monitor.sources.extract import Extract

# Half a batch in all. When 5% of a period's rows are corrected, some block is still the same 29 times in 30.
_BLOCKS, _BLOCK_ROWS = 16, 32
# In standard deviations of the scores. Rounding a risk to half precision moves a block's mean by a fiftieth of this.
_FLOAT_NOISE = 0.005
# Of the root mean square difference between two calls. With one block to compare, chance exceeds it 1 time in 8,000.
_BEYOND_REPEATS = 5


class Probe(Record):
    span: Span
    means: dict[str, list[float]]
    """By the hash of a block's inputs, the mean of each column of its scores."""
    tolerance: float

    def differs_from(self, other: "Probe") -> bool | None:
        """None if no block has the same inputs in both. The median ignores a flag that noise has tipped over."""
        if not (shared := [key for key in self.means if key in other.means]):
            return None
        then, now = (np.array([probe.means[key] for key in shared]) for probe in (self, other))
        return then.shape != now.shape or bool(np.median(np.abs(now - then), axis=0).max() > self.tolerance)


def _blocks(rows: Rows) -> list[Ints]:
    """Positions, chosen by each row's own hash, so that a late or corrected row changes one block at most."""
    keys, positions = np.unique(scramble(rows.content), return_index=True)
    count = int(np.clip(rows.patients.count // (2 * MIN_PATIENTS), 1, _BLOCKS))
    blocks = (positions[keys % np.uint64(count) == number][:_BLOCK_ROWS] for number in range(count))
    return [block for block in blocks if enough(rows[block].patients.count)]


def take_probe(scorer: FunctionScorer, codebook: Codebook, settings: str, span: Span, extract: Extract) -> Probe:
    """`settings` is a hash of how the function's output is read. Probes under other settings share no block."""
    rows = extract.rows[~extract.rows.after_event]
    if not (blocks := _blocks(rows) if len(rows) else []):
        return Probe(span=span, means={}, tolerance=0)
    rows = named_for(scorer, codebook, rows[np.concatenate(blocks)])
    given = pd.util.hash_pandas_object(feature_frame(scorer.inputs, rows).assign(**{"": 0}), index=False).to_numpy()
    if scorer.takes_sequences:
        steps = scorer.sequences(rows, scorer.name)
        given = mix(given, np.hstack([steps.values, steps.mask]).reshape(len(rows), -1).astype(float))
    parts = np.split(np.arange(len(rows)), np.cumsum([len(block) for block in blocks])[:-1])
    # With equal weights, a mean of flags would be a count of a few patients.
    weights = 0.5 + scramble(scramble(rows.content)) / 2.0**64

    def block_means(scores: Floats) -> Floats:
        return np.array([np.average(scores[part], axis=0, weights=weights[part]) for part in parts])

    first, second = (np.nan_to_num(scorer.score(rows)[0].reshape(len(rows), -1), posinf=0, neginf=0) for _ in range(2))
    means = block_means(first)
    repeats = np.sqrt(np.mean((means - block_means(second)) ** 2))
    keys = [hashlib.sha256(settings.encode() + given[part].tobytes()).hexdigest()[:16] for part in parts]
    return Probe(
        span=span,
        means=dict(zip(keys, means.tolist(), strict=True)),
        tolerance=float(_FLOAT_NOISE * first.std(axis=0).max() + _BEYOND_REPEATS * repeats),
    )
