"""Drift of a categorical column: the margin test on the share of every level, with Bonferroni over levels.

>>> from detectors import judge
>>> detector = CategoricalDrift(["A"] * 500 + ["B"] * 500, subject="ward")
>>> finding, = judge([detector.check(["A"] * 400 + ["B"] * 400 + ["C"] * 200)])
>>> finding.status, finding.details["new_levels"]
('alert', ['C'])
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detectors.core.arrays import Floats, ascending, at_least, first_largest
from detectors.core.disclosure import FEW, MIN_PATIENTS, enough, is_small
from detectors.core.encoding import level_codes
from detectors.core.finding import Check, Kind
from detectors.core.patients import Headcount, Patients, paired_size
from detectors.core.shares import MARGIN_H, MATERIAL_H, arcsine_change, p_beyond, percent, small_share_bound
from detectors.data.base import allowed, too_few
from detectors.data.distribution import familiar_distances

OTHER = "(other)"
# Keeps records and pages the same size however many levels a column has.
_MAX_SHOWN = 12
_MAX_NAMED = 5
# A level is called new when its share exceeds that of any rare level at this significance.
_CLEAR = 0.05


@dataclass(frozen=True)
class Levels:
    """Each level's weighted share and number of patients, among the rows that have a value."""

    shares: dict[str, float]
    counts: dict[str, int]
    patients: Patients

    @classmethod
    def of(cls, values: Any, patients: Any = None) -> "Levels":
        codes, levels = level_codes(values)
        people, codes, size = Patients.of(patients, len(codes))[codes >= 0], codes[codes >= 0], len(levels)
        weights, counts = people.weight_by(codes, size), people.count_by(codes, size)
        seen = np.flatnonzero(counts)
        names = [levels[code] for code in seen]
        shares = (weights[seen] / (weights.sum() or 1.0)).tolist()
        return cls(dict(zip(names, shares, strict=True)), dict(zip(names, counts[seen].tolist(), strict=True)), people)

    def published(self, names: list[str]) -> list[float | None]:
        """Shares of `names`, then of all others. A small remainder joins the commonest level, out of sight."""
        shown = [None if is_small(self.counts.get(name, 0)) else self.shares.get(name, 0.0) for name in names]
        visible = {name for name, share in zip(names, shown, strict=True) if share}
        rest = max(1 - sum(share or 0.0 for share in shown), 0.0)
        if visible and is_small(sum(count for name, count in self.counts.items() if name not in visible)):
            largest = first_largest([share or 0.0 for share in shown])
            shown[largest], rest = (shown[largest] or 0.0) + rest, 0.0
        return [None if share is None else round(share, 4) for share in [*shown, rest]]


@dataclass(frozen=True)
class LevelSummary:
    """The levels of a reference as they may be stored: those of 11 patients or more, and the rare ones pooled."""

    shares: dict[str, float]
    patients: Headcount
    rest: float = 0.0
    """The pooled share of the rare levels. If they too have fewer than 11 patients, it joins the commonest level."""
    folded: float = 0.0
    """An upper bound on the share that joined the commonest level."""
    rare_levels: int = 0
    """How many levels were pooled; 1 if they were folded."""
    rare_bound: float = 0.0
    """An upper bound on the share of any one rare level."""

    @classmethod
    def of(cls, values: Any, patients: Any = None) -> "LevelSummary":
        levels = Levels.of(values, patients)
        people = Headcount.of(levels.patients)
        shares = {name: share for name, share in levels.shares.items() if enough(levels.counts[name])}
        rare = [share for name, share in levels.shares.items() if name not in shares]
        if not rare or not enough(people.count):
            return cls(shares, people)
        codes, names = level_codes(values)
        in_rare = np.array([name not in shares for name in names])[codes[codes >= 0]]
        if enough(levels.patients[in_rare].count):
            bound = min(small_share_bound(max(rare), people.effective), sum(rare))
            return cls(shares, people, rest=sum(rare), rare_levels=len(rare), rare_bound=bound)
        shares[_commonest(shares)] += sum(rare)
        bound = small_share_bound(sum(rare), people.effective)
        return cls(shares, people, folded=bound, rare_levels=1, rare_bound=bound)

    def nearest(self, names: list[str], window: Floats) -> Floats:
        """The shares nearest to the window's that the reference may have had: of `names`, then of all others."""
        unnamed = sum(name not in self.shares for name in names)
        low = [*(self.shares.get(name, 0.0) for name in names), self.rest - unnamed * self.rare_bound]
        high = [*(self.shares.get(name, self.rare_bound) for name in names), self.rest + self.folded]
        if self.folded:
            low[names.index(_commonest(self.shares))] -= self.folded
        return np.asarray(np.clip(window, low, np.minimum(high, 1.0)))

    def published(self, names: list[str]) -> list[float | None]:
        """Shares of `names`, then of all others. None for a level that may have been a rare one."""
        shown = [self.shares.get(name, None if self.rare_levels else 0.0) for name in names]
        rest = max(1 - sum(share or 0.0 for share in shown), 0.0)
        return [None if share is None else round(share, 4) for share in [*shown, rest]]


def _commonest(shares: dict[str, float]) -> str:
    names = sorted(shares)
    return names[first_largest([shares[name] for name in names])]


