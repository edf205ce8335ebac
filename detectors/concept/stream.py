"""river's drift detectors, run on risk-adjusted residuals so that sicker patients do not look like a worse model.

Each watched coefficient gives one stream of residuals, summed in blocks. The state is the recent block sums, which
are replayed into a fresh detector, so nothing is pickled. See Bifet and Gavalda 2007 for ADWIN.

>>> import numpy as np
>>> from detectors import Outcomes, Spline, risk_cases
>>> rng = np.random.default_rng(0)
>>> risk = rng.beta(1, 6, 9000)
>>> died = rng.random(9000) < np.where(np.arange(9000) < 5000, risk, 2 * risk / (1 + risk))
>>> past, live = Outcomes.of(died[:2000], risk[:2000]), Outcomes.of(died[2000:], risk[2000:])
>>> spline = Spline.spanning(past.logits)
>>> detector = StreamDetector(risk_cases(past, spline), name="ADWIN")
>>> 5000 < detector.update(risk_cases(live, spline), np.arange(2000.0, 9000), years=1)[0].detected < 7000
True
"""

from typing import Any, Self

import numpy as np
from scipy.special import expit

from detectors.concept.cases import Cases, Change
from detectors.core.arrays import Floats, first_largest

# river's default of 0.002 alarms in 7-15% of stable streams of 20,000 cases.
ADWIN_DELTA = 1e-4
NUMERIC_DETECTORS = ("ADWIN", "KSWIN", "PageHinkley")
ERROR_DETECTORS = ("DDM", "EDDM", "FHDDM", "HDDMA", "HDDMW")
RIVER_DETECTORS = (*NUMERIC_DETECTORS, *ERROR_DETECTORS)
# At least a year of blocks.
_MEMORY = 1000
# Detectors of error rates are told that a block is in error when it is among the worst fifth under no change.
_ERROR_Z = 1.28
# ADWIN's bound has a term that does not scale. Blocks of 16 cases, each of variance 1, would have this SD.
_ADWIN_SCALE = 4.0
# How long an ordinary excursion lasts.
_SEASON_YEARS = 1 / 6


def _known(name: str) -> str:
    if name not in RIVER_DETECTORS:
        raise ValueError(f"unknown river detector {name!r}; choose from {', '.join(RIVER_DETECTORS)}")
    return name


def _build(name: str, peers: int) -> Any:
    from river import drift  # Slow to import, and reading a configuration needs only the names above.

    if name == "ADWIN":
        return drift.ADWIN(delta=ADWIN_DELTA / peers, clock=4)
    if name == "KSWIN":
        return drift.KSWIN(seed=0)
    return getattr(drift.binary if name in ERROR_DETECTORS else drift, name)()


def _best_split(sums: list[float]) -> tuple[int, bool]:
    """Where the mean most likely changed, and whether it fell. ADWIN's window shrinks too slowly to say."""
    if len(sums) < 2:
        return 0, False
    before = np.arange(1, len(sums))
    contrast = np.cumsum(np.array(sums) - np.mean(sums))[:-1] / np.sqrt(before * (len(sums) - before))
    split = first_largest(np.abs(contrast))
    return split + 1, bool(contrast[split] > 0)


class StreamDetector:
    """One of river's detectors on each watched coefficient. The initial state is the same for all of them."""

    def __init__(self, reference: Cases, *, name: str = "ADWIN", years: float = 1.0, peers: int = 1) -> None:
        """`years` is the span of the reference, which fills the memory. `peers` detectors share ADWIN's delta."""
        self.name, self._peers = _known(name), peers
        self._coefficients = reference.fit().mean
        self.blocks: list[list[float]] = self._sum_blocks(reference, years)[-_MEMORY:].tolist()
        self.starts: list[float] = []
        """The position of each remembered block that came after the reference."""

    @classmethod
    def resumed(cls, state: dict[str, Any], *, name: str = "ADWIN", peers: int = 1) -> Self:
        """The detector called `name`, going on from the `state()` of any stream detector."""
        detector = cls.__new__(cls)
        detector.name, detector._peers, detector._coefficients = _known(name), peers, np.array(state["coefficients"])
        detector.restore(state)
        return detector

    def _sum_blocks(self, cases: Cases, years: float) -> Floats:
        """Standardised residual sums, one row a block and one column a watched coefficient."""
        edges = cases.block_edges(years)
        if len(edges) < 2:
            return np.empty((0, 2))
        fitted = expit(cases.offset + cases.design @ self._coefficients)
        watched = cases.design[:, :2]
        sums = np.add.reduceat(watched * (cases.response - fitted)[:, None], edges[:-1])
        variance = (fitted * (1 - fitted)) @ watched**2 / (len(edges) - 1)
        return np.asarray((sums / np.sqrt(np.maximum(variance, 1e-12))).round(3))

    def _fresh(self) -> list[Any]:
        return [_build(self.name, self._peers) for _ in range(2)]

    def _signal(self, z: float) -> float:
        if self.name in ERROR_DETECTORS:
            # FHDDM alone counts successes: it fires when the share of ones falls.
            return (abs(z) > _ERROR_Z) != (self.name == "FHDDM")
        return z * _ADWIN_SCALE if self.name == "ADWIN" else z

    def update(
        self, cases: Cases, positions: Floats, years: float, spread: Floats | None = None, design_effect: float = 1.0
    ) -> list[Change]:
        """Take the next cases. `spread` is each coefficient's ordinary SD from month to month."""
        noise = np.full(2, design_effect**0.5)
        if spread is not None:
            # river's detectors take blocks for independent. A season, or a month, counts as its design effect says.
            fitted = expit(cases.offset + cases.design @ self._coefficients)
            information = (fitted * (1 - fitted)) @ cases.design[:, :2] ** 2 / years
            noise = np.sqrt(design_effect + information * _SEASON_YEARS * spread**2)
        edges, seen = cases.block_edges(years), len(self.blocks)
        self.blocks += self._sum_blocks(cases, years).tolist()
        self.starts += positions[edges[:-1]].tolist()
        detectors, changes, forgotten = self._fresh(), [], 0
        for index, block in enumerate(self.blocks):
            for stream, detector in enumerate(detectors):
                detector.update(self._signal(block[stream] / noise[stream]))
                if detector.drift_detected and index >= seen:
                    split, fell = _best_split([row[stream] for row in self.blocks[forgotten : index + 1]])
                    first = forgotten + split
                    onset = self.starts[max(first - len(self.blocks), -len(self.starts))]
                    detected = float(positions[edges[index - seen + 1] - 1])
                    changes.append(Change(onset, detected, cases.meanings[2 * stream + fell]))
                    detectors, forgotten = self._fresh(), index + 1
                    break
        self.blocks = self.blocks[forgotten:][-_MEMORY:]
        self.starts = self.starts[max(len(self.starts) - len(self.blocks), 0) :]
        return changes

    def state(self) -> dict[str, Any]:
        return {"coefficients": self._coefficients.tolist(), "blocks": list(self.blocks), "starts": list(self.starts)}

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a state. One without baseline coefficients keeps this detector's own."""
        self._coefficients = np.array(state.get("coefficients", self._coefficients))
        self.blocks, self.starts = list(state["blocks"]), list(state["starts"])
