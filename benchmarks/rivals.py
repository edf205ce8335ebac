"""Evidently, NannyML and river beside driftrounds. All columns of a row are from the same synthetic years."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from river import drift

from benchmarks import peers
from benchmarks.alarms import CASE_MIX, HARMS, UPDATES, audits_of, causes_in, crossings, delay, delay_set_up
from benchmarks.running import each, main, median, rate
from benchmarks.synthetic import FIRST_WINDOW, LEVELS, NUMERIC, Change, hospital, without

RIVER = {"ADWIN": drift.ADWIN, "PageHinkley": drift.PageHinkley, "DDM": drift.binary.DDM}
NULLS = {
    f"{rows:,} rows, {repeats} a patient": {"rows": rows, "repeats": repeats}
    for repeats in (1, 8)
    for rows in (200, 1000, 5000)
}
SHIFTS = {
    f"{shift} SD, {rows:,} rows": {"rows": rows, "months": 1, "change": Change(feature=shift)}
    for shift, rows in ((0.5, 1000), (0.15, 5000))
}


def peer_years(bench, name, scenario):
    """What a peer reports of each of a scenario's logs."""
    command = peers.command(name, bench.peers)
    with tempfile.TemporaryDirectory() as folder:
        files = [str(Path(folder) / f"{run}.parquet") for run in range(bench.runs)]
        for path, seed in zip(files, bench.seeds(scenario), strict=True):
            hospital(seed, **scenario)[0].astype(dict.fromkeys(LEVELS, str)).to_parquet(path)
        job = {"files": files, "numeric": NUMERIC, "categorical": list(LEVELS), "first_window": str(FIRST_WINDOW)}
        started = os.times().children_user
        done = subprocess.run([*command, json.dumps(job | {"speed": False})], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{done.stderr}")
    print(f"{os.times().children_user - started:6.2f} core-seconds for all runs: {name}", file=sys.stderr)
    return [json.loads(line) for line in done.stdout.splitlines()]


def pages(seed, **scenario):
    return causes_in(audits_of(*hospital(seed, **scenario)))


def pages_without_patient(seed, **scenario):
    frame, settings = hospital(seed, **scenario)
    return causes_in(audits_of(frame, without(settings, "patient")))


def shift_noticed(seed, **scenario):
    (audit,) = audits_of(*hospital(seed, **scenario))
    (status,) = (finding.status for finding in audit.findings if (finding.kind, finding.subject) == ("feature", "x0"))
    return status == "alert", status in ("alert", "watch")


def columns(bench):
    def nannyml(scenario, alarmed):
        return rate([alarmed(year["columns"]) for year in peer_years(bench, "nannyml", scenario)])

    def evidently(scenario, alarmed):
        years = peer_years(bench, "evidently", scenario)
        return [rate([alarmed(year["columns"]) for year in years]), rate([year["data_set"] for year in years])]

    def theirs(scenario, alarmed):
        return [partial(peer, scenario, alarmed) for peer in (nannyml, evidently)]

    def null_row(name, null):
        unnamed = pages_without_patient if null["repeats"] > 1 else pages
        return [name, bench.cell(rate, pages, **null), bench.cell(rate, unnamed, **null), *theirs(null, bool)]

    def shift_row(name, shift):
        ours = (bench.cell(lambda runs, at=at: each(rate)(runs)[at], shift_noticed, **shift) for at in (0, 1))
        return [name, *ours, *theirs(shift, lambda alarmed: "x0" in alarmed)]

    verdict = "Evidently: data set drifted"
    heading = ["Healthy years with an alarm", "driftrounds: an alert", "The same, without `patient`"]
    heading += ["NannyML: any column", "Evidently: any column", verdict]
    bench.table(heading, [null_row(*scenario) for scenario in NULLS.items()])
    heading = ["One feature moves", "driftrounds: alert", "driftrounds: alert or watch"]
    heading += ["NannyML: that column", "Evidently: that column", verdict]
    bench.table(heading, [shift_row(*scenario) for scenario in SHIFTS.items()])


def residual_alarms(seed, unnamed=(), **scenario):
    """Whether our tests of outcomes page, and whether each of river's detectors crosses, in one and the same audit."""
    frame, settings = hospital(seed, **scenario)
    added = [name for name in RIVER if name != "ADWIN"]
    audits = audits_of(frame, without(settings, "numeric", "categorical", *unnamed) | {"river_detectors": added})
    ours = causes_in(audits) & {"concept", "performance", "subgroup", *UPDATES}
    return [ours, *(crossings(audits, name.lower()) for name in RIVER)]


def residuals(bench):
    """river gets the residuals of our own ADWIN: it runs inside the audit, through `river_detectors`."""
    unnamed = {
        f"{name}, without `patient`": null | {"unnamed": ("patient",)}
        for name, null in NULLS.items()
        if null["repeats"] > 1
    }
    nulls = NULLS | unnamed | {"Case mix alone": CASE_MIX}
    rows = [[name, bench.cell(each(rate), residual_alarms, **null)] for name, null in nulls.items()]
    bench.table(["Healthy years with an alarm, on residuals", "driftrounds: an alert on outcomes", *RIVER], rows)
    rows = [
        [name, bench.cell(each(median), delay, change=change, others=tuple(RIVER))] for name, change in HARMS.items()
    ]
    bench.table(["Median delay in cases, on residuals", "Our crossing", "Our first alert", *RIVER], rows)


def error_alarms(frame, threshold):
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


def error_pages(seed, threshold, **scenario):
    return [(times >= FIRST_WINDOW).any() for times in error_alarms(hospital(seed, **scenario)[0], threshold)]


def error_delays(seed, threshold, change):
    frame, _, moment = delay_set_up(seed, change)
    later = [times[times >= moment] for times in error_alarms(frame, threshold)]
    return [frame["time"].between(moment, times.iloc[0]).sum() if len(times) else np.inf for times in later]


def errors(bench):
    """What counts as an error decides which changes river can see, so it gets the model's threshold and the usual."""
    for threshold in (0.2, 0.5):
        rows = [
            [f"False alarm: {name}", bench.cell(each(rate), error_pages, threshold=threshold, **null)]
            for name, null in (NULLS | {"Case mix alone": CASE_MIX}).items()
        ]
        rows += [
            [f"Delay in cases: {name}", bench.cell(each(median), error_delays, threshold=threshold, change=change)]
            for name, change in HARMS.items()
        ]
        bench.table([f"river on errors at {threshold}", *RIVER], rows)


if __name__ == "__main__":
    main(__doc__, 20, columns, residuals, errors)
