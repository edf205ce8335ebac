"""driftrounds audit."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from monitor.alerts.delivery import Courier
from monitor.alerts.receivers import all_destinations, problems_by_model
from monitor.alerts.retirement import follow_configuration
from monitor.audit.history.run import Result, audit_model, moment_of
from monitor.cli import ALERTED, BAD_INPUT, exit_status
from monitor.cli.terminal import plain, print_table, progress, say, warn
from monitor.config import Config, Model
from monitor.core.errors import StoreError, describe
from monitor.core.periods import window_name
from monitor.core.record import Audit
from monitor.core.state import CHOICES, Interim, ModelState, cost_of, lead_of
from monitor.core.words import (
    ACTIONS,
    KINDS,
    CaseTable,
    case_tables,
    count,
    interval,
    metric_name,
    sentence_case,
    subject_name,
    treatment_note,
)
from monitor.jobs.loading import load_config
from monitor.jobs.recording import run_and_store, within
from monitor.report.portfolio import headline, standing_of, troubles
from monitor.report.ranking import concern
from monitor.store import Store
from monitor.store.outbox import pending

_COLOURS = {"keep": "green", "insufficient_evidence": "dim"}
_MAX_DESCRIBED = 5
_MAX_WINDOWS = 60  # Five years of months. A first audit of daily windows has thousands.


def _unusable_destinations(config: Config, models: Sequence[Model]) -> dict[str, str]:
    problems = problems_by_model(config)
    return {
        model.name: f"Alerts cannot be sent. {' '.join(problems[model.name])}"
        for model in models
        if problems[model.name]
    }


def audit_all(
    config: Config, models: Sequence[Model], as_of: datetime | None, *, restate: bool = False
) -> tuple[list[Result], dict[str, Exception]]:
    """Audit each model, and send its alerts. One model's failure does not stop the others."""
    store = None if as_of else Store(config.store_url, config.folder)
    for name in follow_configuration(config, store, datetime.now(UTC)) if store else []:
        warn(f"{name} is no longer in the configuration, so it is retired. Its history is kept.")
    results, failures, limit = [], {}, config.service.audit_timeout
    courier = Courier(config, store) if store else None
    for model in models:
        if courier:
            with suppress(StoreError):  # The last delivery reports it.
                courier.dispatch()  # What is waiting does not wait for this audit, too.
        try:
            with progress(model.name) as step:
                result = (
                    run_and_store(store, model, step, restate=restate, timeout=limit)
                    if store
                    else within(limit, partial(audit_model, model, moment_of(model, as_of), None), step)
                )
        except Exception as error:
            if os.environ.get("DRIFTROUNDS_DEBUG"):
                raise
            warn(f"Error in {model.name}: {describe(error)}")
            failures[model.name] = error
            continue
        assert result
        results.append(result)
        for note in result.state.notes:
            warn(f"Note on {model.name}: {note}")
    if store and courier:
        for name, problem in _unusable_destinations(config, models).items():
            warn(f"Error in {name}: {problem}")
        courier.finish()
        if all_destinations(config) and (waiting := pending(store)):
            warn(f"{waiting} alert message(s) could not be delivered yet, and will be tried again.")
        store.close()
    return results, failures


def _row(audit: Audit, metrics: Sequence[str]) -> list[object]:
    action = audit.recommendation.action
    second = audit.metrics[metrics[1]].value
    return [
        window_name(audit.window) + (f" v{audit.version}" if audit.version > 1 else ""),
        "no data" if audit.rows == 0 else count(audit.rows),
        count(audit.labelled),
        interval(audit.metrics[metrics[0]]),
        "\u2013" if second is None else f"{second:.2f}",
        len(audit.alerts) or "",
        plain(ACTIONS[action][0].lower(), _COLOURS.get(action, "bold red")),
    ]


def _so_far(interim: Interim) -> str:
    counts = {"rows": interim.rows, "labelled": interim.labelled}
    figures = [f"{count(number)} {name}" for name, number in counts.items() if number is not None]
    figures += [
        f"{metric_name(key)} {interval(metric)}"
        for key in interim.key_metrics[:2]
        if (metric := interim.metrics.get(key)) and metric.value is not None
    ]
    shown = ", ".join(figures) or "too few patients for figures"
    return f"{window_name(interim.window)} so far, up to {interim.through} (provisional): {shown}."


def _show_cases(table: CaseTable) -> None:
    rows = (
        [name + (", advised" if advised else ""), cases.flagged, cases.missed, cases.false_flags]
        for name, cases, advised in table.rows
    )
    say()
    print_table(table.headings, rows, right=table.headings[1:])
    say(f"{table.title}\n", "dim")


def _show_windows(audits: Sequence[Audit]) -> None:
    latest, earlier = audits[-1], audits[:-_MAX_WINDOWS]
    if earlier:
        alerted = sum(bool(audit.alerts) for audit in earlier)
        say(f"Earlier windows, which --json prints: {len(earlier):,}, with alerts in {alerted:,}.")
    metrics = latest.key_metrics
    names = ["O/E" if key == "oe_ratio" else sentence_case(metric_name(key)) for key in metrics[:2]]
    headings = ["Window", "Rows", "Labelled", f"{names[0]} (95% CI)", names[1], "Alerts", "Advice"]
    rows = (_row(audit, metrics) for audit in audits[-_MAX_WINDOWS:])
    print_table(headings, rows, right=["Rows", "Labelled", "Alerts"])
    if latest.treatment:
        say(f"{window_name(latest.window)}: {treatment_note(latest.treatment)}")


