"""Parquet files, read whole or a span at a time: only the needed columns, and the row groups that hold its days."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from detectors.core.arrays import Array
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError, utf8_path
from monitor.core.periods import DAY, Span
from monitor.sources.files.locations import File, StoredObject, stamp, with_partitions
from monitor.sources.source import Source
from monitor.sources.table import RawTable, Request, join_tables, match_columns
from monitor.sources.times import LAST_ZERO, future_from, row_times, stray_notes

# About 12 MB of numbers: large enough that the work for each column is small beside the work for each cell.
_BATCH_CELLS = 1_500_000
_DATED = pa.types.is_timestamp, pa.types.is_date


@contextmanager
def open_parquet(path: File, **options: Any) -> Iterator[pq.ParquetFile]:
    where, filesystem = (utf8_path(str(path)), None) if isinstance(path, Path) else (path.key, path.filesystem)
    try:
        # Nanoseconds end in 2262, and would wrap Spark's 9999-12-31 round to 1816.
        with pq.ParquetFile(where, filesystem=filesystem, coerce_int96_timestamp_unit="us", **options) as file:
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


class _Undated(Exception):
    """A file's times are not stored as times."""


@dataclass(frozen=True)
class _Layout:
    """Where a file keeps the wanted columns. A folder's files mostly share it."""

    schema: pa.Schema
    columns: dict[str, str]
    """The file's own name for each."""
    time: int
    """The place of the time among Parquet's columns, which count the parts of a nested one."""
    empty: RawTable

    @classmethod
    def of(cls, file: pq.ParquetFile, request: Request, time: str, name: str) -> "_Layout":
        schema = file.schema_arrow
        header, found = schema.names, match_columns(schema.names, request, name)
        if time not in found or not any(test(schema.types[found[time]]) for test in _DATED):
            raise _Undated
        columns = {wanted: header[index] for wanted, index in found.items()}
        empty = schema.empty_table().select(list(columns.values())).rename_columns(list(columns))
        place = [column.path for column in file.schema].index(columns[time])
        return cls(schema, columns, place, RawTable.of(empty, name, header))


