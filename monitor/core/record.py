"""The audit record: the JSON, the stored row, and the source of every gauge, alert and page."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, GetCoreSchemaHandler, SerializerFunctionWrapHandler, model_serializer
from pydantic_core import CoreSchema, core_schema

from detectors.core import estimate
from detectors.core.finding import Finding, Kind, Subject
from detectors.core.segment import EVERYBODY, Level, LevelKind, Segment
from detectors.paired.difference import Difference
from detectors.performance.attribution import Driver
from detectors.performance.stays import STAY_METRICS
from monitor.core.periods import Span

Action = Literal["keep", "recalibrate", "refit", "retrain", "investigate", "insufficient_evidence"]
# In rising order of concern.
ACTIONS: tuple[Action, ...] = ("keep", "insufficient_evidence", "recalibrate", "refit", "retrain", "investigate")
PAGING_ACTIONS = ACTIONS[2:]
DRIFT_KINDS = frozenset({"feature", "missingness", "text", "multivariate", "score", "label"})
OF_OUTCOMES = frozenset({"concept", "performance", "subgroup"})
LINEAR_BASELINE = "linear_baseline"
LOWER_IS_BETTER = frozenset({"brier", "log_loss", "ici", "mae", "rmse", "mse", "error_rate"})


class _AsPairs:
    """The pydantic schema of a dict whose keys are not text. JSON holds it as a list of pairs."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        pairs = core_schema.list_schema(core_schema.tuple_schema([*map(handler.generate_schema, get_args(source))]))
        return core_schema.no_info_wrap_validator_function(
            lambda value, validate: value if isinstance(value, dict) else dict(validate(value)),
            pairs,
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda table: list(table.items()), return_schema=pairs
            ),
        )


Key = TypeVar("Key")
Value = TypeVar("Value")
Table = Annotated[dict[Key, Value], _AsPairs()]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Metric(Record):
    """A value with its 95% interval, or no value and the reason."""

    value: float | None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    @model_serializer(mode="wrap")
    def _without_what_does_not_apply(self, handler: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        # An annotated return type would replace this model's schema in OpenAPI.
        return {key: value for key, value in handler(self).items() if value is not None or key == "value"}

    @classmethod
    def of(cls, metric: estimate.Metric) -> "Metric":
        if isinstance(metric, estimate.Undefined):
            return cls(value=None, reason=metric.reason)
        low, high = metric.interval
        return cls(value=metric.value, low=low, high=high)


Metrics = dict[str, Metric]


def recorded(metrics: Mapping[str, estimate.Metric]) -> Metrics:
    return {name: Metric.of(metric) for name, metric in metrics.items()}


class Grouped(Record):
    """One level of one column: a group of patients."""

    column: str
    level: str
    kind: LevelKind = "named"

    @property
    def segment(self) -> Segment:
        return Segment.of(Level(self.column, self.level, self.kind))


class Subgroup(Grouped):
    labelled: int
    metrics: Metrics
    note: str | None = None


class Discordance(Record):
    """McNemar's test: the cases that only one of two models got right."""

    baseline_only: int
    candidate_only: int
    p: float
    p_adjusted: float


class SubgroupEffect(Grouped):
    differences: dict[str, Difference]


class EqualFlags(Record):
    """A candidate at the threshold where it flags as many cases as the deployed model."""

    threshold: float
    recall: Discordance
    differences: dict[str, Difference]


class Comparison(Record):
    """A candidate against the deployed model, on the same cases. Differences are candidate less deployed."""

    candidate: str
    description: str = ""
    shadow: bool = False
    rows: int
    recall: Discordance | None = None
    specificity: Discordance | None = None
    accuracy: Discordance | None = None
    differences: dict[str, Difference]
    metrics: Metrics
    baseline_metrics: Metrics
    subgroups: list[SubgroupEffect] = []
    at_equal_flags: EqualFlags | None = None

    @property
    def tests(self) -> dict[str, Discordance]:
        named = {"recall": self.recall, "specificity": self.specificity, "accuracy": self.accuracy}
        return {name: test for name, test in named.items() if test}


class Trial(Record):
    """How a candidate did on the rows that chose among candidates. For the two losses, lower is better."""

    candidate: str
    description: str
    action: Action
    loss: float | None = None
    penalised: float | None = None
    """The deployed model's loss, less `gain`, plus a charge for the size of the update. It ranks the candidates."""
    gain: float | None = None
    """The loss that it is forecast to save over the coming year."""
    parameters: dict[str, Any] = {}
    declined: str | None = None
    """Why it could not be tried."""
    lost: str | None = None
    """Why it is not advised, though it was tried."""


class Cases(Record):
    """What a model's flags come to, in cases per 1,000."""

    flagged: int
    missed: int
    false_flags: int

    @property
    def events(self) -> int:
        return self.flagged - self.false_flags + self.missed

    @property
    def missed_share(self) -> float:
        return self.missed / max(self.events, 1)


class Choice(Cases):
    threshold: float


class Impact(Record):
    """The advice in patients. Without an update, `advised` is `deployed`."""

    reference: Cases | None = None
    deployed: Cases
    advised: Cases
    same_threshold: Choice | None = None
    same_flags: Choice | None = None
    """The two ways to use an update: at the same risk, or flagging as many as now. `advised` is one of them."""
    threshold: float | None = None
    """The advised one, if it is new."""
    scale: int = 1
    """Thresholds times this are on the scale of the logged score: 100 for percentages."""
    estimated: bool = False
    """The update's counts are carried over from the rows on which it was tried."""


Unit = Literal["patients", "predictions", "stays"]


class FollowUp(Record):
    days: int
    """The median so far."""
    to_horizon: float
    """The share of patients scored long enough ago to have reached it."""
    events: int | None


class Evidence(Record):
    """The labelled rows behind some figures, and those figures. Any that is of fewer than 11 patients is None."""

    segment: str | None
    """None for everybody."""
    outcome: str | None
    start: date
    end: date
    unit: Unit = "patients"
    size: int | None = None
    observed: float | None = None
    expected: float | None = None
    """The events, and the sum of the risks; or for a quantity, the two means."""
    estimated: bool = False
    """The rows are a sample, or are weighted for review, treatment or follow-up."""
    cases: Cases | None = None
    reference: Cases | None = None
    followed: FollowUp | None = None


class Study(Record):
    """The candidates that were tried."""

    period: Span
    confirmed_from: date
    rows: int
    available: int
    """More than `rows` if the rows were subsampled."""
    criterion: str
    trials: list[Trial]
    winner: str | None = None
    conclusion: str
    labels_needed: int | None = None
    impact: Impact | None = None
    levels: dict[str, float] = {}
    """How far the winner moves the log-odds, by class or label. A quantity moves in SDs of its error."""

    @property
    def winning_trial(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.candidate == self.winner and not trial.declined), None)