@dataclass(init=False, eq=False)
class CategoricalDrift:
    """The margin test on each level's share. A level that the reference does not name may have been a rare one."""

    subject: str
    kind: Kind
    reference: LevelSummary

    def __init__(self, reference: Any, patients: Any = None, *, subject: str = "level", kind: Kind = "feature") -> None:
        self.subject, self.kind = subject, kind
        self.reference = LevelSummary.of(reference, patients)

    def check(self, window: Any, patients: Any = None, *, allowance: float = 0.0) -> Check:
        before, after = self.reference, window if isinstance(window, Levels) else Levels.of(window, patients)
        if refusal := too_few(self.kind, self.subject, before.patients, after.patients):
            return refusal
        names = sorted({*before.shares, *(name for name, count in after.counts.items() if enough(count))})
        rare = sorted(set(after.counts) - set(names))
        others = sum(after.shares[name] for name in rare)
        shares = np.minimum([*(after.shares.get(name, 0.0) for name in names), others], 1.0)
        n, m = before.patients.effective, after.patients.effective
        changes = np.abs(arcsine_change(before.nearest(names, shares), n, shares, m))
        h, size = float(changes.max()), paired_size(n, m)
        # Levels were chosen by their counts, so all of them count as tests. Two levels make one test.
        levels = len(before.shares) + max(before.rare_levels, len(after.counts.keys() - before.shares.keys()))
        tests = levels if levels > 2 else 1
        change = {names[i]: changes[i] for i in ascending(-changes[:-1])}
        ranked = list(change)
        new = [
            name
            for name in ranked
            if name not in before.shares
            and (not before.rare_levels or tests * p_beyond(change[name], 0, size) < _CLEAR)
        ][:_MAX_NAMED]
        gone = [name for name in ranked if name not in after.counts][:_MAX_NAMED]
        shown = sorted(ranked[:_MAX_SHOWN])
        table: dict[str, Any] = {
            "levels": [*shown, OTHER],
            "reference": before.published(shown),
            "window": after.published(shown),
        }
        # The effect is that of each level that ties for the largest change, so it could reveal any of them.
        tops = [[names[i]] if i < len(names) else rare for i in np.flatnonzero(at_least(changes, h))]
        return Check(
            self.kind,
            self.subject,
            _describe(table, ranked[: len(shown)], new, gone) + allowed(h >= MATERIAL_H, allowance),
            p=min(1.0, tests * p_beyond(h, MARGIN_H + allowance, size)),
            p_change=min(1.0, tests * p_beyond(h, allowance, size)),
            material=h >= MATERIAL_H + allowance,
            notable=bool(new),
            effect=h,
            threshold=MATERIAL_H + allowance,
            details={
                "shares": table,
                "new_levels": new,
                "gone_levels": gone,
                **familiar_distances(*([share or 0.0 for share in table[side]] for side in ("reference", "window"))),
            },
            withheld=any(_gives_away(after, top, shown) for top in tops),
        )


def coarsened(check: Check, patients: int) -> Check:
    """A check whose window's shares are rounded to steps of 11 patients or more, so that no count can be read off."""
    if "shares" not in check.details:
        return check
    step = float(np.ceil(1000 * MIN_PATIENTS / patients)) / 1000
    table, details = dict(check.details["shares"]), check.details
    table["window"] = [share and round(min(max(round(share / step), 1) * step, 1.0), 4) for share in table["window"]]
    message = _describe(table, table["levels"][:-1], details["new_levels"], details["gone_levels"], ranked=False)
    distances = familiar_distances(*([share or 0.0 for share in table[side]] for side in ("reference", "window")))
    return replace(
        check,
        message=f"{message} The window's shares are rounded to steps of {step:.1%}.",
        details=details | {"shares": table, **distances},
        withheld=True,
    )


def _gives_away(side: Levels, top: Collection[str], shown: list[str]) -> bool:
    """Whether the exact share of `top` would reveal a small count: its own, or one that is hidden inside it."""
    visible = {name for name in shown if enough(side.counts.get(name, 0))}
    hidden = is_small(sum(count for name, count in side.counts.items() if name not in visible))
    exposed = len(visible) <= 2 or _commonest({name: side.shares[name] for name in visible}) in top
    return is_small(sum(side.counts.get(name, 0) for name in top)) or (hidden and exposed)


def _describe(table: dict[str, Any], moved: list[str], new: list[str], gone: list[str], *, ranked: bool = True) -> str:
    def share(side: str, name: str) -> str:
        value = table[side][table["levels"].index(name)]
        return f"{FEW} patients" if value is None else percent(value)

    if not moved:
        return f"No level has {MIN_PATIENTS} patients, so the levels were pooled."

    def change(name: str) -> str:
        return f"'{name}' from {share('reference', name)} to {share('window', name)}"

    # As the bars show them. The test goes by the change for a level's size, which is the order of `moved`.
    gaps = {
        name: abs((b or 0) - (a or 0))
        for name, a, b in zip(table["levels"], table["reference"], table["window"], strict=True)
    }
    largest = sorted(moved, key=lambda name: -round(gaps[name], 6))[:2]
    sentences = [f"Largest changes: {'; '.join(map(change, largest))}."]
    if ranked and moved[0] not in largest:
        sentences.append(f"Largest for its size: {change(moved[0])}.")
    for heading, names in (("New", new), ("Gone", gone)):
        if names:
            sentences.append(f"{heading}: {', '.join(f'{name!r}' for name in names)}.")
    return " ".join(sentences)
