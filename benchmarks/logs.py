"""Large synthetic logs, and what a process costs.

A log has 40 numeric and 10 categorical features, ten of them with gaps; two subgroup columns; text identifiers, of
patients who may return in the same month or the next two; and a healthy model unless told otherwise.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import wraps
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import expit

from benchmarks.synthetic import EFFECTS, INTERCEPT
from monitor.config.values import toml_value

NUMERIC, CATEGORICAL = [f"x{index}" for index in range(40)], [f"c{index}" for index in range(10)]
FIRST_WINDOW = pd.Timestamp("2012-01-01")
COMMAND = [sys.executable, "-m", "monitor"]
SETTINGS = {
    "time": "time",
    "label": "label",
    "score": "score",
    "threshold": 0.2,
    "patient": "mrn",
    "numeric": NUMERIC,
    "categorical": CATEGORICAL,
    "subgroups": ["sex", "c1"],
    "reference": {"start": "2011-12-01", "end": "2011-12-31"},
    "window": "month",
    "label_delay": "0d",
}


def in_folder(part):
    """Gives a part of a benchmark a temporary folder."""

    @wraps(part)
    def run(bench):
        with tempfile.TemporaryDirectory() as folder:
            part(bench, Path(folder))

    return run


def period(start, end, size, *, harmed=False):
    rng = np.random.default_rng(start.toordinal())
    values = rng.standard_normal((len(NUMERIC), size))
    log_odds = INTERCEPT + EFFECTS @ values[:8]
    truth = log_odds - harmed * (0.5 * values[0] - 0.5 * values[1] - 0.5 * values[2] * values[9])
    seconds = np.sort(rng.integers(0, (end - start).total_seconds(), size))
    columns = {"time": np.datetime64(start, "us") + seconds.astype("timedelta64[s]")}
    patients = (12 * (start.year - 2000) + start.month) * 10**5 + rng.integers(0, 3 * 10**5, size)
    columns["mrn"] = pc.binary_join_element_wise("MRN", pa.array(patients).cast(pa.string()), "")
    columns["sex"] = pa.array(["F", "M"]).take(patients % 2)
    for index, name in enumerate(NUMERIC):
        columns[name] = pa.array(values[index], mask=rng.random(size) < (index - 30) / 25)
    for index, name in enumerate(CATEGORICAL):
        levels = pa.array([f"level {level}" for level in range(2 + 2 * index)])
        columns[name] = levels.take(
            pa.array(rng.integers(0, len(levels), size), mask=rng.random(size) < (index == 9) / 10)
        )
    return pa.table(columns | {"score": expit(log_odds), "label": (rng.random(size) < expit(truth)).astype(int)})


def tables(windows, rows, *, harmed_from=None, reference=100_000):
    """A reference of one month, then a month a window."""
    yield period(FIRST_WINDOW - pd.DateOffset(months=1), FIRST_WINDOW, reference)
    for index in range(windows):
        start, end = (FIRST_WINDOW + pd.DateOffset(months=index + later) for later in (0, 1))
        yield period(start, end, rows, harmed=harmed_from is not None and index >= harmed_from)


def write_log(path, windows, rows=75_000, **scenario):
    """One file, in pyarrow's default row groups of about a million rows, as pandas would write it."""
    parts = tables(windows, rows, **scenario)
    waiting = [next(parts)]
    with pq.ParquetWriter(path, waiting[0].schema) as writer:
        for part in parts:
            waiting.append(part)
            if sum(map(len, waiting)) >= 1_000_000:
                writer.write_table(pa.concat_tables(waiting))
                waiting = []
        if waiting:
            writer.write_table(pa.concat_tables(waiting))
    return path


def write_config(folder, source, name="driftrounds", base=SETTINGS, **changes):
    settings = {"source": str(source) if isinstance(source, Path) else source} | base | changes
    lines = [
        f'store.url = "sqlite:///{name}.db"',
        "[models.m]",
        *(f"{k} = {toml_value(v)}" for k, v in settings.items() if v is not None),
    ]
    (folder / f"{name}.toml").write_text("\n".join(lines))
    return folder / f"{name}.toml"


@dataclass(frozen=True)
class Cost:
    seconds: float
    processor: float
    """Seconds, over all cores."""
    gigabytes: float
    output: str


# A child's peak memory starts at its parent's, so a small process goes between.
_MEASURE = """
import resource, subprocess, sys, threading
command = subprocess.Popen(sys.argv[1:])
(limit := threading.Timer(900, command.kill)).start()
status = command.wait()
limit.cancel()
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print('', used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)
sys.exit(status)
"""


def cost(command, statuses=(0,)):
    """Of the whole process, which must end with one of these statuses."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-Sc", _MEASURE, *map(str, command)], capture_output=True, text=True)
    assert done.returncode in statuses, done.stderr[-5000:]
    seconds, (processor, kilobytes) = time.perf_counter() - started, map(float, done.stderr.split()[-2:])
    return Cost(seconds, processor, kilobytes * 1024 / 1e9, done.stdout)


def middles(measures, runs):
    """The median cost of each. They take turns, since a machine's speed wanders."""
    turns = [[measure() for measure in measures] for _ in range(runs)]
    return [sorted(each, key=lambda timing: timing.seconds)[runs // 2] for each in zip(*turns, strict=True)]


def middle(measure, runs):
    return middles([measure], runs)[0]


def audit(config, *options, fresh=True, statuses=(0,)):
    """The cost of `driftrounds audit`, by default with an empty store."""
    for path in config.parent.glob("*.db*") if fresh else ():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return cost([*COMMAND, "audit", config, "--json", *options], statuses)


def advice(measured):
    return [audit["recommendation"]["action"] for audit in json.loads(measured.output)["audits"]]
