"""driftrounds export."""

from pathlib import Path

from monitor.cli.terminal import progress, say
from monitor.config import Config
from monitor.jobs.export import export_update


def run_export(config: Config, name: str, out: Path, candidate: str | None = None) -> None:
    with progress(name) as step:
        exported = export_update(config, name, out, step, candidate)
    say(f"{exported.audit.recommendation.reason}\n\nWrote {', '.join(exported.files)} to {out}.")
    if not exported.advised:
        say(f"This is {candidate}, which is not the advised update. Its evidence is in evidence.json.")
    if exported.has_model and config.model(name).versions[-1].has_stand_ins:
        say(
            "This stand-in is a new model on the configured inputs, and not the deployed one updated. Show it to the "
            "model's owner, or validate it as any new model before it takes that one's place."
        )
    if exported.has_model:
        say("A fitted model can hold patients' data: treat the file as you would the rows.")
    print(f"\n{exported.version_table}", end="")
