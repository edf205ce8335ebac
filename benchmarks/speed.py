"""The targets for time and memory, on whole processes. Read the ratios; run it on an idle machine."""

import gzip
import json
import os
from functools import cache, partial
from itertools import islice

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import peers
from benchmarks import workloads as kinds
from benchmarks.logs import (
    CATEGORICAL,
    COMMAND,
    FIRST_WINDOW,
    NUMERIC,
    advice,
    audit,
    cost,
    in_folder,
    middle,
    middles,
    tables,
    write_config,
    write_log,
)
from benchmarks.running import main
from benchmarks.workloads import frame_of, project


def costs(bench, rows):
    """A table of rows: the work, its target, and functions that measure it and what it is held against."""

    def figures(measure, against=None):
        measured, base = measure(), against and against()
        ratios = [
            f"{getattr(measured, k) / getattr(base, k):.2f}" for k in ("seconds", "processor", "gigabytes") if base
        ]
        return [f"{measured.seconds:.2f} s", f"{measured.gigabytes:.2f} GB", *ratios]

    heading = ["Work", "Target", "Wall", "Peak memory", "Wall ratio", "Processor ratio", "Memory ratio"]
    bench.table(heading, [[name, target, partial(figures, *each)] for name, target, *each in rows], counted=False)


def typical(bench, configure):
    """A function that gives the median cost of a first audit. It writes the project, and measures it, once."""
    return cache(lambda: middle(partial(audit, configure()), bench.runs))


def million(bench, **scenario):
    return pa.concat_tables(tables(12, bench.scaled(75_000), reference=bench.scaled(100_000), **scenario)).to_pandas()


@in_folder
def against_peers(bench, folder):
    config = project(folder, "m", million(bench))
    job = {"files": [str(config.with_name("log.parquet"))], "numeric": NUMERIC, "categorical": CATEGORICAL}
    job = json.dumps(job | {"speed": bench.scaled(75_000), "first_window": str(FIRST_WINDOW)})

    def peer(name):
        return cost([*peers.command(name, bench.peers), job])

    @cache
    def both():
        return middles([partial(peer, "nannyml"), partial(audit, config)], bench.runs)

    def nannyml():
        return both()[0]

    rows = [
        ["NannyML, a million rows", "", nannyml],
        [
            "driftrounds, against NannyML",
            "0.5 of the time, 0.7 of the processor, 0.33 of the memory",
            lambda: both()[1],
            nannyml,
        ],
        ["Evidently, against NannyML", "", partial(peer, "evidently"), nannyml],
    ]
    costs(bench, rows)


def _blank_lines(folder):
    with gzip.open(folder / "blank.csv.gz", "wb") as file:
        file.write(frame_of(100).head(0).to_csv(index=False).encode() + b"\n" * 2**27)
    return write_config(folder, "blank.csv.gz")


def _far_cell(folder):
    config = project(folder, "far", frame_of(400), kinds.as_workbook)
    book = openpyxl.load_workbook(config.with_name("log.xlsx"))
    book.active["ALL30000"] = "x"
    book.save(config.with_name("log.xlsx"))
    return config


@in_folder
def files(bench, folder):
    log = cache(partial(million, bench))
    parquet, csv, noted = (
        typical(bench, lambda kind=kind: project(folder, "m", log(), kind))
        for kind in (None, kinds.as_csv, kinds.with_unused_notes)
    )
    smaller = (
        typical(bench, lambda kind=kind: project(folder, "m", frame_of(bench.scaled(200_000)), kind))
        for kind in (kinds.with_unused_notes, kinds.as_csv)
    )
    read_or_refused = partial(audit, statuses=(0, 2))
    rows = [
        ["A million rows as CSV, against Parquet", "2 times the time, 1.5 the memory", csv, parquet],
        ["With 1.4 GB of unused notes, against without", "1.3 times the memory", noted, csv],
        ["200,000 rows with unused notes, against without", "1.3 times the memory", *smaller],
        ["A 127 KiB gzip of blank lines", "0.5 GB", lambda: read_or_refused(_blank_lines(folder))],
        ["A small workbook with one far cell", "0.5 GB", lambda: read_or_refused(_far_cell(folder))],
    ]
    costs(bench, rows)


