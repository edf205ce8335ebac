"""A table with one row a key, whose columns are joined to the source's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from detectors.core.arrays import Array, Bools, Ints
from monitor.config.source import OutcomesTable, Query, SourceSettings
from monitor.core.errors import InputError, suggestion
from monitor.core.rows import hash_texts, mix, scramble
from monitor.prepare.identifiers import read_identifiers
from monitor.sources.files import read_files
from monitor.sources.sql import read_query
from monitor.sources.table import RawTable, Request, match_columns
from monitor.sources.times import read_times


def read_whole(source: str | Query, main: SourceSettings, request: Request) -> RawTable:
    """A table that is joined to the `main` one."""
    if isinstance(source, Query):
        return read_query(source, main.folder, request)
    return read_files(source, main.folder, request)


def held(table: RawTable, columns: Sequence[str]) -> list[str]:
    """Those of the columns that the table really has. An optional one that it lacks is read as empty."""
    return list(match_columns(table.header, Request(columns), table.origins[0])) if columns else []


@dataclass(frozen=True, kw_only=True)
class JoinedTable(RawTable):
    """Rows with some columns of another table. A bad cell is reported where it is stored."""

    other: RawTable
    joined: Sequence[str]
    positions: Ints

    def error(self, column: str, index: int, problem: str) -> InputError:
        if column in self.joined and self.positions[index] >= 0:
            return self.other.error(column, int(self.positions[index]), problem)
        return super().error(column, index, problem)


class OutcomesJoin:
    def __init__(self, settings: OutcomesTable, main: SourceSettings, wanted: Sequence[str], own: Sequence[str]):
        """Of the `wanted` columns, those in `own` come from this table even if the source has them too."""
        self.on, self._main, self._own = settings.on, main, own
        wanted = [name for name in wanted if name not in (*self.on, main.time)]
        self._table = table = read_whole(settings.source, main, Request([*self.on, *wanted], wanted))
        self.columns = held(table, wanted)
        if not self.columns:
            hint = suggestion(own[0], table.header) if own else ""
            raise InputError(f"{table.origins[0]}, the outcomes table, has no column that the model uses.{hint}")
        keys, named = self._keys(table)
        cells = [hash_texts(np.array(texts, object))[codes] for codes, texts in map(table.distinct, self.columns)]
        hashes, rows = scramble(reduce(mix, cells, keys)), np.flatnonzero(named)
        self._rows = rows = rows[~pd.Index(hashes[rows]).duplicated()]
        self._index = pd.Index(keys[rows])
        if (repeated := self._index.duplicated()).any():
            second = int(rows[repeated.argmax()])
            first = int((keys == keys[second]).argmax())
            problem = (
                f"{table.origins[table.origin[first]]}, row {table.row[first]} has the same key and other values, so "
                "the join would multiply rows. Keep one row a key, or add a column to outcomes.on."
            )
            raise table.error(self.on[0], second, problem)
        if not named.all():
            table.notes.add("Some rows of the outcomes table lack a key, and are not used.")
        self.notes, self.digest = table.notes, int(hashes[rows].sum())

    def _keys(self, table: RawTable) -> tuple[Array, Bools]:
        """A hash of each row's key, and whether all of the key is there."""
        keys, named, main = np.zeros(len(table), np.uint64), np.ones(len(table), bool), self._main
        for name in self.on:
            if name == main.time:  # Two tables seldom write a time alike.
                times = read_times(table, name, main.timezone, main.time_format, missing=main.missing)
                keys, named = mix(keys, hash_texts(times)), named & ~np.isnat(times)
            else:
                identifiers = read_identifiers(table, name)
                keys, named = mix(keys, identifiers.hashes), named & ~identifiers.absent
        return keys, named

    def join(self, table: RawTable) -> JoinedTable:
        """The same rows. Those that match none have empty cells."""
        keys, named = self._keys(table)
        positions = np.append(self._rows, -1)[np.where(named, self._index.get_indexer(keys), -1)]
        in_source = held(table, [name for name in self.columns if name not in self._own])
        joined, at = [name for name in self.columns if name not in in_source], pa.array(positions, mask=positions < 0)
        columns = dict(zip(table.data.column_names, table.data.columns, strict=True))
        data = pa.table(columns | {name: self._table.data[name].take(at) for name in joined})
        return JoinedTable(**vars(table) | {"data": data}, other=self._table, joined=joined, positions=positions)
