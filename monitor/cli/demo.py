"""driftrounds demo."""

import shlex
from datetime import UTC, datetime
from pathlib import Path

from monitor.cli.audit import run_audit
from monitor.cli.terminal import say, warn
from monitor.core.errors import InputError
from monitor.jobs.demo import CONFIG_NAME, write_hospital


def run_demo(folder: Path) -> int:
    config = folder / CONFIG_NAME
    if not config.exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder} already holds other files. Choose a new folder with --folder.")
        warn(f"Writing a synthetic hospital to {folder}")
        write_hospital(folder, datetime.now(UTC).date())
    status = run_audit(config, None, None, as_json=False, fail_on_alert=False)
    say(f"\nAll of this data is synthetic. The files and their configuration are in {folder}, to copy from.")
    say(f"{folder / 'chart-review'} has reports with a proxy label and no outcomes, for the manual's chart review.")
    say("See the evidence in the dashboard, at http://127.0.0.1:8000:\n")
    say(f"  driftrounds serve {shlex.quote(str(config))}\n")
    return status
