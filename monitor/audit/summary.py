"""A window's summary: all that its own rows show against the reference. It runs where the rows are."""

from dataclasses import dataclass, replace
from functools import partial

from detectors.core.arrays import Floats
from detectors.core.finding import Check, Finding, judge
from detectors.core.patients import MIN_PATIENTS, is_small
from detectors.performance.expected import expected_metrics
from monitor.audit import budget
from monitor.audit.deployment import deployment_checks
from monitor.audit.flow import LABELS
from monitor.audit.gaps import Gap, one_sided, still_arriving
from monitor.audit.plan import Plan
from monitor.audit.reference import EFFECTS_SAMPLE, effect_columns
from monitor.audit.sites import SiteChecks
from monitor.audit.treatment import NEED_THE_FLAGGED, knowable, treatment_of
from monitor.audit.volume import LOW_VOLUME
from monitor.core.groups import Group, groups_of, measurable, measurable_groups
from monitor.core.periods import Span
from monitor.core.record import OTHER_MODEL, Comparison, Curves, Metric, Metrics, Split, Subgroup, Treatment, recorded
from monitor.core.rows import TREATED, Rows
from monitor.prepare.reader import Window
from monitor.prepare.tally import Tally
from monitor.tasks.protocols import Breakdown, Expectation
from monitor.updates.comparing import compare_shadows


def is_fault(finding: Finding) -> bool:
    """Whether it says that the inputs are unfit to judge by."""
    return (
        finding.kind == "quality"
        and finding.status == "alert"
        and finding.details["cause"] not in (LABELS, LOW_VOLUME, OTHER_MODEL)
    )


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
    shadows: list[Comparison]
    curves: Curves
    labelled: int
    evidence: Rows
    """The labelled rows without features, and with batches thinned, for the checks that cross windows."""
    input_sums: Floats | None
    tally: Tally
    treatment: Treatment | None
    unknowable: frozenset[str]
    """The metrics that treatment leaves too few flagged patients to test."""
    gap: Gap | None
    """Why the outcomes cannot judge the model, be it the window's or the reference's."""
    all_sites_broken: bool = False

    @property
    def mature_share(self) -> float:
        return self.mature / self.audited

    def _of_all(self, finding: Finding) -> bool:
        return self.all_sites_broken or "site" not in finding.details

    @property
    def faults(self) -> list[Finding]:
        """Broken inputs that leave nothing to judge by."""
        return [own for own in filter(is_fault, self.findings) if self._of_all(own)]

    @property
    def site_faults(self) -> list[Finding]:
        """Those of single sites, their labels' too. Such a site's rows are left out."""
        alerts = [own for own in self.findings if own.kind == "quality" and own.status == "alert"]
        return [own for own in alerts if "site" in own.details and own.details["cause"] != LOW_VOLUME]

    @property
    def label_fault(self) -> Finding | None:
        return next(
            (f for f in self.findings if f.status == "alert" and f.details.get("cause") == LABELS and self._of_all(f)),
            None,
        )


def _gap_in_reference(plan: Plan) -> Gap | None:
    if (gap := plan.reference.gap) is None:
        return None
    lead = f"The reference ({plan.reference.record.period}) cannot be compared with, until it is reviewed or moved."
    return Gap(gap.kind, f"{lead} {gap.message}")


def _with_gap(plan: Plan, check: Check, gap: Gap) -> Check:
    """A check as a gap in the labels leaves it. One that the reference had too is no news, and pages nobody."""
    if check.kind == "label":
        return Check(check.kind, check.subject, "The labelled rows do not stand for all: see the check of labels.")
    if check.details.get("cause") != LABELS:
        return check
    is_news = gap.p is not None and not (plan.reference.gap and gap.kind == "verification")
    p = min(own for own in (check.p, gap.p if is_news else None, 1.0) if own is not None)
    message = f"{check.message} {gap.message}" if check.material and plan.reference.gap else gap.message
    details = check.details | {"gap": gap.kind}
    return replace(check, message=message, p=p, material=check.material or is_news, notable=True, details=details)


def of_the_whole(plan: Plan, window: Window, gap: Gap | None = None) -> tuple[list[Check], list[Check]]:
    """The checks of feeds, and those of drift, on all sites together."""
    reference, rows = plan.reference, window.rows
    inputs = reference.inputs.checks(rows)
    outputs = reference.outputs.checks(plan.baseline.series(rows), rows)
    flow = reference.flow.checks(window, plan.version.outcome, plan.baseline)
    flow += deployment_checks(plan.version.scoring, rows)
    if gap:
        outputs, flow = ([_with_gap(plan, check, gap) for check in own] for own in (outputs, flow))
    return [*inputs.faults, *flow], [*inputs.drift, *outputs]


