"""Joined tables give the true labels, or a refusal, however an export wrote their keys, times and values."""

import hashlib
import sqlite3
import uuid
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from monitor import audit_frame
from monitor.config import parse_model
from monitor.core.errors import InputError
from monitor.core.rows import IN_DOUBT, hash_texts
from monitor.prepare.joins.joins import Joins
from monitor.prepare.joins.reviews import review_keys
from monitor.sources.files.formats import read_files
from tests.hospitals import Hospital
from tests.logs import after, log, project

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
    "thousands": (lambda n: str(n + 1000), lambda key: f"{int(key):,}"),
    "spaces": (lambda n: str(n + 1000), lambda key: f"{int(key):,}".replace(",", "\N{NO-BREAK SPACE}")),
    "full-width": (str, lambda key: "".join(chr(0xFF10 + int(digit)) for digit in key)),
    "case": (lambda n: f"ab{n}", str.upper),
    "uuid": (lambda n: str(uuid.UUID(int=n * 7**35)), lambda key: f"{{{key.upper()}}}"),
    "urn": (lambda n: str(uuid.UUID(int=n * 7**35)), "urn:uuid:{}".format),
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


def test_a_table_with_both_spellings_tells_them_apart(tmp_path):
    _, table, *_ = joined(tmp_path, {"id": ["2"]}, {"id": ["02", "2"], "y": [1, 0]}, TABLES["outcomes"])
    assert [int(value) for value in table.data["y"].to_pylist()] == [0]
    assert any("kept apart" in note for note in table.notes)


HOUR = pd.Timedelta(hours=1)
ROWS = log(2, rows=600).assign(mrn=lambda df: (df["mrn"].str[3:].astype(int) * 137 + 10**6).astype(str))
SPOILS = {
    "cut": lambda key: key[:-2],
    "prefixed": "X{}".format,
    "hashed": lambda key: hashlib.sha256(key.encode()).hexdigest()[:12],
    "exponent": lambda key: f"{key[0]}.{key[1:]}E+06",
    "rounded": lambda key: f"{int(key):.2E}",
    "padded": lambda key: key.zfill(12),
    "renumbered": lambda key: str(int(key) + 1),
}
BY_TIME = {"label": None, "event_time": "death", "horizon": "1d", "label_delay": "1d", "stay": "mrn"}
KINDS = ["events", "outcomes", "only events as outcomes", "measurements", "reviews"]


def other_table(kind, rows=ROWS):
    """A table to join, with the `time` of each of its rows' scores; and the settings that join it."""
    if kind == "events":
        table = rows[rows["label"] == 1].assign(type="death", at=rows["time"] + 3 * HOUR)
        return table[["mrn", "time", "type", "at"]], BY_TIME | {"events": EVENTS["events"]}
    if kind == "measurements":
        table = rows.assign(type="death", at=rows["time"] - HOUR, y=rows["score"])[["mrn", "time", "type", "at", "y"]]
        scored = {"score": None, "function": "last_lab.py:score", "numeric": None, "categorical": None}
        return table, scored | {"stay": "mrn", "measurements": LABS | {"summaries": ["last"]}}
    table, outcomes = rows[["mrn", "time", "label"]], {"outcomes": {"source": "other.csv", "on": "mrn"}}
    if kind == "only events as outcomes":
        return table[table["label"] == 1], outcomes | {"blank_label": "negative"}
    return table, outcomes if kind == "outcomes" else {"id": "mrn", "reviews": "other.csv"}


