import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

import pytest  # noqa: E402

from monitor.cli import main  # noqa: E402
from tests.programs import Postgres, Receiver  # noqa: E402


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True, scope="session")
def without_the_users_settings():
    """A developer's own store and receivers must not be touched."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("DRIFTROUNDS_") and "TEST" not in name]:
            patch.delenv(name)
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        yield


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("DRIFTROUNDS_TEST_DATA", "(unset)"))
    if not (folder / "stroke.csv.gz").exists():
        pytest.skip("set DRIFTROUNDS_TEST_DATA to the folder of public data sets (see docs/development.md)")
    return folder


@pytest.fixture(scope="module")
def real_config(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    for path in [*data.glob("*.csv.gz"), data / "driftrounds.toml"]:
        shutil.copyfile(path, folder / path.name)
    return folder / "driftrounds.toml"


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not strict JSON"))

    @property
    def text(self):
        return " ".join(self.out.split())


@pytest.fixture
def cli(monkeypatch, capsys):
    """The command, in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["driftrounds", *map(str, arguments)])
        monkeypatch.setattr(sys, "warnoptions", ["error::RuntimeWarning"])
        with pytest.raises(SystemExit) as ended:
            main()
        return Ran(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store_url(request, tmp_path, monkeypatch):
    sqlite = f"sqlite:///{tmp_path / 'store.db'}"
    url = sqlite if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("DRIFTROUNDS_STORE_URL", url)
    return url


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as webhook:
        monkeypatch.setenv("DRIFTROUNDS_ALERT_URLS", f"json://127.0.0.1:{webhook.port}/hook-secret")
        yield webhook
