"""Where a table's files are: on disk or in an object store, in partition folders, or listed by a Delta log."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

import pyarrow as pa
from pyarrow import fs

from monitor.core.errors import InputError
from monitor.sources.table import RawTable, Request, match_columns

DELTA_LOG = "_delta_log"
# The two ways in which the Iceberg specification names a table's metadata.
ICEBERG_METADATA = ("metadata/v[0-9]*.metadata.json*", "metadata/[0-9]*-*.metadata.json*")
_POINTER = "_last_checkpoint"
_ADDRESS = re.compile(r"(?P<store>[a-z][a-z\d]+://[^/?]*)(?P<key>[^?]*)\??(?P<options>.*)", re.DOTALL)
_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs")
# Any other option may be a token.
_OPTIONS = ("endpoint_override", "region", "scheme")
_REQUESTS_AT_ONCE = 8
_END_BYTES = 2**14


def iceberg_error(name: str) -> InputError:
    return InputError(
        f"{name} is an Iceberg table, whose folder also holds the rows that were replaced or deleted. "
        'Read it with a query, or from a catalog, with engine = "spark" and source = { table = "..." }.'
    )


def possible_tables(path: PurePosixPath) -> list[PurePosixPath]:
    """Where the root of a table that holds a path may be: above its partitions, and above Iceberg's data folder."""
    table = next((folder for folder in (path, *path.parents) if "=" not in folder.name), path)
    return [table, table.parent] if table.name == "data" and table.parent.name else [table]


def needed_of_log(names: Sequence[str], read: Callable[[str], bytes]) -> list[str]:
    """The log's files, less those that its last checkpoint stands for."""
    pointer = re.search(rb'"version"\s*:\s*(\d+)', read(_POINTER)) if _POINTER in names else None
    first = int(pointer[1]) if pointer else 0
    return [name for name in names if not (version := re.match(r"\d{20}", name)) or int(version[0]) >= first]


def _has_deletion_vectors(table: Any) -> bool:
    """Whether a Delta table has any, or may have. Databricks allows them by default."""
    from deltalake.exceptions import DeltaError

    if "deletionVectors" not in (table.protocol().reader_features or []):
        return False
    try:
        # Older releases of deltalake cannot say.
        return not hasattr(table, "deletion_vectors") or any(batch.num_rows for batch in table.deletion_vectors())
    except (DeltaError, OSError):  # A copy of the log lacks the vectors' files.
        return True


def live_names(root: Path, name: str) -> list[str]:
    """The live files, relative to the folder that holds the log. `name` is the table's, for messages."""
    try:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    except ImportError:
        raise InputError(f"{name} is a Delta table: install driftrounds with its delta extra.") from None
    try:
        table = DeltaTable(root)
        files = [unquote(path) for path in pa.table(table.get_add_actions())["path"].to_pylist()]
    except (DeltaError, OSError):
        raise InputError(f"The log of the Delta table {name} cannot be read. Is it whole?") from None
    mapped = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
    if mapped or _has_deletion_vectors(table):
        raise InputError(
            f"The Delta table {name} uses deletion vectors or column mapping, so its files are not its rows. "
            'Read it from a catalog, with engine = "spark" and source = { table = "..." }.'
        )
    return files


@dataclass(frozen=True)
class StoredObject:
    filesystem: fs.FileSystem
    key: str
    stamp: str
    """A text that changes with the object."""

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parents(self) -> Sequence[PurePosixPath]:
        return PurePosixPath(self.key).parents


File = Path | StoredObject


def is_address(source: str) -> bool:
    return bool(_ADDRESS.fullmatch(source))


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return len(pattern) == 1 or any(_matches(parts[skip:], pattern[1:]) for skip in range(len(parts)))
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


