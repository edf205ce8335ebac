"""Joined tables give the true labels, or a refusal, however an export wrote their keys, times and values."""

import uuid
from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from monitor.config import parse_model
from monitor.core.errors import InputError
from monitor.core.rows import IN_DOUBT, SILENT, hash_texts
from monitor.prepare.joins.joins import Joins
from monitor.sources.files.formats import read_files
from monitor.sources.opening import open_source

NOON = np.datetime64("2022-03-01T12:00", "us")
EVENTS = {"event_time": "death", "horizon": "1d", "events": {"source": "other.csv", "type": "type", "time": "at"}}
LABS = {"source": "other.csv", "time": "at", "variable": "type", "value": "y", "variables": "death", "look_back": "2d"}
TABLES = {
    "events": EVENTS,
    "outcomes": {"label": "y", "outcomes": {"source": "other.csv", "on": "id"}},
    "measurements": {"label": "risk", "measurements": LABS},
}
DAMAGES = {
    "zeros": (lambda n: f"{n:07}", lambda key: key.lstrip("0")),
    "padding": (str, lambda key: key.zfill(12)),
    "case": (lambda n: f"ab{n}", str.upper),
    "uuid": (lambda n: str(uuid.UUID(int=n * 7**35)), lambda key: f"{{{key.upper()}}}"),
    "exponent": (str, lambda key: f"{key[0]}.{key[1:]}E+{len(key) - 1:02}"),
}


def joined(folder, log, other, keys):
    pd.DataFrame({"t": str(NOON), "risk": 1} | log).to_csv(folder / "log.csv", index=False)
    pd.DataFrame({"type": "death", "at": "2022-03-01 15:00", "y": 1} | other).to_csv(folder / "other.csv", index=False)
    usual = {"source": "log.csv", "time": "t", "score": "risk", "stay": "id", "label_delay": "2d"}
    usual |= {"window": "year", "reference": {"start": "2022-01-01", "end": "2022-12-31"}}
    (version,) = parse_model("m", usual | keys, folder).versions
    joins = Joins(version)
    batch = read_files("log.csv", folder, joins.request)
    return joins, *joins(batch, np.full(len(batch), NOON))


def present(table, column):
    return [value not in (None, "") for value in table.data[column].to_pylist()]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", TABLES)
def test_damaged_keys_match_rightly_or_are_refused(tmp_path, name, damage, seed):
    rng, (write, spoil) = np.random.default_rng(seed), DAMAGES[damage]
    ids, listed = [write(int(n)) for n in rng.choice(900_000, 40, replace=False) + 100], rng.random(40) < 0.5
    other = [spoil(key) if rng.random() < 0.6 else key for key in np.array(ids)[listed]]
    if name == "measurements" and damage != "exponent":
        with pytest.raises(InputError, match="other leading zeros or letter case"):
            joined(tmp_path, {"id": ids}, {"id": other}, TABLES[name])
        return
    joins, table, *_ = joined(tmp_path, {"id": ids}, {"id": other}, TABLES[name])
    if name == "measurements":
        assert (joins.measurements.positions(table, table) >= 0).tolist() == listed.tolist()
    else:
        assert present(table, "death" if name == "events" else "y") == listed.tolist()


@pytest.mark.parametrize(("name", "column"), [("events", "death"), ("outcomes", "y")])
def test_keys_that_tell_patients_apart_are_not_merged(tmp_path, name, column):
    assert present(joined(tmp_path, {"id": ["02", "2"]}, {"id": ["2"]}, TABLES[name])[1], column) == [False, True]
    with pytest.raises(InputError, match="may be another patient's"):
        joined(tmp_path, {"id": ["02", "2"]}, {"id": ["002"]}, TABLES[name])
    log, other = {"id": ["1", "1"], "site": ["A", "B"]}, {"id": ["1"], "site": ["b"]}
    assert present(joined(tmp_path, log, other, TABLES[name] | {"site": "site"})[1], column) == [False, True]


