"""The product as a newcomer gets it."""

import json
import re
import subprocess
import sys

import pytest

from monitor.cli.commands import app
from monitor.config.checks import HarmSettings, UpdateSettings
from monitor.config.inputs import MeasurementSettings
from monitor.config.load import KEYS
from monitor.config.service import ServiceSettings
from monitor.service.gauges import SERIES
from tests.programs import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]


@pytest.mark.slow
@pytest.mark.parametrize("versions", ["locked", "lowest"])
def test_a_wheel_installed_elsewhere_runs_the_demo_and_writes_a_report(tmp_path, versions):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    uv, command = ROOT / ".tools/bin/uv", tmp_path / "env/bin/driftrounds"
    run(uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
    run(uv, "venv", "--python", sys.executable, "env")
    if versions == "locked":
        pins = run(uv, "export", "--project", ROOT, "--locked", "--no-dev", "--no-emit-project", "--no-hashes")
    else:
        pins = run(uv, "pip", "compile", "--python", "env", "--resolution", "lowest-direct", ROOT / "pyproject.toml")
    (tmp_path / "pins.txt").write_text(pins, encoding="utf-8")
    run(uv, "pip", "install", "--python", "env", "--compile-bytecode", "-c", "pins.txt", *tmp_path.glob("*.whl"))
    # An old typer with a new click lets a missing argument through.
    assert "Missing argument" in subprocess.run([command, "init"], capture_output=True, text=True).stderr
    assert "synthetic" in run(command, "demo")
    config = "driftrounds-demo/driftrounds.toml"
    states = json.loads(run(command, "audit", config, "--json"))["models"]
    assert {state["model"]: state["recommendation"]["action"] for state in states} == {
        "sepsis": "keep",
        "readmission": "recalibrate",
        "deterioration": "refit",
        "radiology_follow_up": "refit",
    }
    run(command, "report", config, "--model", "radiology_follow_up", "--out", "report.html")
    assert "More common: " in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_docs_name_every_command_key_and_series():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    tables = [ServiceSettings, MeasurementSettings, HarmSettings, UpdateSettings]
    keys = KEYS | {key for table in tables for key in table.model_fields}
    assert [name for name in [*keys, *SERIES] if not re.search(rf"`(\w+\.)?{name}\b", text)] == []
    commands = [command.callback.__name__.replace("_", "-") for command in app.registered_commands]
    assert [name for name in commands if f"driftrounds {name}" not in text] == []


def test_links_in_the_docs_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
