"""One set of checks, for everybody and for each site, each against its own part of the reference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from detectors.core.arrays import Bools
from detectors.core.disclosure import enough, is_small
from detectors.core.finding import Cause, Check, Finding, judge
from detectors.core.segment import EVERYBODY, Level, Segment
from monitor.audit.checks.flow import FlowReference
from monitor.audit.checks.inputs import InputReference, OutputReference
from monitor.audit.checks.volume import by_period
from monitor.audit.evidence import budget
from monitor.config import Version
from monitor.core.disclosure import published_groups
from monitor.core.periods import Span
from monitor.core.segments import Membership
from monitor.prepare.reader import Window
from monitor.tasks import Baseline

# A site with fewer patients is in the remainder. Against 50, a share must move by about 0.28 in Cohen's h to be seen at
# 5%, however large the window; that is already more than a material change.
FEWEST_AT_A_SITE = 50
_NEW_SITE = "It is new. Its outcomes are judged against the whole reference, and its first months become its own."


@dataclass(frozen=True)
class SegmentReference:
    """One segment's inputs, scores, volume and labels in a period in which they were sound."""

    period: Span
    inputs: InputReference
    outputs: OutputReference
    flow: FlowReference

    @classmethod
    def fit(cls, version: Version, baseline: Baseline, window: Window, segment: Segment) -> "SegmentReference":
        periods = version.periods.model_copy(update={"reference": window.span})
        (patients, period), light = by_period(periods, window.rows), window.rows.without_features()
        names = {"score": version.scoring.name, "label": str(version.outcome.label or version.outcome.event_time)}
        # The tests of outcomes answer for a site's event rate.
        series = [one for one in baseline.series(light) if segment == EVERYBODY or one.kind != "label"]
        return cls(
            window.span,
            InputReference.fit(version.inputs, version.scoring.name, window.rows, patients, period),
            OutputReference.fit(series, names, light, patients),
            FlowReference.fit(periods, baseline, window),
        )

    def checks(self, version: Version, baseline: Baseline, window: Window) -> list[Check]:
        return [
            *self.inputs.checks(window.rows),
            *self.flow.checks(window, version.outcome, baseline),
            *self.outputs.checks(baseline.series(window.rows), window.rows),
        ]


def fit_sites(
    version: Version, baseline: Baseline, sites: Membership, window: Window, *, only_new: bool = False
) -> dict[Segment, SegmentReference]:
    """A reference for each site, and for the remainder, that has enough patients in these rows."""
    (levels, codes), fitted = sites.assign(window.rows), {}
    for code, level in enumerate(levels):
        if only_new and (level in sites.joined or not sites.is_new(level)):
            continue
        part = window.part(codes == code)
        if part.rows.patients.count >= FEWEST_AT_A_SITE and part.rows.has_score.any():
            fitted[Segment.of(level)] = SegmentReference.fit(version, baseline, part, Segment.of(level))
    return fitted


def _at(site: Segment, check: Check) -> Check:
    return replace(check, segment=site, message=f"At {site}: {check.message}")


def leaves_site_out(finding: Finding) -> bool:
    """Whether it says that one site's feed is too broken for its rows to be evidence."""
    at_a_site = finding.kind == "quality" and finding.segment != EVERYBODY
    return at_a_site and finding.status == "alert" and finding.cause != Cause.LOW_VOLUME


@dataclass(frozen=True)
class SegmentChecks:
    """The checks of every segment of one run of rows."""

    version: Version
    baseline: Baseline
    references: Mapping[Segment, SegmentReference]
    sites: Membership | None
    window: Window

    def _checks(self, segment: Segment, tested: Bools, shown: Bools) -> list[Check]:
        """A segment's checks. Where a few other patients must hide among its own, its figures are of them all."""

        def of(rows: Bools) -> list[Check]:
            return self.references[segment].checks(self.version, self.baseline, self.window.part(rows))

        checks = of(tested)
        if np.array_equal(tested, shown) or not enough(self.window.rows.patients[tested].count):
            return checks
        public = {(check.about, check.cause, check.material): check for check in of(shown)}
        return [
            replace(check, message=twin.message, details=twin.details, withheld=True)
            if (twin := public.get((check.about, check.cause, check.material)))
            else replace(check, message=f"The figures of {check.subject} are withheld.", details={}, withheld=True)
            for check in checks
        ]

    def of_sites(self) -> list[Check]:
        if self.sites is None:
            return []
        rows, checks = self.window.rows, list[Check]()
        levels, codes = self.sites.assign(rows)
        shown = {group.level: group.rows for group in published_groups(rows, [self.sites])}
        for code, level in enumerate(levels):
            site, tested = Segment.of(level), codes == code
            if site in self.references and self.window.span.start > self.references[site].period.end:
                public = np.isin(np.arange(len(rows)), shown[level]) if level in shown else tested
                checks += [_at(site, check) for check in self._checks(site, tested, public)]
        new = [level for level in levels if self.sites.is_new(level) and level not in self.sites.joined]
        for level in dict.fromkeys(level if level in shown else Level.other(level.column) for level in new):
            # Another laboratory may have other units, so what would be a fault elsewhere is only told.
            against_all = self.references[EVERYBODY].inputs.checks(rows[shown[level]]) if level in new else []
            unlike = [check.message for check in against_all if check.kind == "quality"][:2]
            message = " ".join(
                [_NEW_SITE, *(["If the following is not as it should be, fix it now."] * bool(unlike)), *unlike]
            )
            checks.append(
                _at(Segment.of(level), Check("feature", "new site", message, 1.0, notable=True, cause=Cause.NEW_SITE))
            )
        return checks

    def judged(self, checks: list[Check]) -> list[Finding]:
        """The sites' findings. They have a budget apart, so that naming sites takes no power from everybody's."""
        length = self.version.periods.window
        feeds, drift = ([check for check in checks if (check.kind == "quality") == side] for side in (True, False))
        alpha = budget.alpha("sites", length) / 2
        return [*judge(feeds, alpha), *judge(drift, alpha, budget.watch_alpha(length))]

    def broken(self, of_sites: list[Check], *, despite_faults: bool = False) -> set[Segment]:
        """The sites to leave out. `despite_faults`, only those whose labels are broken."""
        left_out = filter(leaves_site_out, self.judged(of_sites))
        return {finding.segment for finding in left_out if not (despite_faults and finding.is_fault)}

    def usable(self, broken: set[Segment]) -> Bools:
        """The rows that are not at a broken site. Of a few patients, only the volume can be at fault, so they stay."""
        rows = self.window.rows
        dropped = self.sites.among(rows, broken) if self.sites and broken else np.zeros(len(rows), bool)
        return ~dropped | is_small(rows.patients[dropped].count)

    def of_everybody(self, broken: set[Segment]) -> list[Check]:
        """The checks of the reference's sites together; none while one is broken, since their mix has then changed."""
        rows, sites = self.window.rows, self.sites
        if sites and any(not sites.is_new(site.levels[0]) for site in broken):
            return []
        tested = sites.established(rows) if sites else np.ones(len(rows), bool)
        checks = self._checks(EVERYBODY, tested, tested | is_small(rows.patients[~tested].count))
        # Rows that are sent twice are a fault at a new site too.
        of_all = self.references[EVERYBODY].flow.repeated(self.window) if not tested.all() and not broken else None
        return [of_all if of_all and of_all.material and check.cause == Cause.DUPLICATES else check for check in checks]
