"""driftrounds export."""

from pathlib import Path

from monitor.cli.terminal import progress, say
from monitor.config import Config
from monitor.jobs.export import export_update


def run_export(config: Config, name: str, out: Path) -> None:
    with progress(name) as step:
        exported = export_update(config, name, out, step)
    say(f"{exported.audit.recommendation.reason}\n\nWrote {', '.join(exported.files)} to {out}.")
    if exported.has_model:
        say("A fitted model can hold patients' data: treat the file as you would the rows.")
    print(f"\n{exported.version_table}", end="")
