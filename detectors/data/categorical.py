"""Drift of a categorical column: the margin test on the share of every level, with Bonferroni over levels.

>>> from detectors import judge
>>> detector = CategoricalDrift(["A"] * 500 + ["B"] * 500, subject="ward")
>>> finding, = judge([detector.check(["A"] * 400 + ["B"] * 400 + ["C"] * 200)])
>>> finding.status, finding.details["new_levels"]
('alert', ['C'])
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from detectors.core.arrays import Floats
from detectors.core.finding import Check, Kind
from detectors.core.patients import MIN_PATIENTS, Patients, is_small, paired_size
from detectors.core.shares import MARGIN_H, MATERIAL_H, arcsine_change, p_beyond, percent
from detectors.data.base import too_few
from detectors.data.distribution import familiar_distances

OTHER = "(other)"
# Keeps records and pages the same size however many levels a column has.
_MAX_SHOWN = 12
_MAX_NAMED = 5


@dataclass(frozen=True)
class Levels:
    """Each level's weighted share and number of patients, among the rows that have a value."""

    shares: dict[str, float]
    counts: dict[str, int]
    patients: Patients

    @classmethod
    def of(cls, values: Any, patients: Any = None) -> "Levels":
        column = values if isinstance(values, pd.Categorical) else pd.Categorical(values)
        present = column.codes >= 0
        people, codes = Patients.of(patients, len(column))[present], column.codes[present].astype(np.intp)
        size = len(column.categories)
        weights, counts = people.weight_by(codes, size), people.count_by(codes, size)
        seen = np.flatnonzero(counts)
        names = [str(name) for name in np.asarray(column.categories)[seen]]
        shares = (weights[seen] / (weights.sum() or 1.0)).tolist()
        return cls(dict(zip(names, shares, strict=True)), dict(zip(names, counts[seen].tolist(), strict=True)), people)

    def published(self, names: list[str]) -> list[float | None]:
        """Shares of `names`, then of all others. A small remainder joins the commonest level, out of sight."""
        shown = [None if is_small(self.counts.get(name, 0)) else self.shares.get(name, 0.0) for name in names]
        visible = {name for name, share in zip(names, shown, strict=True) if share}
        rest = max(1 - sum(share or 0.0 for share in shown), 0.0)
        if visible and is_small(sum(count for name, count in self.counts.items() if name not in visible)):
            largest = int(np.argmax([share or 0.0 for share in shown]))
            shown[largest], rest = (shown[largest] or 0.0) + rest, 0.0
        return [None if share is None else round(share, 4) for share in [*shown, rest]]


class CategoricalDrift:
    def __init__(self, reference: Any, patients: Any = None, *, subject: str = "level", kind: Kind = "feature") -> None:
        self.subject, self.kind = subject, kind
        self.reference = Levels.of(reference, patients)

    def check(self, window: Any, patients: Any = None) -> Check:
        before, after = self.reference, window if isinstance(window, Levels) else Levels.of(window, patients)
        if refusal := too_few(self.kind, self.subject, before.patients, after.patients):
            return refusal
        union = sorted(before.counts | after.counts)
        names = [n for n in union if max(before.counts.get(n, 0), after.counts.get(n, 0)) >= MIN_PATIENTS]
        rare = set(union) - set(names)

        def pooled(side: Levels) -> Floats:
            others = sum(share for name, share in side.shares.items() if name in rare)
            return np.minimum([*(side.shares.get(name, 0.0) for name in names), others], 1.0)

        n, m = before.patients.effective, after.patients.effective
        changes = np.abs(arcsine_change(pooled(before), n, pooled(after), m))
        h, size = float(changes.max()), paired_size(n, m)
        # Levels were chosen by their counts, so all of them count as tests. Two levels make one test.
        tests = len(union) if len(union) > 2 else 1
        ranked = [names[i] for i in np.argsort(-changes[:-1].round(9), kind="stable")]
        new = [name for name in ranked if name not in before.counts][:_MAX_NAMED]
        gone = [name for name in ranked if name not in after.counts][:_MAX_NAMED]
        shown = sorted(ranked[:_MAX_SHOWN])
        table: dict[str, Any] = {
            "levels": [*shown, OTHER],
            "reference": before.published(shown),
            "window": after.published(shown),
        }
        top = [names[int(changes.argmax())]] if changes.argmax() < len(names) else rare
        return Check(
            self.kind,
            self.subject,
            _describe(table, ranked[:2], new, gone),
            p=min(1.0, tests * p_beyond(h, MARGIN_H, size)),
            p_change=min(1.0, tests * p_beyond(h, 0, size)),
            material=h >= MATERIAL_H,
            notable=bool(new),
            effect=h,
            threshold=MATERIAL_H,
            details={
                "shares": table,
                "new_levels": new,
                "gone_levels": gone,
                **familiar_distances(*([share or 0.0 for share in table[side]] for side in ("reference", "window"))),
            },
            withheld=any(_gives_away(side, top, shown) for side in (before, after)),
        )


def _gives_away(side: Levels, top: Collection[str], shown: list[str]) -> bool:
    """Whether the exact share of `top` would reveal a small count: its own, or one that is hidden inside it."""
    visible = {name for name in shown if side.counts.get(name, 0) >= MIN_PATIENTS}
    hidden = is_small(sum(count for name, count in side.counts.items() if name not in visible))
    exposed = len(visible) <= 2 or max(visible, key=lambda name: side.shares[name]) in top
    return is_small(sum(side.counts.get(name, 0) for name in top)) or (hidden and exposed)


def _describe(table: dict[str, Any], moved: list[str], new: list[str], gone: list[str]) -> str:
    def share(side: str, name: str) -> str:
        value = table[side][table["levels"].index(name)]
        return f"fewer than {MIN_PATIENTS} patients" if value is None else percent(value)

    if not moved:
        return f"No level has {MIN_PATIENTS} patients, so the levels were pooled."
    changes = "; ".join(f"'{name}' from {share('reference', name)} to {share('window', name)}" for name in moved)
    sentences = [f"Largest changes: {changes}."]
    for heading, names in (("New", new), ("Gone", gone)):
        if names:
            sentences.append(f"{heading}: {', '.join(f'{name!r}' for name in names)}.")
    return " ".join(sentences)