@dataclass
class _Group:
    path: File
    index: int
    first_row: int
    columns: dict[str, str]
    """The file's own name for each."""
    version: str
    earliest: datetime = datetime.min
    latest: datetime = datetime.max
    """No row lies outside these two."""
    _days: tuple[Array, Array, Array] | None = None

    def times(self, settings: SourceSettings) -> Array:
        return np.concatenate([row_times(table, settings) for table in self.batches([settings.time])])

    def days(self, settings: SourceSettings) -> tuple[Array, Array, Array]:
        """Each day that has rows, its first row and how many. Counted when first needed, so old groups are not read."""
        self._days = self._days or np.unique(
            self.times(settings).astype("datetime64[D]"), return_index=True, return_counts=True
        )
        return self._days

    def size(self, settings: SourceSettings, span: Span) -> int:
        days, _, counts = self.days(settings)
        return int(counts[span.holds(days)].sum())

    def is_in_order(self, settings: SourceSettings) -> bool:
        """Whether each day's rows follow the last day's."""
        _, firsts, counts = self.days(settings)
        return np.array_equal(firsts, np.cumsum(counts) - counts)

    def opening_row(self, settings: SourceSettings, span: Span) -> int:
        """The number of the first row in a span, which must have one."""
        days, firsts, _ = self.days(settings)
        return self.first_row + int(firsts[span.holds(days)].min())

    def batches(self, names: Sequence[str]) -> Iterator[RawTable]:
        request, columns = Request(names), {name: self.columns[name] for name in names if name in self.columns}
        stored, row = list(columns.values()), self.first_row
        with open_parquet(self.path) as file:
            schema, metadata = file.schema_arrow, file.metadata
        # Levels read as a dictionary are typed once each. One of identifiers or notes would grow with every batch.
        chunks = map(metadata.row_group(self.index).column, range(metadata.num_columns))
        short = {chunk.path_in_schema for chunk in chunks if chunk.total_uncompressed_size < 4 * chunk.num_values}
        words = [name for name in short & {*stored} if schema.field(name).type in (pa.string(), pa.large_string())]
        # A store is slow to answer, so it is asked for whole columns at once.
        remote = isinstance(self.path, StoredObject)
        with open_parquet(
            self.path, metadata=metadata, buffer_size=2**16, pre_buffer=remote, read_dictionary=words
        ) as file:
            for batch in file.iter_batches(max(_BATCH_CELLS // len(stored), 2000), [self.index], stored):
                table = as_raw(pa.Table.from_batches([batch]), file, self.path.name, columns, row)
                yield with_partitions(table, self.path, request)
                row += len(batch)


@dataclass(frozen=True)
class _Bookmark:
    """Where the reading of a row group stopped. A group can only be read forwards, and the next span mostly follows."""

    group: _Group
    columns: Sequence[str]
    table: RawTable
    rest: Iterator[RawTable]


class ParquetSource(Source):
    def __init__(self, settings: SourceSettings, request: Request, now: datetime, files: Sequence[File]) -> None:
        super().__init__(settings, request)
        self._groups: list[_Group] = []
        self._bookmark: _Bookmark | None = None
        # Stacking the empty tables finds a column that no file has, and notes one that some lack.
        self._no_rows = join_tables(list(self._headers(files)), request)
        last = None
        for group in sorted(self._groups, key=lambda group: group.latest, reverse=True):
            if group.earliest < now and (last is None or group.latest > last):
                times = group.times(self.settings)
                last = max(
                    filter(None, [last, *np.sort(times[times < np.datetime64(now)])[-1:].tolist()]), default=None
                )
        self.last_day = last.date() if last else None
        self.has_later = any(group.latest >= now for group in self._groups)
        future = future_from(now)
        if odd := [group for group in self._groups if group.earliest < LAST_ZERO or group.latest >= future]:
            days = (group.days(settings)[::2] for group in odd)
            self.notes |= stray_notes(settings.time, now, *map(np.concatenate, zip(*days, strict=True)))

    def _headers(self, files: Sequence[File]) -> Iterator[RawTable]:
        """Index each file, and give its empty table. One that is complete, and like the last, is left out."""
        layout, last, needed = None, None, set(self.request.columns) - set(self.request.optional)
        for path in files:
            with open_parquet(path) as file:
                if layout is None or layout.schema != file.schema_arrow:
                    layout = _Layout.of(file, self.request, self.settings.time, path.name)
                version, metadata = stamp(path), file.metadata
            self._index(path, version, metadata, layout)
            header = with_partitions(replace(layout.empty, origins=[path.name]), path, self.request)
            if header.data.schema != last:
                last = header.data.schema if needed.issubset(header.data.column_names) else None
                yield header

    def _index(self, path: File, version: str, metadata: pq.FileMetaData, layout: _Layout) -> None:
        row = 1
        for index in range(metadata.num_row_groups):
            size, known = metadata.row_group(index).num_rows, metadata.row_group(index).column(layout.time).statistics
            group, row = _Group(path, index, row, layout.columns, version), row + size
            if not size:
                continue
            if known is not None and known.has_min_max and known.has_null_count and not known.null_count:
                with suppress(OverflowError):  # A placeholder in the year 1 or 9999 bounds nothing.
                    group.earliest, group.latest = self._bound(known.min, -1), self._bound(known.max, 1)
            else:
                times = group.times(self.settings)
                group.earliest, group.latest = times.min().item(), times.max().item()
            self._groups.append(group)

    def _bound(self, value: datetime, side: int) -> datetime:
        if not isinstance(value, datetime):
            return datetime.combine(value, datetime.min.time())
        # An hour's slack, since wall clocks can go back.
        return (
            value.astimezone(ZoneInfo(self.settings.timezone)).replace(tzinfo=None) + side * DAY / 24
            if value.tzinfo
            else value
        )

    def _touching(self, span: Span) -> list[_Group]:
        opens, closes = span.opens, span.closes
        return [group for group in self._groups if group.earliest < closes and group.latest >= opens]

    def size(self, span: Span) -> int | None:
        """A span that fills a batch is read alone, unless its rows are scattered among those of others."""
        groups = self._touching(span)
        rows = sum(group.size(self.settings, span) for group in groups)
        is_large = rows * len(self.request.columns) >= _BATCH_CELLS
        return None if is_large and all(group.is_in_order(self.settings) for group in groups) else rows

    def fingerprint(self, span: Span) -> str:
        return repr(sorted({group.version for group in self._touching(span)}))

    def batches(self, span: Span, columns: Sequence[str]) -> Iterator[RawTable]:
        yield self._no_rows.select(columns)
        for group in self._touching(span):
            if left := group.size(self.settings, span):
                yield from self._of_group(group, span, columns, left)

    def _of_group(self, group: _Group, span: Span, columns: Sequence[str], left: int) -> Iterator[RawTable]:
        """The span's rows in one group, of which there are `left`. It is not read past the last of them."""
        first, mark, self._bookmark = group.opening_row(self.settings, span), self._bookmark, None
        goes_on = mark and mark.group is group and mark.columns == columns and mark.table.row[0] <= first
        table, rest = (mark.table, mark.rest) if mark and goes_on else (None, group.batches(columns))
        del mark
        while left > 0 and (table := table or next(rest, None)):
            if table.row[-1] >= first and len(rows := np.flatnonzero(span.holds(row_times(table, self.settings)))):
                yield join_tables([replace(table.take(rows), notes=set(table.notes))], Request(columns, columns))
                left -= len(rows)
            table = None if left else table
        self._bookmark = _Bookmark(group, columns, table, rest) if table else None


def open_by_period(
    settings: SourceSettings, request: Request, now: datetime, files: Sequence[File]
) -> ParquetSource | None:
    """None if times are text. Those must be read whole, since one may settle the order of day and month for all."""
    try:
        return ParquetSource(settings, request, now, files)
    except _Undated:
        return None
