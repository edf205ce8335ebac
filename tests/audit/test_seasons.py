"""Seasons, weekdays and ordinary variation of the inputs page nobody, and real changes still do."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from benchmarks.synthetic import Change, hospital, without
from detectors import judge
from detectors.core.patients import Patients
from detectors.data.embedding import EmbeddingDrift
from detectors.data.multivariate import CorrelationDrift
from detectors.data.numeric import NumericDrift
from detectors.data.seasons import Calendar, Seasons
from monitor import audit_frame
from monitor.audit.checks.volume import Volume
from monitor.core.periods import Span
from monitor.core.rows import Rows
from tests.logs import after, audits, finding, log

ALPHA = 1e-5


def year(rng, rows):
    return Calendar(np.datetime64("2020-01-01") + np.sort(rng.integers(0, 366, 12 * rows)))


def alerts(check):
    return judge([check], ALPHA)[0].status == "alert"


def test_a_steady_reference_gets_hardly_any_allowance():
    rng, allowances = np.random.default_rng(0), []
    for _ in range(40):
        calendar = year(rng, 500)
        seasons = Seasons.of_numbers(rng.normal(size=6000), calendar, Patients(6000))
        allowances.append(seasons.allowance(Calendar(calendar.time[:400])))
    assert np.count_nonzero(allowances) <= 3


def test_months_that_differ_rarely_alert_and_a_large_shift_does():
    rng, counts = np.random.default_rng(0), np.zeros(3)
    for _ in range(10):
        calendar = year(rng, 3000)
        values = rng.normal(rng.normal(0, 0.12, 12)[calendar.month % 12])
        detector, seasons = NumericDrift(values), Seasons.of_numbers(values, calendar, Patients(len(values)))
        for month in range(12):
            allowance = seasons.allowance(Calendar(calendar.time[calendar.month % 12 == month]))
            window = rng.normal(rng.normal(0, 0.12), size=3000)
            cases = (window, 0), (window, allowance), (window + 1, allowance)
            counts += [alerts(detector.check(case, allowance=room)) for case, room in cases]
    assert counts[0] >= 3
    assert counts[1] == 0
    assert counts[2] >= 115


@pytest.mark.parametrize("kind", ["embedding", "correlation"])
def test_a_winter_of_several_columns_is_allowed_in_winter_only(kind):
    rng = np.random.default_rng(0)
    calendar = year(rng, 2000)
    winter = calendar.month % 12 < 3

    def draw(cold):
        a, b, c = rng.normal(size=(3, len(cold)))
        return np.c_[a + cold, b + cold, c] if kind == "embedding" else {"a": a, "b": b + cold * a}

    reference = draw(winter)
    detector = (EmbeddingDrift if kind == "embedding" else CorrelationDrift)(reference)
    seasons, window = detector.seasons(reference, calendar, Patients(len(winter))), draw(np.ones(2000))
    february, july = (seasons.allowance(Calendar(calendar.time[calendar.month % 12 == month])) for month in (1, 6))
    assert [alerts(detector.check(window, allowance=shift)) for shift in (0, february, july)] == [True, False, True]


def test_a_count_of_under_eleven_patients_leaves_no_trace():
    calendar = year(np.random.default_rng(0), 1000)
    rows = np.arange(12_000)
    few, more = (Seasons.of_rate((rows < n) | (rows > 6000), calendar, Patients(12_000)) for n in (2, 9))
    assert few.months.deviations.any()
    assert np.array_equal(few.months.deviations[0], more.months.deviations[0])


def test_a_strong_winter_pages_nobody_but_the_same_patients_in_summer_do():
    frame = log(quarters=3, rows=3000)
    cold = (frame["time"].dt.quarter == 1) | after(frame, "2021-07-01")
    frame["age"] += 9 * cold
    frame["score"] = expit((frame["age"] - 60) / 10 - 0.8 * (frame["lab"] - 5) - 2)
    frame["label"] = (np.random.default_rng(1).random(len(frame)) < frame["score"]) * 1
    frame.loc[cold & (frame.index % 2 == 0), "ward"] = "Medicine"
    frame.loc[cold & (frame.index % 4 > 0), "lab"] = np.nan
    frame["note"] = np.where(cold & (frame.index % 3 > 0), "cough and fever since the weekend", "stable")
    winter, spring, summer = audits(frame, text=["note"])
    assert not [finding for audit in (winter, spring) for finding in audit.findings if finding.status == "alert"]
    for key in [("feature", "age"), ("feature", "ward"), ("missingness", "lab"), ("score", "score"), ("text", "note")]:
        assert finding(summer, *key).status == "alert"


def test_a_laboratory_that_closes_at_weekends_is_broken_only_on_a_weekday():
    frame = log(quarters=1, rows=6000)
    frame = frame[~after(frame, "2021-01-06")].copy()
    frame.loc[(frame["time"].dt.day_of_week >= 5) | after(frame, "2021-01-05"), "lab"] = np.nan
    days = audits(frame, window="day", as_of="2021-01-06")
    assert [audit.pages for audit in days] == [False, False, False, False, True]


def test_an_outage_in_the_reference_does_not_excuse_another():
    frame = log(quarters=1)
    frame.loc[frame["time"].dt.month == 3, "lab"] = np.nan
    assert finding(audits(frame, window="month")[2], "quality", "lab").status == "alert"


@pytest.mark.parametrize(("patient", "warned"), [(None, True), ("mrn", False)])
def test_repeated_rows_without_a_patient_are_named_in_the_advice(patient, warned):
    first = log(quarters=1, rows=3000)
    frame = pd.concat([first.assign(time=first["time"] + pd.Timedelta(hours=hours)) for hours in range(3)])
    (audit,) = audits(frame[~after(frame, "2021-04-01")], patient=patient)
    assert ("set `patient`" in audit.recommendation.reason) == warned


def test_a_part_of_a_window_is_compared_with_the_quietest_week():
    days = np.arange("2020-01-01", "2021-01-01", dtype="datetime64[D]")
    time = np.repeat(days, np.where(days >= np.datetime64("2020-12-23"), 20, 100)).astype("datetime64[us]")
    year_ = Span(start=date(2020, 1, 1), end=date(2020, 12, 31))
    rows = Rows(time, np.arange(len(time)), None, *np.zeros((4, len(time))))
    volume = Volume.fit(SimpleNamespace(window="year", reference_periods=[year_]), SimpleNamespace(rows=rows, share=1))
    sizes = (140, 7), (30, 7), (20 * 366, 366)
    assert [volume.check(size, length, few=False).material for size, length in sizes] == [False, True, True]


@pytest.mark.parametrize(("seed", "rows"), [(2, 200), (11, 1000)])
def test_patients_who_return_unrecognised_page_nobody(seed, rows):
    frame, settings = hospital(seed, rows, repeats=8)
    assert not [audit.alerts for audit in audit_frame(frame, **without(settings, "patient")).audits if audit.pages]


def test_a_harmed_group_is_still_named_when_patients_return_unrecognised():
    frame, settings = hospital(0, 1000, months=9, repeats=8, change=Change(odds=3, group="C"))
    assert "group=C" in {
        record.subject for record in audit_frame(frame, **without(settings, "patient")).audits[-1].alerts
    }
