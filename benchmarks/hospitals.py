"""False alerts and power at synthetic hospitals with seasons, uneven months, returning patients and gaps."""

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pandas as pd

from benchmarks.alarms import UPDATES
from benchmarks.follow_up import pages
from benchmarks.running import main, median, rate
from benchmarks.synthetic import FIRST_WINDOW, Change, Site, hospital, without
from monitor import audit_frame
from monitor.core.record import PAGING_ACTIONS

SIZES = (1000, 5000)
STEADY = Site(unlabelled=0.03)
ORDINARY = replace(STEADY, winter_odds=1.1, winter_case_mix=0.1, month_sd=0.05)
WINTERS = replace(STEADY, winter_odds=1.3, winter_case_mix=0.3)
NOISY, NOISIER = replace(STEADY, month_sd=0.1), replace(STEADY, month_sd=0.15)
WEEKENDS = replace(STEADY, weekend_volume=0.4, weekend_case_mix=0.6)
CHRONIC = replace(ORDINARY, panel=True, alike=0.5)
# Three inputs that carry risk, one with gaps and one with levels.
INPUTS = {"numeric": ["x0", "x1", "x4", "x12"], "categorical": ["c2"]}
FEATURES = tuple(INPUTS)
HARM = Change(odds=1.5)


def log(seed, site=ORDINARY, repeats=1.3, window="month", unnamed=(), events=None, sites=False, **scenario):
    """A realistic log and its settings, less the keys `unnamed`. `scenario` holds other arguments of `hospital`.

    With `events` there is one window, which ends when that many patients have had the event.
    """
    frame, settings = hospital(seed, site=site, repeats=repeats, **scenario)
    if sites:  # The five groups, each with an analyser of its own.
        frame["x12"] += 0.5 * frame["group"].cat.codes
        settings |= {"site": "group"}
    if events:
        first = int(frame["time"].searchsorted(FIRST_WINDOW))
        cases = frame.iloc[first:].query("label == 1").drop_duplicates("patient")
        frame = frame.loc[: cases.index[events - 1]]
        times = FIRST_WINDOW + pd.to_timedelta(np.linspace(0, 30.9, len(frame) - first), "D")
        frame = frame.assign(time=np.concatenate([frame["time"].iloc[:first], times]))
    return frame, without(settings | INPUTS | {"window": window}, *unnamed)


@dataclass(frozen=True)
class Verdict:
    """What the figures need of one window's audit."""

    pages: bool
    action: str
    harm: bool
    """It pages about outcomes, and not only about inputs or scores."""
    groups: tuple[str, ...]
    """The subgroups in alert."""

    @classmethod
    def of(cls, audit):
        action, kinds = audit.recommendation.action, {finding.kind for finding in audit.alerts}
        harm = action in PAGING_ACTIONS or bool(kinds & {"concept", "performance", "subgroup"})
        return cls(
            audit.pages, action, harm, tuple(alert.subject for alert in audit.alerts if alert.kind == "subgroup")
        )


def history(seed, **scenario):
    frame, settings = log(seed, **scenario)
    return [Verdict.of(audit) for audit in audit_frame(frame, **settings).audits]


def incidents(windows):
    """How many unbroken runs of windows page."""
    return sum(pages for pages, _ in groupby(window.pages for window in windows))


def months_to_harm(windows):
    return next((month for month, window in enumerate(windows, 1) if window.harm), np.inf)


def _ever(happens, since=0):
    return lambda runs: rate([any(map(happens, windows[since:])) for windows in runs])


PAGES = "Years with an alert", _ever(lambda window: window.pages)
ADVISES = "Years with update advice", _ever(lambda window: window.action in UPDATES)
KEEPS = "Told `keep`", _ever(lambda window: window.action == "keep")
FEW_INCIDENTS = "At most two incidents", lambda runs: rate([incidents(windows) <= 2 for windows in runs])
MONTHS_PAGING = "Median months in alert", lambda runs: median([sum(outcome.pages for outcome in run) for run in runs])
DELAY = "Median months to find", lambda runs: median([months_to_harm(windows) for windows in runs])
GROUP_NAMED = "Named within a year", _ever(lambda window: "group=D" in window.groups)


def found(months, since=0):
    return f"Found within {months} months", _ever(lambda window: window.harm, since)


