"""Which of a model's updates its log really holds. Production may take one up late, or never."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Bools, Floats
from monitor.config.scoring import Era, Recalibration, ScoringSettings
from monitor.core.rows import Rows
from monitor.prepare.protocols import Outputs
from monitor.prepare.scoring.correction import corrected, uncorrected
from monitor.prepare.scoring.surrogate import MIN_ROWS, Surrogate

# Keys of `extras`, each 0 or 1: the logged score is not the file's (NaN if unknown); the log lacks the correction.
DIFFERS, NOT_LIVE = "(differs)", "(not live)"
_ROUNDING, _RELATIVE = 0.001, 0.005


def _differs(logged: Floats, expected: Floats) -> Floats:
    """1 where two scores differ by more than the log's rounding, and NaN where either is missing."""
    known = np.unique(logged[np.isfinite(logged)])[1:-1]  # Risks of 0 and 1 have been moved off the grid.
    grids = (10.0**-digits for digits in range(3) if np.allclose(known, known.round(digits), 0, 1e-9))
    step = next(grids, 0.0) if len(known) else 0.0
    apart = np.abs(logged - expected).reshape(len(logged), -1)
    allowed = (step / 2 + _ROUNDING + _RELATIVE * np.abs(expected)).reshape(apart.shape)
    return np.where(np.isnan(apart).any(axis=1), np.nan, (apart > allowed).any(axis=1))


@dataclass(frozen=True)
class Rollout:
    """Reads a log through the eras of its model's updates."""

    scoring: ScoringSettings
    outputs: Outputs
    surrogate: Surrogate | None

    def _undone(self, correction: Recalibration | None, rows: Rows) -> Floats:
        return uncorrected(self.outputs, correction, rows.scores, rows) if correction else rows.scores

    def _applied(self, correction: Recalibration | None, scores: Floats, rows: Rows) -> Floats:
        return corrected(self.outputs, correction, scores, rows) if correction else scores

    def _held(self, eras: Sequence[Era], rows: Rows, of_file: Floats | None) -> Recalibration | None:
        """The correction that rows of the last of these eras hold: as declared, unless they clearly show another."""
        assumed = eras[-1].recalibration if eras[-1].declared else None
        options = [assumed, *(option for option in (None, *(era.recalibration for era in eras)) if option != assumed)]
        if len(options) == 1:
            return assumed
        if of_file is not None:
            matches = [np.mean(_differs(rows.scores, self._applied(option, of_file, rows)) == 0) for option in options]
            if max(matches) > 0.5:
                return options[int(np.argmax(matches))]
        if self.surrogate is None or rows.patients.count < MIN_ROWS:
            return assumed
        readings = [(self._undone(option, rows), option.of()[1] if option else 1.0) for option in options]
        return options[int(np.argmax([self.surrogate.evidence(rows, readings[0], reading) for reading in readings]))]

    def read(self, rows: Rows, of_file: Floats | None) -> tuple[Floats, Bools, dict[str, Floats]]:
        """The model's own scores; the rows whose logged score is kept as it is; and the extras that findings need."""
        original, as_logged, not_live = rows.scores.copy(), np.zeros(len(rows), bool), np.zeros(len(rows))
        expected = None if of_file is None else of_file.copy()
        eras, has_score = self.scoring.eras, rows.has_score
        place = np.searchsorted(np.array([era.since for era in eras], "datetime64[us]"), rows.time, "right") - 1
        for index, era in enumerate(eras):
            if not (within := (place == index) & has_score).any():
                continue
            part, file = rows[within], None if of_file is None else of_file[within]
            held = self._held(eras[: index + 1], part, file)
            original[within] = self._undone(held, part)
            if expected is not None and file is not None:
                expected[within] = self._applied(held, file, part)
            if index == len(eras) - 1:
                live = held == era.recalibration
                as_logged[within], not_live[within] = live or era.declared, not live
        extras: dict[str, Floats] = {}
        if eras and eras[-1].recalibration:
            extras[NOT_LIVE] = not_live
        if of_file is not None and expected is not None:
            extras[DIFFERS] = _differs(rows.scores, expected) if len(rows) else np.zeros(0)
            if eras and eras[0].new_model:
                original[place < 0], extras[DIFFERS][place < 0] = of_file[place < 0], np.nan
        return original, as_logged, extras
