"""init and check."""

import tomllib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from monitor.jobs.starter.columns import profile
from monitor.prepare.parsing.numbers import NumberStyle
from monitor.sources.table import RawTable
from tests.logs import log, project


def export():
    frame, rng = log(4), np.random.default_rng(1)
    died = frame["label"] == 1
    return pd.DataFrame(
        {
            "Encounter No": rng.permutation(len(frame)) + 10**7,
            "Patient ID": frame["mrn"],
            "Patient Name": [f"Given{number} Family{number}" for number in frame.index],
            "DOB": pd.Timestamp("1950-01-01") + pd.to_timedelta(frame.index, "D"),
            "Admitted": frame["time"].dt.strftime("%d.%m.%Y %H:%M"),
            "Age": frame["age"],
            "Lactate": frame["lab"],
            "Ward": frame["ward"],
            "Sex": frame["sex"],
            "Diabetes": rng.choice(["Yes", "No"], len(frame)),
            "Went to": np.where(died, "Mortuary", rng.choice(["Home", "Rehab"], len(frame))),
            "Died 30d": np.where(died, "Yes", "No"),
            "Risk %": (100 * frame["score"]).round(2),
        }
    )


@pytest.mark.slow
def test_init_writes_a_configuration_that_runs(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "Quality export\n\n" + export().to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "My export.csv").write_text(text, encoding="cp1252")
    ran = cli("init", "My export.csv")
    written = (tmp_path / "driftrounds.toml").read_text(encoding="utf-8")
    keys = tomllib.loads(written)["models"]["My_export"]
    expected = {
        "time": "Admitted",
        "patient": "Patient ID",
        "label": "Died 30d",
        "label_delay": "30d",
        "score": "Risk %",
    }
    expected |= {"score_type": "percent", "numeric": ["Age", "Lactate"], "categorical": ["Ward", "Sex", "Diabetes"]}
    assert {key: keys[key] for key in [*expected, "window"]} == expected | {"window": "quarter"}
    assert ran.out == written
    assert '"Went to": it gives the outcome away' in written
    assert 'label = "Died 30d"  # guess' in written
    assert "Family" not in written
    assert cli("audit", "driftrounds.toml", "--json").json["audits"][-1]["recommendation"]["action"] == "keep"
    assert (cli("init", "My export.csv").status, (tmp_path / "driftrounds.toml").read_text("utf-8")) == (2, written)


def test_init_asks_when_dates_are_ambiguous(cli, tmp_path):
    frame = log(4)
    frame.assign(time=frame["time"].dt.strftime("01/%m/%Y")).to_csv(tmp_path / "log.csv", index=False)
    arguments = "init", tmp_path / "log.csv", "--out", tmp_path / "first.toml"
    ran = cli(*arguments)
    assert (ran.status, "--time-format" in ran.err) == (2, True)
    assert 'time_format = "day-first"\n' in cli(*arguments, "--time-format=day-first").out


@pytest.mark.parametrize("name", ["stroke", "surgery", "hypertension"])
def test_init_on_public_data_passes_check(cli, data, tmp_path, name):
    assert cli("init", data / f"{name}.csv.gz", "--out", tmp_path / "first.toml").status == 0
    assert "ready to audit" in cli("check", tmp_path / "first.toml").out


def test_check_reads_every_window_says_what_can_be_seen_and_stores_nothing(cli, tmp_path):
    frame = log(2)
    frame.to_parquet(tmp_path / "log.parquet", row_group_size=500)
    config = project(tmp_path, source="log.parquet")
    ran = cli("check", config)
    assert (ran.status, "smallest change" in ran.out, " SD" in ran.out) == (0, True, True)
    frame.assign(score=frame["score"].mask(frame.index == 5990, 7)).to_parquet(tmp_path / "log.parquet")
    assert (cli("check", config).status, list(tmp_path.glob("*.db"))) == (2, [])


def guessed(cli, folder, frame):
    frame.to_parquet(folder / "log.parquet")
    ran = cli("init", folder / "log.parquet", "--out", folder / "first.toml")
    assert ran.status == 0, ran.err
    assert cli("check", folder / "first.toml").status == 0
    return tomllib.loads(ran.out)["models"]["log"]


def test_init_leaves_out_surnames_and_numbers_in_any_language(cli, tmp_path):
    frame = log(2).drop(columns="mrn")
    who = frame.index % 150
    keys = guessed(cli, tmp_path, frame.assign(Patientennummer=700_000 + who, Apellido=[f"Family{n}" for n in who]))
    assert (keys["patient"], keys["numeric"], keys["categorical"]) == (
        "Patientennummer",
        ["age", "lab"],
        ["ward", "sex"],
    )


def test_init_copes_with_pending_outcomes_placeholder_dates_and_lists(cli, tmp_path):
    frame = log(4)
    frame["label"] = np.where(frame.index % 20 == 0, "Pending", np.where(frame["label"], "Yes", "No"))
    frame.loc[[5, 6], "time"] = [pd.Timestamp("1900-01-01"), pd.Timestamp("9999-12-31")]
    keys = guessed(cli, tmp_path, frame.assign(codes=[["I10", "E11"]] * len(frame)))
    assert (keys["label"], keys["missing"], str(keys["reference"]["start"])) == ("label", ["Pending"], "2020-01-01")


