"""False pages, power and delay, through the whole audit at default settings."""

from collections import Counter

import numpy as np
import pandas as pd

from benchmarks.running import heading, median, options, rate, repeat, row
from benchmarks.synthetic import FIRST_WINDOW, Change, hospital
from monitor import audit_frame

SET_UPS = {
    "No drift": {},
    "Slightly miscalibrated": {"miscalibrated": True},
    "Reference of one window": {"reference_months": 1},
}
HARMS = {"Odds x1.5": {"odds": 1.5}, "Odds x0.67": {"odds": 0.67}, "Slope 0.6": {"slope": 0.6}}
CASE_MIX = Change(case_mix=0.7, after=0.25)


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


def delay_set_up(seed, **change):
    """20,000 cases in a year, a change at case 5,000, 2,000 reference rows, and a model that is slightly off."""
    frame, settings = hospital(seed, 1667, reference_months=2, miscalibrated=True, change=Change(after=0.25, **change))
    frame = frame.iloc[int((frame["time"] < FIRST_WINDOW).sum()) - 2000 :]
    settings["reference"]["start"] = frame["time"].iloc[0].date()
    return frame, settings, FIRST_WINDOW + pd.Timedelta(days=365 / 4)


def delay(seed, **change):
    """Cases from the change to the end of the day on which the test crossed, and to the first page."""
    frame, settings, moment = delay_set_up(seed, **change)
    # The search for updates plays no part in the crossing, and would take most of the time.
    audits = audits_of(frame, settings | {"numeric": [], "categorical": []})
    findings = [f for audit in audits for f in audit.findings if f.subject == "sequential" and f.details]
    crossings = [pd.Timestamp(finding.details["detected"]) for finding in findings]
    pages = [pd.Timestamp(audit.window.end) for audit in audits if audit.pages]

    def cases_until(days):
        later = [day + pd.Timedelta(days=1) for day in days if day >= moment.normalize()]
        return frame["time"].between(moment, later[0]).sum() if later else np.inf

    return cases_until(crossings), cases_until(pages)


def _pages(chosen, **scenario):
    years = repeat(causes_of_pages, chosen, **scenario)
    return rate([bool(year) for year in years]), Counter(cause for year in years for cause in year)


def false_pages(chosen):
    heading("Years with a page", "Rows a patient", "200 rows", "1,000 rows", "5,000 rows")
    causes = Counter()
    for name, set_up in SET_UPS.items():
        for repeats in (1, 8):
            cells = [_pages(chosen, rows=rows, repeats=repeats, **set_up) for rows in (200, 1000, 5000)]
            row(name, repeats, *(cell for cell, _ in cells))
            causes += sum((counts for _, counts in cells), Counter())
    print("\nYears by cause:", dict(causes.most_common()))


def other_nulls(chosen):
    heading("Years with a page, 1,000 rows", "One row a patient", "Eight rows a patient")
    for name, scenario in {"Third year of watching": {"months": 36}, "No probabilities": {"flags": True}}.items():
        row(name, *(_pages(chosen, rows=1000, repeats=repeats, **scenario)[0] for repeats in (1, 8)))


def case_mix(chosen):
    heading("Case mix alone", "Years with a concept alert or update advice")
    for name, curved in (("Straight calibration", False), ("Curved calibration", True)):
        years = repeat(causes_of_pages, chosen, rows=1667, reference_months=2, change=CASE_MIX, curved=curved)
        row(name, rate([bool(year & {"concept", "recalibrate", "refit", "retrain"}) for year in years]))


def power(chosen):
    heading("One feature moves", "Reference of a year", "Reference of one window")
    for shift, rows, wanted in ((0.5, 1000, {"alert"}), (0.15, 5000, {"alert", "watch"})):
        cells = [
            rate([status in wanted for status in repeat(feature_status, chosen, **scenario)])
            for scenario in ({"rows": rows, "reference_months": n, "change": Change(feature=shift)} for n in (12, 1))
        ]
        row(f"{shift} SD, {rows:,} rows: {' or '.join(sorted(wanted))}", *cells)


def delays(chosen):
    heading("Median delay in cases", "To the crossing", "To the first page")
    for name, change in HARMS.items():
        row(name, *map(median, zip(*repeat(delay, chosen, 2 * chosen.runs, **change), strict=True)))


PARTS = {part.__name__: part for part in (false_pages, other_nulls, case_mix, power, delays)}

if __name__ == "__main__":
    chosen = options(__doc__, 200, PARTS)
    for part in chosen.only:
        PARTS[part](chosen)
