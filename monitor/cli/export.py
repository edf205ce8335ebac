"""driftrounds export."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path

from monitor.audit.auditor import Auditor
from monitor.audit.checkpoint import Checkpoint
from monitor.audit.ledger import Ledger
from monitor.audit.run import Result
from monitor.cli.terminal import progress, say
from monitor.config import Config, Model
from monitor.config.writing import toml_key, toml_value
from monitor.core.errors import InputError
from monitor.core.output import make_folder, write_new
from monitor.core.periods import DAY, period_of
from monitor.core.record import Audit
from monitor.jobs.recording import run_and_store
from monitor.prepare.history import History
from monitor.store import Store
from monitor.store.ledger import StoredLedger
from monitor.updates.deploying import Update


def _advising_audit(result: Result) -> Audit:
    state = result.state
    if not state.recommendation or not state.recommendation.candidate:
        raise InputError(f"No update is advised for {state.model}: its advice is {state.action or 'not known yet'}.")
    return next(audit for audit in result.audits if audit.window == state.window)


def _rebuild(model: Model, result: Result, advising: Audit, ledger: Ledger) -> Update:
    """The store holds no fitted model, so the window that made the study is audited again."""
    study, spec = advising.study, model.versions[advising.version - 1]
    assert study
    own = [audit for audit in result.audits if audit.version == advising.version]
    index = next(index for index, audit in enumerate(own) if audit.study == study)
    checkpoint = ledger.checkpoint(own[index - 1].window.start) if index else Checkpoint()
    with progress(model.name) as step:
        auditor = Auditor(model.name, History(spec, model.schedule.local(datetime.now(UTC))), checkpoint, step)
        (again,) = auditor.audits([own[index].window])
    if not auditor.tournament or not again.study or again.study.winner != study.winner:
        raise InputError("The data changed while the update was being rebuilt. Run the command again.")
    return Update.of(auditor.tournament, again.study)


def _version_table(model: Model, update: Update, artifact: str, digest: str | None) -> str:
    spec = model.versions[-1]
    since = max(model.schedule.local(datetime.now(UTC)).date(), spec.periods.since or update.training.end) + DAY
    settings = {"since": since, **update.settings(artifact), **({"artifact_sha256": digest} if digest else {})}
    if update.estimator is not None:
        settings["training"] = update.training.model_dump()
    reference = update.reference or period_of(period_of(since, spec.periods.window).end + DAY, spec.periods.window)
    lines = [
        "# Add this to the configuration once the update is deployed, with since set to its first day in use.",
        *(["# Leave out recalibration if the logged scores are corrected already."] if update.recalibration else []),
        f"[[models.{toml_key(model.name)}.versions]]",
        *(f"{key} = {toml_value(value)}" for key, value in (settings | {"reference": reference.model_dump()}).items()),
    ]
    return "\n".join(lines) + "\n"


def run_export(config: Config, name: str, out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder. Choose a new one with --out.")
    model, store = config.model(name), Store(config.store_url, config.folder)
    with progress(name) as step:
        result = run_and_store(store, model, step)
    assert result
    audit = _advising_audit(result)
    update = _rebuild(model, result, audit, StoredLedger(store, name))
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
    say(f"{audit.recommendation.reason}\n\nWrote {', '.join(files)} and version.toml to {out}.")
    if digest:
        say("A fitted model can hold patients' data: treat the file as you would the rows.")
    print(f"\n{table}", end="")
