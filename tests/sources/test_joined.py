"""Long tables give the same measurements and silences in any batches as a plain search of the whole does."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from monitor.config import parse_model
from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.core.rows import hash_texts
from monitor.prepare.joins.events import Feed
from monitor.prepare.joins.measurements import Measurements
from tests.logs import settings

START, HOUR = pd.Timestamp("2021-01-01"), pd.Timedelta(hours=1)


def measurements(folder, source):
    keys = {"source": source, "time": "at", "variable": "test", "value": "value", "variables": ["a", "b"]}
    keys |= {"look_back": "6h", "summaries": ["last", "mean", "min", "max", "count"]}
    (version,) = parse_model("m", settings(source="log.csv", stay="stay", measurements=keys), folder).versions
    return Measurements(version.inputs.measurements, version.source)


@pytest.fixture
def chart(monkeypatch):
    """Unsorted, and with many results at one time."""
    monkeypatch.setattr("monitor.sources.joined._BATCH_ROWS", 50)
    rng = np.random.default_rng(0)
    columns = {"stay": rng.integers(0, 8, 600).astype(str), "at": START + rng.integers(0, 24, 600) * HOUR}
    return pd.DataFrame(columns | {"test": rng.choice(["a", "b", "c"], 600), "value": rng.integers(1, 99, 600) / 8})


def test_streamed_summaries_are_those_of_a_plain_search(tmp_path, chart):
    chart[:400].to_parquet(tmp_path / "1.parquet")
    chart[400:].astype({"stay": float}).to_parquet(tmp_path / "2.parquet")
    chart.to_csv(tmp_path / "chart.csv", index=False)
    cases = pd.MultiIndex.from_product([list("0379"), [START + hours * HOUR for hours in (26, -1, 3, 12.5, 40)]])
    stays, times = hash_texts(cases.get_level_values(0).to_numpy(object)), cases.get_level_values(1).to_numpy()
    streamed, whole = measurements(tmp_path, "*.parquet"), measurements(tmp_path, "chart.csv")
    features, hashes = streamed.summarise(stays, times)
    for row, (stay, time) in enumerate(cases):
        charted = chart[(chart["stay"] == stay) & chart["at"].between(time - 6 * HOUR, time, "right")]
        for test in "ab":
            values = charted[charted["test"] == test].sort_values(["at", "value"])["value"]
            expected = [[np.nan, *values][-1], values.mean(), values.min(), values.max(), len(values)]
            np.testing.assert_allclose(
                [feature[row] for name, feature in features.items() if name[0] == test], expected
            )
    assert (streamed.digest, hashes.tolist()) == (whole.digest, whole.summarise(stays, times)[1].tolist())


def test_one_batch_shows_the_decimal_mark_of_all(tmp_path, chart):
    chart.assign(test=["a", "b"] * 300, value=["1.250"] * 599 + ["2,5"]).to_parquet(tmp_path / "chart.parquet")
    cases = hash_texts(np.array(["3"], object)), np.array([START + 12 * HOUR], "datetime64[us]")
    assert measurements(tmp_path, "chart.parquet").summarise(*cases)[0]["a_min"] == [1250]


def test_unusable_measurements_are_not_counted_since_they_may_be_one_patients(tmp_path, chart):
    chart.loc[chart["stay"] == "3", "value"] = np.nan
    chart.to_parquet(tmp_path / "chart.parquet")
    (note,) = measurements(tmp_path, "chart.parquet").notes
    assert note.startswith("Some measurements lack")


def test_a_bad_measurement_is_reported_at_its_row(tmp_path, chart):
    chart.assign(test="a", value=["1"] * 599 + ["5 mg"]).to_parquet(tmp_path / "chart.parquet")
    with pytest.raises(InputError, match=r"chart\.parquet, row 600, column 'value'"):
        measurements(tmp_path, "chart.parquet")


def test_a_joined_catalog_table_needs_spark(tmp_path):
    with pytest.raises(InputError, match=r"'icu\.chart' is a catalog table, which needs engine"):
        measurements(tmp_path, {"table": "icu.chart"})


@pytest.mark.parametrize(("hours_apart", "silent"), [(1, [5, 11]), (12, [11]), (24, [])])
def test_a_silence_outlasts_four_days_and_twenty_mean_gaps(hours_apart, silent):
    times = pd.Series(pd.date_range("2020-01-01", "2021-12-31", freq=hours_apart * HOUR, unit="us"))
    for start, end in [("2021-02-01", "2021-02-04"), ("2021-04-01", "2021-04-06"), ("2021-06-01", "2021-06-12")]:
        times = times[~times.between(start, end, "neither")]
    feed = Feed.concat([Feed.of(np.tile(part.to_numpy(), 2)) for _, part in times.groupby(times.dt.day % 3)])
    found = feed.silences(Span(start="2020-01-01", end="2020-12-31"), datetime(2021, 12, 1))
    assert (np.diff(found).ravel() / np.timedelta64(1, "D")).tolist() == silent
