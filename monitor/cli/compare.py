"""driftrounds compare."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from detectors.performance.metrics import binary_metrics
from monitor.cli.terminal import print_table, say, warn
from monitor.core.errors import InputError
from monitor.core.record import Comparison, Discordance, Metrics, recorded
from monitor.core.words import difference, interval, metric_name, p_value
from monitor.jobs.loading import load_model
from monitor.prepare.parser import Typer
from monitor.sources.files import read_files
from monitor.sources.table import Request
from monitor.tasks.binary import BinaryTask, outcomes_of
from monitor.updates.comparing import Rival, compare

# A comparison has no time, and a model's description needs one.
_TIMELESS = {
    "time": "(time)",
    "window": "year",
    "label_delay": "0d",
    "reference": {"start": "1970-01-01", "end": "1970-01-01"},
}


def compare_file(path: Path, settings: dict[str, Any]) -> tuple[dict[str, Metrics], list[Comparison]]:
    """`settings` are configuration keys: the baseline is `score`, and the candidates are `shadows`."""
    given = {key: value for key, value in settings.items() if value is not None}
    (spec,) = load_model("compare", given | _TIMELESS | {"source": str(path)}, Path()).versions
    table = read_files(str(path), Path(), Request([name for name in spec.columns if name != spec.source.time]))
    if not len(table):
        raise InputError(f"{path.name} has no rows.")
    times = pa.array(np.zeros(len(table), "datetime64[us]"))
    rows = Typer(spec).rows(replace(table, data=table.data.append_column(spec.source.time, times)))
    labelled = rows.labelled()
    if not len(labelled):
        raise InputError(f"No row has both a label and a score in '{spec.scoring.score}'.")
    if left_out := len(rows) - len(labelled):
        table.notes.add(f"{left_out:,} row(s) lack a label or the baseline's score, and are left out.")
    ladder = BinaryTask.learn(spec, labelled, None).ladder()
    rivals = {}
    for name in dict.fromkeys(spec.scoring.shadows):
        scored = labelled[np.isfinite(labelled.extras[name])]
        if not len(scored):
            raise InputError(f"No labelled row has a score in '{name}'.")
        if len(scored) < len(labelled):
            table.notes.add(f"'{name}' is compared on the {len(scored):,} rows that it scored.")
        rivals[name] = Rival(scored, ladder.deployed(scored, scored.extras[name]))
    metrics = {
        name: recorded(
            binary_metrics(
                outcomes_of(rival.rows, rival.prediction.threshold or 0.0, rival.prediction.scores),
                rival.prediction.score_type,
            )
        )
        for name, rival in ({str(spec.scoring.score): Rival(labelled, ladder.deployed(labelled))} | rivals).items()
    }
    for note in sorted(table.notes):
        warn(f"Note: {note}")
    return metrics, compare(ladder, rivals, spec.inputs.subgroups)


def _test(test: Discordance) -> list[str]:
    return [f"{test.baseline_only}, {test.candidate_only}", p_value(test.p), p_value(test.p_adjusted)]


def run_compare(path: Path, settings: dict[str, Any], *, as_json: bool) -> None:
    metrics, comparisons = compare_file(path, settings)
    if as_json:
        document = {
            "metrics": {column: {name: m.model_dump() for name, m in own.items()} for column, own in metrics.items()},
            "comparisons": [comparison.model_dump(mode="json") for comparison in comparisons],
        }
        print(json.dumps(document, allow_nan=False))
        return
    shown = ["recall", "precision", "specificity", "auroc"]
    shown = [name for name in shown if any(own[name].value is not None for own in metrics.values())]
    print_table(
        ["Model", *(f"{metric_name(name)} (95% CI)" for name in shown)],
        ([column, *(interval(own[name]) for name in shown)] for column, own in metrics.items()),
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
            *((f"{group.column}={group.level}", group.differences) for group in c.subgroups),
        ]
        for name, change in changes.items()
    ]
    if rows:
        say()
        print_table(["Candidate", "Cases", "Metric", "Candidate less baseline (95% CI)", "p"], rows)
