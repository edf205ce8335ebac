"""The fitted reference: aggregates of a period in which the model worked. Every window is judged against it."""

from calendar import month_name
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
from pydantic import ConfigDict

from detectors.concept.dependence import daily_cap, unnamed_repeats
from detectors.core.arrays import first_largest
from detectors.core.disclosure import FEW, enough, is_small, published
from detectors.core.finding import Subject
from detectors.core.segment import EVERYBODY, Segment
from detectors.core.shares import Share
from detectors.performance.attribution import Attribution
from detectors.performance.degradation import Measure
from detectors.performance.input_effects import INPUT_EFFECTS, InputEffects
from monitor.audit.checks.flow import FlowReference
from monitor.audit.checks.labels import Gap, one_sided, written_share
from monitor.audit.checks.segment import FEWEST_AT_A_SITE, SegmentReference, fit_sites
from monitor.audit.checks.signals import ReviewedReference
from monitor.audit.checks.tables import Tables, thresholds_to_compare
from monitor.audit.checks.treatment import knowable, treatment_of
from monitor.audit.checks.volume import by_period
from monitor.audit.evidence.concept import Start, Starts, days_of
from monitor.config import Version
from monitor.config.inputs import InputSettings
from monitor.core.errors import InputError
from monitor.core.record import Cases, Metric, Metrics, Record, Reference, ReferenceResults, Table, Treatment, recorded
from monitor.core.rows import STRATUM, Rows
from monitor.core.segments import Membership, largest_pairs, rows_of_pair
from monitor.prepare.reader import Window
from monitor.tasks import StoredBaseline, Task
from monitor.tasks.binary.baseline import BinaryBaseline, whole_stays
from monitor.tasks.counting import count
from monitor.tasks.protocols import Baseline, Caveats, Expectation

# Enough rows to rank features by.
FEATURE_SAMPLE = 20_000
# Enough to know an input's effect to 0.04 in log-odds, a tenth of what is material.
EFFECTS_SAMPLE = 8000
# Each of these columns is a direction in which repeated rows can be seen. More add little.
_DIRECTIONS = 24


class FittedReference(Record):
    """It is fitted once for a version, stored as JSON, and never changed. It holds no row."""

    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="constants")

    record: Reference
    digest: str
    """A hash of the rows that it was fitted to."""
    patients: float
    """Their effective number."""
    baseline: StoredBaseline
    caveats: Caveats
    memberships: dict[str, Membership]
    """By column: the site, the subgroups and the treatment."""
    segments: Table[Segment, SegmentReference]
    """For everybody, each site and the remainder. A site that joins later is added."""
    subgroups: Table[Segment, StoredBaseline]
    pairs: list[Segment]
    any_group: StoredBaseline
    """The whole reference, for a group that had too few outcomes in it."""
    daily_cap: int | None
    design_effect: float = 1.0
    """Of patients who have several rows, where no column names them."""
    rows_an_event: float
    detectors: Starts
    effects: InputEffects | None
    attribution: Attribution | None
    treatment: Treatment | None = None
    cases: Table[Subject, Cases] = {}
    """What the flags came to, for everybody, each group, and each class or label."""
    reviewed: ReviewedReference | None = None
    gap: Gap | None = None
    results: ReferenceResults | None = None
    thresholds: list[float] = []
    """Those that its table compares, the one in use first."""
    asked_thresholds: list[float] = []
    """The `compare_thresholds` that those are from."""
    written: Share | None = None
    """Where a blank means no event, the non-events that are written out all the same."""
    slope: Metric | None = None
    """Its calibration slope, for any task that has one."""

    def joining(self, sites: Mapping[Segment, SegmentReference]) -> "FittedReference":
        """The reference with some new sites' own."""
        memberships = dict(self.memberships)
        for (level,) in (site.levels for site in sites):
            membership = memberships[level.column]
            memberships[level.column] = replace(membership, joined=[*membership.joined, level])
        return self.model_copy(update={"memberships": memberships, "segments": {**self.segments, **sites}})

    @property
    def flow(self) -> FlowReference:
        return self.segments[EVERYBODY].flow

    @property
    def tested(self) -> list[Measure]:
        return [*self.baseline.traits.tested, *([(INPUT_EFFECTS, None)] if self.effects else [])]


def tabular_columns(inputs: InputSettings, rows: Rows) -> dict[str, Any]:
    return {name: rows.features[name] for name in inputs.tabular}


