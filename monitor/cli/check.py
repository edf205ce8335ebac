"""driftrounds check."""

import math

from monitor.alerts.delivery import check_destinations
from monitor.audit.evidence.pools import ENOUGH_EVENTS
from monitor.cli import exit_status
from monitor.cli.terminal import print_table, progress, say, warn
from monitor.config import Config
from monitor.core.errors import describe
from monitor.core.periods import WINDOWS_A_YEAR
from monitor.core.words import interval, metric_name, sentence_case
from monitor.jobs.check import Readiness, check_model


def _show_power(ready: Readiness) -> None:
    plan, length, traits = ready.plan, ready.plan.version.periods.window, ready.plan.baseline.traits
    say(
        f"  A typical {length}: {ready.patients:,.0f} patients, {ready.support:,.0f} {traits.support_noun} to judge by."
    )
    if 0 < ready.support < ENOUGH_EVENTS:
        say(f"  Windows are pooled: a first verdict of keep takes about {math.ceil(ENOUGH_EVENTS / ready.support)}.")
    say("\nThe smallest change that would alert four times in five:\n")
    spans = {f"In one {length}": 1} | ({} if length == "year" else {"In a year": WINDOWS_A_YEAR[length]})
    rows = []
    for name in traits.key_metrics[:3]:
        changes = [ready.visible_change(name, windows) for windows in spans.values()]
        cells = [f"{change:.2g}" if change else "none" for change in changes]
        rows.append([sentence_case(metric_name(name)), interval(plan.reference.record.metrics[name]), *cells])
    if plan.version.inputs.numbers:
        rows.append(["A numeric input", "", f"{shift:.2g} SD" if (shift := ready.visible_shift) else "none"])
    print_table(["Measure", "Reference (95% CI)", *spans], rows)
    say("\nThese are approximate. The change-point model often sees a change sooner.")


def _show(ready: Readiness) -> None:
    plan, reference = ready.plan, ready.plan.reference
    record, noun = reference.record, plan.baseline.traits.support_noun
    state = "the reference looks wrong" if reference.caveats.invalid else "ready to audit"
    say(f"\n{plan.model}{f', version {plan.version.number}' if plan.version.periods.since else ''}: {state}", "bold")
    say(f"  Reference {record.period}: {record.rows:,} rows, {record.labelled:,} with a known outcome.")
    say(f"  {ready.windows} closed window(s) since; the last row is from {ready.last_row}.")
    for note in sorted(ready.notes):
        say(f"  Note: {note}")
    if warning := reference.caveats.invalid or reference.caveats.warning:
        say(f"  ! {warning}")
    if season := reference.caveats.season:
        say(f"  Note: {season}")
    if reference.flow.support < ENOUGH_EVENTS:
        say(f"  The reference has under {ENOUGH_EVENTS} {noun}. A longer one would see more.")
    _show_power(ready)


def run_check(config: Config, name: str | None) -> int:
    check_destinations(config)
    status = 0
    for model in [config.model(name)] if name else config.models.values():
        try:
            with progress(model.name) as step:
                step("reading")
                versions = list(check_model(config, model))
            for ready in versions:
                say(f"\n{model.name}: {ready}") if isinstance(ready, str) else _show(ready)
        except Exception as error:
            warn(f"Error in {model.name}: {describe(error)}")
            status = max(status, exit_status(error))
    return status
