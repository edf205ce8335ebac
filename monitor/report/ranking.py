"""What readers see first. Every list is bounded, so a page's size does not grow with the data."""

from collections.abc import Sequence
from dataclasses import dataclass

from detectors.core.finding import SEVERITY, Finding
from monitor.core.record import ACTIONS, PAGING_ACTIONS, Audit, Comparison, Study, Trial
from monitor.core.state import Interim, ModelState

MAX_WINDOWS = 120
_MAX_COLUMNS, _MAX_ROWS = 36, 40
DATA_KINDS = ("quality", "feature", "missingness", "text", "multivariate", "score", "label")


def new_alerts(state: ModelState | None) -> int:
    """How many alerts have been raised between audits."""
    return sum(alert.interim for alert in state.alerts) if state else 0


def concern(state: ModelState | None, *, failing: bool) -> tuple[int, ...]:
    """Higher is worse: what nobody has decided on, advice to act, an unwatched model, new alerts, and no verdict."""
    if state is None:
        return failing, 0, failing, 0, 1, 0
    urgency = ACTIONS.index(state.action) if state.action and state.action in PAGING_ACTIONS else 0
    unwatched = failing or state.source_stopped or bool(state.vanished or state.awaiting)
    return (
        failing or state.pages,
        urgency,
        unwatched,
        bool(new_alerts(state)),
        state.action != "keep",
        len(state.alerts),
    )


def _weight(finding: Finding) -> tuple[int, bool, float]:
    size = finding.effect / finding.threshold if finding.effect and finding.threshold else 0.0
    return (
        SEVERITY[finding.status],
        finding.kind == "quality" and finding.status == "alert",
        size if finding.kind in DATA_KINDS else 0.0,
    )


def ranked(audit: Audit, kinds: Sequence[str]) -> list[Finding]:
    checked = [f for f in audit.findings if f.kind in kinds and f.status != "not_evaluable"]
    return sorted(checked, key=_weight, reverse=True)


def ranked_trials(study: Study) -> list[Trial]:
    """The updates that were tried, best first. Audits of earlier releases hold them in another order."""
    tried = [trial for trial in study.trials if trial.loss is not None and trial.candidate != "deployed"]
    return sorted(tried, key=lambda trial: trial.penalised or 0.0)


def ranked_candidates(study: Study, comparisons: Sequence[Comparison]) -> list[Comparison]:
    ranks = {trial.candidate: rank for rank, trial in enumerate(ranked_trials(study))}
    candidates = [comparison for comparison in comparisons if not comparison.shadow]
    return sorted(candidates, key=lambda comparison: ranks.get(comparison.candidate, len(ranks)))


def noteworthy(interim: Interim) -> list[Finding]:
    """An interim check's alerts, and then what it watches."""
    watched = [finding for finding in interim.findings if finding.status == "watch"]
    return sorted([*(alert.finding for alert in interim.alerts), *watched], key=_weight, reverse=True)


def unchecked(audit: Audit | Interim) -> dict[str, list[Finding]]:
    """By reason."""
    groups: dict[str, list[Finding]] = {}
    for finding in audit.findings:
        if finding.status == "not_evaluable":
            groups.setdefault(finding.message, []).append(finding)
    return groups


@dataclass(frozen=True)
class HeatMap:
    audits: Sequence[Audit]
    rows: dict[str, list[Finding | None]]
    left_out: int


def heat_map(audits: Sequence[Audit]) -> HeatMap:
    """Each cell holds the worst of a column's checks: its values, its gaps and its feed."""
    shown = audits[-_MAX_COLUMNS:]
    rows: dict[str, list[Finding | None]] = {}
    for index, audit in enumerate(shown):
        for finding in sorted((f for f in audit.findings if f.kind in DATA_KINDS), key=_weight):
            if finding.kind != "quality" or finding.status == "alert":
                rows.setdefault(finding.subject, [None] * len(shown))[index] = finding

    def worst_first(name: str) -> tuple[list[int], str]:
        cells = [cell.status for cell in rows[name] if cell]
        return [-cells.count("alert"), -cells.count("watch")], name

    names = sorted(rows, key=worst_first)[:_MAX_ROWS]
    return HeatMap(shown, {name: rows[name] for name in names}, len(rows) - len(names))