def spoilt(table, spoil, share, since, seed=0):
    hit = after(table, since) & (np.random.default_rng(seed).random(len(table)) < share)
    return table.assign(mrn=table["mrn"].mask(hit, table["mrn"].map(spoil)))


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Runs a command on the rows, as a file, a query or a cohort among others, and on a table beside them."""
    monkeypatch.setenv("EHR", f"sqlite:///{tmp_path / 'ehr.db'}")
    (tmp_path / "last_lab.py").write_text("def score(frame):\n    return frame['death_last'].fillna(0.01)\n")

    def command(table, keys, engine="file", rows=ROWS, arguments=("audit", "--json")):
        (tmp_path / "driftrounds.db").unlink(missing_ok=True)
        table.drop(columns="time").to_csv(tmp_path / "other.csv", index=False)
        rows = rows if "measurements" in keys else rows.drop(columns="label")
        if engine == "query":
            with closing(sqlite3.connect(tmp_path / "ehr.db")) as connection:
                rows.to_sql("scores", connection, if_exists="replace", index=False)
            keys = keys | {"source": {"url_env": "EHR", "query": "select * from scores"}}
        keys = keys | {"subgroups": None, "interim": False} | ({"where": {"sex": "F"}} if engine == "where" else {})
        return cli(arguments[0], project(tmp_path, rows, **keys), *arguments[1:])

    return command


def figures(audit):
    return audit["labelled"], *(audit["metrics"][name]["value"] for name in ("event_rate", "auroc"))


def is_broken(audit):
    return any((finding["kind"], finding["status"]) == ("quality", "alert") for finding in audit["findings"])


def damages():
    """Every table, engine and damage. The quick suite has each table on each engine, with a damage that varies."""
    for row, kind in enumerate(KINDS):
        for column, engine in enumerate(["file", "query", "where"]):
            for number, name in enumerate(SPOILS):
                # Without times, such keys cannot be told from other patients'. `check` counts them.
                if name != "renumbered" or kind not in ("only events as outcomes", "reviews"):
                    marks = () if number == (row + column) % 3 else pytest.mark.slow
                    yield pytest.param(kind, engine, name, 100 * row + 10 * column + number, marks=marks)


UNDAMAGED = {}


@pytest.mark.parametrize(("kind", "engine", "damage", "seed"), list(damages()))
def test_damaged_keys_never_change_a_figure_silently(run, kind, engine, damage, seed):
    rng, (table, keys) = np.random.default_rng(seed), other_table(kind)
    if (kind, engine) not in UNDAMAGED:
        UNDAMAGED[kind, engine] = run(table, keys, engine).json["audits"]
    assert [is_broken(audit) for audit in UNDAMAGED[kind, engine]] == [False, False]
    since, share = rng.choice(["2021-01-01", "2021-02-10", "2021-04-01"]), rng.choice([0.5, 1])
    ran = run(spoilt(table, SPOILS[damage], share, since, seed), keys, engine)
    if ran.status:
        assert (ran.status, "'mrn'" in ran.err) == (2, True), ran.err
        return
    for audit, undamaged in zip(ran.json["audits"], UNDAMAGED[kind, engine], strict=True):
        if figures(audit) != figures(undamaged):
            assert is_broken(audit)
            assert audit["recommendation"]["action"] not in ("keep", "recalibrate", "refit", "retrain")


def test_other_patients_events_neither_alert_nor_hide_damage(run):
    table, keys = other_table("events")
    table = pd.concat([table.assign(mrn=(table["mrn"].astype(int) + n).astype(str)) for n in range(8)])
    assert list(map(is_broken, run(table, keys).json["audits"])) == [False, False]
    damaged = spoilt(table, SPOILS["prefixed"], 0.3, "2021-04-10")
    assert list(map(is_broken, run(damaged, keys).json["audits"])) == [False, True]


def test_a_cohort_is_not_broken_by_new_patients_outside_it(run):
    rows = ROWS[after(ROWS) | (ROWS["sex"] == "F")]
    assert not any(map(is_broken, run(*other_table("events", rows), "where", rows).json["audits"]))


def test_keys_that_are_cut_to_earlier_patients_keys_are_seen(run):
    rows = ROWS.assign(mrn=ROWS.index.astype(str))
    table, keys = other_table("events", rows)
    damaged = spoilt(table, lambda key: key[:-1], 0.5, "2021-04-10")
    assert list(map(is_broken, run(damaged, keys | {"stay": None, "patient": "mrn"}, rows=rows).json["audits"])) == [
        False,
        True,
    ]


@pytest.mark.parametrize("kind", ["outcomes", "measurements"])
@pytest.mark.parametrize(("until", "broken"), [("2021-05-05", False), ("2021-05-09", True)])
def test_a_short_downtime_is_no_broken_feed(run, kind, until, broken):
    table, keys = other_table(kind)
    audits = run(table[~table["time"].between("2021-05-01", until)], keys).json["audits"]
    assert list(map(is_broken, audits)) == [False, broken]


def test_a_feed_that_is_fixed_clears(run):
    table, keys = other_table("events")
    table = pd.concat(
        [spoilt(table[~after(table, "2021-02-20")], SPOILS["cut"], 1, "2021-01-10"), table[after(table, "2021-02-20")]]
    )
    assert list(map(is_broken, run(table, keys).json["audits"])) == [True, False]


@pytest.mark.parametrize(("moved", "count"), [(30, "30"), (3, "fewer than 11")])
def test_check_counts_events_at_another_site(run, moved, count):
    table, keys = other_table("events")
    table["site"] = np.where(np.arange(len(table)) < moved, "B", "A")
    text = run(table, keys | {"site": "site"}, rows=ROWS.assign(site="A"), arguments=["check"]).text
    assert f"events of {count} keys are recorded at another site" in text
    assert "Since the reference, 0% of the 'death' events match no row" in text


@pytest.mark.parametrize("engine", ["file", "query"])
def test_check_accounts_for_both_sides_of_reviews(run, engine):
    table, keys = other_table("reviews")
    sheet = pd.concat([table[::2], table[:600].assign(mrn=lambda df: df["mrn"].map(SPOILS["renumbered"]))])
    text = run(sheet, keys, engine, arguments=["check"]).text
    assert "In the reference, 50% of the rows match the reviews table by 'mrn'" in text
    assert "25% of the keys in the reviews table match no row" in text


@pytest.mark.parametrize("damage", ["cut", "rounded"])
def test_a_worksheet_with_whole_review_keys_needs_no_intact_id(run, damage):
    table, keys = other_table("reviews")
    sheet = table.assign(review_key=review_keys(table["mrn"].to_numpy(object)), mrn=table["mrn"].map(SPOILS[damage]))
    found, expected = (list(map(figures, run(each, keys).json["audits"])) for each in (sheet, table))
    assert found == expected
    assert sum(labelled for labelled, *_ in found) == after(ROWS).sum()


def readmissions(others):
    """An extract of the cohort alone, whose events thin out after its last row. `others` are no outcomes."""
    table, keys = other_table("events")
    table = table.assign(at=table["time"] + (table.index % 20 + 1) * 24 * HOUR, y=1)
    # The last two are over four days apart.
    table = pd.concat([table, table[-2:].assign(at=pd.to_datetime(["2021-07-22", "2021-07-28"]) + HOUR)])
    every = ROWS[["mrn", "time"]].assign(type="death", at=ROWS["time"], y=1)
    more = {
        "none": every[:0],
        "no events": every.assign(y=0),
        "visits": every.assign(type="visit"),
        "index admissions": every.assign(at=every["at"] - 96 * HOUR),
    }
    keys |= {"stay": None, "patient": "mrn", "horizon": "30d", "label_delay": "30d"}
    return pd.concat([table, more[others]]), keys | {"events": keys["events"] | {"value": "y"}}


@pytest.mark.slow
@pytest.mark.parametrize("others", ["none", "no events", "visits", "index admissions"])
def test_rows_that_are_no_outcomes_do_not_change_the_end_of_an_extract(run, others):
    table, keys = readmissions(others)
    last = run(table, keys).json["audits"][-1]
    assert (is_broken(last), last["labelled"]) == (False, last["rows"])
    table = table[table["at"] < "2021-07-03"]
    day = table["at"][(table["y"] == 1) & (table["type"] == "death")].max().day
    last = run(table, keys).json["audits"][-1]
    (alert,) = [finding["message"] for finding in last["findings"] if finding["status"] == "alert"]
    assert f"The events table has no 'death' event after {day} July 2021" in alert
    assert last["recommendation"]["action"] == "insufficient_evidence"


def test_check_tells_index_admissions_from_events_that_match_no_row(run):
    text = run(*readmissions("index admissions"), arguments=["check"]).text
    assert "In the reference, 0% of the 'death' events match no row of the source; 8" in text
    assert "came before their key's first row" in text


def audit_with_joins(folder, hospital):
    """A healthy hospital's audits, with a cohort, transfers, other patients' events, and stays without a lab."""
    rng, rows = np.random.default_rng(hospital.seed), hospital.frame.assign(stay=lambda df: df.index)
    key, late = rng.choice(["mrn", "stay"]), rng.random(len(rows)) < rng.choice([0, 0.05])
    at = rows["time"] + np.where(late, rng.uniform(24, 24_000, len(rows)), 3) * HOUR
    events = rows.assign(type="death", at=at)[(rows["label"] == 1) | late]
    events["site"] = events["site"].mask(rng.random(len(events)) < 0.03, "Elsewhere")
    others = events.sample(frac=rng.choice([0, 0.3, 3]), replace=True, random_state=rng)
    events = pd.concat([events, others.assign(mrn="Q" + others["mrn"].str[1:], stay=others["stay"] + 10**7)])
    labs = rows.assign(type="death", at=rows["time"] - HOUR, y=rows["lab"])
    # More stays have a lab in winter.
    labs = labs[
        rng.random(len(rows)) < rng.choice([0.4, 0.9]) + hospital.season / 10 * np.cos(rows["time"].dt.month / 2)
    ]
    tables = {"events": events[[key, "site", "type", "at"]], "labs": labs[["stay", "type", "at", "y"]]}
    for name, table in (tables | {"stays": rows[["stay", "sex"]].sample(frac=0.97, random_state=rng)}).items():
        table.to_parquet(folder / f"{name}.parquet")
    keys = BY_TIME | {
        "stay": "stay",
        "where": {"ward": ["Medicine", "Surgery"]} if hospital.seed % 2 else None,
        "events": EVENTS["events"] | {"source": str(folder / "events.parquet")},
        "measurements": LABS | {"source": str(folder / "labs.parquet"), "summaries": ["last"]},
        "outcomes": {"source": str(folder / "stays.parquet"), "on": "stay"},
    }
    return audit_frame(rows.drop(columns="sex"), as_of=hospital.end.date(), **hospital.settings(**keys)).audits


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2, 6])
def test_a_healthy_hospitals_joins_are_not_broken(tmp_path, seed):
    hospital = Hospital.drawn(seed, fault=None, label_delay=0, season=0.3, window="quarter", windows=8, rows=400)
    findings = [finding for audit in audit_with_joins(tmp_path, hospital) for finding in audit.findings]
    of_joins = [finding for finding in findings if finding.cause in ("labels", "measurements")]
    assert len(of_joins) >= 16
    assert [finding.message for finding in of_joins if finding.status == "alert"] == []
