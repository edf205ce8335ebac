"""False alerts, power and delay, through the whole audit at default settings."""

import numpy as np
import pandas as pd

from benchmarks.running import each, main, median, rate
from benchmarks.synthetic import FIRST_WINDOW, Change, Site, hospital
from monitor import audit_frame

SET_UPS = {
    "No drift": {},
    "Slightly miscalibrated": {"miscalibrated": True},
    "Reference of one window": {"reference_months": 1},
}
HARMS = {
    "Odds x1.5": Change(odds=1.5, after=0.25),
    "Odds x0.67": Change(odds=0.67, after=0.25),
    "Slope 0.6": Change(slope=0.6, after=0.25),
    "Odds x1.3": Change(odds=1.3, after=0.25),
    "Odds x2.5": Change(odds=2.5, after=0.25),
}
UPDATES = {"recalibrate", "refit", "retrain"}
CASE_MIX = {"rows": 1667, "reference_months": 2, "change": Change(case_mix=0.7, after=0.25)}


def audits_of(frame, settings):
    return audit_frame(frame, **settings).audits


def causes_of_pages(seed, flags=False, **scenario):
    """In the last twelve windows."""
    frame, settings = hospital(seed, **scenario)
    if flags:
        frame["score"] = (frame["score"] >= settings["threshold"]).astype(int)
    return causes_in(audits_of(frame, settings)[-12:])


def causes_in(audits):
    paging = [audit for audit in audits if audit.pages]
    causes = {finding.kind for audit in paging for finding in audit.alerts}
    return causes | {audit.recommendation.action for audit in paging} - {"keep", "insufficient_evidence"}


def feature_status(seed, **scenario):
    (audit,) = audits_of(*hospital(seed, months=1, **scenario))
    return next(finding.status for finding in audit.findings if (finding.kind, finding.subject) == ("feature", "x0"))


def delay_set_up(seed, change):
    """20,000 cases in a year, a change at case 5,000, 2,000 reference rows, and a model that is slightly off."""
    frame, settings = hospital(seed, 1667, reference_months=2, miscalibrated=True, change=change)
    frame = frame.iloc[int((frame["time"] < FIRST_WINDOW).sum()) - 2000 :]
    settings["reference"]["start"] = frame["time"].iloc[0].date()
    return frame, settings, FIRST_WINDOW + pd.Timedelta(days=365 / 4)


def crossings(audits, detector):
    """The days on which a concept detector crossed."""
    matching = [f for audit in audits for f in audit.findings if (f.kind, f.subject) == ("concept", detector)]
    return [finding.details["detected"] for finding in matching if "detected" in finding.details]


def delay(seed, change, others=()):
    """Cases from the change to the end of the day of the crossing, of the first alert, and of `others`' crossings."""
    frame, settings, moment = delay_set_up(seed, change)
    # The search for updates plays no part in the crossing, and would take most of the time.
    added = [name for name in others if name != "ADWIN"]
    audits = audits_of(frame, settings | {"numeric": [], "categorical": [], "river_detectors": added})

    def cases_until(days):
        later = [day + pd.Timedelta(days=1) for day in map(pd.Timestamp, days) if day >= moment.normalize()]
        return frame["time"].between(moment, later[0]).sum() if later else np.inf

    pages = [audit.window.end for audit in audits if audit.pages]
    theirs = [crossings(audits, name.lower()) for name in others]
    return [cases_until(days) for days in (crossings(audits, "sequential"), pages, *theirs)]


def onset_error(seed, rows, change):
    """Days between a change in the second year and the last audit's onset."""
    frame, settings = hospital(seed, rows, months=24, repeats=1.3, change=change, site=Site(month_sd=0.05))
    onset = audits_of(frame, settings | {"numeric": [], "categorical": []})[-1].onset
    return abs(pd.Timestamp(onset) - FIRST_WINDOW - pd.Timedelta(days=730 * change.after)).days if onset else np.inf


def false_alerts(bench):
    sizes = (200, 1000, 5000)
    rows = [
        [name, repeats, *(bench.cell(rate, causes_of_pages, rows=size, repeats=repeats, **set_up) for size in sizes)]
        for name, set_up in SET_UPS.items()
        for repeats in (1, 8)
    ]
    bench.table(["Years with an alert", "Rows a patient", *(f"{size:,} rows" for size in sizes)], rows)


def other_nulls(bench):
    rows = [
        [name, *(bench.cell(rate, causes_of_pages, rows=1000, repeats=repeats, **scenario) for repeats in (1, 8))]
        for name, scenario in {"Third year of watching": {"months": 36}, "No probabilities": {"flags": True}}.items()
    ]
    bench.table(["Years with an alert, 1,000 rows", "One row a patient", "Eight rows a patient"], rows)


def case_mix(bench):
    def accused(years):
        return rate([causes & {"concept", *UPDATES} for causes in years])

    rows = [
        [name, bench.cell(accused, causes_of_pages, **CASE_MIX, curved=curved)]
        for name, curved in (("Straight calibration", False), ("Curved calibration", True))
    ]
    bench.table(["Case mix alone", "Years with a concept alert or update advice"], rows)


def power(bench):
    def row(shift, size, *wanted):
        def found(statuses):
            return rate([status in wanted for status in statuses])

        scenario = {"rows": size, "change": Change(feature=shift)}
        cells = (bench.cell(found, feature_status, reference_months=months, **scenario) for months in (12, 1))
        return [f"{shift} SD, {size:,} rows: {' or '.join(wanted)}", *cells]

    rows = [row(0.5, 1000, "alert"), row(0.15, 5000, "alert", "watch")]
    bench.table(["One feature moves", "Reference of a year", "Reference of one window"], rows)


def delays(bench):
    rows = [[name, bench.cell(each(median), delay, change=change)] for name, change in HARMS.items()]
    bench.table(["Median delay in cases", "To the crossing", "To the first alert"], rows)


def onsets(bench):
    sizes = (200, 1000)
    rows = [
        [
            f"Odds x{odds}",
            *(bench.cell(median, onset_error, rows=size, change=Change(odds=odds, after=0.6)) for size in sizes),
        ]
        for odds in (1.5, 2.5, 5)
    ]
    bench.table(["Median days between the onset and the change", *(f"{size:,} rows" for size in sizes)], rows)


if __name__ == "__main__":
    main(__doc__, 200, false_alerts, other_nulls, case_mix, power, delays, onsets)
