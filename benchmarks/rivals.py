"""Evidently, NannyML and river at their defaults, on the first years of the same data as benchmarks.alarms."""

import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from river import drift

from benchmarks import peers
from benchmarks.alarms import CASE_MIX, HARMS, delay_set_up
from benchmarks.running import heading, median, options, rate, repeat, row, seeds
from benchmarks.synthetic import FIRST_WINDOW, LEVELS, NUMERIC, Change, hospital

RIVER = {"ADWIN": drift.ADWIN, "PageHinkley": drift.PageHinkley, "DDM": drift.binary.DDM}
NULLS = [{"rows": rows, "repeats": repeats} for repeats in (1, 8) for rows in (200, 1000, 5000)]


def _name(null):
    return "Case mix alone" if "change" in null else f"{null['rows']:,} rows, {null['repeats']} a patient"


def column_alarms(chosen, commands, shape, **scenario):
    """For each peer, each year's columns with an alarm."""
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder) / f"{run}.parquet") for run in range(chosen.runs)]
        for path, seed in zip(files, seeds(chosen, chosen.runs, scenario), strict=True):
            hospital(seed, **shape, **scenario)[0].astype(dict.fromkeys(LEVELS, str)).to_parquet(path)
        job = {"files": files, "numeric": NUMERIC, "categorical": list(LEVELS), "first_window": str(FIRST_WINDOW)}

        def run(command):
            done = subprocess.run([*command, json.dumps(job | {"speed": False})], capture_output=True, check=True)
            return [json.loads(line) for line in done.stdout.splitlines()]

        with ThreadPoolExecutor(chosen.jobs) as pool:
            return list(pool.map(run, commands))


def river_alarms(frame, threshold):
    """The times of each detector's alarms on the stream of errors, which is how river's guides use them."""
    errors, alarms = ((frame["score"] >= threshold) != frame["label"]).tolist(), []
    for make in RIVER.values():
        detector, found = make(), []
        for index, error in enumerate(errors):
            detector.update(int(error))
            if detector.drift_detected:
                found.append(index)
        alarms.append(frame["time"].iloc[found])
    return alarms


def river_pages(threshold, seed, **scenario):
    return [(times >= FIRST_WINDOW).any() for times in river_alarms(hospital(seed, **scenario)[0], threshold)]


def river_delays(threshold, seed, **change):
    frame, _, moment = delay_set_up(seed, **change)
    later = [times[times >= moment] for times in river_alarms(frame, threshold)]
    return [frame["time"].between(moment, times.iloc[0]).sum() if len(times) else np.inf for times in later]


def columns(chosen):
    commands = [peers.command(name) for name in ("evidently", "nannyml")]
    heading("Years with a column alarm", "Evidently", "NannyML")
    for null in NULLS:
        row(_name(null), *(rate(list(map(bool, years))) for years in column_alarms(chosen, commands, {}, **null)))
    for shift, rows in ((0.5, 1000), (0.15, 5000)):
        found = column_alarms(
            chosen, commands, {"months": 1}, rows=rows, reference_months=12, change=Change(feature=shift)
        )
        row(f"{shift} SD, {rows} rows", *(rate(["x0" in year for year in years]) for years in found))


def streams(chosen):
    """What counts as an error decides which changes river can see, so it gets the model's threshold and the usual."""
    for threshold in (0.2, 0.5):
        heading(f"river, errors at {threshold}", *RIVER)
        for null in [*NULLS, {"rows": 1667, "reference_months": 2, "change": CASE_MIX, "curved": False}]:
            years = repeat(partial(river_pages, threshold), chosen, 5 * chosen.runs, **null)
            row(_name(null), *map(rate, zip(*years, strict=True)))
        for name, change in HARMS.items():
            delays = repeat(partial(river_delays, threshold), chosen, 5 * chosen.runs, **change)
            row(name, *map(median, zip(*delays, strict=True)))


PARTS = {part.__name__: part for part in (columns, streams)}

if __name__ == "__main__":
    chosen = options(__doc__, 20, PARTS)
    for part in chosen.only:
        PARTS[part](chosen)
