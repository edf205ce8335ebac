"""Times are compared as instants across a change of clocks, and a date without a time is a whole day."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import pytest

from monitor.config import parse_model
from monitor.config.source import Query, SourceSettings
from monitor.core.errors import InputError
from monitor.core.rows import CENSORED, FOLLOWED, LEAD, TREATED
from monitor.prepare.reader import Reader
from monitor.sources.opening import open_source
from monitor.sources.sql import query
from monitor.sources.table import Request
from monitor.sources.times import instants
from monitor.tasks import task_of

# In Chicago in 2023, 02:00 was skipped on 12 March, and 01:00 came twice on 5 November.
ZONE = "America/Chicago"
LABS = {"source": "other.csv", "time": "at", "variable": "type", "value": "y", "variables": "death", "look_back": "1d"}
PLACES = ["source", "outcomes", "events by stay", "events by patient"]


def opened(folder, log, **keys):
    """The reader, and the typed rows in the order of the log."""
    pd.DataFrame(log).assign(id=lambda rows: rows.index + 1, risk=0.5).to_csv(folder / "log.csv", index=False)
    usual = {"source": "log.csv", "time": "t", "score": "risk", "label_delay": "40d", "timezone": ZONE}
    usual |= {"window": "year", "reference": {"start": "2023-01-01", "end": "2023-12-31"}}
    (version,) = parse_model("m", usual | keys, folder).versions
    reader = Reader.open(version, task_of(version), datetime(2025, 1, 1))
    (rows,) = reader.source.map([version.periods.reference], reader.parser, lambda _, extract: extract.rows)
    return reader, rows


def followed(folder, place, times, columns, horizon="1d", **keys):
    """The rows, with `columns` kept in one of the places that can hold them."""
    log, other = {"t": times}, pd.DataFrame(columns).assign(id=range(1, len(times) + 1))
    if place == "source":
        log |= columns
    elif place == "outcomes":
        keys["outcomes"] = {"source": "other.csv", "on": "id"}
    else:
        other = other.melt("id", var_name="type", value_name="at").dropna()
        daily = pd.DataFrame({"id": 9999, "type": "death", "at": pd.date_range("2023", "2024").strftime("%Y-%m-%d")})
        other = pd.concat([other, daily])  # So that the feed is never silent.
        keys["events"] = {"source": "other.csv", "type": "type", "time": "at"}
    other.to_csv(folder / "other.csv", index=False)
    keys["patient" if place.endswith("patient") else "stay"] = "id"
    return opened(folder, log, event_time="death", horizon=horizon, **keys)[1]


def measured(folder, time, labs, **keys):
    """The count and the last of one prediction's labs, which are numbered from 1, and its row."""
    chart = pd.DataFrame({"id": 1, "type": "death", "at": labs, "y": range(1, len(labs) + 1)})
    chart.to_csv(folder / "other.csv", index=False)
    settings = LABS | {"summaries": ["count", "last"], "step": "1h"}
    reader, rows = opened(folder, {"t": [time], "y": 0}, label="y", stay="id", measurements=settings, **keys)
    last = rows.features["death_last"][0]
    assert reader.preparation.scorer.sequences(rows, "A network").values.max() >= last
    assert reader.preparation.scorer.sequences(rows, "A network").mask.sum() <= rows.features["death_count"][0]
    return rows.features["death_count"][0], last, rows


@pytest.mark.parametrize("zone", [ZONE, "Europe/London", "Europe/Dublin", "Australia/Lord_Howe", "America/Santiago"])
@pytest.mark.parametrize("year", [2023, 2150])
def test_a_wall_clock_and_its_fold_give_back_the_instant(zone, year):
    moments = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(minutes=25 * n) for n in range(21_000)]
    local = [moment.astimezone(ZoneInfo(zone)) for moment in moments]
    clocks = np.array([moment.replace(tzinfo=None) for moment in local], "datetime64[us]")
    found = instants(clocks, zone, np.array([moment.fold == 1 for moment in local]))
    assert found.tolist() == [moment.replace(tzinfo=None) for moment in moments]


