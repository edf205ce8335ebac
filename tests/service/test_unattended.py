"""The running service, with real PostgreSQL, Prometheus and Alertmanager, and things going wrong."""

import json
import random
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime

import httpx
import pytest
import sqlalchemy as sa

from monitor.alerts.delivery import Courier
from monitor.core.errors import StoreError
from monitor.jobs.loading import load_config
from monitor.jobs.recording import run_and_store
from monitor.service.gauges import Gauges
from monitor.service.overview import Overview
from monitor.store import Store, reading, tables
from tests.logs import after, interacting, log, model_table, project, sicker
from tests.programs import COMMAND, ROOT, Receiver, eventually, free_port, program, running, serving
from tests.service.states import follow, state

QUICK = '[service]\nretry_after = "1s"\n'
slow = pytest.mark.slow


def counts(url, folder):
    store = Store(url, folder)
    with store.connect() as connection:
        found = [connection.scalar(sa.select(sa.func.count()).select_from(t)) for t in (tables.audits, tables.outbox)]
    store.close()
    return found


def opened(receiver, advice="investigate"):
    return [title for title in receiver.titles if advice in title]


@pytest.mark.slow
def test_a_yearly_audit_missed_while_down_runs_once_on_return(tmp_path, store_url):
    config = load_config(project(tmp_path, log(4), schedule="0 6 1 2 *", window="year"))
    run_and_store(Store(store_url, tmp_path), config.model("m"), clock=lambda: datetime(2021, 2, 1, 6, tzinfo=UTC))
    assert counts(store_url, tmp_path)[0] == 0
    with serving(config.path) as first, serving(config.path) as second:
        eventually(lambda: first.status()["state"]["latest"])
        time.sleep(2)
        assert second.status()["next_audit"].endswith("-02-01T06:00:00Z")
    assert len(first.events("audit finished") + second.events("audit finished")) == counts(store_url, tmp_path)[0] == 1
    assert (first.process.returncode, len(first.events("stopped"))) == (0, 1)


@slow
def test_new_rows_reach_a_receiver_through_prometheus(tmp_path, postgres, receiver, monkeypatch):
    monkeypatch.setenv("DRIFTROUNDS_STORE_URL", postgres.new_database())
    frame = log(2, rows=3000, change=interacting, since="2021-04-01")
    config = project(tmp_path, frame[~after(frame, "2021-04-01")], schedule="* * * * *")
    prometheus, alertmanager = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with serving(config) as service, Receiver() as hook:
        webhook = {"name": "hook", "webhook_configs": [{"url": f"http://127.0.0.1:{hook.port}"}]}
        route = {"receiver": "hook", "group_by": ["alertname"], "group_wait": "1s"}
        (tmp_path / "a.yml").write_text(json.dumps({"route": route, "receivers": [webhook]}))
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "deploy/prometheus/rules.yml")],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
            "scrape_configs": [{"job_name": "driftrounds", "static_configs": [{"targets": [service.url[7:]]}]}],
        }
        (tmp_path / "p.yml").write_text(json.dumps(settings))
        first = program("prometheus-alertmanager", "alertmanager"), "--config.file=a.yml", "--storage.path=a"
        second = program("prometheus"), "--config.file=p.yml", "--storage.tsdb.path=p"
        with (
            running(*first, "--cluster.listen-address=", f"--web.listen-address={alertmanager}", cwd=tmp_path),
            running(*second, f"--web.listen-address={prometheus}", cwd=tmp_path),
        ):
            assert service.audited()["recommendation"]["action"] == "keep"
            frame.to_csv(tmp_path / "new.csv", index=False)
            (tmp_path / "new.csv").replace(tmp_path / "log.csv")
            fired = eventually(lambda: [m["commonLabels"] for m in hook.messages if "action" in m["commonLabels"]], 300)
            assert (fired[0]["alertname"], fired[0]["action"]) == ("DriftroundsUpdateAdvised", "retrain")
            assert eventually(lambda: opened(receiver, "retrain"))
            panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
            for query in (target["expr"] for panel in panels for target in panel["targets"]):
                query = query.replace("$model", "m").replace("$metric", "auroc")
                answer = httpx.get(f"http://{prometheus}/api/v1/query", params={"query": query})
                assert answer.json()["data"]["result"], query
    assert not any(secret in service.log.read_text() for secret in ("store-secret", "hook-secret"))


