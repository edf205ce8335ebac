"""Write the advised update, with its evidence and the table that makes it the next version."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path

from monitor.audit.history import Run, VersionHistory
from monitor.audit.run import Progress, Result
from monitor.config import Config, Model
from monitor.config.writing import toml_key, toml_value
from monitor.core.errors import InputError
from monitor.core.output import make_folder, write_new
from monitor.core.periods import DAY, period_of
from monitor.core.record import Audit
from monitor.jobs.recording import run_and_store
from monitor.store import Store
from monitor.store.ledger import StoredLedger
from monitor.updates.deploying import Update


@dataclass(frozen=True)
class Exported:
    audit: Audit
    files: list[str]
    version_table: str
    has_model: bool


def _advising_audit(result: Result) -> Audit:
    state = result.state
    if state.provisional and state.recommendation and state.recommendation.candidate:
        raise InputError(
            f"The advice to {state.action} {state.model} is provisional, and only an audit's update can be exported. "
            "Wait for the window's audit. Or export from a copy of the configuration that has a store of its own and "
            'a shorter window, such as window = "month".'
        )
    for audit in result.audits:
        if audit.window == state.window and not state.provisional and audit.recommendation.candidate:
            return audit
    raise InputError(f"No update can be exported for {state.model}: its advice is {state.action or 'not known yet'}.")


def _version_table(model: Model, update: Update, artifact: str, digest: str | None) -> str:
    version = model.versions[-1]
    since = max(model.schedule.local(datetime.now(UTC)).date(), version.periods.since or date.min) + DAY
    settings = {"since": since, **update.settings(artifact), **({"artifact_sha256": digest} if digest else {})}
    if update.training:
        settings["training"] = update.training.model_dump()
    reference = update.reference or period_of(
        period_of(since, version.periods.window).end + DAY, version.periods.window
    )
    lines = [
        "# Add this to the configuration once the update is deployed, with since set to its first day in use.",
        *(["# Leave out recalibration if the logged scores are corrected already."] if update.recalibration else []),
        f"[[models.{toml_key(model.name)}.versions]]",
        *(f"{key} = {toml_value(value)}" for key, value in (settings | {"reference": reference.model_dump()}).items()),
    ]
    return "\n".join(lines) + "\n"


def export_update(config: Config, name: str, out: Path, progress: Progress) -> Exported:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder. Choose a new one with --out.")
    model, store = config.model(name), Store(config.store_url, config.folder)
    result = run_and_store(store, model, progress)
    assert result and result.state.as_of
    audit, run = _advising_audit(result), Run(name, StoredLedger(store, name), result.state.as_of, progress=progress)
    if (update := VersionHistory(run, model.versions[audit.version - 1]).refit(audit)) is None:
        raise InputError(
            "The update cannot be fitted again: the source has changed or lost the rows that it came from."
        )
    files, digest = {"evidence.json": audit.model_dump_json(indent=2).encode()}, None
    if update.estimator is not None:
        import skops.io

        files["model.skops"] = skops.io.dumps(update.estimator)
        digest = hashlib.sha256(files["model.skops"]).hexdigest()
    artifact = (out / "model.skops").absolute()
    artifact = artifact.relative_to(config.folder) if artifact.is_relative_to(config.folder) else artifact
    table = _version_table(model, update, artifact.as_posix(), digest)
    make_folder(out)
    for file, content in (files | {"version.toml": table.encode()}).items():
        write_new(out / file, content, private=True)
    return Exported(audit, [*files, "version.toml"], table, has_model=digest is not None)
