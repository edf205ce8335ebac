"""A window's summary: all that its own rows show against the reference. It runs where the rows are."""

from dataclasses import dataclass, replace
from datetime import date

from detectors.core.arrays import Bools, Floats
from detectors.core.disclosure import FEW, enough, is_small, published
from detectors.core.finding import Cause, Check, Finding, judge
from detectors.core.segment import EVERYBODY, Segment
from detectors.core.shares import Share
from detectors.data.categorical import coarsened
from detectors.performance.expected import expected_metrics
from monitor.audit.checks.dating import first_day_of_fault
from monitor.audit.checks.deployment import deployment_checks
from monitor.audit.checks.labels import Gap, one_sided, still_arriving
from monitor.audit.checks.segment import SegmentChecks, leaves_site_out
from monitor.audit.checks.signals import Signals
from monitor.audit.checks.tables import Tables, published_columns, thresholds_to_compare
from monitor.audit.checks.treatment import NEED_THE_FLAGGED, knowable, treatment_of
from monitor.audit.evidence import budget
from monitor.audit.reference.fit import EFFECTS_SAMPLE, tabular_columns
from monitor.audit.reference.plan import Plan
from monitor.core.disclosure import nearly_levels
from monitor.core.fairness import gaps
from monitor.core.periods import Span
from monitor.core.record import (
    Comparison,
    Curves,
    Metric,
    Metrics,
    OperatingPoint,
    Split,
    Subgroup,
    Treatment,
    recorded,
)
from monitor.core.rows import Rows
from monitor.prepare.reader import Window
from monitor.prepare.tally import Tally
from monitor.tasks.binary.baseline import whole_stays
from monitor.tasks.protocols import Expectation
from monitor.updates.comparing import compare_shadows


@dataclass(frozen=True)
class Counts:
    """A window's counts of rows as they may be published: None where they are of fewer than 11 patients."""

    rows: int | None
    mature: int | None
    labelled: int | None
    left_out: dict[str, int | None]


@dataclass(frozen=True)
class WindowSummary:
    span: Span
    counts: Counts
    audited: int
    sampled: float | None
    mature: int
    digest: str
    findings: list[Finding]
    metrics: Metrics
    by_outcome: dict[str, Metrics]
    expected: dict[str, float]
    split: dict[str, Split]
    subgroups: list[Subgroup]
    thresholds: list[OperatingPoint]
    shadows: list[Comparison]
    curves: Curves
    labelled: int
    evidence: Rows
    """The labelled rows without features, and with batches thinned, for the checks that cross windows."""
    judged: Rows
    """The same without that thinning, and with whole stays, for the figures of the verdict."""
    input_sums: Floats | None
    tally: Tally
    treatment: Treatment | None
    unknowable: frozenset[str]
    """The metrics that treatment leaves too few flagged patients to test."""
    gap: Gap | None
    """Why the outcomes cannot judge the model, be it the window's or the reference's."""
    blank: float | None = None
    """The share of mature rows without a label, where all should have one."""
    broke_on: date | None = None
    """The day on which an input's fault began, if that was within the window."""
    signals: Signals | None = None
    all_sites_broken: bool = False
    with_broken_sites: "WindowSummary | None" = None
    """The summary that keeps the rows of sites whose inputs are broken, if there are any."""
    present: frozenset[Segment] = frozenset()
    """The sites and subgroups that have any row. It is never published."""

    def despite_faults(self) -> "WindowSummary":
        """The summary of the scores that patients got, whatever was wrong with the inputs."""
        whole = self.with_broken_sites or self
        findings = [finding for finding in self.findings if not finding.is_fault]
        return replace(whole, findings=findings, with_broken_sites=None)

    @property
    def mature_share(self) -> float:
        return self.mature / self.audited

    @property
    def last_outcome(self) -> date:
        """The day of the last row with a label. There must be one."""
        day: date = self.evidence.time[-1].item().date()
        return day

    def _of_all(self, finding: Finding) -> bool:
        return self.all_sites_broken or finding.segment == EVERYBODY

    @property
    def faults(self) -> list[Finding]:
        """Broken inputs that leave nothing to judge by."""
        return [finding for finding in self.findings if finding.is_fault and self._of_all(finding)]

    @property
    def site_faults(self) -> list[Finding]:
        """Those of single sites, their labels' too. Such a site's rows are left out."""
        return list(filter(leaves_site_out, self.findings))

    @property
    def label_fault(self) -> Finding | None:
        return next(
            (f for f in self.findings if (f.status, f.cause) == ("alert", Cause.LABELS) and self._of_all(f)), None
        )


