"""A Delta table's log, which alone says which of its files are live."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from monitor.core.errors import InputError

DELTA_LOG = "_delta_log"
_POINTER = "_last_checkpoint"


def needed_of_log(names: Sequence[str], read: Callable[[str], bytes]) -> list[str]:
    """The log's files, less those that its last checkpoint stands for."""
    pointer = re.search(rb'"version"\s*:\s*(\d+)', read(_POINTER)) if _POINTER in names else None
    first = int(pointer[1]) if pointer else 0
    return [name for name in names if not (version := re.match(r"\d{20}", name)) or int(version[0]) >= first]


def live_names(root: Path, name: str) -> list[str]:
    """The live files, relative to the folder that holds the log. `name` is the table's, for messages."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(f"{name} is a Delta table: install driftrounds with its delta extra.") from None
    try:
        table = DeltaTable(root)
        files = [unquote(own) for own in pa.table(table.get_add_actions())["path"].to_pylist()]
    except (DeltaError, OSError):
        raise InputError(f"The log of the Delta table {name} cannot be read. Is it whole?") from None
    mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    if mapped or "deletionVectors" in (table.protocol().reader_features or []):
        raise InputError(
            f"The Delta table {name} uses deletion vectors or column mapping, so its files are not its rows. "
            'Read it from a catalog, with engine = "spark" and source = { table = "..." }.'
        )
    return files
