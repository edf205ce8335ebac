"""A scoring function's code cannot change under the audits that it gave."""

import hashlib
import sys

import pytest

from monitor.core.usercode import load_object
from tests.logs import log, project

MODEL = "from scipy.special import expit\n{}\ndef predict(frame):\n    return expit(frame['age'] / 10 - 8 + SHIFT)\n"


@pytest.mark.parametrize(
    ("function", "line", "changed"),
    [
        ("model.py:predict", "from tuning import SHIFT", "tuning.py"),
        ("model.py:predict", "from parts.tuning import SHIFT", "parts/tuning.py"),
        ("installed_model:predict", "", "site/installed_model.py"),
    ],
)
def test_a_change_to_any_of_its_code_is_refused(cli, tmp_path, monkeypatch, function, line, changed):
    def audit(shift, *options):
        (tmp_path / changed).write_text(("" if line else MODEL.format("")) + f"SHIFT = {shift}\n")
        ran = cli("audit", config, *options)
        sys.modules.pop("installed_model", None)
        return ran

    (tmp_path / changed).parent.mkdir(exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    (tmp_path / "model.py").write_text(MODEL.format(line))
    config = project(tmp_path, log(1, 200), score=None, function=function, baseline=False, interim=False)
    assert [audit(0).status, audit(0).status] == [0, 0]
    refused = audit(0.25)
    assert (refused.status, "--restate" in refused.err) == (2, True)
    assert audit(0.25, "--restate").status == 0


def test_a_lone_files_digest_is_its_sha256(cli, tmp_path):
    (tmp_path / "model.py").write_text(MODEL.format("SHIFT = 0"))
    config = project(tmp_path, log(1, 200), score=None, function="model.py:predict", baseline=False, interim=False)
    (audit,) = cli("audit", config, "--json").json["audits"]
    assert audit["provenance"]["model"] == hashlib.sha256((tmp_path / "model.py").read_bytes()).hexdigest()


def test_a_file_may_be_named_after_the_library_that_it_imports(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/some_booster.py").write_text("def load():\n    return 7\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    (tmp_path / "some_booster.py").write_text("import some_booster\nMODEL = some_booster.load()\n")
    assert load_object("some_booster.py:MODEL", tmp_path) == 7
    del sys.modules["some_booster"]
