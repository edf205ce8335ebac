"""driftrounds check."""

import math
from datetime import UTC, datetime
from functools import partial
from statistics import median

from detectors.core.patients import paired_size
from detectors.data.numeric import visible_shift
from detectors.performance.power import reach
from monitor.alerts.delivery import check_destinations
from monitor.audit import budget
from monitor.audit.evidence import ENOUGH_EVENTS
from monitor.audit.run import windows_with_rows
from monitor.audit.summary import ReferenceSummary, summarise_reference
from monitor.cli import exit_status
from monitor.cli.terminal import print_table, progress, say, warn
from monitor.config import Config, Model
from monitor.core.errors import describe
from monitor.core.periods import WINDOWS_A_YEAR
from monitor.core.usercode import load_object
from monitor.core.words import interval, metric_name, sentence_case
from monitor.prepare.history import History, Slice
from monitor.tasks import Task

_SHARES = {"recall", "specificity", "precision", "accuracy", "kappa", "micro_f1"}


def _sizes(task: Task, window: Slice) -> list[float]:
    labelled = window.rows.without_features().labelled()
    return [window.rows.patients.count, len(labelled), task.support(labelled) if len(labelled) else 0]


def _show_power(reference: ReferenceSummary, patients: float, labelled: float, support: float) -> None:
    """The amounts are those of a typical window."""
    spec, task, record = reference.spec, reference.task, reference.record
    say(f"  A typical {spec.periods.window}: {patients:,.0f} patients, {support:,.0f} {task.support_noun} to judge by.")
    if 0 < support < ENOUGH_EVENTS:
        say(f"  Windows are pooled: a first verdict of keep takes about {math.ceil(ENOUGH_EVENTS / support)} of them.")
    say("\nThe smallest change that would alert four times in five:\n")
    spans = {f"In one {spec.periods.window}": 1} | (
        {} if spec.periods.window == "year" else {"In a year": WINDOWS_A_YEAR[spec.periods.window]}
    )
    strict, rows = reach(budget.alpha("performance", spec.periods.window) / len(reference.harm_metrics)), []
    for name in task.key_metrics[:3]:
        metric = record.metrics[name]
        if metric.low is not None and metric.high is not None and labelled:
            error = (metric.high - metric.low) / (2 * 1.96)
            sizes = [labelled * windows for windows in spans.values()]
            changes = [strict * error * math.sqrt(1 + record.labelled / size) for size in sizes]
            beyond_reach = 0.5 if "auroc" in name else 1.0 if name in _SHARES else math.inf
            cells = [f"{change:.2g}" if change < beyond_reach else "none" for change in changes]
            rows.append([sentence_case(metric_name(name)), interval(metric), *cells])
    if spec.inputs.numbers and patients:
        size = paired_size(reference.inputs.patients, patients)
        shift = visible_shift(size, budget.alpha("data", spec.periods.window) / (2 * len(spec.inputs.features) + 4))
        rows.append(["A numeric input", "", f"{shift:.2g} SD" if shift else "none"])
    print_table(["Measure", "Reference (95% CI)", *spans], rows)
    say("\nThese are approximate. The sequential test often sees a change sooner.")


def _check_model(model: Model) -> None:
    now = model.schedule.local(datetime.now(UTC))
    for spec, until in model.in_use(now.date()):
        with progress(model.name) as step:
            step("reading")
            history = History(spec, now)
            reference = summarise_reference(history)
            windows = windows_with_rows(history, until)
            sizes = [own for own in history.apply(windows, partial(_sizes, reference.task)) if own[0]]
            for name in filter(
                None, [spec.checks.updates.train, *(entry.estimator for entry in spec.checks.updates.estimators)]
            ):
                load_object(name, spec.source.folder)
        record = reference.record
        say(f"\n{model.name}{f', version {spec.number}' if spec.periods.since else ''}: ready to audit", "bold")
        say(f"  Reference {record.period}: {record.rows:,} rows, {record.labelled:,} with a known outcome.")
        say(f"  {len(windows)} closed window(s) since; the last row is from {history.source.last_day}.")
        for note in sorted(history.source.notes):
            say(f"  Note: {note}")
        if warning := reference.flaw or reference.doubt:
            say(f"  ! {warning}")
        if reference.flow.support < ENOUGH_EVENTS:
            say(
                f"  The reference has under {ENOUGH_EVENTS} {reference.task.support_noun}. A longer one would see more."
            )
        usual = [reference.inputs.patients, record.labelled, reference.flow.support]
        labelled = [own for own in sizes if own[1]] or [[size / len(spec.periods.reference_periods) for size in usual]]
        _show_power(reference, *map(median, zip(*labelled, strict=True)))


def run_check(config: Config, name: str | None) -> int:
    check_destinations(config)
    status = 0
    for model in [config.model(name)] if name else config.models.values():
        try:
            _check_model(model)
        except Exception as error:
            warn(f"Error in {model.name}: {describe(error)}")
            status = max(status, exit_status(error))
    return status
