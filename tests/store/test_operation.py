"""A store that is missing, frozen, idle or readable by others."""

import sqlite3
import threading
import time
from contextlib import closing

import pytest

from monitor.store import Store
from monitor.store.store import Busy
from tests.logs import project
from tests.programs import eventually
from tests.service.states import follow, state
from tests.service.test_web import client_for
from tests.store.released import released_project, rows_of


@pytest.mark.parametrize("command", ["backup --out=copy.db", "incidents", "acknowledge 1 --by=me --note=seen"])
def test_an_operators_command_makes_no_store(cli, tmp_path, store_url, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    name, *options = command.split()
    ran = cli(name, project(tmp_path), *options)
    assert (ran.status, "DRIFTROUNDS_STORE_URL" in ran.err) == (2, True)
    assert ([path.name for path in tmp_path.iterdir()], rows_of(tmp_path, store_url)) == (["driftrounds.toml"], {})


def test_an_old_store_is_backed_up_without_being_migrated(cli, tmp_path):
    config, before = released_project(tmp_path), rows_of(tmp_path)
    assert cli("backup", config, "--out", tmp_path / "copy.db").status == 0
    assert rows_of(tmp_path) == rows_of(tmp_path, "sqlite:///copy.db") == before


def test_the_files_are_the_owners_alone_and_open_ones_are_tightened(tmp_path):
    def modes():
        return {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}

    follow(store := Store("sqlite:///s", tmp_path), state("keep"))
    private = {"s": 0o600, "s-wal": 0o600, "s-shm": 0o600, "s-locks": 0o700}
    assert modes() == private
    for name, mode in private.items():
        (tmp_path / name).chmod(mode | 0o044)
    Store("sqlite:///s", tmp_path, existing=True)
    assert modes() == private
    store.close()


def test_a_lock_outlasts_idle_session_timeout_and_ends_with_its_holder(tmp_path, postgres):
    url = postgres.new_database() + "?options=-c%20idle_session_timeout%3D300"
    first, second = Store(url, tmp_path), Store(url, tmp_path)
    with first.lock("m", wait=False):
        time.sleep(1)
        with pytest.raises(Busy), second.lock("m", wait=False):
            pass
    with second.lock("m", wait=True) as connection:
        assert connection.exec_driver_sql("SELECT 1").scalar() == 1


@pytest.mark.slow
def test_a_frozen_store_is_scraped_from_the_last_known_state(tmp_path, store_url, request):
    follow(store := Store(store_url, tmp_path), state("retrain"))
    client = client_for(project(tmp_path))
    known = eventually(lambda: "store_up 1.0" in (text := client.get("/metrics").text) and text)
    assert 'action="retrain",model="m"} 1.0' in known
    if store.is_sqlite:
        freeze = closing(holder := sqlite3.connect(store.engine.url.database, isolation_level=None))
        holder.execute("BEGIN EXCLUSIVE")
    else:
        freeze = request.getfixturevalue("postgres").frozen()
    with freeze:
        threads = threading.active_count()
        assert {client.get("/metrics").text for _ in range(20)} == {known.replace("store_up 1.0", "store_up 0.0")}
        assert threading.active_count() <= threads + 3
    assert eventually(lambda: client.get("/metrics").text == known)
