"""Audits as flat tables, for a spreadsheet or a DataFrame."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Any

from monitor.core.errors import InputError
from monitor.core.output import as_csv
from monitor.core.record import Audit, EqualFlags, Metrics

Row = dict[str, Any]
KEYS = ("model", "version", "start", "end")


def _flat(metrics: Metrics) -> Row:
    return {
        name + suffix: value
        for name, metric in metrics.items()
        for suffix, value in (("", metric.value), ("_low", metric.low), ("_high", metric.high))
    }


def _windows(audit: Audit) -> Iterator[Row]:
    counts = {"rows": audit.rows, "labelled": audit.labelled, "alerts": len(audit.alerts)}
    yield {
        "action": audit.recommendation.action,
        **counts,
        **_flat(audit.metrics),
        "reason": audit.recommendation.reason,
    }


def _findings(audit: Audit) -> Iterator[Row]:
    for finding in audit.findings:
        yield {key: getattr(finding, key) for key in ("kind", "subject", "status", "effect", "p", "message")}


def _subgroups(audit: Audit) -> Iterator[Row]:
    findings = {finding.segment: finding for finding in audit.findings if finding.kind == "subgroup"}
    for group in audit.subgroups:
        result = {key: getattr(findings.get(group.segment), key, None) for key in ("status", "message")}
        yield {
            "column": group.column,
            "level": group.level,
            "labelled": group.labelled,
            **_flat(group.metrics),
            **result,
        }


def _outcomes(audit: Audit) -> Iterator[Row]:
    alerted = {finding.outcome for finding in audit.alerts if finding.kind == "performance"}
    for outcome, metrics in audit.by_outcome.items():
        yield {"outcome": outcome, "alert": outcome in alerted, **_flat(metrics)}


def _equal(equal: EqualFlags | None) -> Row:
    if equal is None:
        return {}
    row = {"threshold": equal.threshold} | {f"mcnemar_recall_{key}": value for key, value in equal.recall}
    for name, difference in equal.differences.items():
        row |= {
            f"{name}_difference": difference.value,
            f"{name}_difference_low": difference.low,
            f"{name}_difference_high": difference.high,
        }
    return {f"equal_flags_{key}": value for key, value in row.items()}


def _comparisons(audit: Audit) -> Iterator[Row]:
    trials = {trial.candidate: trial for trial in (audit.study.trials if audit.study else ()) if not trial.declined}
    winner = audit.study.winner if audit.study else None

    def ranking(name: str) -> Row:
        trial = trials.get(name)
        threshold = trial.parameters.get("threshold", audit.threshold) if trial else None
        return {"winner": name == winner, "loss": trial and trial.loss, "threshold": threshold}

    for comparison in audit.comparisons:
        tests = {f"mcnemar_{name}_{key}": value for name, test in comparison.tests.items() for key, value in test}
        yield {
            "candidate": comparison.candidate,
            "rows": comparison.rows,
            **_flat(comparison.metrics),
            **tests,
            **_equal(comparison.at_equal_flags),
            **ranking(comparison.candidate),
        }
    for first in audit.comparisons[:1]:
        yield {"candidate": "deployed", "rows": first.rows, **_flat(first.baseline_metrics), **ranking("deployed")}


TABLES: dict[str, Callable[[Audit], Iterator[Row]]] = {
    "windows": _windows,
    "findings": _findings,
    "subgroups": _subgroups,
    "comparisons": _comparisons,
    "outcomes": _outcomes,
}


def table_rows(audits: Sequence[Audit], table: str) -> list[Row]:
    if table not in TABLES:
        raise InputError(f"There is no table '{table}'. The tables are: {', '.join(TABLES)}.")
    return [
        dict(zip(KEYS, (audit.model, audit.version, audit.window.start, audit.window.end), strict=True)) | row
        for audit in audits
        for row in TABLES[table](audit)
    ]


def table_csv(audits: Sequence[Audit], table: str, retired: date | None = None) -> bytes:
    """A retired model's table has a last column, with the day of its retirement."""
    rows = table_rows(audits, table)
    headings = list(dict.fromkeys([*KEYS, *(key for row in rows for key in row)]))
    last = {"retired": retired} if retired else {}
    return as_csv([*headings, *last], ([*(row.get(key) for key in headings), *last.values()] for row in rows))
