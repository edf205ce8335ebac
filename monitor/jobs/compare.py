"""Compare models whose scores are in one file."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detectors.core.disclosure import MIN_PATIENTS, enough
from detectors.performance.metrics import binary_metrics
from monitor.core.disclosure import measurable_groups
from monitor.core.errors import InputError
from monitor.core.record import Comparison, Metrics, recorded
from monitor.core.segments import Membership
from monitor.jobs.loading import load_model
from monitor.prepare.parsing.codebook import learn_codebook, survey
from monitor.prepare.parsing.parser import RowParser
from monitor.sources.files.formats import read_files
from monitor.sources.table import Request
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


def compare_file(path: Path, settings: dict[str, Any]) -> tuple[dict[str, Metrics], list[Comparison], set[str]]:
    """Each model's metrics, the comparisons, and notes on the reading.

    `settings` are configuration keys: the baseline is `score`, and the candidates are `shadows`.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    (version,) = load_model("compare", given | _TIMELESS | {"source": str(path)}, Path()).versions
    table = read_files(str(path), Path(), Request([name for name in version.columns if name != version.source.time]))
    if not len(table):
        raise InputError(f"{path.name} has no rows.")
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
    metrics = {
        name: recorded(
            binary_metrics(
                outcomes_of(challenger.rows, challenger.prediction.threshold or 0.0, challenger.prediction.scores),
                challenger.prediction.score_type,
            )
        )
        for name, challenger in (
            {str(version.scoring.score): Challenger(labelled, strategy.deployed(labelled))} | challengers
        ).items()
    }
    memberships = [Membership.fit(labelled, column) for column in version.inputs.subgroups]
    return (
        metrics,
        compare(strategy, challengers, partial(measurable_groups, memberships, baseline.support)),
        table.notes,
    )
