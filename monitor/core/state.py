"""A model's one current state, which gauges, incidents, the overview and --fail-on all use."""

import hashlib
from datetime import date, datetime
from typing import Literal

from pydantic import Field

from detectors.core.finding import Cause, Finding
from detectors.core.segment import Segment
from monitor.core.periods import Span, window_name
from monitor.core.record import (
    OF_OUTCOMES,
    PAGING_ACTIONS,
    Action,
    Comparison,
    Coped,
    LocalValidation,
    Metrics,
    Recommendation,
    Record,
    Study,
)
from monitor.core.words import ACTIONS

# A committee's decision about a model. It silences alerts, and never alters an audit.


Choice = Literal["accept", "defer", "update", "retire", "withdraw"]
# The name of each, and what it means.
CHOICES: dict[Choice, tuple[str, str]] = {
    "accept": ("Accepted", "What is shown now is quiet for as long as it lasts, unless it gets materially worse."),
    "defer": ("Deferred", "Quiet until a date, unless it gets materially worse."),
    "update": ("To be updated", "The advice will be followed."),
    "retire": ("To be retired", "The model will be taken out of use."),
    "withdraw": ("Withdrawn", "The decision in force ends, and what it covered alerts again."),
}


class Cover(Record):
    """An alert as a committee saw it."""

    finding: Finding
    checked: date | None = None
    """The last day on which an interim check saw it. If one has, a later one can see it end."""
    settles: date | None = None
    """Until the rows of this day, its size is of days from before it began, too."""
    ended: date | None = None
    """An interim check saw it end by this day. The audit of those days has yet to pass."""


class Standing(Record):
    """What a decision in force still covers."""

    covers: list[Cover] = []
    advice: bool = False
    """It covers the advice to act, or the wait for evidence."""
    stopped: bool = False
    """The source had stopped at the last run."""


class Decision(Record):
    decision: Choice
    by: str
    note: str
    at: datetime
    until: date | None = None
    """The first day on which it is no longer in force."""
    version: int
    action: Action | None
    window: Span | None
    revision: int | None
    """These four are what the committee saw. Provisional advice has no revision."""
    alerts: list[Finding] = Field(default=[], repr=False)
    """Those that its page showed."""
    token: str | None = None
    """Of the state that it was made on."""
    number: int | None = None
    standing: Standing | None = Field(default=None, repr=False)
    """None once it has ended, and for a withdrawal."""
    ended_at: datetime | None = None
    ending: str | None = None
    """Why it ended."""

    @property
    def covers(self) -> list[Cover]:
        return self.standing.covers if self.standing else []

    @property
    def summary(self) -> str:
        until = f", until {self.until}" if self.until else ""
        return f"{CHOICES[self.decision][0]} by {self.by} on {self.at.date()}{until}: {self.note}"


_MAX_PERIODS_NAMED = 12
_MAX_COPED_NAMED = _MAX_LIMITS_NAMED = 5


def lead_of(advice: Recommendation) -> list[str]:
    """The sentences that open a verdict, wherever it is shown. The table of patients follows them."""
    plain = advice.plain
    return [
        f"{ACTIONS[advice.action][0]}.",
        *(filter(None, [plain.advice, plain.change, *plain.notes]) if plain else ()),
    ]


def cost_of(advice: Recommendation) -> list[str]:
    return [advice.plain.cost] if advice.plain and advice.plain.cost else []


class OpenAlert(Record):
    finding: Finding
    since: date
    interim: bool = False
    """An interim check raised it, and may withdraw it."""
    seen: date | None = None
    """The first day of the last window, or the day of the last interim check, that raised it."""


class Interim(Record):
    """What an interim check found. It is provisional, and the next interim check replaces it."""

    window: Span
    """The window that is still open, or has yet to be audited."""
    through: date
    """The last day of the rows that were looked at."""
    rows: int | None = None
    labelled: int | None = None
    """These two, and the metrics, are of the window so far. They advance in steps of 11 patients or more."""
    key_metrics: list[str] = []
    metrics: Metrics = {}
    findings: list[Finding] = []
    """Those on feeds and drift are of the latest days, and those on outcomes of the latest mature labels."""
    alerts: list[OpenAlert] = []
    recommendation: Recommendation
    """Never `keep`."""
    study: Study | None = None
    comparisons: list[Comparison] = []
    masked: "Masked | None" = None

    @property
    def pages(self) -> bool:
        return bool(self.alerts) or self.recommendation.action in PAGING_ACTIONS


class Awaiting(Record):
    """What was open against an earlier version. It remains until the version in use has a verdict of its own."""

    version: int
    action: Action | None
    """Its advice to act; None if only alerts stood."""


class Masked(Record):
    """What the outcomes call for, while advice about a feed has the lead. The fields are as in the state."""

    recommendation: Recommendation | None
    alerts: list[OpenAlert]
    window: Span | None = None
    since: date | None = None
    since_then: str | None = None
    awaiting: Awaiting | None = None
    provisional: bool = False
    decided: bool = False
    """An earlier decision covers it."""

    @classmethod
    def of(cls, state: "ModelState") -> "Masked":
        alerts = [alert for alert in state.alerts if alert.finding.kind in OF_OUTCOMES]
        return cls(
            **{name: getattr(state, name) for name in cls.model_fields.keys() - {"decided"}} | {"alerts": alerts}
        )

    @property
    def advises(self) -> bool:
        return bool(self.awaiting or (self.recommendation and self.recommendation.action in PAGING_ACTIONS))


