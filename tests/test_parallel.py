"""Threads: `in_parallel`, and those of the numerical libraries."""

import json
import os
import subprocess
import sys
import threading
from itertools import count, islice

import pytest

from monitor.core.parallel import in_parallel
from tests.programs import ROOT


def test_work_overlaps_and_results_come_in_order(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    both = threading.Barrier(2, timeout=60)

    def square(number):
        both.wait()
        return number**2

    assert list(in_parallel(square, range(20))) == [number**2 for number in range(20)]


def test_an_error_is_raised_in_its_turn():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(in_parallel(lambda number: 6 // number, [3, 2, 0, 1]))
    assert seen == [2, 3]


def test_only_a_few_items_are_begun_ahead():
    items = count()
    assert list(islice(in_parallel(abs, items), 3)) == [0, 1, 2]
    assert next(items) <= 3 + os.cpu_count()


@pytest.mark.parametrize(("given", "expected"), [({}, "1"), ({"OMP_NUM_THREADS": "2"}, "2")])
def test_the_command_limits_the_libraries_threads_unless_the_user_has(given, expected):
    show = "import atexit, json, os; atexit.register(lambda: print(json.dumps(dict(os.environ))))"
    command = [sys.executable, "-c", f"{show}; from monitor.cli import main; main()", "--help"]
    output = subprocess.run(command, env=given, cwd=ROOT, capture_output=True, check=True).stdout
    assert json.loads(output.splitlines()[-1])["OMP_NUM_THREADS"] == expected