def test_value_and_time_say_which_rows_are_events(tmp_path):
    other = {"id": list("1234"), "y": ["1", "no", "", "1"], "at": ["2022-03-01 15:00"] * 3 + [""]}
    keys = EVENTS | {"events": EVENTS["events"] | {"value": "y"}}
    _, table, _, extras = joined(tmp_path, {"id": list("12345")}, other, keys)
    assert present(table, "death") == [True, False, False, False, False]
    assert extras[IN_DOUBT].tolist() == [False, False, True, True, False]


def test_a_death_dated_on_the_day_of_a_score_follows_it(tmp_path):
    _, table, *_ = joined(tmp_path, {"id": ["1"]}, {"id": ["1"], "at": "2022-03-01"}, EVENTS)
    assert table.data["death"].to_numpy()[0] == np.datetime64("2022-03-01")


def test_a_lab_dated_today_is_unseen_though_others_have_times(tmp_path):
    other = {"id": ["1", "1"], "type": ["lab", "pulse"], "at": ["2022-03-01", "2022-03-01 09:00"]}
    keys = {"label": "risk", "measurements": LABS | {"variables": ["lab", "pulse"]}}
    joins, *_ = joined(tmp_path, {"id": ["1"]}, other, keys)
    features, _ = joins.measurements.summarise(hash_texts(np.array(["1"], object)), np.array([NOON]))
    assert (features["lab_count"], features["pulse_count"]) == (0, 1)


def test_a_repeated_key_with_an_empty_label_is_no_conflict(tmp_path):
    _, table, *_ = joined(tmp_path, {"id": ["1"]}, {"id": ["1"] * 3, "y": ["", "1", "NA"]}, TABLES["outcomes"])
    assert present(table, "y") == [True]


def test_measurements_are_those_of_the_rows_site(tmp_path):
    log, other = {"id": ["1", "1"], "site": ["A", "B"]}, {"id": ["1"], "site": ["B"], "at": "2022-03-01 09:00"}
    labs = joined(tmp_path, log, other, TABLES["measurements"] | {"site": "site"})[0].measurements
    owners = labs.owners(hash_texts(np.array(log["id"], object)), {"site": pd.Categorical(log["site"])})
    assert labs.summarise(owners, np.full(2, NOON))[0]["death_count"].tolist() == [0, 1]


@pytest.mark.parametrize("spoil", [str, "X{}".format, lambda key: key[:-2]])
def test_events_that_stop_matching_leave_labels_unknown(tmp_path, spoil):
    rng, times = np.random.default_rng(0), pd.date_range("2022-01-01", "2023-12-31", freq="12h")
    log = pd.DataFrame({"t": times, "id": (np.arange(len(times)) + 500_000).astype(str), "risk": 0.3})
    events = log[rng.random(len(log)) < 0.3].assign(type="death", at=lambda df: df["t"] + pd.Timedelta(hours=3))
    events["id"] = events["id"].mask(
        (events["t"].dt.year == 2023) & (rng.random(len(events)) < 0.4), events["id"].map(spoil)
    )
    joins = joined(tmp_path, log.to_dict("list"), events.to_dict("list"), EVENTS)[0]
    joins.find_mismatches(open_source(joins.version.source, joins.request, datetime(2024, 6, 1)))
    silent = joins(read_files("log.csv", tmp_path, joins.request), times.to_numpy("datetime64[us]"))[2][SILENT]
    assert not silent[times < "2022-12-30"].any()
    assert set(silent[(times.year == 2023)]) == {spoil is not str}


def test_a_table_with_both_spellings_tells_them_apart(tmp_path):
    _, table, *_ = joined(tmp_path, {"id": ["2"]}, {"id": ["02", "2"], "y": [1, 0]}, TABLES["outcomes"])
    assert [int(value) for value in table.data["y"].to_pylist()] == [0]
    assert any("kept apart" in note for note in table.notes)
