"""Sketches of a span's rows: a few sums over many patients, from which a later run can tell how much has changed."""

from datetime import datetime
from functools import reduce
from typing import Literal

import numpy as np
from scipy.linalg import hankel
from scipy.special import chdtri, fdtri

from detectors.core.arrays import Array, Floats, Ints
from detectors.core.disclosure import MIN_PATIENTS, enough
from monitor.core.record import Record
from monitor.core.rows import ACTED_ON, AFTERWARDS, PROXY, TREATED, Rows, mix, scramble

# Products of two residues fit 64 bits. Two of 22 changes share a bucket, and so count as one, 0.4% of the time.
_PRIME, _BUCKETS = 2**31 - 1, 2**16
# An audit uses these whether or not the row's label is mature.
_AT_ONCE = (TREATED, ACTED_ON, PROXY)
# With 11 patients more than there are sums, the sums leave the checksums of 11 undetermined.
_FEWEST_PATIENTS = 3 * MIN_PATIENTS - 1


def _rank(matrix: Ints) -> int:
    """The rank modulo the prime, by Gaussian elimination."""
    rank = 0
    while matrix.any():
        row, column = np.argwhere(matrix)[0]
        matrix = (matrix * matrix[row, column] - np.outer(matrix[:, column], matrix[row])) % _PRIME
        rank += 1
    return rank


class RowSketch(Record):
    """Counts the patients whose audited rows have changed, up to 11.

    Rows are summed into checksums, in buckets by patient. No bucket is kept: only the sums, over all buckets, of
    checksum * bucket**j. The Hankel matrix of two sketches' difference has the number of changed buckets as its rank,
    as the syndromes of a Reed-Solomon code give its number of errors.
    """

    known_before: datetime
    """The outcomes of later rows were not audited, and are left out."""
    rows: int | None = None
    """Their number, if no column names patients. A row is then known by its content, so a correction counts twice."""
    sums: list[int] = []
    """Empty if there are too few patients to hide among."""

    @classmethod
    def of(cls, rows: Rows, known_before: datetime) -> "RowSketch":
        rows = rows.without_features()[~rows.after_event]
        if rows.patients.count < _FEWEST_PATIENTS:
            return cls(known_before=known_before)
        seen = reduce(mix, (rows.extras[key] for key in _AT_ONCE if key in rows.extras), rows.content)
        mature = reduce(mix, (rows.extras[key] for key in AFTERWARDS if key in rows.extras), mix(seen, rows.labels))
        hashes = scramble(np.where(rows.time < np.datetime64(known_before), mature, seen))
        owners, most = rows.patient, MIN_PATIENTS
        if owners is None:  # Identical rows are numbered, since each counts as a patient.
            hashes = np.sort(hashes)
            hashes = scramble(hashes + (np.arange(len(rows)) - hashes.searchsorted(hashes)).astype(np.uint64))
            owners, most = hashes, 2 * MIN_PATIENTS - 1
        checksums = np.zeros(_BUCKETS, np.uint64)
        np.add.at(checksums, (scramble(owners) % np.uint64(_BUCKETS)).astype(np.intp), hashes)
        buckets = np.flatnonzero(checksums)
        terms, sums = (checksums[buckets] % np.uint64(_PRIME)).astype(np.int64), []
        for _ in range(2 * most - 1):
            terms = terms * (buckets + 1) % _PRIME
            sums.append(int(terms.sum() % _PRIME))
        return cls(known_before=known_before, rows=len(rows) if rows.patient is None else None, sums=sums)

    def changed(self, now: "RowSketch") -> int | None:
        """The patients who were added, removed or corrected: 11 for that many or more, and None if it is not known."""
        if not self.sums or len(self.sums) != len(now.sums):
            return None
        change, size = (np.array(now.sums) - self.sums) % _PRIME, (len(self.sums) + 1) // 2
        count = _rank(hankel(change[:size], change[size - 1 :]))
        if self.rows is not None and now.rows is not None:  # The larger of the rows that came and those that went.
            count = (count + abs(now.rows - self.rows) + 1) // 2
        return min(count, MIN_PATIENTS)


# In SDs of the scores. A change below a scale hardly shows on it. For risks with an SD of 0.12, the first hides
# rounding to two decimals and shows odds that are off by a tenth, and the last hides rounding to one.
_SCALES = (1 / 8, 1 / 3, 1)
# On a scale of this many steps of rounding, a rounded row counts as a fiftieth of a rewritten one.
_STEPS_A_SCALE = 1.5
# With this many buckets, a distance is known to within a fifth of itself.
_MAX_BUCKETS = 32
# Sums are kept as whole numbers, which add up alike in any order. This is the radius of the circle.
_RADIUS = 16
# Amended inputs change a few scores. The check of deployment allows twice this share; the noise takes up the rest.
_CORRECTED = 0.05
# The chance that corrected and late rows pass for a rewriting, in a window that has as many as are allowed.
_ALPHA = 1e-4

