"""A file, a folder or a glob, of any supported kind."""

from pathlib import Path

from monitor.core.errors import InputError
from monitor.sources.delimited import read_delimited
from monitor.sources.excel import read_workbook
from monitor.sources.folders import live, with_partitions
from monitor.sources.parquet import read_parquet
from monitor.sources.table import RawTable, Request, join_tables

PARQUET = {".parquet", ".pq"}
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def matching_files(pattern: str, folder: Path) -> list[Path]:
    path = folder / Path(pattern).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        matches = [match for match in path.rglob("*") if match.suffix.lower() in PARQUET]
    else:
        root = Path(path.anchor) if Path(pattern).expanduser().is_absolute() else folder
        matches = list(root.glob(str(path.relative_to(root))))
    return live(sorted(match for match in matches if match.is_file() and not _set_aside(match, path)))


def _set_aside(match: Path, pattern: Path) -> bool:
    """Whether it is a lock, a marker or in a working folder, such as _temporary, that the pattern does not name."""
    folders = [name for name in match.parent.parts if name not in pattern.parts and "=" not in name]
    marker = match.name.startswith("_") and not match.suffix
    return marker or match.name.startswith(("~$", ".")) or any(name.startswith(("_", ".")) for name in folders)


def find_files(pattern: str, folder: Path) -> list[Path]:
    if not (files := matching_files(pattern, folder)):
        raise InputError(f"No file matches '{pattern}' in {folder}.")
    return files


def read_file(path: Path, request: Request) -> RawTable:
    suffix = path.suffix.lower()
    reader = read_parquet if suffix in PARQUET else read_workbook if suffix in _WORKBOOKS else read_delimited
    return with_partitions(reader(path, request), path, request)


def read_files(pattern: str, folder: Path, request: Request) -> RawTable:
    return join_tables([read_file(path, request) for path in find_files(pattern, folder)], request)
