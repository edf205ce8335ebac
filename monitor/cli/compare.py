"""driftrounds compare."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monitor.cli.terminal import print_table, say, warn
from monitor.core.record import Discordance
from monitor.core.words import difference, interval, metric_name, p_value
from monitor.jobs.compare import Compared, compare_file


def _test(test: Discordance) -> list[str]:
    return [f"{test.baseline_only}, {test.candidate_only}", p_value(test.p), p_value(test.p_adjusted)]


def _document(compared: Compared) -> dict[str, Any]:
    return {
        "metrics": {
            column: {name: m.model_dump() for name, m in by_name.items()}
            for column, by_name in compared.metrics.items()
        },
        "comparisons": [comparison.model_dump(mode="json") for comparison in compared.comparisons],
    }


def _show(compared: Compared) -> None:
    metrics, comparisons = compared.metrics, compared.comparisons
    shown = ["recall", "precision", "specificity", "auroc"]
    shown = [name for name in shown if any(by_name[name].value is not None for by_name in metrics.values())]
    print_table(
        ["Model", *(f"{metric_name(name)} (95% CI)" for name in shown)],
        ([column, *(interval(by_name[name]) for name in shown)] for column, by_name in metrics.items()),
    )
    say("\nMcNemar's exact test. The counts are cases that only the baseline, and only the candidate, got right.\n")
    print_table(
        ["Candidate", "Recall", "p", "Holm", "Specificity", "p", "Holm"],
        ([c.candidate, *(cell for test in c.tests.values() for cell in _test(test))] for c in comparisons),
    )
    rows = [
        [c.candidate, where, metric_name(name), difference(change), p_value(change.p)]
        for c in comparisons
        for where, changes in [
            ("all", {name: d for name, d in c.differences.items() if name not in c.tests}),
            *((str(group.segment), group.differences) for group in c.subgroups),
        ]
        for name, change in changes.items()
    ]
    if rows:
        say()
        print_table(["Candidate", "Cases", "Metric", "Candidate less baseline (95% CI)", "p"], rows)


def run_compare(path: Path, settings: dict[str, Any], thresholds: Sequence[float], *, as_json: bool) -> None:
    results, notes = compare_file(path, settings, thresholds)
    for note in sorted(notes):
        warn(f"Note: {note}")
    several = len(results) > 1
    if as_json:
        each = [{"threshold": compared.threshold} | _document(compared) for compared in results]
        print(json.dumps({"thresholds": each} if several else _document(results[0]), allow_nan=False))
        return
    for compared in results:
        if several:
            say(f"At a threshold of {compared.threshold:g}\n", "bold")
        _show(compared)
        if several:
            say()
    if several:
        say("Holm's adjustment is over the candidates at one threshold, and not over the thresholds.")
