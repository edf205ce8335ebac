"""The running service: scrape times with 100 models while an audit runs, and its memory over 500 audits. For Linux."""

import subprocess
import time
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import sqlalchemy as sa

from benchmarks.logs import COMMAND, in_folder, write_config, write_log
from benchmarks.running import main
from monitor.store import Store, tables
from tests.programs import eventually, serving


def hospital(folder, models, windows):
    """One model is audited, and its stored rows are copied to the others, which have the same settings."""
    config = write_config(folder, write_log(folder / "log.parquet", windows, 1000), max_window_rows=5000)
    subprocess.run([*COMMAND, "audit", config], check=True, capture_output=True)
    head, _, table = config.read_text().partition("[models.m]")
    names = ["m", *(f"m{number}" for number in range(1, models))]
    config.write_text(head + "\n".join(f"[models.{name}]{table}" for name in names))
    with Store("sqlite:///driftrounds.db", folder).transaction() as connection:
        for sql_table in (tables.audits, tables.windows, tables.references, tables.models):
            key, rows = sql_table.columns.keys()[0], connection.execute(sa.select(sql_table)).mappings().all()
            for name in names[1:]:
                renamed = (
                    {"state": rows[0]["state"].replace('"m"', f'"{name}"', 1)} if sql_table is tables.models else {}
                )
                connection.execute(sql_table.insert(), [{**stored, key: name, **renamed} for stored in rows])
    return config, names


def request_audits(service, names):
    for name in names:
        httpx.post(f"{service.url}/api/v1/models/{name}/audits").raise_for_status()


def percentiles(measure):
    return [f"{value:.0f} ms" for value in np.percentile(measure(), [50, 99])]


@in_folder
def scrapes(bench, folder):
    """A run is one scrape."""
    windows = bench.scaled(120)
    config, names = hospital(folder, bench.scaled(100), windows)
    with serving(config) as service, httpx.Client() as client:

        def scrape():
            time.sleep(0.02)
            started = time.perf_counter()
            client.get(f"{service.url}/metrics").raise_for_status()
            return 1000 * (time.perf_counter() - started)

        def times():
            return [scrape() for _ in range(bench.runs)]

        def busy():
            (folder / "log.parquet").unlink()
            write_log(folder / "log.parquet", windows, 1100)
            request_audits(service, names[:20])
            eventually(lambda: service.events("audit started"))
            timings = times()
            assert len(service.events("audit started")) > len(service.events("audit finished"))
            return timings

        lines = service.get("/metrics").text.count("\n")
        rows = [["Idle", partial(percentiles, times)], ["While two audits run", partial(percentiles, busy)]]
        bench.table([f"A scrape of {lines:,} lines", "Median", "99th percentile"], rows)


@in_folder
def memory(bench, folder):
    """A run is one audit. They are asked for in ten rounds."""
    config, names = hospital(folder, max(bench.runs // 10, 1), 1)
    with serving(config) as service:

        def megabytes(audits):
            request_audits(service, names)
            while len(service.events("audit finished")) < audits:
                service.get("/metrics")
                time.sleep(1)
            return int(Path(f"/proc/{service.process.pid}/statm").read_text().split()[1]) * 4096 / 1e6

        def figures():
            sizes = [megabytes(audits) for audits in range(len(names), bench.runs + 1, len(names))]
            return [f"{count:.0f} MB" for count in (sizes[0], max(sizes), sizes[-1])]

        bench.table(["Resident memory", "After the first round", "Most", "After the last"], [["The service", figures]])


if __name__ == "__main__":
    main(__doc__, 500, scrapes, memory)
