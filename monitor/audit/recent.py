"""The checks of feeds and drift on the latest days. A longer run may raise an alert; the shortest says if it lasts."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import filterfalse

from detectors.core.finding import Check, Finding, judge
from detectors.core.patients import MIN_PATIENTS
from monitor.audit import budget
from monitor.audit.flow import LABELS
from monitor.audit.plan import Plan
from monitor.audit.summary import of_the_whole
from monitor.core.periods import DAY, Span
from monitor.prepare.reader import Reader, Window

Key = tuple[str, str]
# Each run has at least these days, and the days that bring these patients.
_RUNS = ((1, 3 * MIN_PATIENTS), (7, 100), (28, 400))
_LONGEST = 365
# A change that is no longer material has not ended while it is this clear.
_STILL_THERE = 0.01
# A run that the reference's closures could mostly fill says nothing of volume.
_SILENCES = 3
_DEPLOYMENT = "quality", "deployment"


@dataclass(frozen=True)
class _Run:
    span: Span
    feeds: dict[Key, Check]
    drift: dict[Key, Check]
    labels: dict[Key, Check]


def _keyed(checks: Iterable[Check]) -> dict[Key, Check]:
    return {(check.kind, check.subject): check for check in checks}


def _too_few(window: Window) -> bool:
    return window.rows.patients.count < MIN_PATIENTS and window.span.days < _RUNS[1][0]


def _is_of_labels(check: Check) -> bool:
    return check.subject.rpartition(": ")[2] == LABELS and check.details.get("cause", LABELS) == LABELS


def _label_checks(plan: Plan, window: Window) -> dict[Key, Check]:
    if _too_few(window):
        return {}
    sites, flow = plan.check_sites(window), plan.reference.flow
    whole = flow.checks(sites.comparable, plan.version.outcome, plan.baseline) if sites.comparable else []
    return _keyed(filter(_is_of_labels, [*sites.feeds, *whole]))


def _checks(plan: Plan, window: Window) -> _Run | None:
    if _too_few(window):
        return None
    reference, span, sites = plan.reference, window.span, plan.check_sites(window)
    feeds, drift = of_the_whole(plan, sites.comparable) if sites.comparable else ([], [])
    # The tests of outcomes answer for the event rate.
    feeds, drift = [*sites.feeds, *feeds], [*sites.drift, *(own for own in drift if own.kind != "label")]
    flows = {"volume": reference.flow} | {
        f"{plan.version.inputs.site}={level}: volume": own.flow for level, own in reference.sites.items()
    }
    gaps = [name for name, flow in flows.items() if span.days < _SILENCES * flow.volume.silence_near(span.end)]
    feeds = [
        Check("quality", own.subject, "The reference had gaps too long to judge these days.")
        if own.subject in gaps
        else own
        for own in feeds
    ]
    return _Run(span, _keyed(filterfalse(_is_of_labels, feeds)), _keyed(drift), _keyed(filter(_is_of_labels, feeds)))


def runs_to(plan: Plan, through: date, first: date = date.min) -> list[Span]:
    """The runs of days that end on a day, shortest first. None begins before `first`."""
    volume, first = plan.reference.flow.volume, min(max(first, plan.version.periods.first_audited_day), through)
    lengths = (min(max(days, volume.days_for(patients)), _LONGEST) for days, patients in _RUNS)
    return [Span(start=max(first, through - (days - 1) * DAY), end=through) for days in lengths]


def _merged(looks: Sequence[tuple[Span, Check | None]], *, standing: bool) -> Check | None:
    """One subject's checks, shortest run first, as one. None among them is a fault that its run does not have."""
    tested = [(span, check) for span, check in looks if check is None or check.p is not None]
    if not tested or (newest := tested[0][1]) is None:
        return None if tested else looks[-1][1]
    found = [(span, check) for span, check in tested if check]
    lasts = newest.material or (newest.kind != "quality" and newest.p_change <= _STILL_THERE)
    material = [own for own in found if own[1].material and lasts]
    span, check = min(material, key=lambda own: own[1].p or 0.0, default=found[-1] if lasts else found[0])
    # An alert that stands has been paid for.
    p = 0.0 if standing and material else min(1.0, (check.p or 0.0) * len(found))
    days = f"of {span.end}" if span.days == 1 else f"from {span}"
    return replace(check, p=p, material=bool(material), message=f"{check.message} Based on the rows {days}.")


def _family(looks: Mapping[Key, Sequence[tuple[Span, Check | None]]], standing: Collection[Key]) -> list[Finding]:
    merged = [_merged(own, standing=key in standing) for key, own in looks.items() if own]
    return judge([check for check in merged if check], budget.look_alpha(), budget.watch_alpha("day"))


def recent_findings(
    plan: Plan, reader: Reader, spans: Sequence[Span], matured: date, standing: Collection[Key], known: Collection[Key]
) -> list[Finding]:
    """Check the runs of days, and the labels up to `matured`. `known` is drift that audits have met."""
    made = dict(
        zip(distinct := list(dict.fromkeys(spans)), reader.apply(distinct, partial(_checks, plan)), strict=True)
    )
    runs = [run for run in made.values() if run]
    feeds = {key: [(run.span, run.feeds.get(key)) for run in runs] for run in reversed(runs) for key in run.feeds}
    if _DEPLOYMENT in feeds:  # Its rule allows nothing for chance, and a short run cannot show a missing correction.
        feeds[_DEPLOYMENT] = feeds[_DEPLOYMENT][-1:]
    if (day := min(spans[0].end, matured)) >= plan.version.periods.first_audited_day:
        span = runs_to(plan, day)[-1]
        labels = same.labels if (same := made.get(span)) else next(reader.apply([span], partial(_label_checks, plan)))
        feeds |= {key: [(span, check)] for key, check in labels.items()}
    # A single day is too much its own to show drift. Whether known drift has grown takes the longest run.
    weeks = [run for run in runs if run.span.days >= _RUNS[1][0]]
    drift = {
        key: [(own.span, own.drift[key]) for own in (weeks[-1:] if key in known else weeks) if key in own.drift]
        for run in weeks
        for key in run.drift
    }
    return [*_family(feeds, standing), *_family(drift, standing)]
