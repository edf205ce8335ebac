"""One version of one model: its sections, and the rules that span them."""

import hashlib
from typing import Any, Self

from pydantic import model_validator

from monitor.config.checks import CheckSettings
from monitor.config.inputs import InputSettings
from monitor.config.outcome import OutcomeSettings
from monitor.config.schedule import PeriodSettings
from monitor.config.scoring import ScoringSettings
from monitor.config.source import SourceSettings
from monitor.config.values import Section

# Where things are. Changing these does not change what an audit says, so it makes no revision.
_PLACES = {"source", "engine", "reviews", "artifact", "artifact_sha256", "trusted_types", "folder", "since", "eras"}
_PLACES |= {"system_wide_ids"}  # It only lifts a refusal.
# These bear on how a window is judged, or on cells whose change shows in the rows, and not on the reference's fit.
_BEYOND_REFERENCE = {
    *CheckSettings.model_fields,
    *("outcome_name", "outcome_unit", "shadows", "baseline", "training", "time_format", "decimal", "missing", "sheet"),
}


class Version(Section):
    number: int = 1
    source: SourceSettings
    outcome: OutcomeSettings
    scoring: ScoringSettings
    inputs: InputSettings
    periods: PeriodSettings
    checks: CheckSettings

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        source, outcome, inputs = self.source, self.outcome, self.inputs
        if self.scoring.has_file and not inputs.features:
            raise ValueError("has a model to run but no inputs for it: list them under numeric, categorical or text")
        special = {"patient": source.patient, "id": source.id, "stay": source.stay, "time": source.time}
        for key, column in [*special.items(), *(("label", column) for column in outcome.columns)]:
            if column in [*inputs.features, *inputs.subgroups]:
                raise ValueError(f"uses its {key} column '{column}' as a feature or a subgroup; remove it from there")
        for term in self.scoring.recalibration.terms if self.scoring.recalibration else ():
            kind, listed = ("categorical", inputs.leveled) if term.levels else ("numeric", inputs.numbers)
            if term.column not in listed or not outcome.yes_or_no:
                raise ValueError(
                    f"has a term for '{term.column}', which needs a binary task and that column under {kind}"
                )
        if not inputs.text and any(entry.tunes_text for entry in self.checks.updates.estimators):
            raise ValueError("has a text__ key in updates.estimators but no text column: list one under text")
        if inputs.measurements and not source.stay:
            raise ValueError('has measurements but no column to join them by: add stay = "..."')
        if outcome.horizon is not None and outcome.task != "survival" and not (source.stay or source.patient):
            raise ValueError("has a horizon, so it needs stay (or patient)")
        if self.checks.group_limits and not inputs.subgroups:
            raise ValueError("has group_limits but no groups: name subgroups or a site")
        if self.checks.compare_thresholds and (not outcome.yes_or_no or self.scoring.score_type == "flag"):
            raise ValueError("has compare_thresholds, which needs one score for one event")
        if outcome.reviews and not source.id:
            raise ValueError("has reviews but no id: name the column that identifies each row")
        return self

    @property
    def may_jump(self) -> bool:
        """Whether production may have recalibrated the logged scores at `since`, after the reference, unannounced."""
        scoring, periods = self.scoring, self.periods
        plain = scoring.score and not (scoring.has_file or scoring.recalibration or scoring.eras)
        return bool(plain and self.logs_risks and periods.since and periods.reference.start < periods.since)

    @property
    def logs_risks(self) -> bool:
        return self.outcome.yes_or_no and self.scoring.score_type not in ("points", "flag")

    @property
    def columns(self) -> list[str]:
        """Every column to read, from the source or a joined table, the time first."""
        source, outcome = self.source, self.outcome
        named = [source.time, source.patient, source.id, source.stay, outcome.event_time, outcome.follow_up_end]
        named += [*source.where, *(source.outcomes.on if source.outcomes else [])]
        named += [outcome.duration, outcome.competing_time, outcome.proxy_label]
        return list(
            dict.fromkeys(filter(None, [*named, *outcome.columns, *self.scoring.columns, *self.inputs.columns]))
        )

    def _digest(self, without: set[str]) -> str:
        sections = [section for _, section in self if isinstance(section, Section)]
        exclude: dict[str, Any] = dict.fromkeys(without, True) | {"outcomes": {"source"}, "events": {"source"}}
        settings = [section.model_dump_json(exclude=exclude, exclude_defaults=True) for section in sections]
        return hashlib.sha256(f"{settings}{self.outcome.reviews is not None}".encode()).hexdigest()

    @property
    def has_stand_ins(self) -> bool:
        """Whether new fits are of other models, since only the deployed one's scores are known."""
        return bool(self.scoring.score) and not self.checks.updates.train

    @property
    def digest(self) -> str:
        """A hash of the settings that an audit depends on."""
        return self._digest(_PLACES)

    @property
    def reference_digest(self) -> str:
        """A hash of the settings that the fitted reference depends on."""
        return self._digest(_PLACES | _BEYOND_REFERENCE)