def _findings(plan: Plan, sites: SiteChecks, gap: Gap | None) -> list[Finding]:
    feeds, drift = of_the_whole(plan, sites.comparable, gap) if sites.comparable else ([], [])
    length, share = plan.version.periods.window, 2 if plan.version.inputs.site else 1
    return [
        *(finding for own in (feeds, sites.feeds) for finding in judge(own, budget.alpha("feed", length) / share)),
        *judge([*drift, *sites.drift], budget.alpha("data", length), budget.watch_alpha(length)),
    ]


def _expected(baseline: Expectation, rows: Rows) -> dict[str, float]:
    calibration = baseline.calibration(rows) if rows.patients.count >= MIN_PATIENTS else None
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
    return effects.sums(calibration[1], effect_columns(plan.version.inputs, sample)) if calibration else None


def _withheld(plan: Plan, reason: str) -> Metrics:
    return dict.fromkeys(plan.baseline.traits.metric_names, Metric(value=None, reason=reason))


def _subgroups(plan: Plan, rows: Rows, treatment: Treatment | None) -> list[Subgroup]:
    """Their sizes count the treated too, so that a few of those cannot be had by subtraction."""
    inputs, baseline = plan.version.inputs, plan.baseline
    groups = list(groups_of(rows, inputs.subgroups if TREATED in rows.extras else inputs.groupings))
    shown = {group.subject for group in measurable(rows, groups, lambda own: baseline.support(own.labelled()))}
    withheld = _withheld(plan, f"it would show an outcome of fewer than {MIN_PATIENTS} patients")

    def metrics(group: Group) -> Metrics:
        return knowable(recorded(baseline.metrics(rows[group.rows].labelled())), treatment)

    return [
        Subgroup(
            column=group.column,
            level=group.level,
            labelled=len(group.rows),
            metrics=metrics(group) if group.subject in shown else withheld,
            note=group.note,
        )
        for group in groups
    ]


def _counts(window: Window, labelled: Rows) -> Counts:
    rows = window.rows.without_features()
    if is_small(rows.patients.count) or (not len(rows) and window.after_event is None):
        return Counts(None, None, None, {})
    mature, known, unscored = (
        None if is_small(own.patients.count) else len(own)
        for own in (rows[window.mature], labelled, rows[~rows.has_score])
    )
    left_out = {"scored_after_event": window.after_event, "no_score": unscored}
    return Counts(window.size, mature, known, {cause: count for cause, count in left_out.items() if count != 0})


def summarise(plan: Plan, window: Window) -> WindowSummary:
    whole, sites = window, plan.check_sites(window)
    window = sites.usable
    version, baseline, rows = plan.version, plan.baseline, window.rows
    light = rows.without_features()
    scored, labelled = light[light.has_score], light.labelled()
    with_outcomes = light.with_outcomes() if TREATED in light.extras else labelled
    shown = labelled.patients.count >= MIN_PATIENTS
    reason = f"fewer than {MIN_PATIENTS} patients have a mature label" if len(rows) else "the window has no data"
    treatment = treatment_of(scored, version.inputs.treatment, baseline.traits)
    few_untreated = any(own and own.few_flagged_untreated for own in (treatment, plan.reference.treatment))
    gap = still_arriving(window, version.outcome, baseline, plan.reference.written)
    gap = one_sided(window, version.outcome, baseline) or gap
    metrics = recorded(baseline.metrics(labelled, scored)) if shown else _withheld(plan, reason)
    if shown:
        metrics = gap.withhold(metrics, baseline, scored) if gap else metrics
        metrics = knowable(metrics, treatment)
    breakdown = baseline.breakdown(labelled) if shown and not gap else Breakdown()
    expected = _expected(baseline, scored.unweighted())
    # The split is of the labelled rows' figures, so it needs what was expected of those very rows.
    of_labelled = expected if labelled is scored else _expected(baseline, labelled)
    compared = rows.labelled() if plan.linear_baseline else labelled
    return WindowSummary(
        span=window.span,
        counts=_counts(whole, with_outcomes if whole is window else whole.rows.with_outcomes()),
        audited=len(rows),
        sampled=window.share if window.share < 1 else None,
        mature=int(window.mature.sum()),
        digest=window.digest,
        findings=_findings(plan, sites, gap or _gap_in_reference(plan)),
        metrics=metrics,
        by_outcome={name: recorded(own) for name, own in breakdown.by_outcome.items()},
        expected=expected,
        split=_split(plan.reference.record.metrics, of_labelled, metrics),
        subgroups=[] if gap else _subgroups(plan, with_outcomes, treatment),
        shadows=[]
        if gap
        else compare_shadows(
            plan.ladder,
            compared,
            version.scoring.shadow_scores,
            plan.linear_baseline,
            partial(measurable_groups, version.inputs.subgroups, baseline.support),
        ),
        curves=breakdown.curves,
        labelled=len(labelled),
        evidence=labelled.capped(plan.reference.daily_cap),
        input_sums=_input_sums(plan, rows) if shown else None,
        tally=window.tally,
        treatment=treatment,
        unknowable=NEED_THE_FLAGGED if few_untreated else frozenset(),
        gap=gap or _gap_in_reference(plan),
        all_sites_broken=sites.all_broken,
    )
