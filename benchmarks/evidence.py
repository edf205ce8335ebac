"""Alerts, delays and `keep` month by month, through the product's own evaluation. No update is tried."""

from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from benchmarks.running import main, rate
from benchmarks.synthetic import FIRST_WINDOW, NUMERIC, Change, Site, hospital, without
from monitor.audit.decide.evaluation import Policy
from monitor.audit.decide.step import evaluate
from monitor.audit.decide.summary import summarise
from monitor.audit.evidence.checkpoint import Checkpoint
from monitor.audit.reference.plan import plan_afresh
from monitor.config import parse_model
from monitor.prepare.reader import Reader, Supplied
from monitor.tasks import task_of

SIZES = (300, 1000, 5000)
SITE = Site(month_sd=0.05)
BARE = ("numeric", "categorical", "subgroups")
WORSE = Change(odds=1.5)


@dataclass(frozen=True)
class Month:
    action: str
    alerts: frozenset[str]


def months(frame, settings):
    """Each window's advice and alerts, made only when asked for."""
    (version,) = parse_model("model", settings | {"source": "frame"}, ".").versions
    reader = Reader.open(version, task_of(version), datetime(2026, 1, 1), supplied=Supplied(frame))
    plan, reader = plan_afresh("model", reader)
    checkpoint, past, policy = Checkpoint(), plan.past(reader), Policy(settings["window"], may_try_updates=False)
    for window in reader.apply(reader.closed_windows(), lambda rows: summarise(plan, rows)):
        found, advice = evaluate(plan, checkpoint, [window], past, policy)
        checkpoint, findings = found.checkpoint, [*window.findings, *found.findings]
        yield Month(advice.action, frozenset(finding.subject for finding in findings if finding.status == "alert"))


def changing(seed, rows, before, after, change=WORSE, unnamed=BARE):
    """The months from that of a change on. It begins at a random moment of the month that follows `before` others."""
    share, total = np.random.default_rng([*seed, 1]).random(), before + after
    start, end = (FIRST_WINDOW + pd.DateOffset(months=count) for count in (before, total))
    moment = start + share * pd.Timedelta(days=start.days_in_month)
    change = replace(change, after=(moment - FIRST_WINDOW) / (end - FIRST_WINDOW))
    frame, settings = hospital(seed, rows, total, change=change, site=SITE)
    return share, (month for index, month in enumerate(months(frame, without(settings, *unnamed))) if index >= before)


def delay(seed, rows):
    """Months from the change to the end of the first that alerts, at most 12; and the advice of the first four."""
    share, later = changing(seed, rows, 6, 13)
    actions, found = [], 12.0
    for index, month in enumerate(later):
        actions.append(month.action)
        if month.alerts:
            found = index + 1 - share
            break
    return found, [*actions, *["investigate"] * 4][:4]


def group_named(seed, rows):
    _, later = changing(seed, rows, 2, 13, replace(WORSE, group="D"), BARE[:2])
    return any("group=D" in month.alerts for month in later)


def in_the_reference(seed, rows):
    frame, settings = hospital(seed, rows, 8, change=replace(WORSE, after=-122 / 243), site=SITE)
    return any(month.alerts for month in months(frame, without(settings, *BARE)))


def interaction(seed, rows):
    """One window of these rows, after a reference of 10,000."""
    frame, settings = hospital(seed, 833, 12, change=Change(interaction=0.7), site=SITE)
    later = frame.index[frame["time"] >= FIRST_WINDOW]
    frame = frame.drop(np.random.default_rng(seed).permutation(later)[rows:])
    keys = without(settings, *BARE) | {"numeric": NUMERIC[:8], "window": "year"}
    return bool(next(months(frame, keys)).alerts - {"volume"})


def relabelled(seed, frame, shift):
    risk = expit(logit(frame["truth"]) + shift)
    return frame.assign(label=(np.random.default_rng([*seed, 2]).random(len(frame)) < risk) * 1)


def slow_decay(seed, rows, years):
    """Whether `keep` is given in any of the three months after the odds, rising steadily, have passed x1.5."""
    frame, settings = hospital(seed, rows, 12 * years + 3, site=SITE)
    elapsed = ((frame["time"] - FIRST_WINDOW) / pd.Timedelta(days=365.25 * years)).clip(lower=0)
    history = list(months(relabelled(seed, frame, np.log(1.5) * elapsed), without(settings, *BARE)))
    return any(month.action == "keep" for month in history[-3:])


