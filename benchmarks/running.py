"""Run repetitions on every core, and print rates with their Monte Carlo intervals."""

import argparse
import os
import zlib
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy import stats


def options(about, runs, parts=()):
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--runs", type=int, default=runs)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    return parser.parse_args()


def seeds(chosen, runs, settings):
    """Each cell has seeds of its own, so that one lucky draw cannot flatter a whole table."""
    cell = zlib.crc32(repr(sorted(settings.items())).encode())
    return [(chosen.seed, cell, run) for run in range(runs)]


def repeat(function, chosen, runs=None, **settings):
    with ProcessPoolExecutor(chosen.jobs) as pool:
        return list(pool.map(partial(function, **settings), seeds(chosen, runs or chosen.runs, settings), chunksize=2))


def rate(hits):
    """With its 95% Wilson interval."""
    low, high = stats.binomtest(int(np.sum(hits)), len(hits)).proportion_ci(method="wilson")
    return f"{np.mean(hits):.1%} ({100 * low:.1f}-{100 * high:.1f})"


def median(values):
    """With its distribution-free 95% interval."""
    ordered = np.sort(values)
    rank = max(int(stats.binom.ppf(0.025, len(ordered), 0.5)) - 1, 0)
    middle, low, high = (
        f"{v:,.0f}" if np.isfinite(v) else "missed" for v in ordered[[len(ordered) // 2, rank, -rank - 1]]
    )
    return f"{middle} ({low}-{high})"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|", flush=True)