def _design_effect(inputs: InputSettings, baseline: Expectation, rows: Rows) -> float:
    """Of patients who have several rows, if no column names them."""
    if rows.patient is not None or (STRATUM in rows.extras and (rows.weights != 1).any()):  # A sample scatters them.
        return 1.0
    levels = (
        rows.groups[name].codes == code for name in inputs.subgroups for code in np.unique(rows.groups[name].codes)[1:6]
    )
    numbers = (rows.features[name] for name in inputs.numbers if np.isfinite(rows.features[name]).any())
    columns = list(islice(chain(levels, numbers), _DIRECTIONS))
    return unnamed_repeats(next(iter(baseline.streams(rows).values())), days_of(rows), columns)


def _caveats(baseline: Expectation, rows: Rows, starts: Starts) -> Caveats:
    caveats = baseline.caveats(rows)
    if rows.unnamed > 1:
        warning = (
            "Rows close in time are alike, as if patients had several each. If they do, set `patient`: until then, "
            f"{rows.unnamed:g} rows count as one, and a figure may describe fewer patients than it seems to."
        )
        caveats = replace(caveats, warning=" ".join(filter(None, [caveats.warning, warning])))
    for stream, cases in baseline.streams(rows[:1]).items():
        if (season := starts[stream].model.season) is not None:
            high, low = (month_name[first_largest(side * season) + 1] for side in (1, -1))
            note = (
                f"The model ignores a season. {f'For {stream}, the' if stream else 'The'} reference had "
                f"{cases.meanings[0]} around {high} than around {low}. That is a property of the model, "
                "and raises no alert."
            )
            return replace(caveats, season=note)
    return caveats


def _input_effects(inputs: InputSettings, baseline: Expectation, rows: Rows) -> InputEffects | None:
    sample = rows.sample(EFFECTS_SAMPLE)
    if not (columns := tabular_columns(inputs, sample)) or not (calibration := baseline.calibration(sample)):
        return None
    return InputEffects(*calibration, columns)


def _cases(
    baseline: Baseline, rows: Rows, memberships: Mapping[str, Membership], pairs: Sequence[Segment]
) -> dict[Subject, Cases]:
    outcomes = dict.fromkeys(outcome for _, outcome in baseline.traits.tested)
    counts = {Subject("performance", outcome=name): count(baseline, rows, name) for name in outcomes}
    if isinstance(baseline, BinaryBaseline):
        groups = {group: at for membership in memberships.values() for group, at in membership.divide(rows).items()}
        groups |= {pair: rows_of_pair(pair, groups) for pair in pairs}
        shown = {group: at for group, at in groups.items() if len(at) and not is_small(len(rows) - len(at))}
        counts |= {Subject("performance", segment=group): count(baseline, rows[at]) for group, at in shown.items()}
    return {subject: each.cases for subject, each in counts.items() if each.cases}


def _results(
    tables: Tables, window: Window, thresholds: Sequence[float], metrics: Metrics, gap: Gap | None
) -> ReferenceResults:
    rows = window.rows.without_features()
    results = tables.of(rows, thresholds, metrics, judged=gap is None)
    unscored = published(int(np.sum(~rows.has_score)), rows.patients[~rows.has_score].count)
    left_out = {"scored_after_event": window.after_event, "no_score": unscored}
    return ReferenceResults(
        patients=rows.patients.count if rows.patient is not None and window.share == 1 else None,
        left_out={cause: size for cause, size in left_out.items() if size != 0},
        by_outcome=results.by_outcome,
        curves=results.curves,
        subgroups=results.subgroups,
        thresholds=results.thresholds,
    )


def _refuse_unusable(version: Version, reference: Window) -> None:
    rows = reference.rows.without_features()
    remedy = (
        ". To see how many to review, run: driftrounds review plan CONFIG --model NAME"
        if version.outcome.reviews
        else ""
    )
    for has_some, problem in (
        (len(rows), "has no rows. Check its dates against the time column"),
        (reference.mature.sum(), "has no mature rows yet: label_delay has not passed"),
        (rows.has_score.sum(), "has no scores"),
        (
            enough(rows.with_outcomes().patients.count),
            f"has {FEW} labelled patients{remedy}",
        ),
        (
            enough(rows.labelled().patients.count),
            f"has {FEW} untreated patients with a label. Check treatment and untreated",
        ),
    ):
        if not has_some:
            raise InputError(f"The reference ({reference.span}) {problem}.")


