"""What a model's uncorrected scores are like, so that a correction can be seen in a log without the model."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from detectors.core.arrays import Floats
from detectors.core.logistic import logit
from monitor.config.scoring import Recalibration
from monitor.core.record import Record
from monitor.core.rows import Rows
from monitor.prepare.parsing.precision import Precision

MIN_ROWS, _ROWS_AN_INPUT = 50, 20
# In log-odds: no score is taken to be more predictable than the first, and a jump below the second is ordinary.
_LEAST_SD, _LEAST_JUMP = 0.05, 0.15
# A correction that moves scores by under 0.3 of their unexplained SD is lost among the months' own differences.
_LEAST_DIVERGENCE = 0.3**2 / 2
_Z = 4.0
Reading = tuple[Floats, float]
"""The own scores that a log implies if it holds some correction, and that correction's slope."""


def _design(means: dict[str, float], rows: Rows) -> Floats:
    centred = [np.nan_to_num(rows.features[name] - mean) for name, mean in means.items()]
    return np.column_stack([np.ones(len(rows)), *centred])


class Surrogate(Record):
    """A regression of the model's own log-odds on its numeric inputs. It tells a correction from a new case mix."""

    means: dict[str, float]
    coefficients: list[float]
    sd: float
    rows: int

    @classmethod
    def fit(cls, rows: Rows, numeric: Sequence[str]) -> "Surrogate | None":
        rows = rows[rows.has_score]
        if rows.patients.count < MIN_ROWS or not Precision.of(rows.scores):
            return None
        usable = [name for name in numeric if np.isfinite(rows.features[name]).mean() > 0.5]
        means = {name: float(np.nanmean(rows.features[name])) for name in usable[: len(rows) // _ROWS_AN_INPUT]}
        design, logits = _design(means, rows), logit(rows.scores)
        coefficients = np.linalg.lstsq(design, logits, rcond=None)[0]
        sd = max(float((logits - design @ coefficients).std(ddof=design.shape[1])), _LEAST_SD)
        return cls(means=means, coefficients=coefficients.tolist(), sd=sd, rows=rows.patients.count)

    def predict(self, rows: Rows) -> Floats:
        return np.asarray(_design(self.means, rows) @ self.coefficients)

    def evidence(self, rows: Rows, assumed: Reading, other: Reading) -> float:
        """The mean log likelihood ratio for another reading of the log, if it is clear; otherwise 0."""
        first, second = ((logit(scores) - self.predict(rows)) / self.sd for scores, _ in (assumed, other))
        ratios = (first**2 - second**2) / 2 + np.log(assumed[1] / other[1])
        divergence = np.mean((first - second) ** 2) / 2
        error = ratios.std() * np.sqrt(1 / rows.patients.count + 1 / self.rows)
        clear = divergence > _LEAST_DIVERGENCE and ratios.mean() > max(divergence / 2, _Z * error)
        return float(ratios.mean()) if clear else 0.0

    def jump(self, after: Rows, reference: Rows) -> Recalibration | None:
        """The recalibration that later scores show, if they clearly moved and it also fixes the reference."""
        after = after[after.has_score]
        if after.patients.count < MIN_ROWS or not len(reference) or not Precision.of(after.scores):
            return None
        expected, logits = self.predict(after), logit(after.scores)
        slope = float(logits.std() / np.sqrt(expected.var() + self.sd**2))
        least = max(_LEAST_JUMP, _Z * self.sd * np.sqrt(1 / after.patients.count + 1 / self.rows))
        if not slope or np.hypot(logits.mean() - expected.mean(), (slope - 1) * logits.std() / slope) < least:
            return None
        intercept, before = float(logits.mean() - slope * expected.mean()), logit(reference.scores)
        was, now = (
            -np.log(expit(scores * (2 * reference.labels - 1))) @ reference.weights
            for scores in (before, intercept + slope * before)
        )
        return Recalibration(intercept=intercept, slope=slope) if now < was else None
