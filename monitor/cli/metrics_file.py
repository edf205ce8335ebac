"""The file of driftrounds audit --metrics-file, for node_exporter's textfile collector."""

import os
import tempfile
from contextlib import closing
from pathlib import Path

from monitor.config import Config
from monitor.core.errors import InputError
from monitor.service.gauges import Gauges
from monitor.service.overview import Overview
from monitor.store import Store

_MARK = b"# HELP driftrounds_"


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return file.read(len(_MARK)) in (_MARK, b"")


def write_metrics(config: Config, path: Path) -> None:
    """Write every model's series in one step, so that a reader sees the old file or the new."""
    with closing(Store(config.store_url, config.folder)) as store:
        content = Gauges(Overview(config, store)).for_file()
    try:
        if not _is_replaceable(path):
            raise InputError(f"{path} exists, and is not a metrics file of driftrounds. Choose another name.")
        # The collector reads no subfolder, and a rename is atomic only within a file system.
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".driftrounds-") as folder:
            with (draft := Path(folder, "metrics")).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.chmod(0o644)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None
