"""Parquet files."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from monitor.errors import InputError
from monitor.sources.table import RawTable, Request, match_columns


def read_parquet(path: Path, request: Request) -> RawTable:
    try:
        with pq.ParquetFile(path) as file:
            header = file.schema_arrow.names
            found = match_columns(header, request, path.name)
            data = file.read([header[index] for index in found.values()]).rename_columns(list(found))
    except (pa.ArrowException, OSError):
        raise InputError(f"{path.name} cannot be read as Parquet. Is it whole?") from None
    return RawTable.of(data, path.name, header)
