"""A model card: what the user has given, the local results, and the monitoring plan."""

from collections.abc import Sequence
from datetime import date

from detectors.core.finding import Finding
from detectors.core.shares import percent
from detectors.performance.stays import STAY_METRICS
from monitor.config import Model
from monitor.config.card import CardSettings
from monitor.core.periods import Span, window_name
from monitor.core.record import Audit, LocalValidation, Metrics, OperatingPoint, Record, Subgroup, Treatment
from monitor.core.state import ModelState
from monitor.core.words import count, days_name, listed, treatment_note
from monitor.report.card_plan import MonitoringPlan, monitoring_plan
from monitor.report.portfolio import InventoryEntry, Standing, inventory_entry, standing_of, troubles
from monitor.report.validation import gaps_of

# Shown after a task's key metrics, if the model has them.
_ALSO = ("specificity", "flag_rate", "event_rate", "net_benefit", *STAY_METRICS)
_OF_CALIBRATION = ("oe_ratio", "calibration_slope", "brier", "log_loss", "bias")
# The cause can name a file or a host, and a card is passed around.
_FAILING = "The last audit failed, so these results may be out of date."


class LocalResults(Record):
    """The figures of one run of rows."""

    title: str
    period: Span
    labelled: int | None
    rows: str
    """Which rows they are, in words."""
    metrics: Metrics
    subgroups: list[Subgroup]
    gaps: list[Finding]


class ModelCard(Record):
    model: str
    version: int
    written: date
    given: CardSettings
    """What is not given is null, or an empty list."""
    inventory: InventoryEntry
    standing: Standing
    notes: list[str]
    """What else bears on the standing."""
    results: list[LocalResults]
    """The local validation, and the latest audit that has figures, as far as this version has them."""
    metrics: list[str]
    """Those to show, the main one first."""
    limits: list[Finding]
    """The reference against the limits."""
    plan: MonitoringPlan

    def metrics_of(self, part: str) -> list[str]:
        """Calibration is under safety, and the rest under usefulness."""
        return [name for name in self.metrics if part == ("safety" if name in _OF_CALIBRATION else "usefulness")]


def _rows(
    of: LocalValidation | Audit, labelled: int | None, period: Span, points: Sequence[OperatingPoint] | None
) -> str:
    known = "followed so far" if of.task == "survival" else "with a known outcome"
    size = f"The rows of {count(None)}" if labelled is None else f"{count(labelled)} rows"
    threshold = next((f", at a threshold of {point.threshold:g}" for point in points or () if point.in_use), "")
    return f"{size} {known}, {days_name(period)}, for version {of.version}{threshold}."


def _selection(cohort: dict[str, list[str]], treatment: Treatment | None, sampled: float | None = None) -> str:
    said = [f"Only where {column} is {listed(levels, 10)}." for column, levels in cohort.items()]
    said += [f"They are of a sample of {percent(sampled)} of patients."] if sampled else []
    said += [treatment_note(treatment)] if treatment else []
    return "".join(f" {sentence}" for sentence in said)


def _of_validation(validation: LocalValidation) -> LocalResults:
    reference, results = validation.reference, validation.results
    return LocalResults(
        title="Local validation",
        period=reference.period,
        labelled=reference.labelled,
        rows=_rows(validation, reference.labelled, reference.period, results.thresholds if results else None)
        + _selection(validation.cohort, validation.treatment),
        metrics=reference.metrics,
        subgroups=results.subgroups if results else [],
        gaps=gaps_of(validation),
    )


def _of_audit(audit: Audit, cohort: dict[str, list[str]]) -> LocalResults:
    return LocalResults(
        title=f"Audit of {window_name(audit.window)}",
        period=audit.window,
        labelled=audit.labelled,
        rows=_rows(audit, audit.labelled, audit.window, audit.thresholds)
        + (f" The window has {count(audit.rows)} rows in all." if audit.rows and audit.rows != audit.labelled else "")
        + _selection(cohort, audit.treatment, audit.sampled),
        metrics=audit.metrics,
        subgroups=audit.subgroups,
        gaps=[finding for finding in audit.findings if finding.kind == "fairness"],
    )


def _shown(validation: LocalValidation | None, audit: Audit | None) -> list[str]:
    if validation:
        return list(dict.fromkeys([*validation.key_metrics, *(n for n in _ALSO if n in validation.shown_metrics)]))
    return audit.key_metrics if audit else []


def _notes(state: ModelState | None, error: str | None) -> list[str]:
    notes = [f"{label}." for label in troubles(state, error)]
    if state is None:
        return notes
    if state.caveat:
        notes.append(state.caveat)
    elif state.latest and state.latest != state.measured:
        notes.append(f"The latest audit, of {window_name(state.latest)}, has too few outcomes for figures.")
    return [*notes, *(state.local_validation.warnings if state.local_validation else ())]


def model_card(
    model: Model,
    state: ModelState | None,
    audits: Sequence[Audit],
    written: date,
    *,
    failing: bool = False,
    scheduled: bool = True,
) -> ModelCard:
    """The card of the version in use on the day `written`. An earlier version's results are never shown as its."""
    version, error = model.version_on(written), _FAILING if failing else None
    state = state if state and state.version == version.number else None
    validation = state.local_validation if state else None
    audit = next((a for a in audits if state and (a.version, a.window) == (state.version, state.measured)), None)
    results = [_of_validation(validation)] if validation else []
    results += [_of_audit(audit, validation.cohort if validation else {})] if audit else []
    given = model.card_on(written)
    return ModelCard(
        model=model.name,
        version=version.number,
        written=written,
        given=given.model_copy(update={"name": given.name or model.name}),
        inventory=inventory_entry(model, state, written),
        standing=standing_of(state, error),
        notes=_notes(state, error),
        results=results,
        metrics=_shown(validation, audit),
        limits=validation.limits if validation else [],
        plan=monitoring_plan(version, model.schedule, validation, scheduled=scheduled),
    )