def _table(bench, title, scenarios):
    """Each scenario is a name, a measure, a target and the arguments of `log`. One that sets `rows` has one cell."""

    def row(name, measure, target, scenario):
        sizes = [scenario["rows"]] if "rows" in scenario else SIZES
        cells = [bench.cell(measure[1], history, **scenario | {"rows": size}) for size in sizes]
        return [name, measure[0], target, *cells]

    columns = ["Result"] if "rows" in scenarios[0][-1] else [f"{size:,} rows" for size in SIZES]
    bench.table([title, "Measure", "Target", *columns], [row(*scenario) for scenario in scenarios])


def healthy(bench):
    rare = "at most 5%"
    scenarios = [
        ("Winter odds x1.3, with sicker patients", PAGES, rare, {"site": WINTERS}),
        ("Month effects of SD 0.10", PAGES, rare, {"site": NOISY}),
        ("Month effects of SD 0.15", PAGES, rare, {"site": NOISIER}),
        ("Five sites, of 55% to 5% of the rows", PAGES, rare, {"sites": True}),
        ("`patient` left out, 8 rows each", PAGES, rare, {"repeats": 8, "unnamed": ("patient",)}),
        ("Treatment that works, declared", ADVISES, rare, {"change": Change(uptake=0.7)}),
    ]
    _table(bench, "The model is right", scenarios)


def daily(bench):
    scenario = {"site": WEEKENDS, "window": "day"}
    _table(bench, "Daily windows", [("Quiet weekends", PAGES, "at most 5%", scenario)])


def creep(bench):
    name, scenario = "An input creeps", {"months": 60, "change": Change(creep=0.08)}
    _table(bench, "Five years", [(name, FEW_INCIDENTS, "every run", scenario), (name, MONTHS_PAGING, "", scenario)])


def harmed(bench):
    # With no inputs named, a lost one cannot be found by its gaps, and the search for updates is short.
    def harm(change, months, site=ORDINARY):
        return {"change": change, "months": months, "site": site, "unnamed": FEATURES}

    scenarios = [
        ("Odds x1.5, steady site", DELAY, "1", harm(HARM, 4, STEADY)),
        ("Odds x1.5, noisy site (SD 0.10)", found(9), "at least 90%", harm(HARM, 9, NOISY)),
        ("Odds x1.5, noisy site (SD 0.15)", found(9), "at least 90%", harm(HARM, 9, NOISIER)),
        ("Lost inputs: AUROC 0.80 to 0.72", found(3), "at least 95%", harm(Change(lost=2), 3)),
        (
            "An 8% group at odds x1.5",
            GROUP_NAMED,
            "at least 80% at the larger site",
            harm(replace(HARM, group="D"), 12),
        ),
    ]
    _table(bench, "The model degrades", scenarios)


def small(bench):
    window = {"rows": 833, "site": STEADY, "months": 2, "events": 100, "unnamed": FEATURES}
    panel = {"rows": 300, "site": CHRONIC, "unnamed": FEATURES}
    scenarios = [
        ("100 events, odds x1.5", KEEPS, "at most 5%", window | {"change": HARM}),
        ("100 events, slope 0.6", KEEPS, "at most 5%", window | {"change": Change(slope=0.6)}),
        ("100 events, healthy", KEEPS, "at least 85%", window),
        (
            "300 chronic patients, odds x1.5",
            found(9, 3),
            "at least 50%",
            panel | {"change": replace(HARM, after=90 / 365)},
        ),
        ("300 chronic patients, healthy", PAGES, "at most 5%", panel),
    ]
    _table(bench, "Little evidence", scenarios)


def censoring(bench):
    def row(name, measure, target, **scenario):
        return [name, measure, target, bench.cell(rate, pages, **scenario)]

    quarterly, leaving = (3, 6, 9, 12), {"lost": 0.1, "competing": 0.03}
    rows = [
        row("Censoring and competing events", "Years with an alert", "at most 5%", months=quarterly, **leaving),
        row("Hazard x1.5 in new patients", "Found within 18 months", "at least 90%", months=(18, 15, 12), hazard=1.5),
    ]
    bench.table(["A five-year model, 300 patients a month", "Measure", "Target", "Result"], rows)


if __name__ == "__main__":
    main(__doc__, 100, healthy, daily, creep, harmed, small, censoring)
