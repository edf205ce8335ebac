"""Wall time and peak memory of whole processes, on Parquet logs. Read the ratios; run it on an idle machine."""

import json
import os
import shutil
from functools import cache, partial
from itertools import islice

import pyarrow.parquet as pq

from benchmarks import peers
from benchmarks.logs import (
    CATEGORICAL,
    COMMAND,
    FIRST_WINDOW,
    NUMERIC,
    cost,
    in_folder,
    tables,
    write_config,
    write_log,
)
from benchmarks.running import main


def middle(costs):
    return sorted(costs, key=lambda own: own.seconds)[len(costs) // 2]


def audit(config, *, fresh=True):
    for path in config.parent.glob("*.db*") if fresh else ():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return cost([*COMMAND, "audit", config, "--json"])


def advice(own):
    return [audit["recommendation"]["action"] for audit in json.loads(own.output)["audits"]]


def costs(bench, title, base_name, base, rows):
    """A table of costs. `base` and the values of `rows` are functions that measure one."""

    def figures(measure):
        first, own = base(), measure()
        ratios = own.seconds / first.seconds, own.gigabytes / first.gigabytes
        return [f"{own.seconds:.2f} s", f"{own.gigabytes:.2f} GB", *(f"{ratio:.2f}" for ratio in ratios)]

    heading = [title, "Wall", "Peak memory", f"Wall / {base_name}", f"Memory / {base_name}"]
    bench.table(heading, [[name, partial(figures, measure)] for name, measure in rows.items()], counted=False)


def size(windows, rows):
    return f"{100_000 + windows * rows:,}"


def typical(bench, config):
    return middle([audit(config) for _ in range(bench.runs)])


@in_folder
def against_peers(bench, folder):
    rows = bench.scaled(75_000)
    log = write_log(folder / "log.parquet", 12, rows)
    job = {"files": [str(log)], "numeric": NUMERIC, "categorical": CATEGORICAL, "speed": rows}
    job = json.dumps(job | {"first_window": str(FIRST_WINDOW)})

    @cache
    def peer(name, runs):
        return middle([cost([*peers.command(name, bench.peers), job]) for _ in range(runs)])

    ours, nannyml = partial(typical, bench, write_config(folder, log)), partial(peer, "nannyml", bench.runs)
    measures = {"driftrounds": ours, "NannyML": nannyml, "Evidently": partial(peer, "evidently", 1)}
    costs(bench, f"{size(12, rows)} rows", "NannyML's", nannyml, measures)


@in_folder
def scaling(bench, folder):
    def config(windows, rows, **scenario):
        return write_config(folder, write_log(folder / "log.parquet", windows, rows, **scenario))

    def harmed():
        own = audit(config(12, rows, harmed_from=6))
        assert "keep" not in advice(own)[6:], advice(own)
        return own

    rows, more = bench.scaled(75_000), bench.scaled(82_500)
    base = cache(lambda: typical(bench, config(12, rows)))
    measures = {
        f"{size(12, rows)} rows, 12 windows": base,
        "The same, with harm in the last 6": harmed,
        f"{size(120, more)} rows, 120 windows": lambda: audit(config(120, more)),
        "`--help`": lambda: middle([cost([*COMMAND, "--help"]) for _ in range(9)]),
    }
    costs(bench, "Work", "first row's", base, measures)


@in_folder
def one_more_window(bench, folder):
    """A file a month, as exports arrive."""
    config, parts = write_config(folder, "month*.parquet"), enumerate(tables(121, bench.scaled(75_000)))

    def arrive(months):
        for index, part in islice(parts, months):
            pq.write_table(part, folder / f"month{index:03}.parquet")

    @cache
    def first():
        arrive(2)
        return typical(bench, config)

    @cache
    def newest():
        arrive(119)
        audit(config, fresh=False)
        arrive(1)
        return audit(config, fresh=False)

    def nothing_new():
        newest()
        return audit(config, fresh=False)

    names = "The reference and a first window", "One new window after 120", "Nothing new after 121"
    costs(bench, "Work", "first row's", first, dict(zip(names, (first, newest, nothing_new), strict=True)))


@in_folder
def spark(bench, folder):
    os.environ.setdefault("PYSPARK_SUBMIT_ARGS", "--driver-memory 6g --conf spark.driver.host=127.0.0.1 pyspark-shell")
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")

    def figures(rows):
        log = write_log(folder / "log.parquet", 12, rows)
        local, cluster = (audit(write_config(folder, log, engine=engine)) for engine in ("local", "spark"))
        assert advice(local) == advice(cluster)
        return [f"{local.seconds:.1f} s", f"{cluster.seconds:.1f} s", f"{cluster.seconds / local.seconds:.1f}"]

    rows = [[size(12, own), partial(figures, own)] for own in map(bench.scaled, (10_000, 75_000, 330_000))]
    bench.table(["Rows", "Local", "Spark", "Spark / local"], rows, counted=False)


if __name__ == "__main__":
    main(__doc__, 3, against_peers, scaling, one_more_window, spark)
