"""A table with one row a key, whose columns are joined to the source's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial, reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from detectors.core.arrays import Array, Bools, Ints
from monitor.config.source import OutcomesTable, SourceSettings
from monitor.core.errors import InputError, suggestion
from monitor.core.rows import hash_texts, mix, scramble
from monitor.prepare.parsing.words import read_identifiers
from monitor.sources.joined import Join, JoinedSources, Key
from monitor.sources.table import RawTable, Request, held
from monitor.sources.times import read_times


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


def _keys(on: Sequence[str], main: SourceSettings, table: RawTable) -> tuple[Array, Bools]:
    """A hash of each row's key, and whether all of the key is there."""
    keys, named = np.zeros(len(table), np.uint64), np.ones(len(table), bool)
    for name in on:
        if name == main.time:  # Two tables seldom write a time alike.
            times = read_times(table, name, main.timezone, main.time_format, missing=main.missing)
            keys, named = mix(keys, hash_texts(times)), named & ~np.isnat(times)
        else:
            identifiers = read_identifiers(table, name)
            keys, named = mix(keys, identifiers.hashes), named & ~identifiers.absent
    return keys, named


@dataclass(frozen=True)
class _Outcomes:
    """The table, and the row of each key; then -1, for a key that it lacks."""

    table: RawTable
    keys: pd.Index
    rows: Ints


def _read(key: Key, columns: Sequence[str], table: RawTable) -> tuple[tuple[int, set[str]], _Outcomes]:
    """A batch's digest and notes, and its rows by key."""
    keys, named = key.read(table)
    distinct = map(table.distinct, columns if len(table) else [])
    cells = [hash_texts(np.array(texts, object))[codes] for codes, texts in distinct]
    hashes, rows = scramble(reduce(mix, cells, keys)), np.flatnonzero(named)
    rows = rows[~pd.Index(hashes[rows]).duplicated()]
    if not (index := pd.Index(keys[rows])).is_unique:
        second = int(rows[index.duplicated().argmax()])
        first = int((keys == keys[second]).argmax())
        problem = (
            f"{table.origins[table.origin[first]]}, row {table.row[first]} has the same key and other values, so "
            "the join would multiply rows. Keep one row a key, or add a column to outcomes.on."
        )
        raise table.error(key.columns[0], second, problem)
    if not named.all():
        table.notes.add("Some rows of the outcomes table lack a key, and are not used.")
    return (int(hashes[rows].sum()), table.notes), _Outcomes(table, index, np.append(rows, -1))


class OutcomesJoin:
    def __init__(
        self, settings: OutcomesTable, sources: JoinedSources, wanted: Sequence[str], preferred: Sequence[str]
    ):
        """Of the `wanted` columns, those in `preferred` come from this table even if the source has them too."""
        self.on, self._preferred = settings.on, preferred
        wanted = [name for name in wanted if name not in (*self.on, sources.main.time)]
        source = sources.open(settings.source, Request([*self.on, *wanted], wanted))
        self.columns = held(table := source.no_rows, wanted)
        if not self.columns:
            hint = suggestion(preferred[0], table.header) if preferred else ""
            raise InputError(f"{table.origins[0]}, the outcomes table, has no column that the model uses.{hint}")
        self._key = key = Key(self.on, partial(_keys, self.on, sources.main))
        read = partial(_read, key, self.columns)
        facts, self._lookup = source.joined(Join("outcomes", key, key, read, next, together=key))
        self.digest = sum(digest for digest, _ in facts) % 2**64
        self.notes = table.notes.union(*(notes for _, notes in facts))

    def join(self, table: RawTable) -> JoinedTable:
        """The same rows. Those that match none have empty cells."""
        (keys, named), other = self._key.read(table), self._lookup.of(table)
        positions = other.rows[np.where(named, other.keys.get_indexer(keys), -1)]
        in_source = held(table, [name for name in self.columns if name not in self._preferred])
        joined, at = [name for name in self.columns if name not in in_source], pa.array(positions, mask=positions < 0)
        columns = dict(zip(table.data.column_names, table.data.columns, strict=True))
        data = pa.table(columns | {name: other.table.data[name].take(at) for name in joined})
        raw = {field.name: getattr(table, field.name) for field in fields(RawTable)} | {"data": data}
        return JoinedTable(**raw, other=other.table, joined=joined, positions=positions)