def _segments(
    version: Version, baseline: Baseline, memberships: dict[str, Membership], window: Window
) -> dict[Segment, SegmentReference]:
    of_all = {EVERYBODY: SegmentReference.fit(version, baseline, window, EVERYBODY)}
    return of_all | (fit_sites(version, baseline, memberships[site], window) if (site := version.inputs.site) else {})


def fit_reference(version: Version, task: Task, window: Window) -> FittedReference:
    _refuse_unusable(version, window)
    inputs, rows, labelled = version.inputs, window.rows, window.rows.labelled()
    light, outcomes = rows.without_features(), labelled.without_features()
    task = task.with_incidence(window.codebook.incidence)
    baseline = task.fit(outcomes, window.score_type)
    first = outcomes[outcomes.patients.one_row_each(len(outcomes))]
    cap = daily_cap(next(iter(baseline.streams(first).values())), first.time.astype("datetime64[D]"))
    capped = labelled.capped(cap)
    evidence = capped.without_features()
    if rows.unnamed == 1 and (effect := _design_effect(inputs, baseline, capped)) > 1:
        return fit_reference(version, task, replace(window, rows=replace(rows, unnamed=effect)))
    if cap and enough(baseline.support(evidence)):
        baseline = task.fit(evidence, window.score_type)

    memberships = {column: Membership.fit(light, column) for column in inputs.groupings}
    if inputs.site:
        memberships[inputs.site] = Membership.fit(light, inputs.site, FEWEST_AT_A_SITE, pool_missing=True)
    # The inputs are half of the work, and the rest does not wait for them.
    beside = ThreadPoolExecutor(1)
    segments = beside.submit(_segments, version, baseline, memberships, window)
    beside.shutdown(wait=False)

    attribution = None
    sample = labelled.sample(FEATURE_SAMPLE)
    if inputs.tabular and (calibration := baseline.calibration(sample)):
        attribution = Attribution(*calibration, tabular_columns(inputs, sample))
    groups = {group: at for column in inputs.subgroups for group, at in memberships[column].divide(evidence).items()}
    pairs = largest_pairs(groups, len(evidence))
    groups |= {pair: rows_of_pair(pair, groups) for pair in pairs}
    parts, any_group = ((group, evidence[at]) for group, at in groups.items()), baseline.within(evidence)
    of_groups = any_group.streams(evidence[:1])
    starts = {
        stream: Start.fit(cases, evidence, window.span.years, groups if stream in of_groups else None)
        for stream, cases in baseline.streams(evidence).items()
    }
    scored = light[light.has_score]
    treatment = treatment_of(scored, inputs.treatment, baseline.traits)
    metrics = knowable(recorded(baseline.metrics(outcomes, scored)), treatment)
    if gap := one_sided(window, version.outcome, baseline):
        metrics = gap.withhold(metrics, baseline, scored)
    thresholds = thresholds_to_compare(version, baseline, scored)
    return FittedReference(
        results=_results(Tables(version, baseline, memberships, scored, treatment), window, thresholds, metrics, gap),
        thresholds=thresholds,
        asked_thresholds=version.checks.compare_thresholds,
        record=Reference(period=window.span, rows=window.size, labelled=len(labelled), metrics=metrics),
        digest=window.digest,
        patients=by_period(version.periods, rows)[0].effective,
        baseline=baseline,
        caveats=_caveats(baseline, outcomes, starts),
        memberships=memberships,
        subgroups={group: baseline.within(part) for group, part in parts if enough(baseline.support(part))},
        pairs=pairs,
        any_group=any_group,
        daily_cap=cap,
        design_effect=rows.unnamed,
        rows_an_event=len(evidence) / max(baseline.support(evidence), 1),
        detectors=starts,
        effects=_input_effects(inputs, baseline, capped),
        attribution=attribution,
        treatment=treatment,
        cases={}
        if gap
        else _cases(
            baseline, whole_stays(outcomes, scored) if version.outcome.hourly else outcomes, memberships, pairs
        ),
        reviewed=ReviewedReference.fit(baseline.sample(outcomes).posteriors(), scored, baseline.threshold)
        if version.outcome.reviews and isinstance(baseline, BinaryBaseline)
        else None,
        gap=gap,
        written=written_share(window),
        slope=None if gap or not (slope := baseline.slope(outcomes)) else recorded({"": slope})[""],
        segments=segments.result(),
    )
