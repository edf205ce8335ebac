"""Wall time and peak memory of whole processes, on Parquet logs. Read the ratios; run it on an idle machine."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import peers
from benchmarks.logs import CATEGORICAL, COMMAND, FIRST_WINDOW, NUMERIC, cost, tables, write_config, write_log
from benchmarks.running import heading, options, row


def middle(costs):
    return sorted(costs, key=lambda own: own.seconds)[len(costs) // 2]


def audit(config, *, fresh=True):
    for path in config.parent.glob("*.db*") if fresh else ():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return cost([*COMMAND, "audit", config, "--json"])


def advice(own):
    return [audit["recommendation"]["action"] for audit in json.loads(own.output)["audits"]]


def show(name, own, base):
    ratios = own.seconds / base.seconds, own.gigabytes / base.gigabytes
    row(name, f"{own.seconds:.2f} s", f"{own.gigabytes:.2f} GB", *(f"{ratio:.2f}" for ratio in ratios))


def million(chosen, folder):
    config = write_config(folder, write_log(folder / "log.parquet", 12))
    return middle([audit(config) for _ in range(chosen.runs)])


def against_peers(chosen, folder):
    ours = million(chosen, folder)
    job = {"files": [str(folder / "log.parquet")], "numeric": NUMERIC, "categorical": CATEGORICAL, "speed": True}
    job = json.dumps(job | {"first_window": str(FIRST_WINDOW)})
    nannyml = middle([cost([*peers.command("nannyml"), job]) for _ in range(chosen.runs)])
    heading("1,000,000 rows", "Wall", "Peak memory", "Wall / NannyML's", "Memory / NannyML's")
    show("driftrounds", ours, nannyml)
    show("NannyML", nannyml, nannyml)
    show("Evidently", cost([*peers.command("evidently"), job]), nannyml)


def scaling(chosen, folder):
    base = million(chosen, folder)
    heading("Work", "Wall", "Peak memory", "Wall / first row's", "Memory / first row's")
    show("1,000,000 rows, 12 windows", base, base)
    harmed = audit(write_config(folder, write_log(folder / "log.parquet", 12, harmed_from=6)))
    assert "keep" not in advice(harmed)[6:]
    show(f"The same, with harm in the last 6 ({', '.join(sorted(set(advice(harmed)[6:])))})", harmed, base)
    show(
        "10,000,000 rows, 120 windows",
        audit(write_config(folder, write_log(folder / "log.parquet", 120, 82_500))),
        base,
    )
    (folder / "log.parquet").unlink()
    show("`--help`", middle([cost([*COMMAND, "--help"]) for _ in range(9)]), base)


def one_more_window(chosen, folder):
    """A file a month, as exports arrive."""
    config, parts = write_config(folder, "month*.parquet"), tables(121, 75_000)
    heading("Work", "Wall", "Peak memory", "Wall / first row's", "Memory / first row's")
    for index, part in enumerate(parts):
        pq.write_table(part, folder / f"month{index:03}.parquet")
        if index == 1:
            base = middle([audit(config) for _ in range(chosen.runs)])
            show("The reference and a first window", base, base)
        if index == 120:
            audit(config, fresh=False)
    show("One new window after 120", audit(config, fresh=False), base)
    show("Nothing new after 121", audit(config, fresh=False), base)


def spark(chosen, folder):
    os.environ.setdefault("PYSPARK_SUBMIT_ARGS", "--driver-memory 6g --conf spark.driver.host=127.0.0.1 pyspark-shell")
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    heading("Rows", "Local", "Spark", "Spark / local")
    for rows in (10_000, 75_000, 330_000):
        log = write_log(folder / "log.parquet", 12, rows)
        local, cluster = (audit(write_config(folder, log, engine=engine)) for engine in ("local", "spark"))
        assert advice(local) == advice(cluster)
        times = (f"{own.seconds:.1f} s" for own in (local, cluster))
        row(f"{100_000 + 12 * rows:,}", *times, f"{cluster.seconds / local.seconds:.1f}")


PARTS = {part.__name__: part for part in (against_peers, scaling, one_more_window, spark)}

if __name__ == "__main__":
    chosen = options(__doc__, 3, PARTS)
    for part in chosen.only:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](chosen, Path(folder))
