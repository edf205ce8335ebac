import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from statsmodels.stats.proportion import proportion_confint

from benchmarks.hospitals import incidents
from benchmarks.running import Bench, each, rate


def test_a_rate_has_wilsons_interval():
    low, high = proportion_confint(3, 40, method="wilson")
    assert rate([{"concept"}] * 3 + [set()] * 37) == f"7.5% ({100 * low:.1f}-{100 * high:.1f})"


@pytest.mark.parametrize(("pages", "count"), [("0000", 0), ("0111", 1), ("1101001", 3)])
def test_an_incident_is_a_run_of_windows_that_page(pages, count):
    assert incidents([SimpleNamespace(pages=page == "1") for page in pages]) == count


def test_only_the_chosen_cells_run_and_equal_cells_share_their_runs(capsys):
    calls = []

    def trial(seed, size):
        calls.append(size)
        return size, seed[-1]

    bench = Bench(runs=3, cells="small / b|wide")
    rows = [
        ["Small", bench.cell(len, trial, size=1), bench.cell(len, trial, size=2)],
        ["Large", bench.cell(len, trial, size=3), bench.cell(len, trial, size=4)],
        ["Wide", bench.cell(each(sum), trial, size=2)],
    ]
    bench.table(["Size", "A", "B"], rows)
    assert calls == [2, 2, 2]
    assert capsys.readouterr().out == "\n| Size (3 runs) | A | B |\n|---|---|---|\n| Small | | 3 |\n| Wide | 6 | 3 |\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cells", "rows"),
    [
        ("hospitals", "Winter.*1,000|steady.*1,000|100 events, healthy", 3),
        ("alarms", "No drift 1 / 200|0.5 SD.*one window|Slope", 3),
        ("tasks", "Regression / One", 1),
        ("coverage", "auroc", 1),
        ("updates", "No drift.*2,000", 1),
        ("rivals", "^200 rows, 1 .*driftrounds|Delay in cases: Slope", 4),
        ("speed", "--help|far cell", 2),
        ("doors", "`check`", 1),
        ("service", "Idle|The service", 2),
    ],
)
def test_each_benchmark_prints_its_tables(name, cells, rows):
    command = [sys.executable, "-m", f"benchmarks.{name}", "--runs=1", "--jobs=1", "--scale=0.02", f"--cells={cells}"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sum(len(table.splitlines()) - 2 for table in done.stdout.strip().split("\n\n")) == rows