@pytest.mark.parametrize("zone", [ZONE, "Asia/Tokyo"])
def test_placeholders_have_instants(zone):
    times = np.array(["0001-01-01", "9999-12-31T23:59:59", "NaT"], "datetime64[us]")
    assert np.isnat(instants(times, zone)).tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("time", "labs", "count", "last"),
    [
        ("2023-11-05T01:30-05:00", ["2023-11-05T01:20-05:00", "2023-11-05T01:10-06:00"], 1, 1),
        ("2023-11-05T07:30Z", ["2023-11-05T06:50Z", "2023-11-05T07:10Z", "2023-11-05T07:40Z"], 2, 2),
        # Without an offset, a lab in the repeated hour may be from after the prediction.
        ("2023-11-05 01:30", ["2023-11-05 00:50", "2023-11-05 01:10"], 1, 1),
        ("2023-11-05 01:30", ["2023-11-05T01:20-05:00", "2023-11-05T01:10-06:00"], 1, 1),
        ("2023-11-05T01:30-06:00", ["2023-11-05 01:10", "2023-11-05 01:40"], 1, 1),
        ("2023-03-12 02:10", ["2023-03-12 01:10", "2023-03-12 02:50"], 1, 1),
        # A look back of a day is 24 hours.
        ("2023-11-05 12:00", ["2023-11-04 12:30", "2023-11-04 13:30"], 1, 2),
        ("2023-03-12 12:00", ["2023-03-11 10:30", "2023-03-11 11:30"], 1, 2),
        # Dates go by the calendar.
        ("2023-03-13", ["2023-03-12", "2023-03-13"], 1, 2),
        ("2023-11-06 09:00", ["2023-11-04", "2023-11-05", "2023-11-06"], 1, 2),
    ],
)
def test_measurements_are_those_of_the_hours_before_the_instant(tmp_path, time, labs, count, last):
    assert measured(tmp_path, time, labs)[:2] == (count, last)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("time", "event", "lead"),
    [
        ("2023-11-05T01:40-05:00", "2023-11-05T01:10-06:00", 0.5),
        ("2023-11-05T01:10-06:00", "2023-11-05T01:40-05:00", None),
        ("2023-11-05 01:10", "2023-11-05 01:40", None),  # It may have come first.
        ("2023-11-05 00:40", "2023-11-05 01:10", 0.5),
        ("2023-11-04 12:00", "2023-11-05 11:30", None),
        ("2023-03-11 12:00", "2023-03-12 12:30", 23.5),
        ("2023-11-05", "2023-11-06", 24),  # A day of 25 hours is one day.
    ],
)
def test_a_horizon_runs_from_instant_to_instant(tmp_path, place, time, event, lead):
    rows = followed(tmp_path, place, [time], {"death": [event]})
    np.testing.assert_equal(rows.extras[LEAD], [lead or np.nan])
    assert (rows.labels[0] == 1) == bool(lead)


@pytest.mark.parametrize("zone", [ZONE, "Europe/London"])
@pytest.mark.parametrize("form", [None, "unix", "%d.%m.%Y %H:%M %z", "month-first"])
def test_every_way_to_write_an_offset_tells_the_two_passes_apart(tmp_path, zone, form):
    change = pd.Timestamp("2023-11-05T07:00Z" if zone == ZONE else "2023-10-29T01:00Z")
    moments = (change + pd.to_timedelta([-20, 10, 40, 60 * 24 * 15], "min")).tz_convert(zone)
    pattern = {None: "%m/%d/%Y %H:%M %z", "month-first": "%m/%d/%Y %H:%M %z"}.get(form, form)
    texts = [str(int(moment.timestamp())) if form == "unix" else moment.strftime(pattern) for moment in moments]
    keys = {"timezone": zone} | ({"time_format": form} if form else {})
    rows = followed(tmp_path, "source", [texts[0], texts[1], texts[3]], {"death": texts[1:]}, **keys)
    assert rows.extras[LEAD][~rows.after_event].tolist() == [0.5, 0.5]


def test_a_treatment_in_the_second_pass_follows_a_prediction_in_the_first(tmp_path):
    columns = {"death": [None], "drug": ["2023-11-05T01:10-06:00"]}
    rows = followed(tmp_path, "source", ["2023-11-05T01:40-05:00"], columns, treatment_time="drug")
    assert rows.extras[TREATED].tolist() == [0]


def test_away_from_a_change_of_clocks_the_zone_is_in_no_hash(tmp_path):
    def checksums(zone):
        labs = measured(tmp_path, "2023-06-01 12:00", ["2023-06-01 08:00"], timezone=zone)[2]
        events = [
            followed(tmp_path, place, ["2023-06-01 12:00"], {"death": ["2023-06-01 18:00"]}, timezone=zone)
            for place in PLACES
        ]
        return [rows.checksum for rows in (labs, *events)]

    assert checksums(ZONE) == checksums("UTC")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("clock", ["", " 00:00:00"])
@pytest.mark.parametrize("horizon", ["6h", "30d"])
def test_a_death_dated_on_the_day_of_a_score_counts(tmp_path, place, clock, horizon):
    deaths = [f"2023-06-01{clock}", f"2023-05-31{clock}", "9999-12-31 23:59:59"]
    rows = followed(tmp_path, place, ["2023-06-01 14:00"] * 3, {"death": deaths}, horizon)
    assert ((rows.labels == 1).tolist(), rows.after_event[0]) == ([True, False, False], False)


@pytest.mark.parametrize("place", PLACES)
def test_midnight_among_times_of_day_is_a_time(tmp_path, place):
    rows = followed(tmp_path, place, ["2023-06-01 14:00"] * 2, {"death": ["2023-06-01 00:00", "2023-06-01 15:00"]})
    assert (rows.labels == 1).tolist() == [False, True]


def test_a_workbooks_midnight_among_times_of_day_is_a_time(tmp_path):
    deaths = pd.to_datetime(["2023-06-01 00:00", "2023-06-01 15:00"])
    log = pd.DataFrame({"t": "2023-06-01 14:00", "id": [1, 2], "risk": 0.5, "death": deaths})
    log.to_excel(tmp_path / "log.xlsx", index=False)
    rows = opened(tmp_path, log, source="log.xlsx", stay="id", event_time="death", horizon="1d")[1]
    assert (rows.labels == 1).tolist() == [False, True]


