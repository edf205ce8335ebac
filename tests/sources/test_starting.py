"""init and check."""

import tomllib

import numpy as np
import pandas as pd
import pytest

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
