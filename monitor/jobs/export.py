"""Write the advised update, with its evidence and the table that makes it the next version."""

import hashlib
import json
import platform
from dataclasses import dataclass
from datetime import UTC, date, datetime
from importlib.metadata import packages_distributions
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

from monitor.audit.history.run import Progress, Result
from monitor.audit.history.versions import Run, VersionHistory
from monitor.config import Config, Model, Version
from monitor.config.values import toml_key, toml_value
from monitor.core.errors import InputError, suggestion
from monitor.core.output import make_folder, write_new
from monitor.core.periods import DAY, period_of
from monitor.core.record import Audit
from monitor.jobs.recording import run_and_store
from monitor.store import Store
from monitor.store.ledger import StoredLedger
from monitor.updates.deploying import Update

_IN_LOG = "# From that day on, production must log the update's scores in the score column."


@dataclass(frozen=True)
class Exported:
    audit: Audit
    files: list[str]
    version_table: str
    has_model: bool
    advised: bool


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


def _audit_with(result: Result, candidate: str) -> Audit:
    """The latest audit, if its study fitted this candidate."""
    audit = next((audited for audited in result.audits if audited.window == result.state.window), None)
    if audit is None or audit.study is None or not audit.pages:
        return _advising_audit(result)
    tried = [trial.candidate for trial in audit.study.trials if not trial.declined and trial.action != "keep"]
    if candidate not in tried:
        raise InputError(
            f"No candidate '{candidate}' was fitted.{suggestion(candidate, tried)} These were: {', '.join(tried)}."
        )
    return audit


def _model_card(spec: Version, update: Update, model: Any, modules: set[str]) -> dict[str, Any]:
    """What it takes to run an update: its inputs, its threshold and the libraries that saved it."""
    inputs, scoring = spec.inputs, spec.scoring
    kinds = dict.fromkeys([*inputs.numbers, *inputs.embedding_columns], "number")
    kinds |= dict.fromkeys(inputs.leveled, "category") | dict.fromkeys(inputs.text, "text")
    own_score = "the model's own score, before any correction" + (", as a probability" if spec.logs_risks else "")
    columns = [scoring.name] if model is None else getattr(model, "feature_names_in_", kinds)
    installed = packages_distributions() if modules else {}
    libraries = {distribution for name in modules for distribution in installed.get(name.partition(".")[0], [])}
    sequences = inputs.measurements and inputs.measurements.model_dump(
        mode="json", include={"variables", "look_back", "step", "padding"}
    )
    return {
        "inputs": [{"name": str(name), "type": kinds.get(name, own_score)} for name in columns],
        **({"sequences": sequences} if sequences else {}),
        "recalibration": update.recalibration and update.recalibration.as_written(),
        "threshold": update.threshold,
        "impact": update.impact and update.impact.model_dump(mode="json"),
        **({"impact_is_of": str(update.only)} if update.only else {}),
        "libraries": {"python": platform.python_version()}
        | {name: installed_version(name) for name in sorted(libraries)},
    }


def _version_table(model: Model, update: Update, artifact: str, digest: str | None) -> str:
    version = model.versions[-1]
    since = max(model.schedule.local(datetime.now(UTC)).date(), version.periods.since or date.min) + DAY
    settings = {"since": since, **update.settings(artifact, version), **({"artifact_sha256": digest} if digest else {})}
    if update.training:
        settings["training"] = update.training.model_dump()
    reference = update.reference or period_of(
        period_of(since, version.periods.window).end + DAY, version.periods.window
    )
    lines = [
        "# Add this to the configuration once the update is deployed, with since set to its first day in use.",
        *([_IN_LOG] if "update_in_log" in settings else []),
        f"[[models.{toml_key(model.name)}.versions]]",
        *(f"{key} = {toml_value(value)}" for key, value in (settings | {"reference": reference.model_dump()}).items()),
    ]
    return "\n".join(lines) + "\n"


def export_update(config: Config, name: str, out: Path, progress: Progress, candidate: str | None = None) -> Exported:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder. Choose a new one with --out.")
    model, store = config.model(name), Store(config.store_url, config.folder)
    result = run_and_store(store, model, progress)
    assert result and result.state.as_of
    audit = _audit_with(result, candidate) if candidate else _advising_audit(result)
    run = Run(name, StoredLedger(store, name), result.state.as_of, progress=progress)
    spec = model.versions[audit.version - 1]
    again = VersionHistory(run, spec).refit(audit)
    if again is None or (update := again.update) is None:
        raise InputError(
            "The update cannot be fitted again: the source has changed or lost the rows that it came from"
            f"{', or updates.train is not seeded' if spec.checks.updates.train else ''}."
            if audit.study and audit.study.winner
            else "No update has been tried in full: that happens once degradation has lasted."
        )
    if candidate and update.instead:
        update = update.instead(candidate)
    # Training may not repeat itself exactly, and the evidence must be that of the fit that is written.
    comparisons = [comparison for comparison in again.audit.comparisons if not comparison.shadow]
    comparisons += [comparison for comparison in audit.comparisons if comparison.shadow]
    evidence = audit.model_copy(update={"study": again.audit.study, "comparisons": comparisons})
    files, estimator = {"evidence.json": evidence.model_dump_json(indent=2).encode()}, update.estimator
    file, digest, modules = "", None, set[str]()
    revision = update.recalibration if update.recalibration and update.recalibration.terms else None
    if revision or estimator is not None:
        from monitor.updates.portable import on_raw_columns, revision_model
        from monitor.updates.saving import saved

        estimator = revision_model(revision, spec.scoring.name) if revision else on_raw_columns(estimator)
        file, content, modules = saved(estimator)
        files[file] = content
        digest = hashlib.sha256(content).hexdigest() if update.estimator is not None else None
    chosen = candidate or audit.recommendation.candidate
    card = {"candidate": chosen} | _model_card(spec, update, estimator, modules)
    files["model.json"] = json.dumps(card, indent=2).encode()
    artifact = (out / file).absolute()
    artifact = artifact.relative_to(config.folder) if artifact.is_relative_to(config.folder) else artifact
    table = _version_table(model, update, artifact.as_posix(), digest)
    make_folder(out)
    for file, content in (files | {"version.toml": table.encode()}).items():
        write_new(out / file, content, private=True)
    return Exported(
        audit,
        [*files, "version.toml"],
        table,
        has_model=digest is not None,
        advised=chosen == audit.recommendation.candidate,
    )