def healthy_year(seed, rows, site=SITE, waves=0.0, repeats=1, unnamed=BARE[:2]):
    """`waves` is the SD of month effects that are correlated 0.7."""
    frame, settings = hospital(seed, rows, repeats=repeats, site=site)
    if waves:
        apart = np.abs(np.subtract.outer(np.arange(24), np.arange(24)))
        effects = waves * np.linalg.cholesky(0.7**apart) @ np.random.default_rng([*seed, 3]).normal(size=24)
        month = ((frame["time"].dt.year - 2020) * 12 + frame["time"].dt.month - 1).to_numpy()
        frame = relabelled(seed, frame, effects[month])
    return list(months(frame, without(settings, *unnamed)))


def hourly_year(seed, stays):
    """Each stay has 24 hourly rows, one outcome and a score that wavers. No column names the patient."""
    frame, settings = hospital(seed, stays, site=SITE)
    rows = frame.loc[frame.index.repeat(24), ["time", "sex", "group", "score", "label"]].reset_index(drop=True)
    rows["time"] += pd.to_timedelta(np.tile(np.arange(24), len(frame)), "h")
    rows["score"] = expit(logit(rows["score"]) + np.random.default_rng([*seed, 4]).normal(0, 0.15, len(rows)))
    return list(months(rows[rows["time"] < "2022-01-01"], without(settings, *BARE[:2])))


def _mean_delay(runs):
    delays = np.array([found for found, _ in runs])
    return f"{delays.mean():.1f} (±{1.96 * delays.std() / len(delays) ** 0.5:.1f})"


def _kept_in(index):
    return lambda runs: rate([actions[index] == "keep" for _, actions in runs])


def _alerted(runs):
    return rate([any(month.alerts for month in year) for year in runs])


def _keeps(runs):
    actions = [[month.action == "keep" for month in year] for year in runs]
    after = [kept for year in actions if True in year for kept in year[year.index(True) + 1 :]]
    return f"{np.mean(after):.1%}"


def _table(bench, title, rows, sizes=SIZES):
    """Each row is a name, a target, a figure, a function and its arguments."""
    bench.table(
        [title, "Target", *(f"{size:,} rows" for size in sizes)],
        [
            [name, target, *(bench.cell(figure, run, rows=size, **arguments) for size in sizes)]
            for name, target, figure, run, arguments in rows
        ],
    )


def changes(bench):
    rows = [
        ("Mean months to an alert", "4.3 / 2.0 / 1.3", _mean_delay, delay, {}),
        ("`keep` in the first whole month", "15% at 1,000", _kept_in(1), delay, {}),
        ("`keep` in the third", "15% at 300", _kept_in(3), delay, {}),
    ]
    _table(bench, "Odds x1.5", rows)
    rows = [
        ("An 8% group is named in a year", "30% / 95%", rate, group_named, {}),
        ("From September of the reference, found in eight months", "85%", rate, in_the_reference, {}),
    ]
    _table(bench, "Odds x1.5 in part", rows, SIZES[1:])
    _table(
        bench,
        "Slow decay",
        [("`keep` past odds x1.5, reached in two years", "rare", rate, slow_decay, {"years": 2})],
        SIZES[:2],
    )
    _table(bench, "One window", [("A new interaction of 0.7 alerts", "85%", rate, interaction, {})], (2000,))


def healthy(bench):
    sites = {
        "Month SD 0.05": ("5%", {}),
        "Winter odds x1.3": ("5%", {"site": replace(SITE, winter_odds=1.3, winter_case_mix=0.3)}),
        "Correlated months, SD 0.1": ("5%", {"site": Site(), "waves": 0.1}),
        "Month SD 0.15": ("7%", {"site": Site(month_sd=0.15)}),
        "Eight rows a patient": ("5%", {"repeats": 8}),
        "The same, without `patient`": ("5%", {"repeats": 8, "unnamed": (*BARE[:2], "patient")}),
    }
    rows = [(name, target, _alerted, healthy_year, site) for name, (target, site) in sites.items()]
    _table(bench, "Healthy years with an alert", rows)
    _table(bench, "Healthy months", [("They keep `keep`, once it is shown", "90%", _keeps, healthy_year, {})])
    hourly = bench.cell(_alerted, hourly_year, stays=200)
    bench.table(
        ["Hourly rows, without `patient`", "Target", "200 stays a month"], [["Years with an alert", "5%", hourly]]
    )


if __name__ == "__main__":
    main(__doc__, 100, changes, healthy)
