"""The plan of a version's audits: all that stays the same from one window to the next."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from detectors.core.arrays import Bools
from detectors.core.disclosure import enough
from detectors.core.segment import EVERYBODY, Segment
from monitor.audit.checks.segment import SegmentChecks, SegmentReference
from monitor.audit.checks.volume import by_period
from monitor.audit.evidence.concept import ConceptDetectors
from monitor.audit.evidence.pools import Past, sample_labelled
from monitor.audit.reference.fit import FEATURE_SAMPLE, FittedReference, fit_reference
from monitor.config import Version
from monitor.core.disclosure import measurable_groups
from monitor.core.errors import InputError, suggestion
from monitor.core.periods import Span
from monitor.core.rows import Rows
from monitor.core.segments import Membership
from monitor.prepare.parsing.codebook import Codebook
from monitor.prepare.reader import Reader, Window
from monitor.prepare.scoring.base import Scorer
from monitor.prepare.tally import Tally
from monitor.tasks import Baseline, Task, task_of
from monitor.updates.comparing import Grouping
from monitor.updates.space import rows_to_study
from monitor.updates.strategy import Prediction, UpdateStrategy


@dataclass(frozen=True)
class Plan:
    model: str
    version: Version
    reference: FittedReference
    scorer: Scorer
    linear_baseline: Callable[[Rows], Prediction] | None = None

    def __post_init__(self) -> None:
        known = self.baseline.traits.metric_names
        for key in ("limits", "group_limits"):
            for name in getattr(self.version.checks, key).keys() - known:
                raise InputError(f"{key}.{name} is not a metric.{suggestion(name, known)}")

    @property
    def baseline(self) -> Baseline:
        return self.reference.baseline

    @property
    def strategy(self) -> UpdateStrategy:
        task = task_of(self.version).at_threshold(self.scorer.threshold)
        return task.strategy(self.baseline, self.version.checks.limits)

    @property
    def detectors(self) -> ConceptDetectors:
        return ConceptDetectors(self.baseline, self.reference.detectors, self.version.checks.river_detectors)

    def support(self, rows: Rows) -> int:
        """The events, or the like, that count as independent."""
        return round(self.baseline.support(rows) / rows.unnamed)

    @property
    def study_rows(self) -> int:
        return rows_to_study(self.version.inputs, self.version.checks.updates, self.reference.rows_an_event)

    @property
    def sites(self) -> Membership | None:
        return self.reference.memberships[column] if (column := self.version.inputs.site) else None

    def memberships(self, columns: Sequence[str]) -> list[Membership]:
        return [self.reference.memberships[column] for column in columns]

    def among(self, rows: Rows, group: Segment) -> Bools:
        """Which rows are of a site, a subgroup or a pair."""
        each = (self.reference.memberships[level.column].among(rows, [Segment.of(level)]) for level in group.levels)
        return reduce(np.logical_and, each, np.ones(len(rows), bool))

    @property
    def measurable_groups(self) -> Grouping:
        """Gives the subgroups of any rows whose metrics may be published."""
        return partial(measurable_groups, self.memberships(self.version.inputs.subgroups), self.baseline.support)

    def checks(self, window: Window) -> SegmentChecks:
        return SegmentChecks(self.version, self.baseline, self.reference.segments, self.sites, window)

    def established(self, rows: Rows) -> Rows:
        """The rows that speak for the model as a whole. A site that joined later is judged apart."""
        old = rows[self.sites.established(rows)] if self.sites else rows
        return old if enough(old.patients.count) else rows

    def past(self, reader: Reader, lost: Collection[Span] = (), sound: Collection[Span] = ()) -> Past:
        screen = partial(_usable, self) if self.version.inputs.site else None
        return Past(reader, self.reference.daily_cap, lost, screen, sound)

    def with_rows(self, reader: Reader, *, reference_whole: bool = True) -> "Plan":
        """The plan with the parts that need the rows of the reference or of training, so far as the source has them."""
        version, reference, linear = self.version, self.reference, None
        periods, wanted = version.periods, version.scoring.baseline
        if reference_whole and reference.segments[EVERYBODY].inputs.needs_rows:
            (segments,) = reader.apply([periods.reference], partial(_with_samples, self))
            reference = reference.model_copy(update={"segments": segments})
        if version.inputs.features and (self.scorer.opaque if wanted is None else wanted):
            from monitor.updates.fitting import linear_baseline  # scikit-learn is slow to import.

            rows = sample_labelled(reader, periods.training, self.study_rows)
            if not rows and reference_whole:
                rows = sample_labelled(reader, periods.reference, FEATURE_SAMPLE)
            linear = linear_baseline(version.inputs, self.strategy, rows) if rows else None
        return replace(self, reference=reference, linear_baseline=linear)


def _with_samples(plan: Plan, reference: Window) -> dict[Segment, SegmentReference]:
    """The segments' references, with the samples of text and embeddings that are not stored."""
    segments, rows = dict(plan.reference.segments), reference.rows
    for segment, at in ({EVERYBODY: slice(None)} | (plan.sites.divide(rows) if plan.sites else {})).items():
        if fitted := segments.get(segment):
            inputs = fitted.inputs.with_rows(rows[at], by_period(plan.version.periods, rows[at])[0])
            segments[segment] = replace(fitted, inputs=inputs)
    return segments


def _usable(plan: Plan, despite_faults: bool, window: Window) -> Window:
    checks = plan.checks(window)
    usable = checks.usable(checks.broken(checks.of_sites(), despite_faults=despite_faults))
    return window.part(usable) if usable.any() else window


def _fit(version: Version, task: Task, window: Window) -> tuple[Codebook, FittedReference, Tally]:
    codebook = window.codebook.with_levels(window.rows, version.inputs.leveled)
    reference = fit_reference(version, task, window)
    return codebook.model_copy(update={"design_effect": reference.design_effect}), reference, window.tally


def read_reference(reader: Reader) -> tuple[Codebook, FittedReference, Tally]:
    """Fit the reference where its rows are. Also gives the codebook, completed from the reference, and its tally."""
    version, codebook = reader.preparation.version, reader.preparation.codebook
    task = task_of(version).at_threshold(reader.preparation.scorer.threshold)
    # What was learnt of an earlier model need not hold for this one.
    learning = reader.but(codebook=codebook.model_copy(update={"precisions": {}, "design_effect": 1.0}))
    (fitted,) = learning.apply([version.periods.reference], partial(_fit, version, task))
    return fitted


def plan_afresh(model: str, reader: Reader) -> tuple[Plan, Reader]:
    """A plan from the source as it is now, and a reader that names levels as that plan does."""
    codebook, reference, _ = read_reference(reader)
    return Plan(model, reader.preparation.version, reference, reader.preparation.scorer), reader.but(codebook=codebook)