def test_init_takes_predictions_in_the_outcomes_words(cli, tmp_path):
    frame, words = log(2), np.array(["Negative", "Positive"])
    frame = frame.assign(label=words[frame["label"]], prediction=words[(frame.pop("score") > 0.2) * 1])
    keys = guessed(cli, tmp_path, frame)
    assert (keys["score"], keys["positive"]) == ("prediction", "Positive")


def test_init_ignores_categories_that_no_row_has(cli, tmp_path):
    frame = log(2)
    frame["ward"] = pd.Categorical(frame["ward"], ["Closed", *frame["ward"].unique()])
    frame["label"] = pd.Categorical(np.where(frame["label"], "Yes", "No"), ["Unsure", "Yes", "No"])
    keys = guessed(cli, tmp_path, frame)
    assert (keys["label"], keys.get("missing"), keys["categorical"]) == ("label", None, ["ward", "sex"])


@pytest.mark.parametrize("time", ["", "Total"])
def test_init_names_a_total_row_as_audit_does(cli, tmp_path, time):
    frame = log(2).astype({"time": str})
    frame.loc[len(frame)] = {"time": time, "mrn": "Total", **frame[["score", "label"]].sum()}
    frame.to_csv(tmp_path / "log.csv", index=False)
    ran = cli("init", tmp_path / "log.csv", "--out", tmp_path / "first.toml")
    assert (ran.status, "row 6002" in ran.err) == (2, True)
    assert ran.err.partition("row 6002")[2] in cli("audit", project(tmp_path, source="log.csv")).err


def columns_by_kind(size):
    rng = np.random.default_rng(0)

    def draw(low, high):
        return rng.integers(low, high, size)

    def repeated(values):
        return rng.choice(values[: size // 3], size)

    return {
        "number": {
            "sodium": draw(115, 160).astype(float),
            "Natrium": [f"{value}.00" for value in draw(115, 160)],
            "urine_ml": draw(300, 40_000),
            "ferritin": rng.lognormal(7, 1.5, size).round(),
            "platelets": 1000 * draw(100, 600),
            "viral_load": draw(20, 10**7),
            "birth_weight": draw(500, 5000),
            "time_in_hospital": draw(1, 15),
            "ward_moves": draw(0, 6),
            "num_lab_procedures": draw(1, 120),
            "number_of_visits": draw(0, 40),
            "PT": draw(9, 45),
        },
        "levels": {
            "admission_type_id": rng.choice(["Emergency", "Elective"], size),
            "admission_source_id": draw(1, 9),
            "hospital_id": 10_000 + draw(0, 40),
            "ward_name": rng.choice(["A", "B", "C"], size),
            "surgeon": draw(1, 8),
        },
        "identifier": {
            "encounter_id": draw(1, 5000),
            "patient_nbr": draw(1, 20),
            "patient": draw(1, 60),
            "hospital_number": draw(1000, 1050),
            "stay": draw(1, 200),
            "zip_code": draw(2100, 2120),
            "birth_year": draw(1930, 2000),
            "last_name": rng.choice(["A", "B", "C"], size),
            "Fall": repeated(draw(10_000, 99_999)),
            "Akte": repeated(draw(1, 10**8)),
            "Dossier": [f"{value:05}" for value in draw(1, 200)],
            "Zeile": rng.permutation(size),
            "Folge": np.cumsum(draw(1, 90)),
        },
    }


@pytest.mark.parametrize("size", [300, 5000])
def test_measurements_and_codes_are_told_from_identifiers(size):
    for kind, columns in columns_by_kind(size).items():
        table = RawTable.of(pa.Table.from_pandas(pd.DataFrame(columns).astype(str)), "log", list(columns))
        kinds = {name: profile(table, name, NumberStyle(list(columns), None), None).kind for name in columns}
        assert kinds == dict.fromkeys(columns, kind)


def test_init_does_not_take_a_prothrombin_time_for_the_patient(cli, tmp_path):
    frame = log(2).drop(columns="mrn")
    keys = guessed(cli, tmp_path, frame.assign(PT=(frame["lab"] + 8).round(1)))
    assert (keys.get("patient"), keys["numeric"]) == (None, ["age", "lab", "PT"])


def test_init_finds_an_admission_and_leaves_out_what_rules_it_out(cli, tmp_path):
    frame = log(2).rename(columns={"label": "admitted"})
    status = np.where((frame["admitted"] == 0) & (frame.index % 4 == 0), "closed", "open")
    keys = guessed(cli, tmp_path, frame.assign(fall=(frame["lab"] < 4.2) * 1, status=status))
    assert (keys["label"], keys["categorical"]) == ("admitted", ["ward", "sex", "fall"])


def test_init_says_that_numbers_with_a_unit_cannot_be_read(cli, tmp_path):
    frame = log(2)
    frame = frame.assign(urine=[f"{n} ml" for n in frame.index], ward=[f"{n % 3} West" for n in frame.index])
    assert guessed(cli, tmp_path, frame)["categorical"] == ["ward", "sex"]
    assert "column 'urine': a value shaped like '9 aa' is not a number" in (tmp_path / "first.toml").read_text("utf-8")
