"""The running service and real Prometheus through a simulated year, on a yearly schedule with a nightly export."""

import json
import subprocess
import time
from datetime import UTC, date, datetime, timedelta

import httpx
import numpy as np
import pytest

from tests.logs import after, log, project
from tests.programs import ROOT, eventually, free_port, program, running, serving

BREAKS, MENDED = date(2021, 3, 8), date(2021, 3, 12)
ON_THE_MODEL = {"DriftroundsInvestigate", "DriftroundsUpdateAdvised", "DriftroundsDrift"}


class Calendar:
    """The wall clock of the processes that are started with `environment`, and the export up to last night."""

    def __init__(self, folder, frame):
        self.folder, self.frame, self.mornings = folder, frame, 0
        asked = [program("faketime"), "-m", "now", "printenv", "LD_PRELOAD"]
        self.environment = {
            "LD_PRELOAD": subprocess.run(asked, capture_output=True, text=True, check=True).stdout.strip(),
            "FAKETIME_TIMESTAMP_FILE": str(folder / "clock"),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    def turn_to(self, day):
        """Each morning is a little later, so that a whole day has passed since the last look."""
        self.mornings += 1
        moment = datetime(day.year, day.month, day.day, 7, 4 * self.mornings, tzinfo=UTC)
        self.frame[~after(self.frame, str(day))].to_parquet(self.folder / "new")
        (self.folder / "new").replace(self.folder / "log.parquet")
        (self.folder / "new").write_text(f"{(moment - datetime.now(UTC)).total_seconds():+.0f}")
        (self.folder / "new").replace(self.folder / "clock")


@pytest.mark.slow
def test_prometheus_fires_in_the_week_that_a_feed_breaks(tmp_path, receiver):
    frame = log(5, rows=9000)
    frame.loc[after(frame, str(BREAKS)) & ~after(frame, str(MENDED)), "lab"] = np.nan
    config = project(tmp_path, source="log.parquet", window="year", schedule="0 6 15 1 *", patient="mrn")
    calendar, address = Calendar(tmp_path, frame), f"127.0.0.1:{free_port()}"
    calendar.turn_to(date(2021, 1, 20))

    def morning(day):
        """The state once the service has run by itself that day."""
        calendar.turn_to(day)
        eventually(lambda: service.status()["state"]["as_of"].startswith(str(day)), 60)
        return service.status()["state"]

    def query(text):
        answer = httpx.get(f"http://{address}/api/v1/query", params={"query": text})
        return answer.json()["data"]["result"] if answer.is_success else []

    def firing(over=""):
        alerts = 'ALERTS{alertstate="firing",model="m"}'
        found = query(f"max_over_time({alerts}[{over}])" if over else alerts)
        return {item["metric"]["alertname"] for item in found} & ON_THE_MODEL

    with serving(config, **calendar.environment) as service:
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "deploy/prometheus/rules.yml")],
            "scrape_configs": [{"job_name": "driftrounds", "static_configs": [{"targets": [service.url[7:]]}]}],
        }
        (tmp_path / "p.yml").write_text(json.dumps(settings))
        options = "--config.file=p.yml", "--storage.tsdb.path=p", f"--web.listen-address={address}"
        with running(program("prometheus"), *options, cwd=tmp_path):
            service.audited()
            assert morning(BREAKS)["interim"]["through"] == str(BREAKS - timedelta(1))
            scraped_since = f"timestamp(driftrounds_store_up) > {time.time() + 1}"
            eventually(lambda: query(scraped_since), 60)
            assert (firing("1h"), receiver.titles) == (set(), [])

            assert morning(BREAKS + timedelta(1))["provisional"]
            assert "DriftroundsInvestigate" in eventually(firing, 60)
            assert "investigate" in eventually(lambda: receiver.titles, 60)[0]
            assert morning(MENDED)["provisional"] and firing()

            assert morning(MENDED + timedelta(1))["alerts"] == []
            eventually(lambda: not firing(), 60)

            # The window has closed by the last of these, and its audit still waits for the schedule.
            for day in (date(2021, 8, 1), date(2022, 1, 14)):
                state = morning(day)
                assert (state["alerts"], state["recommendation"], state["source_stopped"]) == ([], None, False)
            assert service.get("/api/v1/audits").json()["audits"] == []
            assert service.status()["next_audit"] == "2022-01-15T06:00:00Z"

            assert morning(date(2022, 1, 15))["recommendation"]["action"] == "keep"
            morning(date(2022, 1, 16))
            (audit,) = service.get("/api/v1/audits").json()["audits"]
            assert (audit["window"], audit["revision"]) == ({"start": "2021-01-01", "end": "2021-12-31"}, 1)
            assert service.status()["next_audit"] == "2023-01-15T06:00:00Z"
            (incident,) = service.get("/api/v1/incidents").json()["incidents"]
            assert [event["event"] for event in incident["events"]] == ["opened", "resolved"]
            assert (len(receiver.titles), firing(), service.events("audit failed")) == (2, set(), [])