_OF_A_COLUMN = (Cause.EMPTY, Cause.CONSTANT, Cause.RECODED, Cause.PLACEHOLDER, Cause.UNIT, Cause.RANGE)


class Scope(Record):
    """What a model's checks are of. An alert on anything else can be neither raised again nor cleared."""

    settings: str
    """A hash of them."""
    columns: list[str]
    groupings: list[str]
    gone: list[Segment] = []

    def why_not(self, finding: Finding) -> str | None:
        """Why an alert's subject is no longer watched, if it is not."""
        of_a_column = finding.kind in ("feature", "missingness", "text") or finding.cause in _OF_A_COLUMN
        levels = finding.segment.levels
        if (of_a_column and finding.measure not in self.columns) or any(
            level.column not in self.groupings for level in levels
        ):
            return "is no longer monitored, since the configuration has changed"
        # A site that sends nothing may have closed, or have lost its feed. Only a person can tell.
        if finding.cause != Cause.VOLUME and any(Segment.of(level) in self.gone for level in levels):
            return "is gone from the data: it has had no row for a quarter"
        return None


class ModelState(Record):
    model: str
    version: int
    owner: str | None
    recommendation: Recommendation | None
    """The latest advice other than insufficient_evidence, if there has been any; None before the first window."""
    window: Span | None
    """The window that gave the advice."""
    since: date | None
    """The start of the first window in the run that gave this advice."""
    latest: Span | None
    since_then: str | None
    """Why later windows than the one that gave the advice could not be judged, if there are any."""
    measured: Span | None
    """The latest window that has metrics."""
    alerts: list[OpenAlert]
    coped: list[Coped] = []
    """Drift in the latest window that the model copes with."""
    source_stopped: bool
    last_row: date | None
    notes: list[str]
    vanished: list[Span] = []
    """Audited periods whose rows the source has lost. Their audits remain."""
    rewritten: list[Span] = []
    """Those of them whose rows are there, but with other scores. Until that is settled, no advice to act ends."""
    aged_out_before: date | None = None
    """The source keeps only recent rows, and has let go of those before this day."""
    awaiting: Awaiting | None = None
    interim: Interim | None = None
    provisional: bool = False
    """The advice is the interim result's, and `window` is the window that it looked at."""
    stops_after: date | None = None
    """If no newer row has come by the end of this day, the source has stopped."""
    filled_by: date | None = None
    """A closed window's audit waits for its last days to fill, which should be on this day."""
    decision: Decision | None = None
    """The newest decision in force, while those in force leave nothing to decide on."""
    decided_until: date | None = None
    """The first day on which one of those runs out."""
    last_decision: int | None = None
    """The number of the newest on record."""
    masked: Masked | None = None
    scope: Scope | None = None
    validation: list[Finding] = []
    """Until a version's first audit: its reference against its limits."""
    local_validation: LocalValidation | None = None
    course: list[float | None] = []
    """The main metric in the latest windows, oldest first."""
    as_of: datetime | None = None
    """The wall-clock time of the run, in the model's zone."""

    @property
    def action(self) -> Action | None:
        return self.recommendation.action if self.recommendation else None

    @property
    def unjudged(self) -> bool:
        return self.recommendation is not None and self.recommendation.unjudged

    def unwatched(self, finding: Finding) -> str | None:
        return self.scope.why_not(finding) if self.scope else None

    def outcomes(self) -> "ModelState":
        """The state that the outcomes alone would give."""
        if self.masked is None:
            return self
        alerts = [*(alert for alert in self.alerts if alert.finding.kind not in OF_OUTCOMES), *self.masked.alerts]
        advice = {name: value for name, value in self.masked if name != "decided"}
        return self.model_copy(update=advice | {"alerts": alerts, "masked": None})

    def unmasked(self) -> "ModelState":
        """The state with the outcomes' alerts, and their advice if it is to act. A broken feed never gives `keep`."""
        outcomes = self.outcomes()
        if self.masked is None:
            return self
        known = {alert.finding.about for alert in self.alerts}
        if not self.unjudged and all(alert.finding.about in known for alert in self.masked.alerts):
            return self.model_copy(update={"masked": None})  # The sites that are sound have shown it all already.
        if self.masked.advises:
            return outcomes
        return self.model_copy(update={"alerts": outcomes.alerts, "awaiting": None, "masked": None})

    @property
    def masked_note(self) -> str | None:
        if (
            not (self.masked and self.unjudged)
            or self.masked.decided
            or not (self.masked.advises or self.masked.alerts)
        ):
            return None
        action = self.outcomes().action
        advice = f" The advice on them is to {ACTIONS[action][0].lower()}." if action in PAGING_ACTIONS else ""
        return f"The outcomes need attention too.{advice} A decision on the feed does not cover that."

    @property
    def about_a_feed(self) -> bool:
        """Whether the advice is to fix a feed. A model file that is not production's is no such fault."""
        causes = [alert.finding.cause for alert in self.alerts if alert.finding.kind == "quality"]
        return self.action == "investigate" and any(cause != Cause.OTHER_MODEL for cause in causes)

    @property
    def verdict(self) -> str:
        if self.awaiting:
            return " ".join(filter(None, ["Awaiting evidence.", self.awaiting_note, self.validation_note]))
        if not self.recommendation or not self.window:
            none = f"No advice yet: no window has closed with rows in it since the reference of version {self.version}."
            return " ".join(filter(None, [none, self.validation_note]))
        advice = self.recommendation
        return " ".join(
            filter(None, [*lead_of(advice), *cost_of(advice), advice.reason, self.caveat, self.masked_note])
        )

    @property
    def failed_limits(self) -> list[Finding]:
        return [finding for finding in self.validation if finding.status == "alert"]

    @property
    def meets_limits(self) -> bool:
        return {finding.status for finding in self.validation} == {"ok"}

    @property
    def objections(self) -> list[Finding]:
        """The findings that stand against the model, and so those that a decision is about."""
        return [*(alert.finding for alert in self.alerts), *self.failed_limits]

    def shows(self, finding: Finding) -> bool:
        """Whether a decision on this state covers an alert. Advice about a feed shows nothing of the outcomes."""
        of_outcomes = finding.kind in OF_OUTCOMES or (finding.kind == "label" and self.masked and self.masked.alerts)
        return not (self.masked and self.unjudged and of_outcomes)

    @property
    def validation_note(self) -> str | None:
        if not self.validation:
            return None
        result = "fails" if self.failed_limits else "meets" if self.meets_limits else "is not yet shown to meet"
        named = self.failed_limits or [check for check in self.validation if check.status != "ok"] or self.validation
        messages = " ".join(check.message for check in named[:_MAX_LIMITS_NAMED])
        return f"In its reference the model {result} its limits. {messages}"

    @property
    def token(self) -> str:
        """It changes when there is something new to decide on."""
        alerts = sorted((f.kind, f.subject, round(f.effect or 0, 2)) for f in self.objections)
        return hashlib.sha256(repr([self.version, self.action, alerts, self.last_decision]).encode()).hexdigest()[:16]

    @property
    def caveat(self) -> str | None:
        if self.provisional and self.interim:
            return f"This is provisional, from the rows up to {self.interim.through}."
        if not (self.since_then and self.window and self.latest):
            return None
        judged, latest = window_name(self.window), window_name(self.latest)
        return f"The advice is as of {judged}; {latest} could not be judged. {self.since_then}"

    @property
    def old_keep(self) -> bool:
        """Whether `keep` is of an earlier window, and a later one has alerts. The caveat then comes first."""
        return self.action == "keep" and bool(self.since_then and self.alerts)

    @property
    def coped_note(self) -> str | None:
        if not (names := list(dict.fromkeys(change.subject for change in self.coped))):
            return None
        more = f" and {len(names) - _MAX_COPED_NAMED} more" if len(names) > _MAX_COPED_NAMED else ""
        return (
            f"The drift in {', '.join(names[:_MAX_COPED_NAMED])}{more} is benign: outcomes under it "
            "rule out degradation. It alerts again if it grows materially."
        )

    @property
    def awaiting_note(self) -> str | None:
        if not self.awaiting:
            return None
        action, earlier = self.awaiting.action, self.awaiting.version
        stood = f"The advice was to {ACTIONS[action][0].lower()}" if action else "Alerts were open"
        if earlier == self.version:
            return f"{stood}, and no later audit has shown that the cause is gone."
        return f"{stood} under version {earlier}, and version {self.version} has not yet been shown to work."

    @property
    def vanished_note(self) -> str | None:
        if not self.vanished:
            return None
        names = ", ".join(map(window_name, self.vanished[:_MAX_PERIODS_NAMED]))
        more = len(self.vanished) - _MAX_PERIODS_NAMED
        names += f" and {more} more, up to {self.vanished[-1].end}" if more > 0 else ""
        if self.rewritten:
            lost = "" if self.rewritten == self.vanished else ", or lost the rows,"
            return (
                f"The source has rewritten the audited scores{lost} of {names}. The audits and their advice remain in "
                "effect. Restore the scores that patients got. If there is a new model, add it as version "
                f"{self.version + 1}, with since (its first day in use) and a reference."
            )
        return f"The source has lost audited rows of {names}. The audits remain, and so does their advice."

    @property
    def aged_out_note(self) -> str | None:
        if not self.aged_out_before:
            return None
        return f"The source no longer keeps rows from before {self.aged_out_before}. Their audits remain."

    @property
    def retiring(self) -> bool:
        return self.decision is not None and self.decision.decision == "retire"

    @property
    def pages(self) -> bool:
        of_model = self.objections or self.action in PAGING_ACTIONS or self.awaiting
        return bool((of_model and not self.decision) or ((self.source_stopped or self.vanished) and not self.retiring))
