"""Progress, on a real terminal and in a log."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.logs import log, project, sicker


def test_a_log_gets_one_line_for_a_short_audit(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("monitor.cli.terminal.monotonic", lambda: 0.0)
    ran = cli("audit", project(tmp_path, log(2, change=sicker)))
    assert ran.err.splitlines() == ["m: reading"]


@pytest.mark.slow
def test_a_terminal_gets_one_bar_and_json_stays_clean(tmp_path):
    screen, terminal = pytest.importorskip("pty").openpty()
    command = [sys.executable, "-m", "monitor", "audit", project(tmp_path, log(2)), "--json"]
    with (tmp_path / "out.json").open("w") as out:
        environment = os.environ | {"TERM": "xterm", "COLUMNS": "60", "PYTHONUTF8": "1"}
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # Linux ends a terminal's output with an error.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert process.wait() == 0
    assert len(json.loads((tmp_path / "out.json").read_text())["audits"]) == 2
    assert all(text in shown.decode() for text in ("m ", "━", "2021 Q2"))
    assert (shown.count(b"\n"), shown.endswith(b"\x1b[2K")) == (1, True)  # One line, which is erased.