@in_folder
def history(bench, folder):
    """A file a month, as exports arrive."""
    config, parts = write_config(folder, "month*.parquet"), enumerate(tables(121, bench.scaled(75_000)))

    def arrive(months):
        for index, part in islice(parts, months):
            pq.write_table(part, folder / f"month{index:03}.parquet")
        return config

    first = typical(bench, partial(arrive, 2))

    @cache
    def newest():
        first()
        audit(arrive(119), fresh=False)
        return audit(arrive(1), fresh=False)

    def nothing_new():
        newest()
        return middle(partial(audit, config, fresh=False), bench.runs)

    def daily(years):
        log = write_log(folder / "daily.parquet", 12 * years, bench.scaled(6000), reference=6000)
        return audit(write_config(folder, log, "daily", window="day", numeric=NUMERIC[:5], categorical=["c2"]))

    rows = [
        ["One new window after ten years, against a first run", "1.1 times the time", newest, first],
        ["Nothing new, against a first run", "0.4 of the time", nothing_new, first],
        ["Five years of daily windows, against one", "5.5 times the processor", partial(daily, 5), partial(daily, 1)],
    ]
    costs(bench, rows)


@in_folder
def scaling(bench, folder):
    def of(size, kind=None):
        return typical(bench, lambda: project(folder, "m", frame_of(bench.scaled(size)), kind))

    def harmed():
        timing = audit(project(folder, "m", million(bench, harmed_from=6)))
        assert "keep" not in advice(timing)[6:], advice(timing)
        return timing

    def ten_million():
        return audit(write_config(folder, write_log(folder / "log.parquet", 120, bench.scaled(82_500))))

    healthy, binary = typical(bench, lambda: project(folder, "m", million(bench))), of(200_000)
    charted = of(200_000, kinds.measurements), of(20_000, kinds.measurements)
    rows = [
        ["Degradation at a million rows, against none", "1.5 times the time", harmed, healthy],
        ["Ten million rows, against one", "11 times the time, 2 the memory", ten_million, healthy],
        ["20 million measurements, against 2 million", "11 times the time, 1.5 GB", *charted],
        ["20 classes, against a binary model", "2 times the time", of(200_000, kinds.multiclass), binary],
        ["20 labels, against a binary model", "2 times the time", of(200_000, kinds.multilabel), binary],
        [
            "1,500 inputs, against 150",
            "11 times the time",
            *(of(20_000, partial(kinds.wide, inputs=n)) for n in (1500, 150)),
        ],
        ["`--help`", "0.3 s", partial(middle, partial(cost, [*COMMAND, "--help"]), 9)],
    ]
    costs(bench, rows)


@in_folder
def spark(bench, folder):
    os.environ.setdefault("PYSPARK_SUBMIT_ARGS", "--driver-memory 6g --conf spark.driver.host=127.0.0.1 pyspark-shell")
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")

    def figures(size, kind):
        frame = frame_of(bench.scaled(size))
        local, cluster = (audit(project(folder, "m", frame, kind, engine=engine)) for engine in ("local", "spark"))
        assert advice(local) == advice(cluster)
        return [f"{local.seconds:.1f} s", f"{cluster.seconds:.1f} s", f"{cluster.seconds / local.seconds:.1f}"]

    work = {
        "200,000 rows": (200_000, None),
        "1,000,000 rows": (1_000_000, None),
        "200,000 rows with events and outcomes": (200_000, kinds.events),
        "50,000 rows with 5 million measurements": (50_000, kinds.measurements),
    }
    rows = [[name, partial(figures, *step)] for name, step in work.items()]
    bench.table(["Work", "Local", "Spark", "Spark / local"], rows, counted=False)


if __name__ == "__main__":
    main(__doc__, 3, against_peers, files, history, scaling, spark)
