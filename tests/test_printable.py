"""Nothing that people or data supply controls the terminal, or fails to encode."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.core.printable import one_line, printable
from tests.logs import log, project

ODD = "x\udcff\x1b[2J\x9b"


@given(st.text(st.characters(categories=["Cc", "Cs", "Zl", "Zp", "L"])))
def test_any_text_becomes_one_line_that_encodes(text):
    line = one_line(text)
    assert len(line.splitlines()) <= 1
    assert line.replace("\t", "").isprintable()


def test_json_keeps_its_meaning():
    assert json.loads(printable(json.dumps(f"\\{ODD}\u2028", ensure_ascii=False))) == f"\\{ODD}\u2028"


@pytest.mark.parametrize("arguments", [[ODD], ["CONFIG", "--model", ODD], ["CONFIG", ODD], [f"--{ODD}"]])
def test_an_odd_argument_gets_a_plain_error(cli, tmp_path, arguments):
    ran = cli("audit", *(project(tmp_path) if each == "CONFIG" else each for each in arguments))
    assert (ran.status, r"x\udcff" in ran.err, ran.err.replace("\n", "").isprintable()) == (2, True, True)


def test_a_path_that_cannot_be_kept_as_text_is_refused(cli, tmp_path):
    config = project(tmp_path, log(1, rows=300)).rename(tmp_path / f"{ODD}.toml")
    data = (tmp_path / "log.csv").rename(tmp_path / f"{ODD}.csv")
    (tmp_path / f"{ODD}.parquet").write_bytes(log(1, rows=300).to_parquet())
    by_pattern = cli("audit", project(tmp_path, source="*.parquet"))
    for ran in (by_pattern, cli("audit", config), cli("init", data, "--out", tmp_path / "new.toml")):
        assert (ran.status, "is not valid UTF-8" in ran.err) == (2, True)


def test_a_failure_in_an_odd_folder_is_recorded(cli, tmp_path):
    (folder := tmp_path / ODD).mkdir()
    for _ in range(2):
        ran = cli("audit", project(folder))
        assert (ran.status, r"x\udcff\u001b[2J" in ran.err) == (2, True)
    assert "failing" in cli("incidents", project(folder)).out


def test_a_column_is_escaped_in_a_printed_configuration(cli, tmp_path):
    frame = log(1, rows=300).rename(columns={"ward": "ward\x1b[2J\x9b"})
    frame.to_csv(tmp_path / "log.csv", index=False)
    ran = cli("init", tmp_path / "log.csv", "--out", tmp_path / "new.toml")
    assert (ran.status, r"\u009b" in ran.out, ran.out.replace("\n", "").isprintable()) == (0, True, True)