@slow
def test_sigkill_at_random_points_loses_and_repeats_nothing(tmp_path, store_url, receiver, monkeypatch):
    config = project(tmp_path, log(4, change=sicker), QUICK, numeric=None, categorical=None)
    with monkeypatch.context() as patch:
        patch.setenv("DRIFTROUNDS_STORE_URL", f"sqlite:///{tmp_path}/rehearsal.db")
        patch.delenv("DRIFTROUNDS_ALERT_URLS")
        started = time.monotonic()
        expected = subprocess.run([*COMMAND, "audit", config, "--json"], capture_output=True, check=True).stdout
        seconds = time.monotonic() - started
    rng = random.Random(0)
    for share in sorted(rng.uniform(0.3, 1.1) for _ in range(10)):
        with running(*COMMAND, "audit", config, stdout=subprocess.DEVNULL) as process:
            time.sleep(share * seconds)
            process.kill()
    with serving(config) as service:
        service.audited()
        assert service.get("/api/v1/audits").json()["audits"] == json.loads(expected)["audits"]
        assert eventually(lambda: len(set(receiver.titles)) == 2)
    assert counts(store_url, tmp_path) == [4, 2]


# A model that waits for as long as the file "hold" exists, and can kill its own process once.
HELD = """import os, pathlib, time
here = pathlib.Path(__file__).parent
def predict(frame):
    (here / "scoring").touch()
    while (here / "hold").exists():
        time.sleep(0.05)
    if (here / "die").exists():
        (here / "die").unlink()
        os.kill(os.getpid(), 9)
    return 1 / (1 + 2.718 ** (2 - (frame.age - 60) / 10 + 0.8 * (frame.lab - 5)))
"""


def held_project(folder, extra=QUICK):
    (folder / "held.py").write_text(HELD)
    (folder / "hold").touch()
    return project(folder, log(1, change=sicker), extra, score=None, function="held.py:predict", baseline=False)


@slow
@pytest.mark.parametrize("victim", ["worker", "service"])
def test_a_kill_during_an_audit_leaves_it_due(tmp_path, store_url, receiver, victim):
    config = held_project(tmp_path)
    with serving(config) as service:
        eventually((tmp_path / "scoring").exists)
        (tmp_path / "die").touch() if victim == "worker" else service.process.kill()
        (tmp_path / "hold").unlink()
        assert victim == "service" or eventually(lambda: service.status()["runs"]["failures"] == 1)
    with serving(config):
        assert eventually(lambda: len(set(receiver.titles)) == 2)
    assert counts(store_url, tmp_path) == [1, 2]


@slow
def test_an_audit_that_takes_the_service_down_is_a_failure_and_a_clean_stop_is_none(tmp_path, store_url):
    config = held_project(tmp_path, '[service]\nretry_after = "1h"\n')
    for end in ("terminate", "kill"):
        with serving(config) as service:
            eventually((tmp_path / "scoring").exists)
            assert service.status()["runs"]["failures"] == 0
            getattr(service.process, end)()  # A worker ends with its service, and records nothing.
        (tmp_path / "scoring").unlink()
    with serving(config) as service:
        assert "killed" in eventually(lambda: service.status()["runs"]["last_error"])
        status = service.status()
        waits = datetime.fromisoformat(status["next_audit"]) - datetime.fromisoformat(status["runs"]["last_failure"])
        assert (status["runs"]["failures"], waits.total_seconds()) == (1, 3600)
    assert not (tmp_path / "scoring").exists()


# A model that never answers, from within an executor, which Python waits for at exit.
HUNG = """import concurrent.futures, time
def predict(frame):
    concurrent.futures.ThreadPoolExecutor().submit(time.sleep, 3600).result()
"""


@slow
def test_the_command_gives_up_on_a_hung_audit_records_it_and_goes_on(tmp_path):
    (tmp_path / "hung.py").write_text(HUNG)
    extra = model_table("other", numeric=None, categorical=None) + '[service]\naudit_timeout = "10s"'
    config = project(tmp_path, log(1), extra, score=None, function="hung.py:predict", baseline=False)
    ran = subprocess.run([*COMMAND, "audit", config, "--json"], capture_output=True, timeout=120)
    assert (ran.returncode, [entry["model"] for entry in json.loads(ran.stdout)["models"]]) == (1, ["other"])
    assert "audit_timeout" in reading.runs(Store("sqlite:///driftrounds.db", tmp_path))["m"].last_error


