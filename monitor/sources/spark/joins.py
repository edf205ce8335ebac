"""Spark's joins bring each batch of a source's rows its own outcomes, events and measurements."""

import pickle
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from pyspark.sql import functions

from monitor.sources.joined import Facts, Index, Join, JoinedSource, Key, Lookup, MatchedTable, Part
from monitor.sources.source import Made
from monitor.sources.spark.jobs import BATCH_CELLS, BLOBS, Columns, blobs, collected, for_groups, guarded, spark_errors
from monitor.sources.table import RawTable, Request


def _survey(frame: Any, columns: Columns, inspect: Callable[[RawTable], Made]) -> list[Made]:
    run = guarded(lambda batches: ([(0, inspect(table))] for table in columns.tables(batches)))
    return [made for _, made in collected(frame.mapInArrow(run, BLOBS))]


def _check_keys(frame: Any, columns: Columns, keys: Sequence[Key]) -> int:
    """The number of rows. It raises at a key that cannot be read, since a join could only fail without the cause."""

    def check(table: RawTable) -> int:
        for key in keys:
            key.read(table)
        return len(table)

    names = list(dict.fromkeys(name for key in keys for name in key.columns))
    columns, frame = columns.narrowed(frame, Request(names))
    return sum(_survey(frame, columns, check))


class SparkTable(JoinedSource):
    join: Join[Any, Any, Any]
    cells: int

    def __init__(self, frame: Any, request: Request, name: str) -> None:
        with spark_errors():
            self.columns, self.frame = Columns.select(frame, request, name, f"A Spark partition of {name}")
        self.no_rows = self.columns.no_rows

    def survey(self, inspect: Callable[[RawTable], Made]) -> list[Made]:
        return _survey(self.frame, self.columns, inspect)

    def joined(self, join: Join[Facts, Part, Index]) -> tuple[list[Facts], Lookup[Index]]:
        columns, width = self.columns, len(self.columns.stored)

        def read(table: RawTable) -> tuple[int, Facts]:
            return len(table), join.read(table)[0]

        if join.together:
            groups = _check_keys(self.frame, columns, [join.together]) * width // BATCH_CELLS + 1
            group = functions.pmod(columns.hashes(join.together), functions.lit(groups))
            by_group = self.frame.withColumn("group", group).groupBy("group")
            run = for_groups(lambda data: [(0, read(columns.table(data)))])
            found = [made for _, made in collected(by_group.applyInArrow(run, BLOBS))]
        else:
            found = self.survey(read)
        self.join, self.cells = join, width * sum(size for size, _ in found)
        return [facts for _, facts in found], Lookup(join)


def _packed(table: SparkTable, matches: Any) -> Any:
    """A table's matches, in one blob for each batch, so that tables with other columns can travel together."""
    name, columns = table.join.name, table.columns

    def pack(key, data):  # type: ignore[no-untyped-def]  # Spark would read annotations as a choice of protocol.
        return blobs([(key[0].as_py(), (name, columns.table(data)))])

    return matches.groupBy("number").applyInArrow(pack, BLOBS)


def with_matches(rows: Any, columns: Columns, tables: Sequence[SparkTable]) -> Any:
    """One MatchedTable for each `number` that the rows have. The executors keep them for all later jobs."""
    direct = [table for table in tables if columns.has(table.join.key_in_source.columns)]
    if direct:
        _check_keys(rows, columns, [table.join.key_in_source for table in direct])
    # The stay or the patient may itself come from the outcomes table, which is then joined first.
    holders, packed = [(columns, rows)], []
    for table in sorted(tables, key=lambda table: table not in direct):
        key = table.join.key_in_source
        for held, frame in [holder for holder in holders if holder[0].has(key.columns)][:1]:
            if held is not columns:
                _check_keys(frame, held, [key])
            wanted = frame.select("number", held.hashes(key).alias("key")).distinct()
            wanted = wanted.hint("shuffle_hash")  # Otherwise Spark may send either side through the driver.
            keyed = table.frame.withColumn("key", table.columns.hashes(table.join.key))
            matches = keyed.join(wanted, "key").drop("key")
            holders.append((table.columns, matches))
            packed.append(_packed(table, matches))
    nothing = {table.join.name: table.no_rows for table in tables}

    def match(key, data, others):  # type: ignore[no-untyped-def]
        matches = nothing | dict(map(pickle.loads, others["blob"].to_pylist()))
        return blobs([(key[0].as_py(), MatchedTable(**vars(columns.table(data)), matches=matches))])

    others = reduce(lambda a, b: a.union(b), packed).groupBy("number")
    return rows.groupBy("number").cogroup(others).applyInArrow(match, BLOBS).localCheckpoint()