class Plain(Record):
    """The advice for a committee, with no statistics."""

    advice: str
    change: str | None = None
    """What changed, and since when."""
    cost: str | None = None
    """What the update gains and costs, and which group loses."""
    notes: list[str] = []


class Recommendation(Record):
    action: Action
    reason: str
    candidate: str | None = None
    labels_needed: int | None = None
    impact: Impact | None = None
    """For a model with a threshold, where the outcomes allow it."""
    plain: Plain | None = None
    evidence: Evidence | None = None
    """The rows behind the headline and the impact."""
    affected: list[Evidence] = []
    """Each further site, group, class or label that the advice is about."""
    unjudged: bool = False
    """It is to fix a feed or to review charts, and says nothing of the outcomes."""


class DespiteFaults(Record):
    """What the outcomes show of the scores that patients got under a broken feed. It never clears a model."""

    recommendation: Recommendation
    findings: list[Finding]


class Split(Record):
    """A metric's change since the reference, in two parts that add up to it."""

    case_mix: float
    relationship: float


class Curves(Record):
    """Points for charts, each describing at least 11 patients."""

    calibration: list[dict[str, float]] = []
    thresholds: list[dict[str, float]] = []
    of: str | None = None
    """The outcome that they are about, if the model has several."""
    by_outcome: dict[str, list[dict[str, float]]] = {}
    """The calibration of the few classes or labels that are furthest off."""
    confusion: dict[str, dict[str, float | None]] = {}
    """For each true class, the share given each predicted class. None is withheld."""


class Trend(Record):
    """The main metric's slope, per year, over this window and those before it."""

    metric: str
    slope: float
    low: float
    high: float
    p: float
    windows: int


class Provenance(Record):
    data: str
    reference: str
    settings: str
    model: str | None
    product: str


class Treatment(Record):
    """The shares of patients who were treated. Each is None if it would describe fewer than 11."""

    treated: float | None = None
    flags_acted_on: float | None = None
    unflagged_treated: float | None = None
    """These two are for a model with a threshold."""
    follows_flags: bool
    few_flagged_untreated: bool = False
    """Nine in ten flagged rows were treated, or more."""
    untreated_only: bool = True
    """False if every row was judged, since the untreated could not be told from the others."""


class Reference(Record):
    period: Span
    rows: int
    labelled: int
    metrics: Metrics


class OperatingPoint(Record):
    """One segment's flags at one threshold."""

    segment: str | None
    """A site, or None for everybody."""
    threshold: float
    """On the scale of the score: 20 for a percentage."""
    in_use: bool
    labelled: int
    metrics: Metrics


