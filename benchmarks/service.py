"""The running service: scrape times with 100 models while an audit runs, and its memory over 500 audits. For Linux."""

import subprocess
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import sqlalchemy as sa

from benchmarks.logs import COMMAND, write_config, write_log
from benchmarks.running import heading, options, row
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
        for own in (tables.audits, tables.windows, tables.references, tables.models):
            key, rows = own.columns.keys()[0], connection.execute(sa.select(own)).mappings().all()
            for name in names[1:]:
                renamed = {"state": rows[0]["state"].replace('"m"', f'"{name}"', 1)} if own is tables.models else {}
                connection.execute(own.insert(), [{**stored, key: name, **renamed} for stored in rows])
    return config, names


def request_audits(service, names):
    for name in names:
        httpx.post(f"{service.url}/api/v1/models/{name}/audits").raise_for_status()


def scrapes(folder):
    config, names = hospital(folder, 100, 120)
    with serving(config) as service, httpx.Client() as client:

        def times(count):
            for _ in range(count):
                started = time.perf_counter()
                client.get(f"{service.url}/metrics").raise_for_status()
                yield 1000 * (time.perf_counter() - started)
                time.sleep(0.02)

        idle = list(times(300))
        (folder / "log.parquet").unlink()
        write_log(folder / "log.parquet", 120, 1100)
        request_audits(service, names[:20])
        eventually(lambda: service.events("audit started"))
        busy = list(times(600))
        assert len(service.events("audit started")) > len(service.events("audit finished"))
        heading(f"{service.get('/metrics').text.count(chr(10)):,} lines a scrape", "Median", "99th percentile")
        for name, own in (("Idle", idle), ("While two audits run", busy)):
            row(name, *(f"{value:.0f} ms" for value in np.percentile(own, [50, 99])))


def memory(folder):
    config, names = hospital(folder, 50, 1)
    heading("Audits", "The service's resident memory")
    with serving(config) as service:
        for done in range(50, 501, 50):
            request_audits(service, names)
            while len(service.events("audit finished")) < done:
                service.get("/metrics")
                time.sleep(1)
            pages = int(Path(f"/proc/{service.process.pid}/statm").read_text().split()[1])
            row(done, f"{pages * 4096 / 1e6:.0f} MB")


PARTS = {part.__name__: part for part in (scrapes, memory)}

if __name__ == "__main__":
    for part in options(__doc__, 1, PARTS).only:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[part](Path(folder))