def _gap_in_reference(plan: Plan) -> Gap | None:
    if (gap := plan.reference.gap) is None:
        return None
    lead = f"The reference ({plan.reference.record.period}) cannot be compared with, until it is reviewed or moved."
    return Gap(gap.kind, f"{lead} {gap.message}")


def _with_gap(plan: Plan, check: Check, gap: Gap) -> Check:
    """A check as a gap in the labels leaves it. One that the reference had too is no news, and alerts nobody."""
    if check.kind == "label":
        return Check(check.kind, check.subject, "The labelled rows do not stand for all: see the check of labels.")
    if check.cause != Cause.LABELS or check.p is None:
        return check
    is_news = gap.p is not None and not (plan.reference.gap and gap.kind == "verification")
    p = min(value for value in (check.p, gap.p if is_news else None, 1.0) if value is not None)
    message = f"{check.message} {gap.message}" if check.material and plan.reference.gap else gap.message
    details = check.details | {"gap": gap.kind}
    return replace(check, message=message, p=p, material=check.material or is_news, notable=True, details=details)


def _findings(plan: Plan, of_everybody: list[Check], gap: Gap | None) -> list[Finding]:
    checks, length = (
        [_with_gap(plan, check, gap) if gap else check for check in of_everybody],
        plan.version.periods.window,
    )
    feeds, drift = ([check for check in checks if (check.kind == "quality") == side] for side in (True, False))
    return [
        *judge(feeds, budget.alpha("feed", length)),
        *judge(drift, budget.alpha("data", length), budget.watch_alpha(length)),
    ]


def _expected(baseline: Expectation, rows: Rows) -> dict[str, float]:
    calibration = baseline.calibration(rows) if enough(rows.patients.count) else None
    return expected_metrics(*calibration) if calibration else {}


def _split(reference: Metrics, expected: dict[str, float], metrics: Metrics) -> dict[str, Split]:
    return {
        name: Split(case_mix=value - before, relationship=after - value)
        for name, value in expected.items()
        if (before := reference[name].value) is not None and (after := metrics[name].value) is not None
    }


def _input_sums(plan: Plan, rows: Rows) -> Floats | None:
    if (effects := plan.reference.effects) is None:
        return None
    sample = plan.established(rows).labelled().capped(plan.reference.daily_cap).sample(EFFECTS_SAMPLE)
    calibration = plan.baseline.calibration(sample)
    return effects.sums(calibration[1], tabular_columns(plan.version.inputs, sample)) if calibration else None


def _withheld(plan: Plan, reason: str) -> Metrics:
    return dict.fromkeys(plan.baseline.traits.metric_names, Metric(value=None, reason=reason))


def _thresholds(plan: Plan, scored: Rows) -> list[float]:
    """The reference's, unless others have been asked for since it was last fitted."""
    reference = plan.reference
    current = reference.results and reference.asked_thresholds == plan.version.checks.compare_thresholds
    return reference.thresholds if current else thresholds_to_compare(plan.version, plan.baseline, scored)


def _beside_subgroups(plan: Plan, rows: Rows, checks: list[Check]) -> list[Check]:
    """The checks, with coarse shares for each input whose subgroups would otherwise give a few patients away."""
    columns = published_columns(plan.version, rows)
    if not checks or not (both := set(columns).intersection(plan.version.inputs.categorical)):
        return checks
    both &= nearly_levels(rows, rows.has_label & rows.has_score, plan.memberships(columns))
    return [
        coarsened(check, rows.patients[plan.among(rows, check.segment)].count)
        if check.kind == "feature" and check.subject in both
        else check
        for check in checks
    ]


def _counts(window: Window, usable: Bools) -> Counts:
    rows = window.rows.without_features()
    if is_small(rows.patients.count) or (not len(rows) and window.after_event is None):
        return Counts(None, None, None, {})
    mature, labelled, unscored, broken = (
        published(int(part.sum()), rows.patients[part].count)
        for part in (window.mature, rows.has_label & rows.has_score, ~rows.has_score, ~usable & rows.has_score)
    )
    left_out = {"scored_after_event": window.after_event, "no_score": unscored, "broken_feed": broken}
    return Counts(window.size, mature, labelled, {cause: count for cause, count in left_out.items() if count != 0})


def _blank(mature: Rows) -> float | None:
    share = Share.of(~mature.accounted_for, mature.patients) if len(mature) else None
    return None if share is None else 0.0 if share.withheld else round(share.value, 3)