def _show_alerts(state: ModelState) -> None:
    for kind, interim in dict.fromkeys((alert.finding.kind, alert.interim) for alert in state.alerts):
        same = [alert.finding for alert in state.alerts if (alert.finding.kind, alert.interim) == (kind, interim)]
        mark = " (provisional)" if interim else ""
        # The reason has already described the degradation.
        if kind in ("concept", "performance", "subgroup") or len(same) > _MAX_DESCRIBED:
            more = f" and {len(same) - _MAX_DESCRIBED} more" if len(same) > _MAX_DESCRIBED else ""
            say(f"  ! {KINDS[kind]}: {', '.join(map(subject_name, same[:_MAX_DESCRIBED]))}{more}{mark}")
        else:
            for finding in same:
                name = KINDS[kind] if finding.subject == kind else f"{KINDS[kind]} ({finding.subject})"
                say(f"  ! {name}: {finding.message}{mark}")


def show(result: Result) -> None:
    state = result.state
    say(f"\n{state.model}", "bold underline")
    if result.audits:
        _show_windows(result.audits)
    if state.interim:
        say(_so_far(state.interim))
    say()
    if not state.provisional and any(alert.interim for alert in state.alerts):
        say("The latest rows have raised alerts that no audit has judged yet.", "bold red")
    if state.source_stopped and state.action == "keep":
        say(f"The advice is of the past: there has been no row since {state.last_row}.", "bold red")
    if (advice := state.recommendation) and not state.awaiting:
        if state.old_keep:
            say(state.caveat or "", "bold red")
        say(" ".join(lead_of(advice)), "bold")
        for table in case_tables(advice):
            _show_cases(table)
        for paragraph in filter(None, [*cost_of(advice), advice.reason, None if state.old_keep else state.caveat]):
            say(paragraph)
    else:
        say(state.verdict, "bold")
    if advice and state.masked_note:
        say(state.masked_note, "bold red")
    if state.decision:
        say(f"A decision is in force. {state.decision.summary}", "bold")
    _show_alerts(state)
    if state.coped_note:
        say(f"  {state.coped_note}")
    if state.source_stopped:
        say(f"  ! The source has stopped: its last row is from {state.last_row}.")
        say("    For an old extract use --as-of, and for a rare export set max_lag.", "dim")
    if state.vanished:
        say(f"  ! {state.vanished_note} `driftrounds audit --restate` accepts the source as it is.")
    if state.aged_out_note:
        say(f"  {state.aged_out_note}", "dim")


def _show_portfolio(results: Sequence[Result], failures: Mapping[str, Exception]) -> None:
    models: list[tuple[str, ModelState | None, str | None]] = [
        (result.state.model, result.state, None) for result in results
    ]
    models += [(name, None, describe(error)) for name, error in failures.items()]
    say(f"\n{headline([(state, bool(error)) for _, state, error in models])}", "bold underline")
    rows = []
    for name, state, error in sorted(models, key=lambda entry: concern(entry[1], failing=bool(entry[2])), reverse=True):
        standing, decision = standing_of(state, error), state.decision if state else None
        rows.append(
            [
                name,
                ", ".join([standing.label, *troubles(state, error)]),
                standing.line,
                CHOICES[decision.decision][0] if decision else "",
            ]
        )
    print_table(["Model", "Standing", "Why", "Decision"], rows)


def run_audit(
    path: Path,
    name: str | None,
    as_of: datetime | None,
    *,
    as_json: bool,
    fail_on_alert: bool,
    restate: bool = False,
    metrics_file: Path | None = None,
) -> int:
    config = load_config(path)
    models = [config.model(name)] if name else list(config.models.values())
    results, failures = audit_all(config, models, as_of, restate=restate)
    unusable = {} if as_of else _unusable_destinations(config, models)
    errors = [*((model, describe(error)) for model, error in failures.items()), *unusable.items()]
    if as_json:
        document = {
            "audits": [audit for result in results for audit in result.audits],
            "models": [result.state.model_dump(mode="json", exclude={"as_of"}) for result in results],
            "errors": [{"model": model, "error": error} for model, error in errors],
        }
        # One audit at a time is turned into dictionaries, which take far more memory than their text.
        print(json.dumps(document, allow_nan=False, default=partial(Audit.model_dump, mode="json")))
    else:
        for result in results:
            show(result)
        if len(models) > 1:
            _show_portfolio(results, failures)
    if metrics_file:
        from monitor.cli.metrics_file import write_metrics

        write_metrics(config, metrics_file)
    if unusable:
        return BAD_INPUT
    if failures:
        return max(map(exit_status, failures.values()))
    return ALERTED if fail_on_alert and any(result.state.pages for result in results) else 0