class ReferenceResults(Record):
    """What a window's audit would publish of the reference's own rows."""

    patients: int | None
    """None if no column names them."""
    left_out: dict[str, int | None]
    by_outcome: dict[str, Metrics]
    curves: Curves
    subgroups: list[Subgroup]
    thresholds: list[OperatingPoint]


class Detectable(Record):
    """The least changes that so many labelled rows would show four times in five."""

    rows: int
    months: int | None
    odds_factor: float | None
    auroc_drop: float | None
    recall_drop: float | None


class LocalValidation(Record):
    """How a version did on its reference."""

    version: int
    task: str
    reference: Reference
    threshold: float | None
    key_metrics: list[str]
    site: str | None
    cohort: dict[str, list[str]]
    """The levels that `where` keeps."""
    treatment: Treatment | None
    results: ReferenceResults | None
    """None if an earlier release fitted the reference, and its rows are gone."""
    limits: list[Finding]
    season: str | None
    warnings: list[str]
    detectable: list[Detectable]
    labels_to_keep: int | None

    @property
    def result(self) -> Literal["fails", "meets", "undecided"] | None:
        """Against its limits. None if it has none."""
        statuses = {limit.status for limit in self.limits}
        return "fails" if "alert" in statuses else "meets" if statuses == {"ok"} else "undecided" if statuses else None

    @property
    def headline(self) -> str:
        results = {"fails": "fails", "meets": "meets", "undecided": "is not yet shown to meet"}
        return f"The model {results[self.result]} its limits." if self.result else "No limits are set for this model."

    @property
    def shown_metrics(self) -> list[str]:
        """The key ones, and the others that it has. Those of stays need a stay that was scored twice."""
        metrics = self.reference.metrics
        hidden = STAY_METRICS if (rate := metrics.get("alerts_per_100_days")) and rate.value is None else ()
        known = (name for name, metric in metrics.items() if metric.value is not None and name not in hidden)
        ranking = ["auroc"] if "auroc" in metrics and metrics["auroc"].value is not None else []
        return list(dict.fromkeys([*ranking, *self.key_metrics, *known]))


class Coped(Record):
    """Names a finding of drift under which outcomes have earned `keep`."""

    kind: Kind
    subject: str
    segment: Segment = EVERYBODY
    measure: str

    @property
    def about(self) -> Subject:
        return Subject(self.kind, self.measure, segment=self.segment)


class Audit(Record):
    model: str
    version: int
    since: date | None = None
    """The version's first day in use, if it is not the first."""
    task: str
    window: Span
    revision: int | None = None
    """None if the audit was not stored."""
    rows: int | None
    mature: int | None
    labelled: int | None
    left_out: dict[str, int | None]
    """Each of these counts is None if it is of the rows of fewer than 11 patients."""
    sampled: float | None = None
    """The share of patients audited, if the window was too large to audit whole. Only `rows` counts them all."""
    treatment: Treatment | None = None
    threshold: float | None
    key_metrics: list[str]
    """Those to show first."""
    metrics: Metrics
    by_outcome: dict[str, Metrics] = {}
    """For each class or label, if there are several."""
    trend: Trend | None = None
    expected: dict[str, float]
    """From the scores alone: follows the case mix, and is blind to concept drift."""
    split: dict[str, Split]
    drivers: list[Driver]
    site: str | None = None
    """The column whose subgroups are sites."""
    subgroups: list[Subgroup]
    thresholds: list[OperatingPoint] | None = None
    """None in an audit of an earlier release."""
    findings: list[Finding]
    coped: list[Coped] = []
    """The findings that have the status `alert`, but alert nobody."""
    onset: date | None
    comparisons: list[Comparison]
    study: Study | None
    recommendation: Recommendation
    despite_faults: DespiteFaults | None = None
    gone: list[Segment] = []
    """The sites and subgroups that have had no row for a quarter, while others have."""
    curves: Curves
    reference: Reference
    provenance: Provenance

    def copes_with(self, finding: Finding) -> bool:
        return any(drift.about == finding.about for drift in self.coped)

    @property
    def alerts(self) -> list[Finding]:
        """The findings that need a person."""
        return [finding for finding in self.findings if finding.status == "alert" and not self.copes_with(finding)]

    @property
    def pages(self) -> bool:
        return bool(self.alerts) or self.recommendation.action in PAGING_ACTIONS


class Revision(Record):
    revision: int
    created_at: datetime
    action: Action | None = None
    was: Action | None = None
    """The advice of the revision before, if that was another."""


class Audits(Record):
    audits: list[Audit]
