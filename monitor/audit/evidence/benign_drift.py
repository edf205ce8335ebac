"""Benign drift: the outcomes of rows under it have shown non-inferiority, so it needs nobody."""

from collections.abc import Mapping, Sequence
from datetime import date

import numpy as np

from detectors.core.finding import Finding, Subject
from detectors.core.shares import MATERIAL_H
from detectors.data.multivariate import MATERIAL_CHANGE
from detectors.data.numeric import MATERIAL_KS
from detectors.data.text import MARGIN_AUROC, MATERIAL_AUROC, MATERIAL_NOVELTY
from monitor.audit.decide.summary import WindowSummary
from monitor.audit.evidence.checkpoint import Checkpoint, Moves
from monitor.core.record import DRIFT_KINDS, PAGING_ACTIONS, Action, Coped

# With fewer of its rows mature, a window's outcomes may all be from before its drift began.
_MATURE = 0.9


def _change_of_share(before: float | None, after: float | None) -> float:
    """A withheld share is of a few patients, or of all but a few."""
    known = before if after is None else after
    angles = [np.arcsin(np.sqrt(min(round(known or 0) if share is None else share, 1))) for share in (before, after)]
    return float(2 * (angles[1] - angles[0]) / MATERIAL_H)


def moves(finding: Finding) -> Moves:
    """The ways in which the data have moved, each in units of a material change."""
    details, signed, sizes = finding.details, dict[str, float](), Moves()
    if histogram := details.get("histogram"):
        gaps = np.cumsum(np.subtract(histogram["reference"], histogram["window"])) / MATERIAL_KS
        sizes |= {"up": gaps.max(), "down": -gaps.min()}
    if "window_share" in details:
        signed["share"] = _change_of_share(details["reference_share"], details["window_share"])
    if table := details.get("shares"):
        for level, before, after in zip(table["levels"], table["reference"], table["window"], strict=True):
            signed[level] = _change_of_share(before or 0.0, after or 0.0)
    for pair in details.get("pairs", ()):
        signed.setdefault(" and ".join(pair["columns"]), (pair["window"] - pair["reference"]) / MATERIAL_CHANGE)
    if "classifier_auroc" in details:
        sizes["wording"] = (details["classifier_auroc"] - MARGIN_AUROC) / (MATERIAL_AUROC - MARGIN_AUROC)
        sizes["new words"] = (details["unseen_words"][1] - details["unseen_words"][0]) / MATERIAL_NOVELTY
    sizes |= {f"{name} {'up' if change > 0 else 'down'}": abs(change) for name, change in signed.items()}
    return {name: round(float(size), 2) for name, size in sizes.items() if size >= 0.01}


def is_within(now: Moves, benign: Moves) -> bool:
    """Whether no move that matters has doubled, or grown by a material change."""
    matters = min(1.0, max(now.values(), default=0.0))
    limits = {name: size + min(size, 1.0) for name, size in benign.items()}
    return bool(now) and all(size < limits.get(name, 0.0) for name, size in now.items() if size >= matters)


def is_benign(checkpoint: Checkpoint, finding: Finding) -> bool:
    return is_within(moves(finding), checkpoint.benign.get(finding.about, {}))


def _with_earned(benign: Mapping[Subject, Moves], windows: Sequence[Mapping[Subject, Moves]]) -> dict[Subject, Moves]:
    """Add the drift that every one of the windows was under."""
    earned = {key: dict(sizes) for key, sizes in benign.items()}
    for key, latest in windows[-1].items():
        for name in latest:
            if least := min(window.get(key, {}).get(name, 0.0) for window in windows):
                sizes = earned.setdefault(key, {})
                sizes[name] = max(sizes.get(name, 0.0), least)
    return earned


def follow_drift(
    checkpoint: Checkpoint, window: WindowSummary, action: Action, judged_from: date
) -> tuple[Checkpoint, list[Coped]]:
    """Find the window's alerts that are benign. `judged_from` is the first day of the rows behind the advice."""
    if window.faults:
        return checkpoint, []
    drifted = [f for f in window.findings if f.kind in DRIFT_KINDS and f.status in ("watch", "alert")]
    now = {finding.about: moves(finding) for finding in drifted}
    seen = checkpoint.drifts | {window.span.start: now if window.mature >= _MATURE * window.audited else {}}
    seen = {pooled.span.start: seen[pooled.span.start] for pooled in checkpoint.pooled if seen.get(pooled.span.start)}
    benign = {} if action in PAGING_ACTIONS else checkpoint.benign
    if action == "keep":
        behind = [seen.get(pooled.span.start, {}) for pooled in checkpoint.pooled if pooled.span.end >= judged_from]
        benign = _with_earned(benign, behind)
    return checkpoint.model_copy(update={"drifts": seen, "benign": benign}), [
        Coped(kind=finding.kind, subject=finding.subject, segment=finding.segment, measure=finding.measure)
        for finding in drifted
        if finding.status == "alert" and is_within(now[finding.about], benign.get(finding.about, {}))
    ]
