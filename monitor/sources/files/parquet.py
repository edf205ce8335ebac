"""Parquet files, read whole or a span at a time: only the needed columns, and the row groups that hold its days."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy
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
from monitor.core.errors import InputError
from monitor.core.periods import DAY, Span
from monitor.core.rows import Rows
from monitor.sources.files.locations import File, StoredObject, stamp, with_partitions
from monitor.sources.source import LocalSource, Parse
from monitor.sources.table import RawTable, Request, join_tables, match_columns
from monitor.sources.times import LAST_ZERO, future_from, row_times, stray_notes

# About 25 MB of numbers: large enough that the work for each column is small beside the work for each cell.
_BATCH_CELLS = 3_000_000
# Rows that are not in order of time are read ahead, up to this much, so that a pass serves several windows.
_AHEAD_BYTES = 300 * 1024**2
_DATED = pa.types.is_timestamp, pa.types.is_date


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
    in_order: bool = False
    days: tuple[Array, Array] | None = None
    """Each day that has rows, and how many, once they have been counted."""

    def batches(self, names: list[str], size: int) -> Iterator[RawTable]:
        request, columns = Request(names), {name: self.columns[name] for name in names if name in self.columns}
        stored, row = list(columns.values()), self.first_row
        with open_parquet(self.path) as file:
            schema, metadata = file.schema_arrow, file.metadata
        # Levels read as a dictionary are typed once each. One of identifiers or notes would grow with every batch.
        chunks = map(metadata.row_group(self.index).column, range(metadata.num_columns))
        short = {own.path_in_schema for own in chunks if own.total_uncompressed_size < 4 * own.num_values}
        words = [name for name in short & {*stored} if schema.field(name).type in (pa.string(), pa.large_string())]
        # A store is slow to answer, so it is asked for whole columns at once.
        remote = isinstance(self.path, StoredObject)
        with open_parquet(
            self.path, metadata=metadata, buffer_size=2**16, pre_buffer=remote, read_dictionary=words
        ) as file:
            for batch in file.iter_batches(size, [self.index], stored):
                table = as_raw(pa.Table.from_batches([batch]), file, self.path.name, columns, row)
                yield with_partitions(table, self.path, request)
                row += len(batch)


class ParquetSource(LocalSource):
    def __init__(self, settings: SourceSettings, request: Request, now: datetime, files: Sequence[File]) -> None:
        super().__init__(settings, request)
        self.fork_safe = not any(isinstance(path, StoredObject) for path in files)
        self._groups: list[_Group] = []
        self._times: dict[int, Array] = {}
        # Stacking the empty tables finds a column that no file has, and notes one that some lack.
        self._no_rows = join_tables(list(self._headers(files)), request)
        self._any_columns = Request(request.columns, request.columns)
        self._cursor: tuple[_Group, Iterator[RawTable], RawTable] | None = None
        self._ahead: tuple[Span, Parse, list[Rows]] | None = None
        last = None
        for group in sorted(self._groups, key=lambda group: group.latest, reverse=True):
            if group.earliest < now and (last is None or group.latest > last):
                times = self._times_of(group)
                last = max(
                    filter(None, [last, *np.sort(times[times < np.datetime64(now)])[-1:].tolist()]), default=None
                )
        self.last_day = last.date() if last else None
        self.has_later = any(group.latest >= now for group in self._groups)
        future = future_from(now)
        if odd := [group for group in self._groups if group.earliest < LAST_ZERO or group.latest >= future]:
            days = map(self._days_of, odd)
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
                times = self._times_of(group)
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

    def _times_of(self, group: _Group) -> Array:
        if id(group) not in self._times:
            if sum(map(len, self._times.values())) > _BATCH_CELLS:
                self._times.clear()
            batches = group.batches([self.settings.time], _BATCH_CELLS)
            self._times[id(group)] = times = np.concatenate([row_times(table, self.settings) for table in batches])
            group.in_order = bool((times[1:] >= times[:-1]).all())
        return self._times[id(group)]

    def _days_of(self, group: _Group) -> tuple[Array, Array]:
        group.days = group.days or np.unique(self._times_of(group).astype("datetime64[D]"), return_counts=True)
        return group.days

    def _positions(self, group: _Group, span: Span) -> Array:
        times = self._times_of(group)
        if group.in_order:
            return np.arange(*times.searchsorted(np.array([span.opens, span.closes], times.dtype)))
        return np.flatnonzero(span.holds(times))

    def _touching(self, span: Span) -> list[_Group]:
        opens, closes = span.opens, span.closes
        return [group for group in self._groups if group.earliest < closes and group.latest >= opens]

    def size(self, span: Span) -> int:
        return sum(int(counts[span.holds(days)].sum()) for days, counts in map(self._days_of, self._touching(span)))

    def fingerprint(self, span: Span) -> str:
        return repr(sorted({group.version for group in self._touching(span)}))

    def narrowed(self, request: Request) -> "ParquetSource":
        narrow = copy(self)
        narrow.request, narrow._any_columns = request, Request(request.columns, request.columns)
        narrow._no_rows = join_tables([self._no_rows], narrow._any_columns)
        narrow._cursor = narrow._ahead = narrow._surveyed = None
        return narrow

    def _batch_at(self, group: _Group, row: int) -> RawTable:
        """A row group can only be read forward, so the reader is kept for the next span."""
        if self._cursor is None or self._cursor[0] is not group or self._cursor[2].row[0] > row:
            batches = group.batches(list(self.request.columns), max(_BATCH_CELLS // len(group.columns), 1000))
            self._cursor = group, batches, next(batches)
        _, batches, table = self._cursor
        while table.row[-1] < row:
            table = next(batches)
        self._cursor = group, batches, table
        return table

    def tables(self, span: Span) -> Iterator[RawTable]:
        yield self._no_rows
        for group in self._touching(span):
            wanted = self._positions(group, span) + group.first_row
            while len(wanted):
                table = self._batch_at(group, int(wanted[0]))
                here, wanted = np.split(wanted, [wanted.searchsorted(table.row[-1], "right")])
                yield join_tables([table.take(here - table.row[0])], self._any_columns)

    def _reach(self, span: Span) -> Span:
        """The span, or if its rows are scattered among others, as many days after it as memory allows."""
        days, scanned, kept = np.zeros(3660, np.int64), 0, 0
        for group in self._touching(span):
            if len(wanted := self._positions(group, span)):
                scanned, kept = scanned + wanted[-1] - wanted[0], kept + len(wanted)
        if scanned <= 2 * kept:
            return span
        for group in self._touching(span.lasting(len(days))):
            later = (self._times_of(group) - np.datetime64(span.opens)) // np.timedelta64(1, "D")
            days += np.bincount(later[(later >= 0) & (later < len(days))], minlength=len(days))
        fitting = int(np.cumsum(days).searchsorted(_AHEAD_BYTES // (8 * len(self.request.columns) + 48), "right"))
        return span.lasting(max(fitting, span.days))

    def pieces(self, span: Span, parse: Parse) -> Iterator[Rows]:
        ahead = self._ahead
        if not (ahead and ahead[0].start <= span.start and span.end <= ahead[0].end and ahead[1] is parse):
            if (reach := self._reach(span)) == span:
                yield from super().pieces(span, parse)
                return
            self._ahead = ahead = None
            self._ahead = ahead = reach, parse, list(super().pieces(reach, parse))
        yield from (rows[span.holds(rows.time)] for rows in ahead[2])


def open_by_period(
    settings: SourceSettings, request: Request, now: datetime, files: Sequence[File]
) -> ParquetSource | None:
    """None if times are text. Those must be read whole, since one may settle the order of day and month for all."""
    try:
        return ParquetSource(settings, request, now, files)
    except _Undated:
        return None
