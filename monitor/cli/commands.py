"""The commands and their options."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.core.version import __version__

if TYPE_CHECKING:
    from monitor.config import Config

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The TOML file that describes the models.")]
DataFile = Annotated[Path, typer.Argument(metavar="FILE", help="CSV, Parquet or Excel.")]
OneModel = Annotated[str, typer.Option("--model", metavar="NAME", help="The model.")]
AnyModel = Annotated[str | None, typer.Option("--model", metavar="NAME", help="Only this model.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def _day(name: str, about: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(name, formats=["%Y-%m-%d"], metavar="DATE", help=about)
    return option


def _column(about: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="COLUMN", help=about)
    return option


AsOf = Annotated[datetime | None, _day("--as-of", "What an audit would have said on that day. Stores nothing.")]


class FailOn(StrEnum):
    alert = "alert"


class Choice(StrEnum):
    accept = "accept"
    defer = "defer"
    update = "update"
    retire = "retire"
    withdraw = "withdraw"


class ResultTable(StrEnum):
    windows = "windows"
    findings = "findings"
    subgroups = "subgroups"
    comparisons = "comparisons"
    outcomes = "outcomes"
    thresholds = "thresholds"
    fairness = "fairness"
    validation = "validation"


class Share(StrEnum):
    recall = "recall"
    specificity = "specificity"
    precision = "precision"


def _config(path: Path) -> "Config":
    from monitor.jobs.loading import load_config

    return load_config(path)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"driftrounds {__version__}")
        raise typer.Exit


@app.callback()
def driftrounds(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Audit deployed clinical models, and say whether to keep, recalibrate, refit or retrain them."""


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where to leave its files.")] = Path("driftrounds-demo"),
) -> None:
    """Audit the models of a synthetic hospital."""
    from monitor.cli.demo import run_demo

    raise typer.Exit(run_demo(folder))


@app.command()
def init(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="The predictions, and any outcomes, events or measurements.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.toml")] = Path("driftrounds.toml"),
    time: Annotated[str | None, _column("When each prediction was made.")] = None,
    label: Annotated[str | None, _column("The outcome.")] = None,
    score: Annotated[str | None, _column("The model's logged score.")] = None,
    patient: Annotated[str | None, _column("The patient's identifier.")] = None,
    task: Annotated[str | None, typer.Option(help="Such as binary, survival, ordinal or regression.")] = None,
    event_time: Annotated[str | None, _column("When the event happened, or its type in a table of events.")] = None,
    horizon: Annotated[str | None, typer.Option(help="How far ahead the model predicts, such as 12h.")] = None,
    positive: Annotated[str | None, typer.Option(help="The label of an event, unless it is 1, true or yes.")] = None,
    time_format: Annotated[
        str | None, typer.Option(help="day-first, month-first, year-first, excel, unix or a pattern.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, if the file leaves it open.")] = None,
    sheet: Annotated[str | None, typer.Option(help="The workbook's sheet.")] = None,
) -> None:
    """Write a first configuration for one export or several. What you do not name is guessed."""
    from monitor.cli.init import run_init

    given = {"time": time, "label": label, "score": score, "patient": patient, "positive": positive}
    given |= {"time_format": time_format, "decimal": decimal, "sheet": sheet}
    given |= {"task": task, "event_time": event_time, "horizon": horizon}
    run_init(files, out, {key: value for key, value in given.items() if value is not None})


@app.command()
def check(config: ConfigFile, model: AnyModel = None) -> None:
    """Validate configuration, data and models, and say what size of change can be seen. Stores nothing."""
    from monitor.cli.check import run_check

    raise typer.Exit(run_check(_config(config), model))


