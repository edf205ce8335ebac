"""What can be watched without labels, between the chart reviews of a binary model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detectors.concept.change_point import MEMORY, ChangeModel
from detectors.concept.monthly import Scores, Statistics
from detectors.core.arrays import Bools
from detectors.core.disclosure import enough
from detectors.core.finding import Check
from detectors.performance.stratified import Posterior
from monitor.audit.evidence.concept import days_of
from monitor.core.rows import PROXY, Rows

# In log-odds. The share of flagged rows falls by this much when a fifth of the events go unseen.
_STEP = 0.2
FLAG_RATE, MISSES, FALSE_FLAGS = (
    "the flag rate",
    "the share of rows that the proxy calls events and the model does not flag",
    "the share of rows that the model flags and the proxy does not call events",
)


def _series(scored: Rows, threshold: float) -> dict[str, tuple[Bools, Bools]]:
    """For each signal, the rows that it holds for, and those that it is known for."""
    flags = scored.scores >= threshold
    series = {FLAG_RATE: (flags, np.ones(len(flags), bool))}
    if (proxy := scored.extras.get(PROXY)) is not None:
        known = np.isfinite(proxy)
        series |= {MISSES: (~flags & (proxy == 1), known), FALSE_FLAGS: (flags & (proxy == 0), known)}
    return series


def _statistics(scored: Rows, holds: Bools, known: Bools, share: float) -> Statistics:
    terms = np.zeros((5, len(scored)))
    terms[0], terms[2] = known * (holds - share), known * share * (1 - share)
    return Statistics.of(Scores(terms), days_of(scored), scored.patients, scored.unnamed)


@dataclass(frozen=True)
class Moved:
    """A check of the scores or the wording, as a reason to review."""

    subject: str
    p: float
    message: str
    words: list[str]


@dataclass(frozen=True)
class Signals:
    """Those of one run of rows."""

    statistics: dict[str, Statistics]
    checks: list[Moved]


@dataclass(frozen=True)
class ReviewedReference:
    """What a reviewed binary model's windows are compared with."""

    posteriors: dict[str, Posterior]
    sampled: bool
    """Its own labels are of a weighted sample."""
    shares: dict[str, float]
    models: dict[str, ChangeModel]
    """These two are by signal."""

    @classmethod
    def fit(cls, posteriors: dict[str, Posterior], scored: Rows, threshold: float) -> "ReviewedReference":
        series = {
            name: (holds, known)
            for name, (holds, known) in _series(scored, threshold).items()
            if all(enough(scored.patients[part].count) for part in (holds, known & ~holds))
        }
        shares = {name: round(float(holds[known].mean()), 4) for name, (holds, known) in series.items()}
        models = {
            name: ChangeModel(_statistics(scored, *series[name], share).latest(MEMORY), (_STEP, _STEP))
            for name, share in shares.items()
        }
        return cls(posteriors, bool((scored.weights != 1).any()), shares, models)

    def signals(self, scored: Rows, threshold: float, checks: Sequence[Check]) -> Signals:
        series = _series(scored, threshold) if len(scored) else {}
        statistics = {
            name: _statistics(scored, *series[name], share) for name, share in self.shares.items() if name in series
        }
        moved = []
        for check in checks:
            rose, fell = (check.details.get(key, []) for key in ("rose", "fell"))
            if check.kind == "score":
                moved.append(Moved("the scores", check.p_change, f"The scores have moved: {check.message}", []))
            elif check.kind == "text" and (rose or fell):
                listed = (f"{side} common: {', '.join(of)}." for side, of in (("More", rose), ("Less", fell)) if of)
                message = f"The wording of {check.subject} has changed. {' '.join(listed)}"
                moved.append(Moved(check.subject, check.p_change, message, [*rose, *fell]))
        return Signals(statistics, moved)
