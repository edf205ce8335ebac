"""Everything that a user calls, on a small log and a large one. Run it on an idle machine."""

import subprocess
import sys
import time
from functools import cache, partial

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks import workloads as kinds
from benchmarks.logs import COMMAND, SETTINGS, audit, cost, in_folder, middle, tables
from benchmarks.running import main
from benchmarks.workloads import frame_of, project
from tests.programs import Postgres, serving

SIZES = (8000, 200_000)
AUDITS = {
    "Parquet": None,
    "CSV": kinds.as_csv,
    "SQLite": kinds.as_sqlite,
    "5 ordered classes": kinds.ordinal,
    "20 classes": kinds.multiclass,
    "20 labels": kinds.multilabel,
    "a quantity": kinds.regression,
    "time to event": kinds.survival,
    "notes of 40 words": kinds.text,
    "10 measurements a row": partial(kinds.measurements, each=10),
    "events and outcomes": kinds.events,
    "five sites": kinds.sites,
}
IN_A_NOTEBOOK = "import monitor, pandas; monitor.audit_frame(pandas.read_parquet({!r}), **{!r})"


@in_folder
def commands(bench, folder):
    log = cache(lambda size, **scenario: frame_of(bench.scaled(size), **scenario))

    def audited(kind, size, **scenario):
        return audit(project(folder, "each", log(size, **scenario), kind))

    @cache
    def stored(size):
        config = project(folder, str(size), log(size))
        return config, audit(config)

    def command(*words):
        def run(size):
            config = stored(size)[0]
            places = {"CONFIG": config, "LOG": config.with_name("log.parquet")}
            places |= {f"OUT{suffix}": folder / f"{time.time_ns()}{suffix}" for suffix in (".toml", ".html")}
            return cost([*COMMAND, *(places.get(word, word) for word in words)])

        return run

    def look(size):
        """A day's rows arrive in the middle of an open year."""
        # With the usual reference, the volume would seem to have fallen, and no outcome would be judged.
        month, day = bench.scaled(size) // 13, pd.Timestamp("2012-07-01")
        frame = pa.concat_tables(tables(12, month, reference=month)).to_pandas()
        config = project(folder, "look", frame[frame["time"] < day], window="year")
        for days in (0, 1):
            frame[frame["time"] < (today := day + pd.Timedelta(days=days))].to_parquet(config.with_name("log.parquet"))
            took = cost(["faketime", str(today + pd.Timedelta(hours=6)), *COMMAND, "audit", config])
        return took

    def on_a_server(size):
        with Postgres() as server:
            return audited(partial(kinds.in_postgresql, server.new_database()), size)

    def in_a_notebook(size):
        path = str(stored(size)[0].with_name("log.parquet"))
        return cost([sys.executable, "-c", IN_A_NOTEBOOK.format(path, SETTINGS)])

    def figures(measure):
        small, large = (middle(partial(measure, size), bench.runs) for size in SIZES)
        ratio = large.seconds / stored(SIZES[1])[1].seconds
        return [f"{small.seconds:.1f} s", f"{large.seconds:.1f} s", f"{large.gigabytes:.2f} GB", f"{ratio:.1f}"]

    work = {
        **{f"`audit`: {name}": partial(audited, kind) for name, kind in AUDITS.items()},
        "`audit`: PostgreSQL": on_a_server,
        "`audit`: Excel, with a tenth of the rows": lambda size: audited(kinds.as_workbook, size // 10),
        "`audit`: degradation in the last six months": partial(audited, None, harmed_from=6),
        "`audit`: an interim check of one new day": look,
        "`audit_frame`": in_a_notebook,
        "`init`": command("init", "LOG", "--out", "OUT.toml"),
        "`check`": command("check", "CONFIG"),
        "`report`": command("report", "CONFIG", "--model=m", "--out", "OUT.html"),
        "`backtest`": command("backtest", "CONFIG", "--model=m"),
    }
    heading = ["Work", *(f"{size:,} rows" for size in SIZES), "Its peak memory", "Its time / Parquet's"]
    bench.table(heading, [[name, partial(figures, measure)] for name, measure in work.items()], counted=False)


@in_folder
def pages(bench, folder):
    """Of a model with 50 features, after one year and after ten."""

    @cache
    def times(months):
        config = project(folder, str(months), frame_of(bench.scaled(1500 * months), months))
        subprocess.run([*COMMAND, "audit", config], check=True, capture_output=True)
        with serving(config) as service, httpx.Client(base_url=service.url, timeout=30) as client:

            def fetch(path):
                started = time.perf_counter()
                client.get(path).raise_for_status()
                return 1000 * (time.perf_counter() - started)

            return {path: np.median([fetch(path) for _ in range(5)]) for path in paths}

    paths = ["/", "/models/m", "/models/m/audits/2012-12-01", "/models/m/report.html", "/api/v1/models/m/audits"]
    rows = [[f"`{path}`", *(lambda n=n, path=path: f"{times(n)[path]:.0f} ms" for n in (12, 120))] for path in paths]
    bench.table(["Page", "12 audits", "120 audits"], rows, counted=False)


if __name__ == "__main__":
    main(__doc__, 1, commands, pages)