@app.command()
def audit(
    config: ConfigFile,
    model: AnyModel = None,
    as_of: AsOf = None,
    json: Json = False,
    fail_on: Annotated[
        FailOn | None, typer.Option(help="Exit with 3 if a model's current state needs attention.")
    ] = None,
    restate: Annotated[
        bool, typer.Option("--restate", help="Let the source and model file, as they are now, replace the record.")
    ] = False,
    metrics_file: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Write every model's Prometheus series to this file.")
    ] = None,
) -> None:
    """Audit every closed window, and check the open one."""
    if metrics_file and as_of:
        raise typer.BadParameter("--metrics-file holds today's state, so it cannot go with --as-of.")
    if restate and as_of:
        raise typer.BadParameter("--as-of stores nothing, so it cannot go with --restate.")
    from monitor.cli.audit import run_audit

    raise typer.Exit(
        run_audit(
            config,
            model,
            as_of,
            as_json=json,
            fail_on_alert=fail_on is not None,
            restate=restate,
            metrics_file=metrics_file,
        )
    )


@app.command()
def report(
    config: ConfigFile,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .html for the report, or .csv for a table.")],
    model: AnyModel = None,
    as_of: AsOf = None,
    table: Annotated[ResultTable, typer.Option(help="What a CSV holds.")] = ResultTable.windows,
) -> None:
    """Bring the audits up to date, and write the committee's report on one model or on all."""
    from monitor.cli.report import run_report

    raise typer.Exit(run_report(_config(config), model, out, as_of, table.value))


@app.command()
def card(
    config: ConfigFile,
    model: OneModel,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .html for a page, or .xml for CHAI's format.")],
    as_of: AsOf = None,
) -> None:
    """Bring the audits up to date, and write the model's card, with its local results and monitoring plan."""
    from monitor.cli.card import run_card

    raise typer.Exit(run_card(_config(config), model, out, as_of))


