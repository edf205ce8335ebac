"""The manual's walk-throughs, run as they are printed.

A `console` block has commands and their output, in which `...` stands for anything. A `toml` or `python` block is saved
under the name in its first line, a `diff` is applied to driftrounds.toml, and a `csv` is the start of the export.
"""

import calendar
import re
import runpy
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from monitor.jobs.demo import write_hospital
from tests.programs import ROOT


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospital")
    write_hospital(folder, datetime.now(UTC).date())
    return folder


def words(text):
    return " ".join(re.sub("─+", "", text).split())


def without_figures(text):
    return re.sub("|".join([r"\d[\d,.]*", *calendar.month_name[1:]]), "#", words(text))


# The example's data ends with the last quarter, so its dates and figures move with the calendar.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "compared"), [("start/tutorial.md", without_figures), ("guides/chart-review.md", words)]
)
def test_a_walkthrough_prints_what_its_page_shows(page, compared, hospital, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(program, *arguments):
        if program == "cd":
            monkeypatch.chdir(*arguments)
        elif program == "python":
            runpy.run_path(*arguments)
        elif (program, *arguments) == ("driftrounds", "demo"):
            # Only its files: the audit of all four models is slow, and test_install.py runs it.
            shutil.copytree(hospital, "driftrounds-demo")
        else:
            ran = cli(*arguments)
            assert (program, ran.status) == ("driftrounds", 0), ran.err
            return ran.out
        return ""

    def assert_shows(printed, shown):
        pattern = ".*".join(re.escape(compared(part)) for part in re.split(r"(?m)^\.\.\.$", shown))
        assert re.fullmatch(pattern, compared(printed)), f"{page} shows:\n{shown}\nbut it is:\n{printed}"

    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    for kind, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if kind == "console":
            for step in re.split(r"(?m)^\$ ", block)[1:]:
                command, _, shown = step.partition("\n")
                assert_shows(run(*shlex.split(command)), shown)
        elif kind == "csv":
            assert_shows((hospital / "readmission.csv").read_text(encoding="utf-8"), block + "...")
        elif kind == "diff":
            config, (old, new) = Path("driftrounds.toml"), (line[1:] for line in block.splitlines())
            before = config.read_text(encoding="utf-8")
            assert old in before
            config.write_text(before.replace(old, new), encoding="utf-8")
        else:
            Path(block.splitlines()[0].removeprefix("# ")).write_text(block, encoding="utf-8")
    assert Path("update/version.toml").exists()
