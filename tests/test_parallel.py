"""Work shared with forked helpers gives what one process gives, whatever befalls them."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import skops.io
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from monitor.core import parallel
from monitor.core.errors import InputError
from monitor.core.parallel import in_parallel
from monitor.prepare.scoring.sklearn_model import is_plain_sklearn
from monitor.sources import source
from tests.logs import log, project, reweighted
from tests.programs import ROOT, eventually, running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
HERE = os.getpid()


@pytest.fixture
def helped(monkeypatch, tmp_path):
    """Helpers start at once, and get three items in four. Gives how many they have taken."""
    tally, take = tmp_path / "helped", parallel._take
    tally.touch()

    def in_turn(taken, index):
        if os.getpid() == HERE:
            return index % 4 == 3 and take(taken, index)
        if free := index % 4 != 3 and take(taken, index):
            with tally.open("a") as file:
                file.write(".")
        return free

    monkeypatch.setenv(parallel.PROCESSES, "3")
    monkeypatch.setattr(parallel, "_WORTH_SECONDS", 1e-9)
    monkeypatch.setattr(parallel, "_take", in_turn)
    return lambda: len(tally.read_text())


def test_results_come_in_order(helped):
    assert list(in_parallel(lambda own: time.sleep(own % 3 / 200) or own**2, range(60))) == [n**2 for n in range(60)]
    assert helped()


@pytest.mark.parametrize("why", ["told", "short", "unsafe", "threads"])
def test_no_helper_starts_where_it_should_not(helped, monkeypatch, why):
    if why == "short":
        monkeypatch.setattr(parallel, "_WORTH_SECONDS", 60)
    monkeypatch.setenv(parallel.PROCESSES, "1" if why == "told" else "3")
    monkeypatch.setenv("OMP_NUM_THREADS", "4" if why == "threads" else "1")
    assert set(in_parallel(lambda _: os.getpid(), range(20), fork=why != "unsafe")) == {HERE}


def test_a_count_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv(parallel.PROCESSES, "all")
    with pytest.raises(InputError, match=parallel.PROCESSES):
        list(in_parallel(abs, [1]))


def test_an_error_is_raised_here_in_its_turn(helped):
    def work(own):
        if own in (9, 11):
            raise InputError(f"{own} in {os.getpid()}")
        return own

    seen = []
    with pytest.raises(InputError, match=f"^9 in {HERE}$"):
        seen.extend(in_parallel(work, range(30)))
    assert seen == list(range(9))


@pytest.mark.parametrize("fate", ["killed", "unsendable"])
def test_what_a_helper_cannot_deliver_is_done_again(helped, fate):
    def work(own):
        if os.getpid() != HERE and fate == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return lambda: own

    assert [made() for made in in_parallel(work, range(20))] == list(range(20))


CUT_OFF = """import multiprocessing.connection, os, time
from monitor.core.parallel import in_parallel
here = os.getpid()
def half(pipe, data):
    os.write(pipe.fileno(), data[:-1])
    os.kill(os.getpid(), 9)
def work(own):
    if os.getpid() != here:
        multiprocessing.connection.Connection._send = half
    time.sleep(0.2)
    return own
assert list(in_parallel(work, range(6))) == list(range(6))
"""


def test_a_helper_that_is_killed_while_it_sends_stalls_nothing():
    environment = os.environ | {parallel.PROCESSES: "2"}
    assert subprocess.run([sys.executable, "-c", CUT_OFF], env=environment, cwd=ROOT, timeout=30).returncode == 0


def test_a_machine_that_allows_too_few_processes_is_left_with_none_waiting(helped, monkeypatch):
    forks, before = [os.fork], multiprocessing.active_children()

    def fork():
        if not forks:
            raise BlockingIOError
        return forks.pop()()

    monkeypatch.setattr(os, "fork", fork)
    assert list(in_parallel(abs, range(9))) == list(range(9))
    assert eventually(lambda: not forks and multiprocessing.active_children() == before, 5)


STUCK = r"""import os, time
from monitor.core.parallel import in_parallel
def work(own):
    os.write(1, b"%d\n" % os.getpid())  # One write, so that the lines of two processes cannot mix.
    time.sleep(600 if own else 0.2)