@app.command()
def serve(
    config: ConfigFile,
    host: Annotated[str, typer.Option(help="Any but loopback needs credentials.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Audit on schedule, and serve the dashboard, the API and /metrics."""
    from monitor.service.app import serve

    serve(_config(config), host, port)


@app.command()
def compare(
    file: DataFile,
    label: Annotated[str, _column("The true outcome.")],
    baseline: Annotated[str, _column("The deployed model's scores, or its yes or no.")],
    candidate: Annotated[list[str], _column("A challenger's. Give it once for each.")],
    threshold: Annotated[
        list[float] | None,
        typer.Option(help="The lowest score that flags a case. Give it once for each.  [default: 0.5]"),
    ] = None,
    positive: Annotated[str | None, typer.Option(help="The label of an event, unless it is 1, true or yes.")] = None,
    patient: Annotated[str | None, _column("If a patient can have several rows.")] = None,
    subgroup: Annotated[list[str] | None, _column("Also compare within each of its levels.")] = None,
    score_type: Annotated[str | None, typer.Option(help="percent, logit or points, if not probabilities.")] = None,
    json: Json = False,
) -> None:
    """Compare models on the same cases: McNemar, DeLong and paired losses."""
    from monitor.cli.compare import run_compare

    settings = {"label": label, "score": baseline, "shadows": candidate, "positive": positive}
    settings |= {"patient": patient, "subgroups": subgroup, "score_type": score_type}
    run_compare(file, settings, threshold or [], as_json=json)


@app.command()
def export(
    config: ConfigFile,
    model: OneModel,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder.")],
    candidate: Annotated[str | None, typer.Option(metavar="NAME", help="Another candidate that was tried.")] = None,
) -> None:
    """Bring the audits up to date, and write the advised update with its evidence."""
    from monitor.cli.export import run_export

    run_export(_config(config), model, out, candidate)


@app.command()
def backtest(config: ConfigFile, model: OneModel, json: Json = False) -> None:
    """Replay history: following the advice, against never updating and refitting every window."""
    from monitor.cli.backtest import show_backtest

    show_backtest(_config(config).model(model), as_json=json)


@app.command()
def incidents(
    config: ConfigFile, every: Annotated[bool, typer.Option("--all", help="Resolved ones too.")] = False
) -> None:
    """List the open incidents."""
    from monitor.cli.operate import show_incidents

    show_incidents(_config(config), resolved_too=every)


@app.command()
def acknowledge(
    config: ConfigFile,
    number: Annotated[int, typer.Argument(min=1, max=2**31 - 1)],
    by: Annotated[str, typer.Option(metavar="NAME")],
    note: Annotated[str, typer.Option(help="It stays on record.")],
    note_only: Annotated[bool, typer.Option("--note-only", help="Add the note, and leave who has it.")] = False,
) -> None:
    """Record who has taken an incident on."""
    from monitor.cli.operate import run_acknowledge

    run_acknowledge(_config(config), number, by, note, take=not note_only)


@app.command()
def decide(
    config: ConfigFile,
    model: OneModel,
    decision: Annotated[Choice, typer.Option()],
    by: Annotated[str, typer.Option(metavar="NAME")],
    note: Annotated[str, typer.Option(help="Why. It stays on record.")],
    until: Annotated[datetime | None, _day("--until", "The day on which it ends. A deferral needs one.")] = None,
) -> None:
    """Record a committee's decision. It quiets the alerts that are shown now, while they last and get no worse."""
    from monitor.cli.operate import run_decide

    run_decide(_config(config), model, decision.value, by, note, until.date() if until else None)


@app.command()
def test_alert(config: ConfigFile, model: AnyModel = None) -> None:
    """Send a test message to every destination."""
    from monitor.cli.operate import send_test_alert

    raise typer.Exit(send_test_alert(_config(config), model))


@app.command()
def backup(config: ConfigFile, out: Annotated[Path, typer.Option(metavar="FILE", help="A new file.")]) -> None:
    """Copy a SQLite store, even while the service runs."""
    from monitor.cli.operate import run_backup

    run_backup(_config(config), out)


review = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(review, name="review", help="Plan, draw and check a sample for chart review.")


@review.command()
def plan(
    config: Annotated[Path | None, typer.Argument(metavar="[CONFIG]", help="Its reference gives the figures.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model, if CONFIG is given.")] = None,
    drop: Annotated[float, typer.Option(help="The fall to be seen.")] = 0.1,
    metric: Annotated[Share, typer.Option()] = Share.recall,
    baseline: Annotated[float | None, typer.Option(help="The metric's value now.")] = None,
    rate: Annotated[float | None, typer.Option(help="The event rate; for precision, the flag rate.")] = None,
    power: Annotated[float, typer.Option(min=0.5, max=0.999)] = 0.8,
) -> None:
    """Say how many rows to review to see a given drop."""
    from monitor.cli.review import current_plan, run_plan

    if bool(config) != bool(model):
        raise typer.BadParameter("CONFIG and --model go together.")
    run_plan(
        current_plan(_config(config), model) if config and model else None, metric.value, drop, power, baseline, rate
    )


@review.command()
def sample(
    config: ConfigFile,
    model: OneModel,
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The worksheet. It holds patient data.")],
    size: Annotated[int, typer.Option(min=1, max=100_000)] = 200,
    window: Annotated[
        datetime | None,
        _day(
            "--window",
            "A day in the window, or in the reference.  [default: one that awaits review, or the last mature one]",
        ),
    ] = None,
    stratified: Annotated[
        bool | None,
        typer.Option(
            "--stratified/--random",
            help="Draw by strata, with weights.  [default: with a proxy_label]",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
) -> None:
    """Draw unlabelled rows to a worksheet."""
    from monitor.cli.review import run_sample

    run_sample(_config(config), model, window.date() if window else None, size, out, stratified=stratified, seed=seed)


@review.command("status")
def review_status(
    config: ConfigFile,
    model: OneModel,
    window: Annotated[datetime | None, _day("--window", "A day in the window.  [default: as for sample]")] = None,
    json: Json = False,
) -> None:
    """Say whether the reviews so far have decided: degraded, keep or continue."""
    from monitor.cli.review import run_status

    run_status(_config(config), model, window.date() if window else None, as_json=json)


@review.command()
def agreement(
    file: DataFile,
    first: Annotated[str, _column("One reviewer's labels.")],
    second: Annotated[str, _column("The other's.")],
    json: Json = False,
) -> None:
    """Cohen's kappa between two reviewers."""
    from monitor.cli.review import run_agreement

    run_agreement(file, first, second, as_json=json)
