"""The commands and their options."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from monitor import __version__

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The TOML file that describes the models.")]
OneModel = Annotated[str, typer.Option("--model", metavar="NAME", help="The model.")]
AnyModel = Annotated[str | None, typer.Option("--model", metavar="NAME", help="Only this model.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]


def _day(name: str, about: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(name, formats=["%Y-%m-%d"], metavar="DATE", help=about)
    return option


AsOf = Annotated[datetime | None, _day("--as-of", "What an audit would have said on that day. Stores nothing.")]


class FailOn(StrEnum):
    alert = "alert"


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
def audit(
    config: ConfigFile,
    model: AnyModel = None,
    as_of: AsOf = None,
    json: Json = False,
    fail_on: Annotated[
        FailOn | None, typer.Option(help="Exit with 3 if a model's current state needs attention.")
    ] = None,
) -> None:
    """Audit every closed window."""
    from monitor.cli.audit import run_audit

    raise typer.Exit(run_audit(config, model, as_of, as_json=json, fail_on_alert=fail_on is not None))


@app.command()
def serve(
    config: ConfigFile,
    host: Annotated[str, typer.Option(help="Any but loopback needs credentials.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
) -> None:
    """Audit on schedule, and serve the dashboard, the API and /metrics."""
    from monitor.config import load_config
    from monitor.service.app import serve

    serve(load_config(config), host, port)
