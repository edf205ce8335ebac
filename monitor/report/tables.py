"""Audits as flat tables, for a spreadsheet or a DataFrame."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Any

from detectors.core.finding import Finding
from monitor.core.errors import InputError
from monitor.core.fairness import disparities
from monitor.core.output import as_csv
from monitor.core.periods import Span
from monitor.core.record import Audit, EqualFlags, LocalValidation, Metrics, OperatingPoint, Subgroup
from monitor.core.state import ModelState
from monitor.report.validation import gaps_of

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


def _points(points: Sequence[OperatingPoint]) -> Iterator[Row]:
    for point in points:
        note = next((m.reason for name, m in point.metrics.items() if name == "recall" and m.reason), None)
        yield point.model_dump(exclude={"metrics"}) | _flat(point.metrics) | {"note": note}


def _thresholds(audit: Audit) -> Iterator[Row]:
    if audit.thresholds is None:
        yield {"note": "This audit was stored by an earlier release, and has no table of thresholds."}
    yield from _points(audit.thresholds or ())


def _disparities(groups: Sequence[Subgroup], findings: Sequence[Finding]) -> Iterator[Row]:
    found = {finding.segment: finding for finding in findings if finding.kind == "fairness"}
    for each in disparities(groups):
        group, ratios = each.group, each.ratios
        yield {
            "column": group.column,
            "level": group.level,
            "labelled": group.labelled,
            "note": group.note,
            "against": each.largest and each.largest.level,
            **_flat({name: group.metrics[name] for name in ratios}),
            **_flat({f"{name}_ratio": ratio for name, ratio in ratios.items()}),
            **{key: getattr(found.get(group.segment), key, None) for key in ("status", "message")},
        }


def _validation(validation: LocalValidation) -> Iterator[Row]:
    """One row a figure of the reference."""
    results = validation.results
    each: list[tuple[Row, Metrics]] = [({}, validation.reference.metrics)]
    if results:
        each += [({"outcome": outcome}, metrics) for outcome, metrics in results.by_outcome.items()]
        each += [({"segment": str(group.segment)}, group.metrics) for group in results.subgroups]
        each += [
            ({"segment": point.segment, "threshold": point.threshold}, point.metrics) for point in results.thresholds
        ]
    for of, metrics in each:
        for name, metric in metrics.items():
            yield dict.fromkeys(("segment", "outcome", "threshold")) | of | {"metric": name} | dict(metric)


_OF_AUDITS: dict[str, Callable[[Audit], Iterator[Row]]] = {
    "windows": _windows,
    "findings": _findings,
    "subgroups": _subgroups,
    "comparisons": _comparisons,
    "outcomes": _outcomes,
    "thresholds": _thresholds,
    "fairness": lambda audit: _disparities(audit.subgroups, audit.findings),
}
# Until a window has been audited, the first two are of the reference.
_OF_THE_REFERENCE: dict[str, Callable[[LocalValidation], Iterator[Row]]] = {
    "thresholds": lambda local: _points(local.results.thresholds if local.results else ()),
    "fairness": lambda local: _disparities(local.results.subgroups if local.results else (), gaps_of(local)),
    "validation": _validation,
}
TABLES = list(_OF_AUDITS | _OF_THE_REFERENCE)


def table_rows(state: ModelState | None, audits: Sequence[Audit], table: str) -> list[Row]:
    """Of one model."""
    if table not in TABLES:
        raise InputError(f"There is no table '{table}'. The tables are: {', '.join(TABLES)}.")

    def keys(model: str, version: int, span: Span) -> Row:
        return dict(zip(KEYS, (model, version, span.start, span.end), strict=True))

    of_audits = _OF_AUDITS.get(table, lambda audit: iter(()))
    rows = [keys(audit.model, audit.version, audit.window) | row for audit in audits for row in of_audits(audit)]
    if rows or not state or not (local := state.local_validation) or table not in _OF_THE_REFERENCE:
        return rows
    return [keys(state.model, local.version, local.reference.period) | row for row in _OF_THE_REFERENCE[table](local)]


def table_csv(rows: Sequence[Row], retired: date | None = None) -> bytes:
    """A retired model's table has a last column, with the day of its retirement."""
    headings = list(dict.fromkeys([*KEYS, *(key for row in rows for key in row)]))
    last = {"retired": retired} if retired else {}
    return as_csv([*headings, *last], ([*(row.get(key) for key in headings), *last.values()] for row in rows))
