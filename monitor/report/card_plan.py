"""A model's monitoring plan in sentences, from its configuration. It names no source, address or secret."""

import re
from collections.abc import Mapping
from datetime import timedelta

from detectors.core.shares import percent
from monitor.alerts.receivers import destinations
from monitor.config import Version
from monitor.config.checks import Limit
from monitor.config.schedule import ScheduleSettings
from monitor.core.record import LocalValidation, Record
from monitor.core.words import days_name, listed, metric_name, sentence_case

_MAX_NAMED = 20
# Anything else under `alert_urls_env` may be a URL or a token that was put there by mistake.
_VARIABLE = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+")


class MonitoringPlan(Record):
    checked: list[str]
    how_often: list[str]
    limits: list[str]
    told: list[str]

    @property
    def parts(self) -> dict[str, list[str]]:
        return {
            "What is checked": self.checked,
            "How often": self.how_often,
            "Against which limits": self.limits,
            "Who is told": self.told,
        }


def _duration(length: timedelta) -> str:
    seconds = int(length.total_seconds())
    units = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
    unit, size = next((unit, seconds // each) for unit, each in units.items() if seconds % each == 0)
    return f"{size:,} {unit}{'s' * (size != 1)}"


def _checked(version: Version) -> list[str]:
    inputs, delay = version.inputs, version.outcome.label_delay
    said = ["The feed: the number of rows, and whether rows and outcomes keep arriving."]
    said.append(
        f"Drift in the scores, and in the inputs: {listed(inputs.features, _MAX_NAMED)}."
        if inputs.features
        else "Drift in the scores. No input is named, so none is checked."
    )
    outcomes = "outcomes from chart review" if version.outcome.reviews else "the outcomes"
    said.append(f"Performance against {outcomes}{f', which count after {_duration(delay)}' if delay else ''}.")
    said.append(
        f"Performance in each group, by {listed(inputs.subgroups, _MAX_NAMED)}."
        if inputs.subgroups
        else "No groups of patients are named, so bias is not checked."
    )
    return said


def _how_often(version: Version, schedule: ScheduleSettings) -> list[str]:
    said = [f"Each {schedule.window} is audited against the reference, {days_name(version.periods.reference)}."]
    said.append(
        f"Audits run on the cron schedule {schedule.schedule} ({schedule.timezone})."
        if schedule.schedule
        else f"An audit is due when a {schedule.window} ends, and when its outcomes are known."
    )
    said.append(
        f"Between audits, the newest rows are checked every {_duration(schedule.interim).removeprefix('1 ')}."
        if schedule.interim
        else "Nothing is checked between audits."
    )
    lag = f"is older than {_duration(schedule.max_lag)}" if schedule.max_lag else "is later than usual"
    return [*said, f"The source counts as stopped when its newest row {lag}."]


def _demands(limits: Mapping[str, Limit], where: str = "") -> list[str]:
    def bounds(limit: Limit) -> str:
        sides = {"at least": limit.min, "at most": limit.max}
        return " and ".join(f"{side} {bound:g}" for side, bound in sides.items() if bound is not None)

    return [f"{sentence_case(metric_name(name))} must be {bounds(limit)}{where}." for name, limit in limits.items()]


def _degradation(version: Version, validation: LocalValidation | None) -> list[str]:
    """The limits that apply to this kind of model. Whether its scores are risks is known from its reference."""
    limits, outcome = version.checks.harm, version.outcome
    if outcome.task == "regression":
        return [
            f"Degradation is a rise in MAE by {percent(limits.mae_rise)} of the expected MAE, or in the size of the "
            f"bias by {percent(limits.bias)} of it."
        ]
    of_risks = [
        f"odds that are off by a factor of {limits.odds_factor:g}",
        f"a calibration slope outside {limits.slope[0]:g} to {limits.slope[1]:g}",
        f"a fall in AUROC of {limits.auroc_drop:g} beyond what the case mix explains",
        f"a fall in AUROC of {limits.discrimination_drop:g} from any cause",
        f"a fall in recall or precision of {limits.threshold_drop:g} beyond what the case mix explains",
    ]
    if outcome.yes_or_no:
        of_risks.append(f"AUROC below {limits.auroc_floor:g}")
    if outcome.task == "binary" and version.inputs.tabular:
        of_risks.append(f"changed effects of the inputs, by a factor of {limits.input_odds_factor:g} in the odds")
    risks = f"{'; '.join(of_risks[:-1])}; or {of_risks[-1]}"
    flags = f"a fall in recall of {limits.recall_drop:g}, or in specificity of {limits.specificity_drop:g}"
    if validation and outcome.yes_or_no:
        return [f"Degradation is {risks if 'oe_ratio' in validation.key_metrics else flags}."]
    return [f"If the scores are risks, degradation is {risks}.", f"If they are not, it is {flags}."]


def _limits(version: Version, validation: LocalValidation | None) -> list[str]:
    checks = version.checks
    demands = [*_demands(checks.limits), *_demands(checks.group_limits, " in every group")]
    said = [*(demands or ["The committee has set no limits of its own."]), *_degradation(version, validation)]
    if version.inputs.subgroups and version.outcome.yes_or_no:
        said.append("A clear gap of more than a fifth from the largest group is reported, and alone raises no alert.")
    return said


def _told(schedule: ScheduleSettings) -> list[str]:
    names, found = schedule.alert_urls_env, destinations(schedule.alert_urls_env)
    said = [f"The owner is {schedule.owner}." if schedule.owner else "No owner is named."]
    said.append("An alert opens an incident on the dashboard.")
    if size := len(found.urls):
        named = f", set in {listed(names, _MAX_NAMED)}" if all(map(_VARIABLE.fullmatch, names)) else ""
        said.append(f"A message goes to {size} destination{'s' * (size > 1)}{named}.")
    else:
        said.append("No destination for messages was set where this card was written.")
    return [*said, *(["A destination that is named cannot be used."] if found.problems else [])]


def monitoring_plan(
    version: Version, schedule: ScheduleSettings, validation: LocalValidation | None, *, scheduled: bool
) -> MonitoringPlan:
    """`scheduled` is False for the audit of a DataFrame, which nothing repeats."""
    how_often = _how_often(version, schedule)
    return MonitoringPlan(
        checked=_checked(version),
        how_often=how_often if scheduled else [how_often[0], "This was one audit of a DataFrame. None is scheduled."],
        limits=_limits(version, validation),
        told=_told(schedule) if scheduled else ["The audit of a DataFrame alerts nobody."],
    )
