"""The checks of feeds and drift on the latest days. A longer run may raise an alert; the shortest says if it lasts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

from detectors.core.disclosure import enough
from detectors.core.finding import Cause, Check, Finding, Subject, judge
from detectors.core.segment import EVERYBODY, Segment
from monitor.audit.checks.deployment import deployment_checks
from monitor.audit.evidence import budget
from monitor.audit.reference.plan import Plan
from monitor.core.periods import DAY, Span
from monitor.prepare.reader import Reader, Window

# Each run has at least these days, and the days that bring these patients.
_RUNS = ((1, 33), (7, 100), (28, 400))
_WEEK, _LONGEST = 7, 365
# A change that is no longer material has not ended while it is this clear.
_STILL_THERE = 0.01
# A run that the reference's closures could mostly fill says nothing of volume.
_SILENCES = 3
_DEPLOYMENT = Subject("quality", "deployment")
Runs = Sequence[tuple[Span, Check | None]]
"""One subject's checks, shortest run first. None is a fault that its run was checked for, and does not have."""


@dataclass(frozen=True)
class _Run:
    span: Span
    checks: dict[Subject, Check]

    def has_seen(self, segment: Segment) -> bool:
        """Whether it had enough of a segment's rows to check their inputs."""
        duplicates = self.checks.get(Subject("quality", Cause.DUPLICATES.value, segment=segment))
        return duplicates is not None and duplicates.p is not None


def _unless_in_a_gap(plan: Plan, span: Span, check: Check) -> Check:
    if check.cause not in (Cause.VOLUME, Cause.LOW_VOLUME):
        return check
    if span.days >= _SILENCES * plan.reference.segments[check.segment].flow.volume.silence_near(span.end):
        return check
    return Check(
        "quality", check.subject, "The reference had gaps too long to judge these days.", segment=check.segment
    )


def _run(plan: Plan, window: Window) -> _Run:
    if not enough(window.rows.patients.count) and window.span.days < _WEEK:
        return _Run(window.span, {})
    segments = plan.checks(window)
    broken = segments.broken(of_sites := segments.of_sites())
    deployment = deployment_checks(plan.version.scoring, window.rows[segments.usable(broken)])
    # The tests of outcomes answer for the event rate.
    checks = [check for check in (*of_sites, *segments.of_everybody(broken), *deployment) if check.kind != "label"]
    keyed: dict[Subject, Check] = {}
    for check in checks:  # A column may have the name of a check, such as volume. Its fault comes first.
        keyed.setdefault(check.about, _unless_in_a_gap(plan, window.span, check))
    return _Run(window.span, keyed)


def runs_to(plan: Plan, through: date, first: date = date.min) -> list[Span]:
    """The runs of days that end on a day, shortest first. None begins before `first`."""
    volume, first = plan.reference.flow.volume, min(max(first, plan.version.periods.first_audited_day), through)
    lengths = (min(max(days, volume.days_for(patients)), _LONGEST) for days, patients in _RUNS)
    return [Span(start=max(first, through - (days - 1) * DAY), end=through) for days in lengths]


def _merged(runs: Runs, *, is_open: bool) -> Check | None:
    """One subject's checks as one."""
    tested = [(span, check) for span, check in runs if check is None or check.p is not None]
    if not tested or (newest := tested[0][1]) is None:
        return None if tested else runs[-1][1]
    found = [(span, check) for span, check in tested if check]
    lasts = newest.material or (newest.kind != "quality" and newest.p_change <= _STILL_THERE)
    material = [run for run in found if run[1].material and lasts]
    span, check = min(material, key=lambda run: run[1].p or 0.0, default=found[-1] if lasts else found[0])
    # An open alert has spent its alpha.
    p = 0.0 if is_open and material else min(1.0, (check.p or 0.0) * len(found))
    days = f"of {span.end}" if span.days == 1 else f"from {span}"
    return replace(check, p=p, material=bool(material), message=f"{check.message} Based on the rows {days}.")


def _family(runs: Mapping[Subject, Runs], open_alerts: Collection[Subject]) -> list[Finding]:
    """Everybody's checks are judged apart from the sites', so that naming sites takes no power from them."""
    merged = [check for key, each in runs.items() if each and (check := _merged(each, is_open=key in open_alerts))]
    parts = ([check for check in merged if (check.segment == EVERYBODY) == side] for side in (True, False))
    return [finding for part in parts for finding in judge(part, budget.interim_alpha(), budget.watch_alpha("day"))]


def recent_findings(
    plan: Plan,
    reader: Reader,
    spans: Sequence[Span],
    matured: date,
    open_alerts: Collection[Subject],
    known: Collection[Subject],
) -> list[Finding]:
    """Check the runs of days, and the labels up to `matured`. `known` is drift that audits have met."""
    day = min(spans[0].end, matured)
    of_labels = runs_to(plan, day)[-1:] if day >= plan.version.periods.first_audited_day else []
    made = {run.span: run for run in reader.apply(list(dict.fromkeys([*spans, *of_labels])), partial(_run, plan))}
    runs = [made[span] for span in dict.fromkeys(spans) if made[span].checks]
    feeds: dict[Subject, Runs] = {
        key: [(run.span, run.checks.get(key)) for run in runs if key in run.checks or run.has_seen(key.segment)]
        for longer in reversed(runs)
        for key, check in longer.checks.items()
        if key.kind == "quality" and check.cause != Cause.LABELS
    }
    if _DEPLOYMENT in feeds:  # Its rule allows nothing for chance, and a short run cannot show a missing correction.
        feeds[_DEPLOYMENT] = feeds[_DEPLOYMENT][-1:]
    for span in of_labels:
        feeds |= {key: [(span, check)] for key, check in made[span].checks.items() if check.cause == Cause.LABELS}
    # A single day is too much its own to show drift. Whether known drift has grown takes the longest run.
    weeks = [run for run in runs if run.span.days >= _WEEK]
    drift = {
        key: [(run.span, run.checks[key]) for run in (weeks[-1:] if key in known else weeks) if key in run.checks]
        for week in weeks
        for key in week.checks
        if key.kind != "quality"
    }
    return [*_family(feeds, open_alerts), *_family(drift, open_alerts)]
