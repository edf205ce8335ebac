"""The wanted columns of a DataFrame, and their batches as raw tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions

from monitor.sources.joined import Key
from monitor.sources.table import RawTable, Request, join_tables, match_columns

BATCH_CELLS = 3_000_000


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
