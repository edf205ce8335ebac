"""What a file's place says of it: whether it belongs to its table, its partition columns, and whether it changed."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePath
from urllib.parse import unquote

import pyarrow as pa

from monitor.core.errors import InputError
from monitor.sources.files.delta import DELTA_LOG, live_names
from monitor.sources.files.objects import StoredObject
from monitor.sources.table import RawTable, Request, match_columns

File = Path | StoredObject
_END_BYTES = 2**14


def stamp(path: File) -> str:
    """A text that changes with the file.

    A copy can keep its modification time, and on Windows the change time is that of creation. So both ends are read
    too: SQLite counts its changes in the first bytes, and Parquet describes its columns in the last.
    """
    if isinstance(path, StoredObject):
        return path.stamp
    status = path.stat()
    with path.open("rb") as file:
        head = file.read(_END_BYTES)
        file.seek(max(status.st_size - _END_BYTES, 0))
        ends = zlib.crc32(head + file.read(_END_BYTES))
    return f"{path}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{ends}"


def partition_folders(path: File) -> list[PurePath]:
    """The folders named key=value that hold a file, the innermost first."""
    return list(takewhile(lambda folder: "=" in folder.name, path.parents))


def with_partitions(table: RawTable, path: File, request: Request) -> RawTable:
    """The table with the wanted columns that Hive's folder names hold."""
    pairs = [[unquote(part) for part in folder.name.split("=", 1)] for folder in partition_folders(path)]
    data, keys = table.data, [key for key, _ in pairs]
    for name, index in match_columns(keys, request, path.name).items():
        if name not in data.column_names:
            value = None if pairs[index][1] == "__HIVE_DEFAULT_PARTITION__" else pairs[index][1]
            data = data.append_column(name, pa.repeat(pa.scalar(value, pa.large_string()), len(table)))
    return replace(table, data=data, header=[*table.header, *keys])


def _delta_files(root: Path) -> set[Path]:
    files = {root / name for name in live_names(root, root.name)}
    if not all(path.is_file() for path in files):
        raise InputError(f"The Delta table {root.name} lacks files that its log lists. Is it whole?")
    return files


def live(files: Sequence[Path]) -> list[Path]:
    """The files, less those that a Delta table has removed or has yet to commit."""
    folders = {folder for parent in {path.parent for path in files} for folder in (parent, *parent.parents)}
    tables = {folder: _delta_files(folder) for folder in folders if (folder / DELTA_LOG).is_dir()}
    return [path for path in files if all(path in own for root, own in tables.items() if path.is_relative_to(root))]
