"""init with several files, event times, no labels, and other tasks than binary."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest

from tests.logs import log

FRAME = log(2).assign(encounter=lambda df: df.index + 10**6)


@pytest.fixture
def drafted(cli, tmp_path, monkeypatch):
    """Runs init on frames saved as CSV, and check on its draft."""
    monkeypatch.chdir(tmp_path)

    def run(*options, **frames):
        for name, frame in frames.items():
            frame.to_csv(f"{name}.csv", index=False)
        ran = cli("init", *(f"{name}.csv" for name in frames), *options)
        assert ran.status == 0, ran.err
        checked = cli("check", "driftrounds.toml")
        assert checked.status == 0, (ran.out, checked.out, checked.err)
        (keys,) = tomllib.loads(ran.out)["models"].values()
        return keys | {"text": ran.out}

    return run


def days_later(days):
    return (FRAME["time"] + pd.to_timedelta(FRAME.index % days + 1, "D")).where(FRAME["label"] == 1)


def test_outcomes_are_joined_by_their_key_and_a_stranger_is_named(drafted):
    outcomes = FRAME[["encounter", "label"]].rename(columns=str.title).sample(frac=0.9, random_state=0)
    keys = drafted(outcomes=outcomes, scores=FRAME.drop(columns="label"), beds=pd.DataFrame({"beds": [3, 4, 5]}))
    assert (keys["source"], keys["label"]) == ("scores.csv", "Label")
    assert keys["outcomes"] == {"source": "outcomes.csv", "on": ["encounter"]}
    assert "beds.csv: it has no identifier in common" in keys["text"]


def test_outcomes_that_do_not_join_are_not_taken_for_none(cli, tmp_path):
    FRAME.drop(columns="label").to_csv(tmp_path / "a.csv", index=False)
    FRAME[["encounter", "label"]].add(10**7).to_csv(tmp_path / "b.csv", index=False)
    ran = cli("init", tmp_path / "a.csv", tmp_path / "b.csv", "--out", tmp_path / "first.toml")
    assert (ran.status, "Not joined: b.csv" in " ".join(ran.err.split())) == (2, True)


def test_a_table_that_gives_nothing_is_not_joined(drafted):
    keys = drafted(log=FRAME, names=FRAME[["encounter"]].assign(surname="Family"))
    assert ("outcomes" in keys, "names.csv: none of its columns" in keys["text"]) == (False, True)


@pytest.mark.parametrize(("beside", "site"), [("ward", "site"), ("stage", None)])
def test_a_site_is_a_place_unless_it_is_a_tumours(drafted, beside, site):
    frame = FRAME.rename(columns={"ward": beside}).assign(site=np.where(FRAME.index % 2, "a", "b"))
    assert drafted(log=frame).get("site") == site


def test_parts_of_one_table_become_a_glob(drafted):
    assert drafted(log_2020=FRAME[:4000], log_2021=FRAME[4000:])["source"] == "log_*.csv"


def test_an_event_time_gets_the_horizon_that_the_score_predicts(drafted):
    keys = drafted(log=FRAME.drop(columns="label").assign(relapse=days_later(29), discharged=days_later(3)))
    assert (keys["event_time"], keys["horizon"], "label" in keys) == ("relapse", "30d", False)


@pytest.mark.parametrize("key", ["mrn", "encounter"])
def test_a_long_table_gives_the_event(drafted, key):
    events = pd.DataFrame({key: FRAME[key], "Type": "relapse", "At": days_later(6)}).dropna()
    keys = drafted("--horizon=7d", events=events, log=FRAME.drop(columns="label"))
    assert keys["events"] == {"source": "events.csv", "type": "Type", "time": "At"}
    assert (keys["event_time"], keys.get("stay", keys["patient"])) == ("relapse", key)


def test_a_column_that_says_which_rows_are_events_is_drafted(drafted):
    at = days_later(6).fillna(FRAME["time"] + pd.Timedelta(days=1))
    events = pd.DataFrame({"mrn": FRAME["mrn"], "Type": "relapse", "At": at, "Value": FRAME["label"]})
    keys = drafted("--horizon=7d", events=events, log=FRAME.drop(columns="label"))
    assert keys["events"] == {"source": "events.csv", "type": "Type", "time": "At", "value": "Value"}


@pytest.mark.parametrize("empty", [{}, {"died": np.nan}])
def test_without_labels_the_next_step_is_a_review(cli, tmp_path, monkeypatch, empty):
    monkeypatch.chdir(tmp_path)
    FRAME.drop(columns="label").assign(**empty).to_csv("log.csv", index=False)
    plan = cli("init", "log.csv").err.partition("run: driftrounds")[2].split()
    sample = cli(*plan).out.partition("Draw them with")[2].splitlines()[0].split()
    assert cli(*sample, *plan[2:], "--out", "reviews/reference.csv").status == 0
    sheet = pd.read_csv("reviews/reference.csv", dtype=str)
    sheet[next(iter(empty), "outcome")] = FRAME.set_index("encounter")["label"][sheet["encounter"].astype(int)].values
    sheet.to_csv("reviews/reference.csv", index=False)
    assert cli("audit", "driftrounds.toml", "--json").json["audits"][-1]["recommendation"]["action"] != "keep"


@pytest.mark.parametrize("beside", ["outcomes", "events", None])
def test_a_model_servers_log_is_drafted(cli, tmp_path, monkeypatch, beside):
    monkeypatch.chdir(tmp_path)
    records = [
        {
            "timestamp": row.time.value // 10**6,
            "request_id": f"r{row.encounter}",
            "request": {"patient_id": row.mrn[3:], "age": row.age, "time_in_hospital": row.Index % 9},
            "response": {"probabilities": [round(1 - row.score, 4), row.score], "prediction": int(row.score >= 0.3)},
        }
        for row in FRAME.itertuples()
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, records)))
    other = pd.DataFrame({"patient_id": FRAME["mrn"].str[3:].astype(int)})
    other.assign(readmitted=FRAME["label"]).to_csv("outcomes.csv", index=False)
    other.assign(type="readmitted", at=days_later(29)).dropna().to_csv("events.csv", index=False)
    keys = tomllib.loads(cli("init", "log.jsonl", *([f"{beside}.csv"] if beside else [])).out)["models"]["log"]
    expected = {"time_format": "unix", "patient": "request.patient_id", "score": "response.probabilities.1"}
    assert {key: keys[key] for key in expected} == expected
    assert (keys["numeric"], keys.get("categorical")) == (["request.age", "request.time_in_hospital"], None)
    assert (keys.get("event_time") or keys["label"]) == ("readmitted" if beside else "outcome")
    if beside:
        assert "log: ready to audit" in cli("check", "driftrounds.toml").out


def other_tasks():
    rng, size = np.random.default_rng(0), len(FRAME)
    risks = rng.dirichlet([2, 2, 2], size)
    drawn = (risks.cumsum(axis=1)[:, :-1] < rng.random((size, 1))).sum(axis=1)
    for task, names in {
        "multiclass": ["viral", "bacterial", "fungal"],
        "ordinal": ["mild", "moderate", "severe"],
    }.items():
        scores = {f"p_{name}": risks[:, at] for at, name in enumerate(names)}
        yield task, {"grade": np.array(names)[drawn], **scores}, {name: f"p_{name}" for name in names}
    yield "multiclass", {"grade": drawn, "predicted": risks.argmax(axis=1)}, "predicted"
    labels = {"aki": rng.random(size) < risks[:, 0], "fall": rng.random(size) < risks[:, 1]}
    yield "multilabel", labels | {"p_aki": risks[:, 0], "p_fall": risks[:, 1]}, {"aki": "p_aki", "fall": "p_fall"}
    yield "regression", {"los": rng.gamma(4, 1 + 5 * risks[:, 0]), "los_pred": 4 + 20 * risks[:, 0]}, "los_pred"


@pytest.mark.parametrize(("task", "columns", "score"), list(other_tasks()))
def test_each_task_is_recognised(drafted, task, columns, score):
    keys = drafted(log=FRAME.drop(columns=["label", "score"]).assign(**columns))
    assert (keys["task"], keys["score"], keys["numeric"]) == (task, score, ["age", "lab"])


@pytest.mark.parametrize("as_times", [False, True])
def test_follow_up_makes_a_survival_task(drafted, as_times):
    rng = np.random.default_rng(0)
    lost, event = rng.uniform(1, 500, len(FRAME)), rng.exponential(-183 / np.log1p(-FRAME["score"]))
    days = np.ceil(np.minimum(lost, event))
    ended = FRAME["time"] + pd.to_timedelta(days, "D")
    by_times = {"died_at": ended.where(event < lost), "last_contact": ended}
    by_status = {"follow_up_days": days, "status": np.where(event < lost, 1, 2 * (FRAME.index % 20 == 0))}
    keys = drafted(log=FRAME.drop(columns="label").assign(**(by_times if as_times else by_status)))
    expected = {"follow_up_end": "last_contact"} if as_times else {"duration": "follow_up_days", "competing": ["2"]}
    expected |= {"task": "survival", "horizon": "183d", "numeric": ["age", "lab"]}
    assert {key: keys[key] for key in expected} == expected


@pytest.mark.slow
def test_the_icu_tables_are_drafted_as_they_are(cli, data, tmp_path):
    ran = cli("init", *sorted((data / "icu").glob("*.parquet")), "--out", tmp_path / "icu.toml")
    keys = tomllib.loads(ran.out)["models"]["predictions"]
    expected = {"stay": "stay", "site": "hospital", "event_time": "sepsis", "horizon": "12h", "score": "risk"}
    assert {key: keys[key] for key in expected} == expected
    assert (keys["outcomes"]["on"], len(keys["measurements"]["variables"])) == (["stay"], 34)
    assert cli("check", tmp_path / "icu.toml").status == 0