@slow
def test_one_models_unset_secret_is_reported_and_the_others_are_watched(tmp_path, receiver):
    config = project(tmp_path, log(1, change=sicker), model_table("other"), alert_urls_env=["UNSET_TEAM"])
    with serving(config) as service:
        assert eventually(lambda: opened(receiver, "other: investigate"))
        assert 'driftrounds_unusable_destinations{model="m"} 1.0' in service.get("/metrics").text
    assert "UNSET_TEAM" in service.events("alerts cannot be sent")[0]["error"]


@slow
def test_a_database_restart_during_an_audit(tmp_path, postgres, receiver, monkeypatch):
    monkeypatch.setenv("DRIFTROUNDS_STORE_URL", url := postgres.new_database())
    with serving(held_project(tmp_path)) as service:
        eventually((tmp_path / "scoring").exists)
        postgres.crash()
        try:
            (tmp_path / "hold").unlink()
            eventually(lambda: service.events("audit failed"))
            assert "driftrounds_store_up 0.0" in service.get("/metrics").text
            assert (service.get("/healthz").status_code, service.get("/").status_code) == (200, 503)
        finally:
            postgres.start()
        assert eventually(lambda: len(receiver.titles) == 2)
    assert (counts(url, tmp_path), len(opened(receiver))) == ([1, 2], 1)
    assert "store-secret" not in service.log.read_text()


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        [program("mount"), "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@slow
def test_a_full_disk_during_an_audit(tmp_path, small_disk, receiver, monkeypatch):
    monkeypatch.setenv("DRIFTROUNDS_STORE_URL", url := f"sqlite:///{small_disk}/store.db")
    Store(url, tmp_path).close()
    with serving(held_project(tmp_path)) as service:
        eventually((tmp_path / "scoring").exists)
        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(3_000_000))
        (tmp_path / "hold").unlink()
        assert "full" in eventually(lambda: service.events("audit failed"))[0]["error"]
        assert (service.get("/metrics").status_code, receiver.messages) == (200, [])
        (small_disk / "filler").unlink()
        assert eventually(lambda: len(receiver.titles) == 2)
    assert (counts(url, tmp_path), len(opened(receiver))) == ([1, 2], 1)


def test_a_full_disk_repeats_no_page_and_shows_the_store_as_down(tmp_path, small_disk, receiver):
    config, store = load_config(project(tmp_path)), Store(f"sqlite:///{small_disk}/store.db", tmp_path)
    follow(store, state("refit"))
    with store.lock("outbox/DRIFTROUNDS_ALERT_URLS#1", wait=False):
        pass  # As in a service that has sent before, the lock's file is there.
    gauges = Gauges(Overview(config, store))
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(3_000_000))
    for _ in range(5):
        with suppress(StoreError):
            Courier(config, store).finish()
    assert (b"driftrounds_store_up 0.0" in gauges.scrape(), receiver.messages) == (True, [])
    (small_disk / "filler").unlink()
    Courier(config, store).finish()
    assert (b"driftrounds_store_up 1.0" in gauges.scrape(), len(receiver.messages)) == (True, 1)


@slow
def test_a_dead_receiver_gets_its_alerts_when_it_returns(tmp_path, receiver):
    receiver.dead, config = True, project(tmp_path, log(1, change=sicker), QUICK)
    with serving(config) as service:
        eventually(lambda: receiver.refused >= 2)
        assert "driftrounds_undelivered_messages 2.0" in service.get("/metrics").text
    receiver.dead = False
    with serving(config) as service:
        eventually(lambda: "driftrounds_undelivered_messages 0.0" in service.get("/metrics").text)
    assert ["investigate" in title for title in receiver.titles] == [True, False]


@slow
def test_a_hung_audit_is_stopped_retried_and_reported_and_blocks_no_other(tmp_path, receiver):
    other = model_table("other", numeric=None, categorical=None)
    with serving(held_project(tmp_path, other + QUICK + 'audit_timeout = "15s"')) as service:
        assert service.audited("other")["recommendation"]["action"] == "investigate"
        (title,) = eventually(lambda: opened(receiver, "m: its audit is failing"))
        assert "audit_timeout" in service.status()["runs"]["last_error"]
        (tmp_path / "hold").unlink()
        assert eventually(
            lambda: title.replace("its audit is failing", "resolved").replace("opened", "resolved") in receiver.titles
        )
