"""Parquet files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from monitor.core.errors import InputError
from monitor.sources.files.folders import File
from monitor.sources.table import RawTable, Request, match_columns


@contextmanager
def open_parquet(path: File, **options: Any) -> Iterator[pq.ParquetFile]:
    where, filesystem = (path, None) if isinstance(path, Path) else (path.key, path.filesystem)
    try:
        with pq.ParquetFile(where, filesystem=filesystem, **options) as file:
            yield file
    except (pa.ArrowException, OSError):
        also = ", and can its store be reached" if filesystem else ""
        raise InputError(f"{path.name} cannot be read as Parquet. Is it whole{also}?") from None


def _with_zones(data: pa.Table, file: pq.ParquetFile) -> pa.Table:
    """Spark's and Hive's default timestamps are in UTC, but do not say so."""
    for name in {column.path for column in file.schema if column.physical_type == "INT96"} & set(data.column_names):
        zoned = data[name].cast(pa.timestamp(data[name].type.unit, "UTC"))
        data = data.set_column(data.column_names.index(name), name, zoned)
    return data


def as_raw(data: pa.Table, file: pq.ParquetFile, origin: str, columns: Mapping[str, str], row: int = 1) -> RawTable:
    """Rows read from a file, of which the first is its `row`. `columns` gives the file's own name for each."""
    data = _with_zones(data, file).select(list(columns.values())).rename_columns(list(columns))
    return RawTable.of(data, origin, file.schema_arrow.names, row)


def stored_names(file: pq.ParquetFile, request: Request, origin: str) -> dict[str, str]:
    """The file's own name for each wanted column that it has."""
    header = file.schema_arrow.names
    return {name: header[index] for name, index in match_columns(header, request, origin).items()}


def read_parquet(path: File, request: Request) -> RawTable:
    with open_parquet(path) as file:
        columns = stored_names(file, request, path.name)
        return as_raw(file.read(list(columns.values())), file, path.name, columns)
