"""Compare models whose scores are in one file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from detectors.core.disclosure import MIN_PATIENTS, enough, is_small
from detectors.performance.metrics import binary_metrics
from monitor.config import Version
from monitor.core.disclosure import measurable_groups
from monitor.core.errors import InputError
from monitor.core.record import Comparison, Metrics, recorded
from monitor.core.segments import Membership
from monitor.jobs.loading import load_model
from monitor.prepare.parsing.codebook import learn_codebook, survey
from monitor.prepare.parsing.parser import RowParser
from monitor.sources.files.formats import read_files
from monitor.sources.table import RawTable, Request
from monitor.tasks import task_of
from monitor.tasks.binary.baseline import outcomes_of
from monitor.updates.comparing import Challenger, compare

# A comparison has no time, and a model's description needs one.
_TIMELESS = {
    "time": "(time)",
    "window": "year",
    "label_delay": "0d",
    "reference": {"start": "1970-01-01", "end": "1970-01-01"},
}


@dataclass(frozen=True)
class Compared:
    """Each model's metrics, and the comparisons, at one threshold."""

    threshold: float | None
    """As it was given."""
    metrics: dict[str, Metrics]
    comparisons: list[Comparison]


def _compared(threshold: float | None, version: Version, table: RawTable) -> tuple[Compared, dict[str, Challenger]]:
    """With each model's rows and prediction."""
    task = task_of(version)
    parser = RowParser(version, task, learn_codebook(version, [survey(version, table)]))
    rows = parser(table, np.zeros(len(table), "datetime64[us]")).named({})
    labelled = rows.labelled()
    if not len(labelled):
        raise InputError(f"No row has both a label and a score in '{version.scoring.score}'.")
    if len(labelled) < len(rows):
        table.notes.add("Some rows lack a label or the baseline's score, and are left out.")
    baseline = task.fit(labelled, None)
    strategy = task.strategy(baseline, {})
    challengers = {}
    for name in dict.fromkeys(version.scoring.shadows):
        scored = labelled[np.isfinite(labelled.extras[name])]
        if not enough(baseline.support(scored)):
            raise InputError(
                f"A comparison needs {MIN_PATIENTS} patients with the event and {MIN_PATIENTS} without, each with a "
                f"score in '{version.scoring.score}' and in '{name}'. Figures about fewer could identify them."
            )
        if len(scored) < len(labelled):
            table.notes.add(f"'{name}' is compared on the {len(scored):,} rows that it scored.")
        challengers[name] = Challenger(scored, strategy.deployed(scored, scored.extras[name]))
    models = {str(version.scoring.score): Challenger(labelled, strategy.deployed(labelled))} | challengers
    metrics = {
        name: recorded(
            binary_metrics(
                outcomes_of(model.rows, model.prediction.threshold or 0.0, model.prediction.scores),
                model.prediction.score_type,
            )
        )
        for name, model in models.items()
    }
    memberships = [Membership.fit(labelled, column) for column in version.inputs.subgroups]
    comparisons = compare(strategy, challengers, partial(measurable_groups, memberships, baseline.support))
    return Compared(threshold, metrics, comparisons), models


def _patients_between(lower: Challenger, higher: Challenger) -> int:
    """Those whom a model flags at one threshold and not at another."""
    first, second = (side.prediction.scores >= (side.prediction.threshold or 0.0) for side in (lower, higher))
    return lower.rows[first != second].patients.count


def compare_file(
    path: Path, settings: dict[str, Any], thresholds: Sequence[float] = ()
) -> tuple[list[Compared], set[str]]:
    """The comparison at each threshold, in the order given, and notes on the reading.

    `settings` are configuration keys: the baseline is `score`, and the candidates are `shadows`.
    """

    def version_at(threshold: float | None) -> Version:
        given = {key: value for key, value in (settings | {"threshold": threshold}).items() if value is not None}
        return load_model("compare", given | _TIMELESS | {"source": str(path)}, Path()).versions[0]

    asked: Sequence[float | None] = thresholds or [None]
    versions = {threshold: version_at(threshold) for threshold in asked}
    first = versions[asked[0]]
    table = read_files(str(path), Path(), Request([name for name in first.columns if name != first.source.time]))
    if not len(table):
        raise InputError(f"{path.name} has no rows.")
    results = [_compared(threshold, version, table) for threshold, version in versions.items()]
    for (one, models), (other, others) in combinations(results, 2):
        for name in models:
            if is_small(_patients_between(models[name], others[name])):
                raise InputError(
                    f"For '{name}', the thresholds {one.threshold:g} and {other.threshold:g} differ by fewer than "
                    f"{MIN_PATIENTS} patients, whom the two results could identify. Leave one out."
                )
    return [compared for compared, _ in results], table.notes
