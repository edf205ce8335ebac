"""Which of a model's updates its log really holds. Production may take one up late, or never."""

from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Bools, Floats
from monitor.config.scoring import Era, ScoringSettings
from monitor.core.rows import Rows
from monitor.prepare.correction import corrected, uncorrected
from monitor.prepare.protocols import Outputs
from monitor.prepare.surrogate import MIN_ROWS, Surrogate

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

    def _holds(self, era: Era, rows: Rows, logged: Floats, undone: Floats, of_file: Floats | None) -> bool:
        assert era.recalibration
        if of_file is not None:
            updated = corrected(self.outputs, era.recalibration, of_file, rows)
            raw, live = (np.mean(_differs(logged, own) == 0) for own in (of_file, updated))
            if max(raw, live) > 0.5 and raw != live:
                return bool(live > raw)
        if self.surrogate is None or rows.patients.count < MIN_ROWS:
            return era.declared
        return self.surrogate.holds(era, rows, logged, undone)

    def read(self, rows: Rows, logged: Floats, of_file: Floats | None) -> tuple[Floats, Bools, dict[str, Floats]]:
        """The model's own scores; the rows whose logged score stands as it is; and the extras that findings need."""
        own, stands, not_live = logged.copy(), np.zeros(len(rows), bool), np.zeros(len(rows))
        expected = None if of_file is None else of_file.copy()
        eras, has_score = self.scoring.eras, rows.has_score
        place = np.searchsorted(np.array([era.since for era in eras], "datetime64[us]"), rows.time, "right") - 1
        for index, era in enumerate(eras):
            if era.recalibration is None or not (within := (place == index) & has_score).any():
                continue
            part, file = rows[within], None if of_file is None else of_file[within]
            undone = uncorrected(self.outputs, era.recalibration, logged[within], part)
            if live := self._holds(era, part, logged[within], undone, file):
                own[within] = undone
                if expected is not None and file is not None:
                    expected[within] = corrected(self.outputs, era.recalibration, file, part)
            if index == len(eras) - 1:
                stands[within], not_live[within] = live or era.declared, era.declared and not live
        extras: dict[str, Floats] = (
            {NOT_LIVE: not_live} if eras and eras[-1].declared and eras[-1].recalibration else {}
        )
        if of_file is not None and expected is not None:
            extras[DIFFERS] = _differs(logged, expected) if len(rows) else np.zeros(0)
            if eras and eras[0].new_model:
                own[place < 0], extras[DIFFERS][place < 0] = of_file[place < 0], np.nan
        return own, stands, extras
