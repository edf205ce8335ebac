"""Each site's inputs, feeds and volume, against that site's own reference."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from detectors.core.arrays import Bools
from detectors.core.finding import Check, judge
from detectors.data.categorical import OTHER
from monitor.audit import budget
from monitor.audit.flow import FlowWatch
from monitor.audit.inputs import InputWatch
from monitor.audit.outputs import OutputWatch
from monitor.audit.volume import LOW_VOLUME, by_period
from monitor.config import Version
from monitor.core.groups import MISSING, groups_of
from monitor.core.levels import level_key
from monitor.core.periods import Span
from monitor.core.record import group_subject
from monitor.core.rows import Rows
from monitor.prepare.reader import Window
from monitor.tasks import Baseline

NEW_SITE = "new site"
# With fewer, a reference of its own would say too little, and the site is watched only as a part of the whole.
_FEWEST_PATIENTS = 50
# A site that joins later has its first windows for a reference, once they span this many days.
JOINS_AFTER = 85


@dataclass(frozen=True)
class SiteWatch:
    period: Span
    inputs: InputWatch
    outputs: OutputWatch
    flow: FlowWatch


def _by_site(column: str, rows: Rows) -> dict[str, Bools]:
    """The rows of each site that may be shown."""
    members = {}
    for group in groups_of(rows, [column]):
        if group.level not in (OTHER, MISSING):
            members[group.level] = np.zeros(len(rows), bool)
            members[group.level][group.rows] = True
    return members


def fit_sites(version: Version, baseline: Baseline, window: Window) -> dict[str, SiteWatch]:
    """A reference for each site with enough patients in these rows."""
    periods, sites = version.periods.model_copy(update={"reference": window.span}), {}
    for level, chosen in _by_site(version.inputs.site, window.rows).items() if version.inputs.site else ():
        part = window.part(chosen)
        rows, light = part.rows, part.rows.without_features()
        if rows.patients.count >= _FEWEST_PATIENTS and rows.has_score.any():
            patients, period = by_period(periods, rows)
            # The tests of outcomes answer for a site's event rate.
            scores = [own for own in baseline.series(light) if own.kind != "label"]
            sites[level] = SiteWatch(
                window.span,
                InputWatch.fit(version.inputs, version.scoring.name, rows, patients, period),
                OutputWatch.fit(scores, {"score": version.scoring.name}, light, patients),
                FlowWatch.fit(periods, baseline, part),
            )
    return sites


def of_sites(rows: Rows, column: str, levels: Collection[str]) -> Bools:
    keys, sites = set(map(level_key, levels)), rows.groups[column]
    return np.asarray(np.array([*(level_key(name) in keys for name in sites.categories), False])[sites.codes])


def newcomers(rows: Rows, column: str, founders: Collection[str]) -> list[str]:
    """The sites that the reference lacks."""
    old = set(map(level_key, founders))
    return [name for name in rows.groups[column].categories if level_key(name) not in old]


def founders_of(column: str | None, reference: Rows) -> list[str]:
    return list(_by_site(column, reference)) if column else []


@dataclass(frozen=True)
class SiteChecks:
    feeds: list[Check]
    drift: list[Check]
    usable: Window
    """Without the sites whose feeds are broken, unless those are all that there are."""
    comparable: Window | None
    """The rows to compare with the whole reference: without newer sites. None if one of its sites is broken or gone."""
    all_broken: bool = False


def _at(site: str, check: Check) -> Check:
    details = check.details | {"site": site}
    return replace(check, subject=f"{site}: {check.subject}", message=f"At {site}: {check.message}", details=details)


def check_sites(
    version: Version, baseline: Baseline, sites: Mapping[str, SiteWatch], founders: Collection[str], window: Window
) -> SiteChecks:
    """`founders` are the sites that the model's reference has."""
    if (column := version.inputs.site) is None:
        return SiteChecks([], [], window, window)
    present = {level_key(level): (level, chosen) for level, chosen in _by_site(column, window.rows).items()}
    feeds, drift, levels = list[Check](), list[Check](), {}
    for level, watch in sites.items():
        if window.span.start > watch.period.end:
            name, chosen = present.pop(level_key(level), (level, np.zeros(len(window.rows), bool)))
            part, site = window.part(chosen), group_subject(column, level)
            inputs, levels[site] = watch.inputs.checks(part.rows), name
            scores = [own for own in baseline.series(part.rows) if own.kind != "label"]
            # A site's few patients are hidden among another's, so it seems to have none.
            flow = watch.flow.checks(part, version.outcome, baseline, withheld=not chosen.any())
            feeds += [_at(site, own) for own in (*inputs.faults, *flow)]
            drift += [_at(site, own) for own in (*inputs.drift, *watch.outputs.checks(scores, part.rows))]
    old = set(map(level_key, founders))
    for level in (level for key, (level, _) in present.items() if key not in old):
        message = "It is new. Its outcomes are judged against the whole reference, and its first months become its own."
        new = Check("feature", NEW_SITE, message, p=1.0, notable=True, details={"joined": level})
        drift.append(_at(group_subject(column, level), new))

    alerts = [own for own in judge(feeds, budget.alpha("feed", version.periods.window) / 2) if own.status == "alert"]
    broken = {levels[own.details["site"]] for own in alerts if own.details["cause"] != LOW_VOLUME}
    usable = ~of_sites(window.rows, column, broken)
    founding = ~of_sites(window.rows, column, newcomers(window.rows, column, founders))
    blind = any(level_key(level) in old for level in broken)
    all_broken = bool(broken) and not usable.any()
    kept = window.part(usable) if usable.any() else window
    return SiteChecks(feeds, drift, kept, None if blind else window.part(founding), all_broken)
