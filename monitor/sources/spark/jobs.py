"""Work on the executors: a DataFrame's batches go in as raw tables, and pickled values or an error come back."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import functions

from monitor.core.errors import EngineError, InputError, describe
from monitor.sources.joined import Key
from monitor.sources.table import RawTable, Request, join_tables, match_columns

BATCH_CELLS = 3_000_000
BLOBS = "number long, blob binary"
FAILED = -1
Entries = Sequence[tuple[int, object]]


@dataclass(frozen=True)
class Columns:
    """It holds no DataFrame, so it can be sent to the executors."""

    request: Request
    stored: dict[str, str]
    """The DataFrame's name for each wanted column that it has."""
    no_rows: RawTable
    origin: str

    @classmethod
    def select(cls, frame: Any, request: Request, name: str, origin: str) -> tuple["Columns", Any]:
        """The columns, and a DataFrame of them alone. Messages call it `name`, and a batch of it `origin`."""
        found = match_columns(header := frame.columns, request, name)
        # By position, so that no name is parsed as an expression.
        stored = {wanted: f"c{index}" for wanted, index in found.items()}
        frame = frame.toDF(*(f"c{index}" for index in range(len(header)))).select(*dict.fromkeys(stored.values()))
        empty = frame.limit(0).toArrow().select(list(stored.values())).rename_columns(list(stored))
        return cls(request, stored, join_tables([RawTable.of(empty, name, header)], request), origin), frame

    def table(self, data: pa.Table, first_row: int = 1) -> RawTable:
        data = data.select(list(self.stored.values())).rename_columns(names := list(self.stored))
        return join_tables([RawTable.of(data, self.origin, names, first_row)], self.request)

    def tables(self, batches: Iterable[pa.RecordBatch]) -> Iterator[RawTable]:
        """Spark's small batches, in fewer and larger ones."""
        waiting, size, first = list[pa.RecordBatch](), 0, 1
        for batch in batches:
            waiting, size = [*waiting, batch], size + len(batch)
            if size * batch.num_columns >= BATCH_CELLS:
                yield self.table(pa.Table.from_batches(waiting), first)
                waiting, size, first = [], 0, first + size
        if waiting:
            yield self.table(pa.Table.from_batches(waiting), first)

    def narrowed(self, frame: Any, request: Request) -> tuple["Columns", Any]:
        """Some of the columns, and the frame with those alone."""
        stored = {name: self.stored[name] for name in request.columns if name in self.stored}
        columns = Columns(request, stored, join_tables([self.no_rows], request), self.origin)
        return columns, frame.select(*dict.fromkeys(stored.values()))

    def has(self, names: Sequence[str]) -> bool:
        return all(name in self.stored for name in names)

    def hashes(self, key: Key) -> Any:
        """A column of each row's key, or null. Our own code reads it, so that keys match as they do locally."""

        def read(*cells):  # type: ignore[no-untyped-def]  # Spark would read annotations as a choice of protocol.
            data = pa.table(dict(zip(key.columns, cells, strict=True)))
            hashes, usable = key.read(RawTable.of(data, self.origin, key.columns))
            return pa.array(hashes.view(np.int64), mask=~usable)

        # Otherwise Spark would run it a second time, to filter out the nulls.
        return functions.arrow_udf(read, "long").asNondeterministic()(*(self.stored[name] for name in key.columns))


@contextmanager
def spark_errors() -> Iterator[None]:
    """Spark's messages can quote rows, so only the kind of failure is passed on."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("pyspark", "py4j")):
            raise
        condition = getattr(error, "getCondition", lambda: None)() or type(error).__name__
        if "DATA_SOURCE_NOT_FOUND" in str(error):
            raise InputError("Spark has no reader for this table's format. For Delta, add delta-spark to it.") from None
        kind = InputError if type(error).__name__ == "AnalysisException" else EngineError
        raise kind(f"Spark failed with {condition}. Its own logs have the details.") from None


def blobs(entries: Entries) -> pa.Table:
    numbers, values = [number for number, _ in entries], [cloudpickle.dumps(value) for _, value in entries]
    return pa.table({"number": pa.array(numbers, pa.int64()), "blob": pa.array(values, pa.binary())})


def failure(error: Exception) -> pa.Table:
    return blobs([(FAILED, error if isinstance(error, InputError) else EngineError(describe(error)))])


def guarded(work: Callable[[Iterator[pa.RecordBatch]], Iterable[Entries]]) -> Callable[[Any], Any]:
    """`work` as a function for mapInArrow."""

    def run(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            for entries in work(batches):
                yield from blobs(entries).to_batches()
        except Exception as error:
            yield from failure(error).to_batches()

    return run


def for_groups(work: Callable[[pa.Table], Entries]) -> Callable[[Any], Any]:
    """`work` as a function for applyInArrow."""

    def run(group):  # type: ignore[no-untyped-def]  # Spark would read annotations as a choice of protocol.
        try:
            return blobs(work(group))
        except Exception as error:
            return failure(error)

    return run


def collected(frame: Any) -> list[tuple[int, Any]]:
    """What the executors sent; or the error that one of them met."""
    with spark_errors():
        table = frame.toArrow()
    entries = list(zip(table["number"].to_pylist(), map(pickle.loads, table["blob"].to_pylist()), strict=True))
    for index, value in entries:
        if index == FAILED:
            raise value
    return entries
