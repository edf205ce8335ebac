"""What every benchmark shares: its options, seeded repetitions, Monte Carlo intervals and Markdown tables."""

import argparse
import os
import re
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats


def _timed(function, settings, seed):
    started = time.process_time()
    return function(seed, **settings), time.process_time() - started


def _print_row(cells):
    print("|" + "|".join(f" {cell} " if cell != "" else " " for cell in cells) + "|", flush=True)


@dataclass
class Bench:
    """One invocation of a benchmark. Tables go to standard output, and what each cell cost to standard error."""

    runs: int
    seed: int = 0
    jobs: int = 1
    cells: str = ""
    scale: float = 1.0
    every: int = 1
    peers: Path = Path(__file__).parents[1] / ".tools"
    _done: dict = field(default_factory=dict)
    _cell: str = ""

    def seeds(self, settings):
        """Each set-up has seeds of its own, so that one lucky draw cannot flatter a whole table."""
        settings_hash = zlib.crc32(repr(sorted(settings.items())).encode())
        return [(self.seed, settings_hash, run) for run in range(self.runs)]

    def scaled(self, count):
        return max(1, round(count * self.scale))

    def repeat(self, function, **settings):
        """`function(seed, **settings)` for each seed. Cells that ask for the same runs share them."""
        if (key := (function, repr(settings))) not in self._done:
            run, seeds = partial(_timed, function, settings), self.seeds(settings)
            if self.jobs == 1:
                timed = list(map(run, seeds))
            else:
                with ProcessPoolExecutor(self.jobs) as pool:
                    timed = list(pool.map(run, seeds))
            self._done[key], seconds = zip(*timed, strict=True)
            print(f"{np.mean(seconds):6.2f} core-seconds a run: {self._cell}", file=sys.stderr)
        return self._done[key]

    def cell(self, figure, function, **settings):
        """A cell that gives `figure` of the runs' results. Nothing is run until a table needs it."""
        return lambda: figure(self.repeat(function, **settings))

    def table(self, heading, rows, *, counted=True):
        """Print the rows that have a chosen cell. A row holds text and cells; its last cell may fill several columns.

        A cell's name, which `--cells` searches, is its row's text and then its column's heading.
        """
        lines = []
        for row in rows:
            label, line, chosen = " ".join(str(cell) for cell in row if not callable(cell)), [], False
            for column, value in zip(heading, row, strict=False):
                self._cell = f"{label} / {column}"
                if not callable(value):
                    line.append(value)
                elif re.search(self.cells, self._cell, re.IGNORECASE):
                    figures, chosen = value(), True
                    line += figures if isinstance(figures, list) else [figures]
                else:
                    line.append("")
            if chosen and not lines:
                print()
                _print_row([f"{heading[0]} ({self.runs:,} runs)" if counted else heading[0], *heading[1:]])
                print("|---" * len(heading) + "|")
            if chosen:
                lines.append(line + [""] * (len(heading) - len(line)))
                _print_row(lines[-1])


def main(about, runs, *parts):
    """Run the chosen parts. Each is a function of a `Bench` that prints its tables."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--runs", type=int, default=runs, help=f"runs a cell (default {runs})")
    parser.add_argument("--only", nargs="+", choices=list(named), default=list(named), help="the parts to run")
    parser.add_argument("--cells", default="", help='a regular expression, sought in each cell\'s "row / column"')
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (default: one a core)")
    parser.add_argument("--scale", type=float, default=1.0, help="for a trial: shrinks the fixed work of a benchmark")
    parser.add_argument(
        "--every", type=int, default=1, help="the days between interim checks in a quiet year (default 1)"
    )
    parser.add_argument("--peers", type=Path, default=Bench.peers, help="the folder of the peers' environments")
    options = vars(parser.parse_args())
    only = options.pop("only")
    bench = Bench(**options)
    for name in only:
        named[name](bench)


def rate(hits):
    """The share of true values, with its 95% Wilson interval."""
    count = sum(map(bool, hits))
    low, high = stats.binomtest(count, len(hits)).proportion_ci(method="wilson")
    return f"{count / len(hits):.1%} ({100 * low:.1f}-{100 * high:.1f})"


def median(values):
    """With its distribution-free 95% interval. Under six values have none, and get their range."""
    ordered = np.sort(values)
    rank = max(int(stats.binom.ppf(0.025, len(ordered), 0.5)) - 1, 0)
    middle, low, high = (
        f"{v:,.0f}" if np.isfinite(v) else "missed" for v in ordered[[len(ordered) // 2, rank, -rank - 1]]
    )
    return f"{middle} ({low}-{high})"


def each(figure):
    """For runs that give several results: the figure of each, in a column of its own."""
    return lambda runs: [figure(repeats) for repeats in zip(*runs, strict=True)]
