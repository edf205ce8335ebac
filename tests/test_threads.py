"""The threads of the numerical libraries."""

import json
import subprocess
import sys

import pytest

from tests.programs import ROOT


@pytest.mark.parametrize(("given", "expected"), [({}, "1"), ({"OMP_NUM_THREADS": "2"}, "2")])
def test_the_command_limits_the_libraries_threads_unless_the_user_has(given, expected):
    show = "import atexit, json, os; atexit.register(lambda: print(json.dumps(dict(os.environ))))"
    command = [sys.executable, "-c", f"{show}; from monitor.cli import main; main()", "--help"]
    output = subprocess.run(command, env=given, cwd=ROOT, capture_output=True, check=True).stdout
    assert json.loads(output.splitlines()[-1])["OMP_NUM_THREADS"] == expected