@pytest.mark.parametrize("place", PLACES)
def test_a_date_among_times_of_day_is_a_whole_day(tmp_path, place):
    deaths = ["2023-06-01", "2023-06-01 00:00", "2023-06-01 13:00", "2023-06-01 15:00", "2023-05-31"]
    rows = followed(tmp_path, place, ["2023-06-01 14:00"] * 5, {"death": deaths})
    assert (rows.labels == 1).tolist() == [True, False, False, True, False]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("zone", [ZONE, "Asia/Tokyo"])
@pytest.mark.parametrize("midnight", [" 00:00:00", "T00:00:00Z"])
@pytest.mark.parametrize("timed", [0, 30])
def test_midnights_that_are_too_many_for_chance_are_dates(tmp_path, place, zone, midnight, timed):
    dates = [f"2023-06-0{day}{midnight}" for day in (1, 2, 3, 4)] * 5
    deaths = [*dates, *(f"2023-06-02 13:{minute:02}" for minute in range(timed))]
    rows = followed(tmp_path, place, ["2023-06-02 20:00"] * len(deaths), {"death": deaths}, timezone=zone)
    assert (rows.labels == 1).tolist() == [False, True, True, False] * 5 + [False] * timed


@pytest.mark.parametrize("place", PLACES)
def test_midnights_among_whole_hours_are_times(tmp_path, place):
    deaths = pd.date_range("2023-06-01", periods=24, freq="h", tz=ZONE).tz_convert("UTC").repeat(15)
    rows = followed(tmp_path, place, ["2023-06-01 19:30"] * len(deaths), {"death": deaths})
    assert (rows.labels == 1).tolist() == [False] * 20 * 15 + [True] * 4 * 15


@pytest.mark.parametrize("place", PLACES)
def test_predictions_and_events_that_are_both_at_midnight_in_utc_are_refused(tmp_path, place):
    with pytest.raises(InputError, match='timezone = "UTC"'):
        followed(tmp_path, place, ["2023-06-02T00:00Z"], {"death": ["2023-06-01T00:00Z"]})


@pytest.mark.parametrize(
    ("labs", "count"),
    [
        (["2023-06-02 09:00", "2023-06-01", "2023-06-02"], 2),
        (["2023-06-02 09:00", *["2023-06-02 00:00"] * 20], 1),
        (["2023-06-01T00:00Z", "2023-06-02T00:00Z", "2023-06-03T00:00Z"], 1),
    ],
)
def test_a_lab_dated_today_is_unseen_however_the_date_is_written(tmp_path, labs, count):
    assert measured(tmp_path, "2023-06-02 20:00", labs)[:2] == (count, 1)


@pytest.mark.parametrize("place", PLACES)
def test_competing_events_and_ends_of_follow_up_have_whole_days(tmp_path, place):
    cases = [
        # Death, discharge, last seen; then the label, whether the row was lost, and its days of follow-up.
        (None, "2023-03-01", None, 0, 0, 10 / 24),
        (None, None, "2023-03-01", 0, 1, 10 / 24),
        (None, None, "2023-03-30", 0, 1, 28 + 10 / 24),
        (None, None, "2023-03-31", 0, 0, 30),
        ("2023-03-03 14:00", "2023-03-03", None, 1, 0, 2),
        ("2023-03-03 14:00", "2023-03-02", None, 0, 0, 10 / 24),
    ]
    death, left, seen, *expected = map(list, zip(*cases, strict=True))
    columns, keys = {"death": death, "left": left, "seen": seen}, {"competing_time": "left", "follow_up_end": "seen"}
    rows = followed(tmp_path, place, ["2023-03-01 14:00"] * len(cases), columns, "30d", **keys)
    np.testing.assert_allclose([rows.labels, rows.extras[CENSORED], rows.extras[FOLLOWED]], expected)


@pytest.mark.parametrize("start", ["", "set threads = 1; "], ids=["by day", "whole"])
def test_a_column_whose_zone_the_driver_drops_is_refused_with_its_fix(tmp_path, monkeypatch, start):
    # Oracle cannot run here, so DuckDB's zoned type is listed in place of its.
    monkeypatch.setattr(query, "_ZONE_LOST", ["TIMESTAMP WITH TIME ZONE"])
    monkeypatch.setenv("WAREHOUSE", f"duckdb:///{tmp_path}/w.duckdb")
    duckdb.connect(tmp_path / "w.duckdb").close()
    text = f"{start}select timestamp '2023-06-01 12:00' as t, timestamptz '2023-06-01 18:00Z' as died"
    settings, now = SourceSettings(source=Query(url_env="WAREHOUSE", query=text), time="t"), datetime(2024, 1, 1)
    assert str(open_source(settings, Request(["t"]), now).last_day) == "2023-06-01"
    with pytest.raises(InputError, match=r"'died' has a time zone.*SYS_EXTRACT_UTC\("):
        open_source(settings, Request(["t", "died"]), now)
