"""The tables that are joined to a source's rows, and how a batch of those rows finds its matches in them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Generic, TypeVar

import pandas as pd
import pyarrow as pa

from detectors.core.arrays import Array, Bools, Ints
from monitor.config.source import Location, Query, SourceSettings, Table
from monitor.core.errors import InputError
from monitor.sources.files.formats import PARQUET, find_files, read_files
from monitor.sources.files.locations import File, StoredObject, with_partitions
from monitor.sources.files.parquet import as_raw, open_parquet, stored_names
from monitor.sources.source import Made, Source
from monitor.sources.sql.query import read_query
from monitor.sources.table import RawTable, Request, join_tables

Facts = TypeVar("Facts")
Part = TypeVar("Part")
Index = TypeVar("Index")
_BATCH_ROWS = 250_000


@dataclass(frozen=True)
class Key:
    """How rows are matched: `read` gives a hash of each row's `columns`, and whether the row can match at all."""

    columns: Sequence[str]
    read: Callable[[RawTable], tuple[Array, Bools]]


@dataclass(frozen=True)
class Join(Generic[Facts, Part, Index]):
    """How one table is joined. Its functions may be sent to other machines."""

    name: str
    key: Key
    key_in_source: Key
    read: Callable[[RawTable], tuple[Facts, Part]]
    """Types a batch of the table. The facts say what it shows of the whole, and are small."""
    index: Callable[[Iterator[Part]], Index]
    """Makes typed batches searchable."""
    together: Key | None = None
    """Rows that share it must be in one batch for the facts to be true."""


@dataclass(frozen=True, kw_only=True)
class MatchedTable(RawTable):
    """A batch of a source, with the rows of each joined table that share a key with it."""

    matches: Mapping[str, RawTable]

    def take(self, rows: Ints) -> "MatchedTable":
        return replace(self, **vars(super().take(rows)))


@dataclass(frozen=True)
class Lookup(Generic[Index]):
    """A joined table's index: of all its rows, or else of those that come with each batch."""

    join: Join[Any, Any, Index]
    whole: Index | None = None

    def of(self, batch: RawTable | None) -> Index:
        if self.whole is not None:
            return self.whole
        assert isinstance(batch, MatchedTable)
        return self.join.index(iter([self.join.read(batch.matches[self.join.name])[1]]))


class JoinedSource(ABC):
    no_rows: RawTable
    """Its header, the columns' types, and the notes on them."""

    @abstractmethod
    def survey(self, inspect: Callable[[RawTable], Made]) -> list[Made]:
        """What `inspect` makes of each batch."""

    @abstractmethod
    def joined(self, join: Join[Facts, Part, Index]) -> tuple[list[Facts], Lookup[Index]]:
        """The facts of each batch, and the way to a batch's matches."""


class _Local(JoinedSource):
    @abstractmethod
    def _tables(self) -> Iterator[RawTable]: ...

    def survey(self, inspect: Callable[[RawTable], Made]) -> list[Made]:
        return list(map(inspect, self._tables()))

    def joined(self, join: Join[Facts, Part, Index]) -> tuple[list[Facts], Lookup[Index]]:
        facts: list[Facts] = []

        def parts() -> Iterator[Part]:
            for of_batch, part in map(join.read, self._tables()):
                facts.append(of_batch)
                yield part

        return facts, Lookup(join, join.index(parts()))


class _Held(_Local):
    """A table that is read whole, since any of its values may show how the others are written."""

    def __init__(self, table: RawTable) -> None:
        self._table, self.no_rows = table, table.take(table.row[:0])

    def _tables(self) -> Iterator[RawTable]:
        yield self._table


class _Streamed(_Local):
    """Parquet files, of which only the typed rows are kept."""

    def __init__(self, files: Sequence[File], request: Request) -> None:
        self._files, self._request = files, request
        self.no_rows = join_tables([next(self._batches(path)) for path in files], request)

    def _batches(self, path: File) -> Iterator[RawTable]:
        """An empty one comes first."""
        with open_parquet(path, buffer_size=2**16, pre_buffer=isinstance(path, StoredObject)) as file:
            columns, row = stored_names(file, self._request, path.name), 1
            stored = list(columns.values())
            batches = (pa.Table.from_batches([batch]) for batch in file.iter_batches(_BATCH_ROWS, columns=stored))
            for data in chain([file.schema_arrow.empty_table().select(stored)], batches):
                yield with_partitions(as_raw(data, file, path.name, columns, row), path, self._request)
                row += len(data)

    def _tables(self) -> Iterator[RawTable]:
        any_columns = Request(self._request.columns, self._request.columns)
        return (join_tables([table], any_columns) for path in self._files for table in self._batches(path))


class JoinedSources:
    """Opens the tables that are joined to one source, in this process."""

    def __init__(self, main: SourceSettings) -> None:
        self.main = main

    def open(self, location: Location, request: Request, time: str | None = None) -> JoinedSource:
        """With `time`, the table may come in any batches if that column's type leaves no doubt how to read it."""
        if isinstance(location, Table):
            raise InputError(f"'{location.table}' is a catalog table, which needs engine = \"spark\".")
        if isinstance(location, Query):
            return _Held(read_query(location, self.main.folder, request))
        files = find_files(location, self.main.folder)
        if time and all(path.suffix.lower() in PARQUET for path in files):
            streamed = _Streamed(files, request)
            if pa.types.is_temporal(streamed.no_rows.data[time].type):
                return streamed
        return _Held(read_files(location, self.main.folder, request))

    def bring_to(self, source: Source) -> None:
        """Let the source's batches come with their matches in the tables that are not held whole."""


def joined_sources(main: SourceSettings, frame: Any = None) -> JoinedSources:
    """They are joined where the source's rows are, which a frame from pandas or Spark decides."""
    if isinstance(frame, pd.DataFrame) or (frame is None and main.engine == "local"):
        return JoinedSources(main)
    from monitor.sources.spark.opening import SparkJoins

    return SparkJoins(main, frame)
