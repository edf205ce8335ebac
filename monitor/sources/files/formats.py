"""A file, a folder or a glob, of any supported kind; or Parquet in an object store."""

from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import TypeVar

from monitor.core.errors import InputError
from monitor.sources.files.delimited import read_delimited
from monitor.sources.files.excel import read_workbook
from monitor.sources.files.json_lines import is_json_lines, named_json_lines, read_json_lines
from monitor.sources.files.locations import File, Prefix, is_address, live, with_partitions
from monitor.sources.files.parquet import read_parquet
from monitor.sources.table import RawTable, Request, join_tables

PARQUET = {".parquet", ".pq"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_Listed = TypeVar("_Listed", bound=PurePath)


def _table_in_folder(files: list[_Listed]) -> list[_Listed]:
    """A folder's Parquet files or, if it has none, its JSON Lines."""
    return [file for file in files if file.suffix.lower() in PARQUET] or list(filter(named_json_lines, files))


def _matching_objects(prefix: Prefix) -> Sequence[File]:
    if prefix.is_object():
        keys = [prefix.pattern]
    else:
        keys, chosen = prefix.keys()
        keys = [key for key in keys if not _set_aside(key, prefix.pattern)]
        keys = keys if chosen else _table_in_folder(keys)
    if other := [key.name for key in keys if key.suffix.lower() not in PARQUET]:
        raise InputError(
            f"{prefix.shown} matches {other[0]}, but only .parquet files are read from an object store. Copy other "
            "files to a folder, or mount the store as one."
        )
    return prefix.objects(keys)


def matching_files(pattern: str, folder: Path) -> Sequence[File]:
    if is_address(pattern):
        return _matching_objects(Prefix(pattern))
    path = folder / Path(pattern).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        matches = list(path.rglob("*"))
    else:
        root = Path(path.anchor) if Path(pattern).expanduser().is_absolute() else folder
        matches = list(root.glob(str(path.relative_to(root))))
    files = sorted(match for match in matches if match.is_file() and not _set_aside(match, path))
    return live(_table_in_folder(files) if path.is_dir() else files)


def _set_aside(match: PurePath, pattern: PurePath) -> bool:
    """Whether it is a lock, a marker or in a working folder, such as _temporary, that the pattern does not name."""
    folders = [name for name in match.parent.parts if name not in pattern.parts and "=" not in name]
    marker = match.name.startswith("_") and not match.suffix
    return marker or match.name.startswith(("~$", ".")) or any(name.startswith(("_", ".")) for name in folders)


def find_files(pattern: str, folder: Path) -> Sequence[File]:
    if not (files := matching_files(pattern, folder)):
        if is_address(pattern):
            raise InputError(f"No Parquet file matches {Prefix(pattern).shown}.")
        raise InputError(f"No file matches '{pattern}' in {folder}.")
    return files


def read_file(path: File, request: Request, numbers: Sequence[str] = ()) -> RawTable:
    """`numbers` are columns that will be read as numbers and as nothing else, so that their text need not be kept."""
    if not isinstance(path, Path) or path.suffix.lower() in PARQUET:
        table = read_parquet(path, request)
    elif path.suffix.lower() in _WORKBOOKS:
        table = read_workbook(path, request, numbers)
    else:
        table = (read_json_lines if is_json_lines(path) else read_delimited)(path, request, numbers)
    return with_partitions(table, path, request)


def read_files(pattern: str, folder: Path, request: Request) -> RawTable:
    return join_tables([read_file(path, request) for path in find_files(pattern, folder)], request)
