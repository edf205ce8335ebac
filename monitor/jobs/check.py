"""Validate a model against its data, and work out what size of change its audits could see."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from statistics import median

from detectors.core.patients import paired_size
from detectors.data.numeric import visible_shift
from detectors.performance.power import standard_errors_needed
from monitor.audit.evidence import budget
from monitor.audit.history.run import refuse_far_references
from monitor.audit.history.versions import Run, VersionHistory
from monitor.audit.reference.plan import Plan
from monitor.audit.reference.validation import detectable
from monitor.config import Config, Model, Version
from monitor.core.errors import InputError
from monitor.core.periods import WINDOWS_A_YEAR
from monitor.core.usercode import load_object
from monitor.jobs.recording import dry_run
from monitor.prepare.joins.account import Account
from monitor.prepare.reader import Window
from monitor.tasks.protocols import Measures

_COLUMNS_SHOWN = 30
# No larger fall is possible.
_LARGEST_FALL = {
    **dict.fromkeys(["auroc", "macro_auroc"], 0.5),
    **dict.fromkeys(["recall", "specificity", "precision", "accuracy", "kappa", "micro_f1"], 1.0),
}


@dataclass(frozen=True)
class Readiness:
    """A version that can be audited. The amounts are those of a typical window."""

    plan: Plan
    windows: int
    last_row: date | None
    notes: set[str]
    patients: float
    labelled: float
    support: float

    def visible_change(self, name: str, windows: int) -> float | None:
        """The change of a metric that would alert four times in five, in so many windows. None if none would."""
        reference = self.plan.reference
        metric, length = reference.record.metrics[name], self.plan.version.periods.window
        if metric.low is None or metric.high is None or not self.labelled:
            return None
        months = max(round(12 * windows / WINDOWS_A_YEAR[length]), 1)
        stated = detectable(self.plan, self.labelled * windows, months)
        if (change := {"auroc": stated.auroc_drop, "recall": stated.recall_drop}.get(name)) is not None:
            return change if change < _LARGEST_FALL.get(name, math.inf) else None  # As the local validation says.
        needed = standard_errors_needed(budget.alpha("performance", length) / len(reference.tested))
        standard_error = (metric.high - metric.low) / (2 * 1.96)
        change = needed * standard_error * math.sqrt(1 + reference.record.labelled / (self.labelled * windows))
        return change if change < _LARGEST_FALL.get(name, math.inf) else None

    @property
    def visible_shift(self) -> float | None:
        """The same for a numeric input in one window, in SD."""
        version = self.plan.version
        alpha = budget.alpha("data", version.periods.window) / (2 * len(version.inputs.features) + 4)
        return visible_shift(paired_size(self.plan.reference.patients, self.patients), alpha)


def _sizes(measures: Measures, window: Window) -> list[float]:
    labelled = window.rows.without_features().labelled()
    return [window.rows.patients.count, len(labelled), measures.support(labelled) if len(labelled) else 0]


def _readiness(run: Run, version: Version, until: date | None) -> Readiness:
    plan, reader = VersionHistory(run, version, until).plan()
    windows, reference, updates = reader.closed_windows(until), plan.reference, version.checks.updates
    for code in filter(None, [updates.train, *(entry.estimator for entry in updates.estimators)]):
        load_object(code, version.scoring.folder)
    whole = [reference.patients, reference.record.labelled, reference.flow.support]
    sizes = [measured for measured in reader.apply(windows, partial(_sizes, plan.baseline)) if measured[1]]
    sizes = sizes or [[size / len(version.periods.reference_periods) for size in whole]]
    typical = map(median, zip(*sizes, strict=True))
    account = Account(reader.parser.joins, reader.parser.reviews).describe(reader.source)
    notes, scorer = reader.source.notes | account, reader.preparation.scorer
    if len(columns := (scorer.file or scorer).unnamed) > 1:
        listed = ", ".join([*columns[:_COLUMNS_SHOWN], *(["..."] if len(columns) > _COLUMNS_SHOWN else [])])
        notes.add(
            f"The model does not name its inputs, so it gets them in the listed order: {listed}. Check that it was "
            "fitted in that order."
        )
    return Readiness(plan, len(windows), reader.source.last_day, notes, *typical)


def check_model(config: Config, model: Model) -> Iterator[Readiness | str]:
    """Each version so far. An earlier one that cannot be read gives a note, since it fails no audit."""
    run = dry_run(config, model)
    refuse_far_references(model, run.now.date())
    for version, until in model.in_use(run.now.date()):
        try:
            yield _readiness(run, version, until)
        except InputError as error:
            if until is None:
                raise
            yield f"Version {version.number} cannot be read any more: {error}"