def summarise(plan: Plan, whole: Window) -> WindowSummary:
    checks = plan.checks(whole)
    broken = checks.broken(of_sites := checks.of_sites())
    summary = _summary(plan, checks, of_sites, broken)
    unlabelled = checks.broken(of_sites, despite_faults=True) if broken else broken
    memberships = plan.memberships(plan.version.inputs.subgroups)
    return replace(
        summary,
        with_broken_sites=_summary(plan, checks, of_sites, unlabelled) if unlabelled != broken else None,
        present=frozenset(segment for membership in memberships for segment in membership.present(whole.rows)),
    )


def _summary(plan: Plan, checks: SegmentChecks, of_sites: list[Check], broken: set[Segment]) -> WindowSummary:
    whole = checks.window
    all_broken = bool(broken) and not checks.usable(broken).any()
    window = whole.part(usable := checks.usable(set() if all_broken else broken))
    version, baseline, rows = plan.version, plan.baseline, window.rows
    light = rows.without_features()
    scored, labelled = light[light.has_score], light.labelled()
    shown = enough(labelled.patients.count)
    reason = f"{FEW} patients have a mature label" if len(rows) else "the window has no data"
    treatment = treatment_of(scored, version.inputs.treatment, baseline.traits)
    few_untreated = any(side and side.few_flagged_untreated for side in (treatment, plan.reference.treatment))
    gap = still_arriving(window, version.outcome, baseline, plan.reference.written)
    gap = one_sided(window, version.outcome, baseline) or gap
    metrics = recorded(baseline.metrics(labelled, scored)) if shown else _withheld(plan, reason)
    if (reviewed := plan.reference.reviewed) and not shown and enough(scored.patients.count):
        metrics |= recorded({"flag_rate": baseline.metrics(scored[:0], scored)["flag_rate"]})
    if shown:
        metrics = gap.withhold(metrics, baseline, scored) if gap else metrics
        metrics = knowable(metrics, treatment)
    tables = Tables(version, baseline, plan.reference.memberships, scored, treatment)
    results = tables.of(light, _thresholds(plan, scored), metrics, judged=not gap)
    expected = _expected(baseline, scored.unweighted())
    # The split is of the labelled rows' figures, so it needs what was expected of those very rows.
    of_labelled = expected if labelled is scored else _expected(baseline, labelled)
    of_everybody = [*checks.of_everybody(broken), *deployment_checks(version.scoring, rows)]
    of_everybody, of_sites = (_beside_subgroups(plan, light, part) for part in (of_everybody, of_sites))
    findings = [*_findings(plan, of_everybody, gap or _gap_in_reference(plan)), *checks.judged(of_sites)]
    if enough(labelled.patients.count) and not gap:
        groups = [group for group in results.subgroups if group.column in version.inputs.subgroups]
        findings += gaps(groups, plan.reference.results.subgroups if plan.reference.results else ())
    compared = rows.labelled() if plan.linear_baseline else labelled
    return WindowSummary(
        span=window.span,
        counts=_counts(whole, usable),
        audited=len(rows),
        sampled=window.share if window.share < 1 else None,
        mature=int(window.mature.sum()),
        digest=window.digest,
        findings=sorted(findings, key=lambda finding: finding.kind != "quality"),
        metrics=metrics,
        by_outcome=results.by_outcome,
        expected=expected,
        split=_split(plan.reference.record.metrics, of_labelled, metrics),
        subgroups=results.subgroups,
        thresholds=results.thresholds,
        shadows=[]
        if gap
        else compare_shadows(
            plan.strategy,
            compared,
            version.scoring.shadow_scores,
            plan.linear_baseline,
            plan.measurable_groups,
        ),
        curves=results.curves,
        labelled=len(labelled),
        evidence=labelled.capped(plan.reference.daily_cap),
        judged=whole_stays(labelled, scored) if version.outcome.hourly else labelled,
        input_sums=_input_sums(plan, rows) if shown else None,
        tally=window.tally,
        treatment=treatment,
        unknowable=NEED_THE_FLAGGED if few_untreated else frozenset(),
        gap=gap or _gap_in_reference(plan),
        blank=None if version.outcome.reviews or not shown else _blank(light[window.mature]),
        broke_on=first_day_of_fault(whole.rows, findings, version.scoring.name, plan.among),
        signals=reviewed.signals(scored, baseline.traits.threshold or 0.0, of_everybody) if reviewed else None,
        all_sites_broken=all_broken,
    )
