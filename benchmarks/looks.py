"""Days to the first alert between yearly audits, beside river's detectors, and what a look costs."""

import tempfile
import time
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.hospitals import log
from benchmarks.rivals import RIVER, error_alarms
from benchmarks.running import each, main, median, rate
from benchmarks.synthetic import FIRST_WINDOW, THRESHOLD, Change
from monitor.audit.history.ledger import Ledger
from monitor.audit.history.run import audit_model, check_between_audits
from monitor.jobs.loading import load_model

DAY = pd.Timedelta(days=1)
ROWS_A_MONTH = 3042
# Enough deliveries for the export's rhythm to be known.
DAYS_BEFORE = 7
DAYS_AFTER = 90
ODDS = "Odds x1.5"
# Each event's target, and what it makes of the rows that come after it.
EVENTS = {
    "An input empties": ("3", lambda rows, rng: rows.assign(x0=np.nan)),
    "An input changes unit": ("3", lambda rows, rng: rows.assign(x1=rows["x1"] * 2.2046)),
    "The score sticks": ("3", lambda rows, rng: rows.assign(score=0.1)),
    "The export stops": ("4", lambda rows, rng: rows.iloc[:0]),
    "AUROC falls to 0.5": ("14", lambda rows, rng: rows.assign(label=rng.permutation(rows["label"]))),
    ODDS: ("a median of 30", lambda rows, rng: rows),
}


def yearly_log(seed, **scenario):
    frame, settings = log(seed, window="year", rows=ROWS_A_MONTH, **scenario)
    columns = ["time", "patient", "score", "label", *settings["subgroups"], *settings["numeric"]]
    # x1 is a weight in kilograms, so that it has a unit to change.
    return frame[columns + settings["categorical"]].assign(x1=80 + 15 * frame["x1"]), settings


class Nightly:
    """A log that is exported each night, and a model whose runs are at six in the morning."""

    def __init__(self, folder, frame, settings):
        self.frame, self.file, self.exported = frame, folder / "log.parquet", None
        self.export(FIRST_WINDOW)
        self.model, self.ledger = load_model("m", settings | {"source": self.file.name}, folder), Ledger()

    def export(self, day):
        if (rows := int(self.frame["time"].searchsorted(day))) != self.exported:
            self.frame.iloc[:rows].to_parquet(self.file)
            self.exported = rows

    def run(self, how, day):
        self.export(day)
        return how(self.model, day.to_pydatetime().replace(hour=6, tzinfo=UTC), self.ledger).state

    def seconds(self, how, day):
        self.export(day)
        started = time.process_time()
        self.run(how, day)
        return time.process_time() - started


@contextmanager
def nightly(frame, settings):
    with tempfile.TemporaryDirectory() as folder:
        yield Nightly(Path(folder), frame, settings)


def river_mornings(frame):
    """For each detector, the mornings whose export brings a row on which it alarms."""
    return [times.dt.floor("D") + DAY for times in error_alarms(frame.dropna(subset="label"), THRESHOLD)]


def is_heard(state):
    return state.pages or state.source_stopped


def days_to_page(seed, event):
    """Ours, and then each of river's. A page that stood before the event is a miss."""
    rng = np.random.default_rng([*seed, 1])
    into_year = int(rng.integers(31, 365 - DAYS_AFTER))
    frame, settings = yearly_log(seed, change=Change(odds=1.5 if event == ODDS else 1.0, after=into_year / 365))
    start = FIRST_WINDOW + into_year * DAY
    frame = pd.concat([frame[frame["time"] < start], EVENTS[event][1](frame[frame["time"] >= start], rng)])
    with nightly(frame, settings) as site:
        site.run(audit_model, start - DAYS_BEFORE * DAY)
        before = [site.run(check_between_audits, start + days * DAY) for days in range(1 - DAYS_BEFORE, 1)]
        later = () if is_heard(before[-1]) else range(1, DAYS_AFTER + 1)
        ours = next((days for days in later if is_heard(site.run(check_between_audits, start + days * DAY))), np.inf)
    theirs = [(mornings - start).dt.days for mornings in river_mornings(frame)]
    return [ours, *(min(days[days.between(1, DAYS_AFTER)], default=np.inf) for days in theirs)]


def delays(bench):
    def figures(target):
        def of(runs):
            ours, *theirs = each(median)(runs)
            limit = int(target.split()[-1])
            return [ours, rate([run[0] <= limit for run in runs]), *theirs]

        return of

    rows = [
        [name, target, bench.cell(figures(target), days_to_page, event=name)] for name, (target, _) in EVENTS.items()
    ]
    bench.table(["Median days to the first alert", "Target", "driftrounds", "Within the target's days", *RIVER], rows)


def quiet_year(seed, every):
    """Whether a look pages, whether a look or the year's audit does, and whether each of river's detectors alarms."""
    frame, settings = yearly_log(seed)
    with nightly(frame, settings) as site:
        site.run(audit_model, FIRST_WINDOW)
        looks = any(
            is_heard(site.run(check_between_audits, FIRST_WINDOW + days * DAY)) for days in range(every, 365, every)
        )
        either = looks or is_heard(site.run(audit_model, FIRST_WINDOW + 365 * DAY))
    return [looks, either, *((mornings > FIRST_WINDOW).any() for mornings in river_mornings(frame))]


def quiet(bench):
    row = [f"Interim checks {bench.every} d apart", "at most 5%", bench.cell(each(rate), quiet_year, every=bench.every)]
    bench.table(
        ["Quiet years with an alarm", "Target", "An interim check alerts", "It or the audit alerts", *RIVER], [row]
    )


def look_costs(seed, day):
    """Of a look with nothing new and of one with a new day, as shares of the audit that closes the year."""
    with nightly(*yearly_log(seed)) as site:
        day = pd.Timestamp(day)
        site.run(audit_model, day)
        unchanged, new_day = site.seconds(check_between_audits, day), site.seconds(check_between_audits, day + DAY)
        audit = site.seconds(audit_model, FIRST_WINDOW + 365 * DAY)
    return unchanged / audit, new_day / audit


def cost(bench):
    ratios = each(lambda shares: f"{np.median(shares):.2g}")
    days = {"1 February": "2021-02-01", "1 July": "2021-07-01", "1 December": "2021-12-01"}
    rows = [[name, bench.cell(ratios, look_costs, day=day)] for name, day in days.items()]
    bench.table(["An interim check's time over the year's audit's", "Nothing new", "One new day"], rows)


if __name__ == "__main__":
    main(__doc__, 40, delays, quiet, cost)