Rescoring = Literal["no", "possibly", "surely"]


def _step(scores: Floats) -> float:
    """The power of ten that all scores are multiples of, even in 32 bits; 0 if there is none down to 0.00001."""

    def on_grid(values: Floats, digits: int) -> bool:
        return bool(np.allclose(values, values.round(digits), rtol=2e-7, atol=1e-12))

    return next((10.0**-d for d in range(6) if on_grid(scores[:100], d) and on_grid(scores, d)), 0.0)


def _bucket_count(rows: Rows, owners: Array) -> int:
    """The most buckets, up to the limit, that each have 11 patients or more, or none."""
    count = min(_MAX_BUCKETS, max(rows.patients.count // (2 * MIN_PATIENTS), 1))
    while count > 1 and rows.patients.small_groups((owners % np.uint64(count)).astype(np.intp), count).any():
        count -= 1
    return count


class ScoreSketch(Record):
    """Estimates how many rows have another logged score than they had, whatever rows came since and however rounded.

    Each row is a point on a circle, at an angle that is a hash of its time and patient plus its score over a scale.
    The points are summed in buckets of 11 patients or more (a count sketch of random Fourier features). The squared
    distance of two sketches is then about 2 for each rewritten row, and 1 for each that came or went.
    """

    spread: float
    """The SD of the scores, to one digit."""
    step: float
    sums: list[list[int]]
    """Each bucket's two coordinates: without the scores, and then on each scale."""

    @classmethod
    def of(cls, rows: Rows, like: "ScoreSketch | None" = None) -> "ScoreSketch | None":
        """None if too few patients have a logged score."""
        rows = rows.without_features()[rows.has_score]
        if not enough(rows.patients.count):
            return None
        columns = rows.scores.reshape(len(rows), -1)
        direction = np.cos(np.arange(columns.shape[1]))  # Several scores a row are projected on one line.
        scores = (columns * (direction / np.linalg.norm(direction))).sum(axis=1)
        spread = like.spread if like else float(f"{scores.std():.1g}") if np.ptp(scores) else 1.0
        times = scramble(rows.time.view(np.uint64))
        owners = times if rows.patient is None else scramble(rows.patient)
        count = len(like.sums[0]) // 2 if like else _bucket_count(rows, owners)
        bucket, keys = (owners % np.uint64(count)).astype(np.intp), scramble(mix(times, scramble(owners)))
        start, pace = (keys >> np.uint64(32)) / 2**32, (keys & np.uint64(2**32 - 1)) / 2**32
        # Each row turns at a pace of its own, so that no change takes them all full circle.
        turned, sums = (0.5 + pace) * scores / (2 * np.pi * spread), []
        for turns in (start, *(start + turned / scale for scale in _SCALES)):
            angles = (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)
            totals = [np.bincount(bucket, np.rint(_RADIUS * side(angles)), count) for side in (np.cos, np.sin)]
            sums.append(np.concatenate(totals).astype(int).tolist())
        return cls(spread=spread, step=_step(columns.ravel()), sums=sums)

    def rewritten(self, now: "ScoreSketch", rows: int) -> Rescoring:
        """Whether more than a few of the `rows` that were audited have another score."""
        before, after = np.array(self.sums) / _RADIUS, np.array(now.sums) / _RADIUS
        distances = ((after - before) ** 2).sum(axis=1)
        finest = _STEPS_A_SCALE * max(self.step, now.step) * (self.step != now.step) / self.spread
        level = next((level for level, scale in enumerate(_SCALES, 1) if scale >= finest), -1)
        of_rows, distance, df = distances[0], distances[level], before.shape[1]
        # The distance if all were rewritten. It is more where rows share a time and a score, and so move as one.
        whole = 2 * max(rows, before[level] @ before[level])
        # Each distance is its expectation times a chi-squared over its degrees of freedom.
        if distance > _CORRECTED * whole * chdtri(df, _ALPHA) / df + of_rows * fdtri(df, df, 1 - _ALPHA):
            return "surely"
        return "possibly" if distance > of_rows + whole * min(_CORRECTED, chdtri(df, 1 - _ALPHA) / df) else "no"