class Prefix:
    """The object, folder or glob that an address names."""

    def __init__(self, address: str) -> None:
        parts = _ADDRESS.fullmatch(address)
        assert parts
        store, key, options = parts.groups()
        if (scheme := store.partition(":")[0]) not in _SCHEMES:
            raise InputError(f"A source cannot begin with {scheme}://. Object stores are {', '.join(_SCHEMES)}.")
        # A secret key can hold a slash, so the password may reach into what looks like the key.
        has_password = re.match(r"\w+://[^/:]*:[^?]*@", address) or "@" in options
        if has_password or any(name not in _OPTIONS for name, _ in parse_qsl(options, keep_blank_values=True)):
            raise InputError(
                f"An address in {scheme}:// takes no credentials, and no options but {', '.join(_OPTIONS)}. "
                "Give credentials in the environment, as for the store's own tools."
            )
        names = [name for name in key.split("/") if name]
        fixed = list(takewhile(lambda name: not re.search(r"[*\[]", name), names))
        self.shown, self._glob = store + key, names[len(fixed) :]
        with self._asking():
            self._filesystem, base = fs.FileSystem.from_uri(f"{store}/{quote('/'.join(fixed))}?{options}")
        self._base = PurePosixPath(base)
        self.pattern = self._base.joinpath(*self._glob)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """A store's own text can quote a key or a signature, so only the kind of failure is passed on."""
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            code = re.search(r"AWS Error ([A-Z_]+) ", str(error))
            raise InputError(
                f"{self.shown} cannot be read ({code[1] if code else type(error).__name__}). Check the address, "
                "the network, and that the credentials in the environment may list and read it."
            ) from None

    def _under(self, folder: PurePosixPath) -> list[PurePosixPath]:
        with self._asking():
            found = self._filesystem.get_file_info(fs.FileSelector(str(folder), allow_not_found=True, recursive=True))
        return sorted(PurePosixPath(entry.path) for entry in found if entry.is_file)

    def is_object(self) -> bool:
        with self._asking():
            return not self._glob and self._filesystem.get_file_info(str(self._base)).is_file

    def _live_in(self, root: PurePosixPath, log: Sequence[PurePosixPath]) -> set[PurePosixPath]:
        """The files of a Delta table. Its log is read from a copy, so that one client alone meets the store."""

        def read(name: str) -> bytes:
            with self._asking(), self._filesystem.open_input_stream(str(root / DELTA_LOG / name), None) as stream:
                return bytes(stream.read())

        with TemporaryDirectory() as copy:
            for name in needed_of_log([str(key.relative_to(root / DELTA_LOG)) for key in log], read):
                (target := Path(copy, DELTA_LOG, name)).parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(read(name))
            return {root / name for name in live_names(Path(copy), root.name)}

    def keys(self) -> tuple[list[PurePosixPath], bool]:
        """What matches, less the files that a Delta table does not hold now; and whether a glob chose them."""
        listed = self._under(self._base)
        # The address may name one partition of a table.
        table, *above = possible_tables(self._base)
        logs: dict[PurePosixPath, list[PurePosixPath]] = {}
        for key in listed + (self._under(table / DELTA_LOG) if table != self._base else []):
            if DELTA_LOG in key.parent.parts and ".." not in key.parts:
                logs.setdefault(PurePosixPath(*key.parts[: key.parts.index(DELTA_LOG)]), []).append(key)
        keys = [key for key in listed if not self._glob or _matches(key.relative_to(self._base).parts, self._glob)]
        metadata = list(listed)
        for root in {table, *above} - {self._base}:
            with suppress(InputError):  # The credentials may reach no further than the address.
                metadata += self._under(root / "metadata")
        for root in {key.parent.parent for key in metadata if any(map(key.match, ICEBERG_METADATA))} - set(logs):
            if any(key.is_relative_to(root) for key in keys):
                raise iceberg_error(root.name)
        for root, log in logs.items():
            if any(key.is_relative_to(root) for key in keys):
                live = self._live_in(root, log)
                if any(key.is_relative_to(self._base) for key in live.difference(listed)):
                    raise InputError(f"The Delta table {root.name} lacks files that its log lists. Is it whole?")
                keys = [key for key in keys if key in live or not key.is_relative_to(root)]
        return keys, bool(self._glob)

    def objects(self, keys: Sequence[PurePosixPath]) -> list[StoredObject]:
        def described(key: PurePosixPath) -> StoredObject:
            # Times are kept to the second, so it takes the ETag, among the metadata, to show every change.
            entry = self._filesystem.get_file_info(str(key))
            with self._filesystem.open_input_file(str(key)) as file:
                stamp = f"{key}:{entry.size}:{entry.mtime_ns}:{sorted(file.metadata().items())}"
            return StoredObject(self._filesystem, str(key), stamp)

        with self._asking(), ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(described, keys))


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
    """The files, less those that a Delta table has removed or has yet to commit. Iceberg's are refused."""
    folders = {folder for parent in {path.parent for path in files} for folder in (parent, *parent.parents)}
    tables = {folder: _delta_files(folder) for folder in folders if (folder / DELTA_LOG).is_dir()}
    for folder in folders - set(tables):  # A Delta table may keep Iceberg's metadata too.
        if any(any(folder.glob(pattern)) for pattern in ICEBERG_METADATA):
            raise iceberg_error(folder.name)
    return [
        path for path in files if all(path in listed for root, listed in tables.items() if path.is_relative_to(root))
    ]