list(in_parallel(work, range(9)))
"""


def has_ended(process):
    with suppress(OSError):
        return "(zombie)" in Path(f"/proc/{process}/status").read_text()
    return True


def test_a_helper_ends_when_its_parent_is_killed():
    environment = os.environ | {parallel.PROCESSES: "2"}
    with running(sys.executable, "-c", STUCK, stdout=subprocess.PIPE, env=environment, cwd=ROOT) as parent:
        (helper,) = {int(parent.stdout.readline()) for _ in range(3)} - {parent.pid}
        assert not has_ended(helper)
        parent.kill()
        assert eventually(lambda: has_ended(helper), 20)


def stored(cli, config):
    records = cli("audit", config, "--json").json["audits"]
    for path in config.parent.glob("*.db*"):
        if path.is_file():
            path.unlink()
    return json.dumps([own | {"revision": None} for own in records])


def test_helpers_change_no_audit(cli, tmp_path, monkeypatch, helped):
    frame = log(4, change=reweighted)
    frame.to_parquet(tmp_path / "log.parquet")
    reference = frame[frame["time"] < "2021"]
    skops.io.dump(LogisticRegression().fit(reference[["age", "lab"]], reference["label"]), tmp_path / "m.skops")
    config = project(tmp_path, source="log.parquet", patient="mrn", artifact="m.skops")
    shared = stored(cli, config)
    assert helped() > 10
    assert '"winner": "re' in shared
    monkeypatch.setenv(parallel.PROCESSES, "1")
    assert stored(cli, config) == shared


def test_what_a_helper_notices_in_its_rows_is_told(cli, tmp_path, helped):
    frame = log(4, rows=6000)
    frame.loc[frame["time"].between("2021-07-01", "2021-07-02"), "lab"] = np.inf
    frame.to_parquet(tmp_path / "log.parquet")
    ran = cli("audit", project(tmp_path, source="log.parquet"))
    assert helped() and "'lab' has infinite values" in ran.text + ran.err


def test_very_large_windows_are_held_one_at_a_time(cli, tmp_path, monkeypatch, helped):
    log(4).to_parquet(tmp_path / "log.parquet")
    config = project(tmp_path, source="log.parquet")
    with monkeypatch.context() as patch:
        patch.setattr(source, "_CELLS_AT_ONCE", 100)
        stored(cli, config)
        assert not helped()
    stored(cli, config)
    assert helped()


@pytest.mark.parametrize(
    ("model", "plain"),
    [
        (make_pipeline(StandardScaler(), RandomForestClassifier()), True),
        (make_pipeline(FunctionTransformer(np.log1p), LogisticRegression()), True),
        (make_pipeline(FunctionTransformer(reweighted), LogisticRegression()), False),
        (make_pipeline(make_column_transformer((StandardScaler(), [0]), n_jobs=2), LogisticRegression()), False),
        (make_pipeline(StandardScaler(), LGBMClassifier()), False),
        (LGBMClassifier(), False),
    ],
)
def test_only_plain_scikit_learn_runs_in_a_fork(model, plain):
    assert is_plain_sklearn(model) == plain


def tuned(own, before=""):
    """The environment in which the command imports NumPy."""
    script = f"from monitor.cli import machine; {before}machine.tune(); import numpy, os, json"
    command = [sys.executable, "-Werror", "-c", f"{script}; print(json.dumps(dict(os.environ)))"]
    return json.loads(subprocess.run(command, env=own, cwd=ROOT, capture_output=True, check=True).stdout)


def test_the_command_sets_up_the_libraries_and_leaves_the_users_settings():
    usual = {parallel.PROCESSES: str(min(len(os.sched_getaffinity(0)), 3)), "OMP_NUM_THREADS": "1"}
    own = {parallel.PROCESSES: "7", "OMP_NUM_THREADS": "2"}
    assert tuned({}).items() >= usual.items()
    assert tuned(own).items() >= own.items()


def test_numpy_accepts_the_setting_for_zen_4():
    has_avx2 = " avx2 " in Path("/proc/cpuinfo").read_text()
    assert ("NPY_ENABLE_CPU_FEATURES" in tuned({}, f"machine._is_zen_4 = lambda: {has_avx2}; ")) == has_avx2
