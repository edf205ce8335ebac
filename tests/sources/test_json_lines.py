"""JSON Lines, and the manual's recipes for FHIR and OMOP."""

import gzip
import json
import re
import sqlite3
import tomllib
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pandas as pd
import pytest

from monitor.config import parse_model
from monitor.core.errors import InputError
from monitor.core.periods import Span
from monitor.prepare.reader import Reader
from monitor.sources.files.formats import read_files
from monitor.sources.table import Request
from monitor.tasks import task_of
from tests.logs import log


def write(path, records):
    path.write_text("".join(json.dumps(record, default=str) + "\n" for record in records), encoding="utf-8")


@pytest.mark.parametrize("name", ["log.jsonl", "log.NDJSON.gz", "server.log"])
@pytest.mark.parametrize("block", [1, 2**22])
def test_values_are_read_as_written(tmp_path, monkeypatch, name, block):
    monkeypatch.setattr("monitor.sources.files.json_lines._BLOCK_CHARACTERS", block)
    text = (
        '{"at": "2021-01-01T23:00:00-05:00", "id": 9007199254740993, "out": {"p": [0.9, 0.1]}}\r\n\r\n'
        '{"at": "2021-01-02", "id": "007", "out": null}\n'
        '{"id": 7, "out": {"p": [1]}, "late": [{"ward": "Rééducation"}], "flag": true}'
    ).encode("utf-8-sig")
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    expected = {
        "at": ["2021-01-01T23:00:00-05:00", "2021-01-02", ""],
        "id": ["9007199254740993", "007", "7"],
        "out.p.0": ["0.9", "", "1"],
        "out.p.1": ["0.1", "", ""],
        "late.0.ward": ["", "", "Rééducation"],
        "flag": ["", "", "true"],
    }
    for request in Request(), Request(list(expected)):
        table = read_files(name, tmp_path, request)
        assert table.select(expected).data.to_pydict() == expected
        assert table.row.tolist() == [1, 3, 4]


@pytest.mark.parametrize("line", ['{"a": "Smith', "Smith", "null", '[{"a": "Smith"}]', '{"a": "Smith"} {"a": 1}'])
def test_a_damaged_line_is_named_and_not_quoted(tmp_path, line):
    (tmp_path / "log.jsonl").write_text('{"a": 1}\n' * 6 + f'{line}\n{{"a": 2}}\n')
    with pytest.raises(InputError, match="row 7: the line is not one JSON record") as refused:
        read_files("log.jsonl", tmp_path, Request(["a"]))
    assert "Smith" not in str(refused.value)


@pytest.mark.parametrize(
    ("text", "column", "problem"),
    [("\n", "a", "is empty"), ('{"a": {"b": 1}}', "a", "lists or records"), ('{"a": {"b": 1}}', "c", "no column 'c'")],
)
def test_a_column_that_cannot_be_read_is_refused(tmp_path, text, column, problem):
    (tmp_path / "log.jsonl").write_text(text)
    with pytest.raises(InputError, match=problem):
        read_files("log.jsonl", tmp_path, Request([column]))


def test_a_folder_gives_its_json_lines_unless_it_has_parquet(tmp_path):
    (tmp_path / "log/site=a").mkdir(parents=True)
    for name in ("1.ndjson", "manifest.json", ".2.ndjson"):
        write(tmp_path / "log/site=a" / name, [{"x": 1}])
    (tmp_path / "log/site=a/3.jsonl.gz").write_bytes(gzip.compress(b'{"x": 3}'))
    assert read_files("log", tmp_path, Request()).data.to_pydict() == {"x": ["1", "3"], "site": ["a", "a"]}
    pd.DataFrame({"x": [4]}).to_parquet(tmp_path / "log/4.parquet")
    assert read_files("log", tmp_path, Request()).data.to_pydict() == {"x": [4]}


def test_init_drafts_a_servers_log(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = (
        {"time": row.time, "inputs": {"age": row.age, "ward": row.ward}, "out": {"score": row.score}, "died": row.label}
        for row in log(4, rows=500).itertuples()
    )
    write(tmp_path / "log.jsonl", records)
    cli("init", "log.jsonl")
    keys = tomllib.loads((tmp_path / "driftrounds.toml").read_text(encoding="utf-8"))["models"]["log"]
    expected = {"time": "time", "score": "out.score", "label": "died", "numeric": ["inputs.age"]}
    assert {key: keys[key] for key in expected} == expected


@pytest.mark.parametrize(("standard", "as_folder"), [("FHIR", False), ("FHIR", True), ("OMOP", False)])
def test_a_recipe_gives_the_true_outcomes(tmp_path, monkeypatch, standard, as_folder):
    frame = log(2, rows=500)
    rows = list(frame.assign(visit=frame["time"] + pd.Timedelta(days=3)).itertuples())
    subject = [{"subject": {"reference": f"Patient/{row.Index}"}} for row in rows]
    scores = ({"time": row.time, "score": row.score, "person_id": row.Index} | subject[row.Index] for row in rows)
    write(tmp_path / "scores.jsonl", scores)
    (tmp_path / "fhir").mkdir()
    encounters = (
        {"class": {"code": "IMP" if row.label else "AMB"}, "period": {"start": f"{row.visit.isoformat()}+02:00"}}
        | subject[row.Index]
        for row in rows
    )
    write(tmp_path / "fhir/Encounter.000.ndjson", encounters)
    write(tmp_path / "fhir/Patient.000.ndjson", ({"id": row.Index} for row in rows))
    write(tmp_path / "fhir/Observation.000.ndjson", ({"valueInteger": 1} | of for of in subject))
    with closing(sqlite3.connect(tmp_path / "omop.db")) as database, database:
        database.execute("CREATE TABLE visit_occurrence (person_id, visit_concept_id, visit_start_datetime)")
        visits = [(row.Index, 9201 if row.label else 9202, str(row.visit)) for row in rows]
        database.executemany("INSERT INTO visit_occurrence VALUES (?, ?, ?)", visits)
    monkeypatch.setenv("OMOP_URL", "sqlite:///omop.db")
    manual = (Path(__file__).parents[2] / "docs/guides/data.md").read_text(encoding="utf-8")
    recipe = re.search(rf"### Outcomes from {standard}.*?```toml(.*?)```", manual, re.DOTALL)[1]
    recipe = recipe.replace("/Encounter*.ndjson", "") if as_folder else recipe
    (version,) = parse_model("admission", tomllib.loads(recipe)["models"]["admission"], tmp_path).versions
    reader = Reader.open(version, task_of(version), datetime(2021, 7, 1))
    labels = reader.read(Span(start="2021-01-01", end="2021-03-31")).rows.labels
    truth = frame["label"][frame["time"].between("2021-01-01", "2021-04-01", "left")]
    assert (len(labels), labels.sum()) == (len(truth), truth.sum())


def test_pythons_nan_is_missing_and_text_stays_text(tmp_path):
    write(tmp_path / "log.jsonl", [{"note": 'a "NaN" \\', "x": float(x)} for x in ("nan", "1.5", "-inf")])
    read = read_files("log.jsonl", tmp_path, Request()).data.to_pydict()
    assert read == {"note": ['a "NaN" \\'] * 3, "x": ["", "1.5", "-inf"]}
