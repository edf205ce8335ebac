"""A table with one row a key, whose columns are joined to the source's rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial, reduce

import numpy as np
import pandas as pd
import pyarrow as pa

from detectors.core.arrays import Array, Bools, Ints
from detectors.core.segment import level_key
from monitor.config.source import OutcomesTable
from monitor.core.errors import InputError, suggestion
from monitor.core.rows import hash_texts, mix, scramble
from monitor.prepare.joins.keys import KeyColumns, SiteColumn, Spellings, at_site, pairs
from monitor.sources.joined import Join, JoinedSources
from monitor.sources.table import NOT_A_VALUE, RawTable, Request, held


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


@dataclass(frozen=True)
class _Outcomes:
    """The table, and its distinct rows with their keys, without and with the site."""

    table: RawTable
    rows: Ints
    keys: pd.Index
    sited: pd.Index
    spellings: Spellings

    def refuse_conflicts(self, index: pd.Index, column: str) -> None:
        if not index.is_unique:
            second = int(index.duplicated().argmax())
            table, first = self.table, self.rows[(index == index[second]).argmax()]
            problem = (
                f"{table.origins[table.origin[first]]}, row {table.row[first]} has the same key and other values, so "
                "the join would multiply rows. Keep one row a key, or add a column to outcomes.on."
            )
            raise table.error(column, int(self.rows[second]), problem)


def _siteless(keys: Array, sited: Array) -> Bools:
    """Which keys `at_site` gave an empty site."""
    return np.asarray(sited == mix(keys, hash_texts(np.array([""], object))))


def _read(
    key: KeyColumns, site: str | None, columns: Sequence[str], table: RawTable
) -> tuple[tuple[int, set[str], Counter[int]], _Outcomes]:
    """A batch's digest, notes and lengths of keys, and its rows by key."""
    keys, cells, filled = key.read(table), list[Array](), np.zeros(len(table), bool)
    for name in columns if len(table) else []:
        codes, texts = table.distinct(name)
        cells.append(hash_texts(np.array(texts, object))[codes])
        filled |= np.array([name != site and level_key(text) not in NOT_A_VALUE for text in texts])[codes]
    sited = at_site(keys.exact, table, site, key.main)
    # REDCap repeats a key, with these cells empty, for each repeating instrument.
    answered = pd.Index(keys.exact).isin(keys.exact[filled])
    repeats = ~filled & np.where(_siteless(keys.exact, sited), answered, pd.Index(sited).isin(sited[filled]))
    hashes = scramble(reduce(mix, cells, keys.exact))
    rows = np.flatnonzero(keys.named & ~repeats)
    rows = rows[~pd.Index(hashes[rows]).duplicated()]
    spellings = Spellings("outcomes", pairs(keys.exact[rows], keys.loose[rows]))
    outcomes = _Outcomes(table, rows, pd.Index(keys.exact[rows]), pd.Index(sited[rows]), spellings)
    outcomes.refuse_conflicts(outcomes.sited, key.names[0])
    if not keys.named.all():
        table.notes.add("Some rows of the outcomes table lack a key, and are not used.")
    return (int(hashes[rows].sum()), table.notes, Counter(keys.length[rows].tolist())), outcomes


class OutcomesJoin:
    def __init__(
        self,
        settings: OutcomesTable,
        sources: JoinedSources,
        wanted: Sequence[str],
        preferred: Sequence[str],
        site: str | None,
    ):
        """Of the `wanted` columns, those in `preferred` come from this table even if the source has them too."""
        self.on, self._preferred, main = settings.on, preferred, sources.main
        names, sites = settings.key or self.on, SiteColumn.of("outcomes", site, settings.site).wanted
        required = [*names, *(sites if settings.site else [])]
        wanted = [name for name in wanted if name not in (*self.on, main.time, settings.site and site)]
        optional = [name for name in wanted if name not in required]
        source = sources.open(settings.source, Request([*required, *optional], optional))
        self.columns = held(table := source.no_rows, wanted)
        if not self.columns:
            hint = suggestion(preferred[0], table.header) if preferred else ""
            raise InputError(f"{table.origins[0]}, the outcomes table, has no column that the model uses.{hint}")
        self.key, self.site = KeyColumns(self.on, main), site if settings.site or site in self.columns else None
        time = dict(zip(self.on, names, strict=True)).get(main.time, main.time)
        in_table, sites = KeyColumns(names, main.model_copy(update={"time": time})), sites if self.site else []
        read = partial(_read, in_table, next(iter(sites), None), list(dict.fromkeys([*self.columns, *sites])))
        key = in_table.candidates
        facts, self._lookup = source.joined(Join("outcomes", key, self.key.candidates, read, next, together=key))
        self.digest = sum(digest for digest, _, _ in facts) % 2**64
        self.notes = table.notes.union(*(notes for _, notes, _ in facts))
        self.lengths = sum((lengths for _, _, lengths in facts), Counter[int]())
        """How many of its keys have each length."""

    @property
    def size(self) -> int | None:
        """The keys in the table, if it is held whole."""
        return None if self._lookup.whole is None else len(self._lookup.whole.rows)

    def lengths_in(self, table: RawTable) -> set[int]:
        """The lengths of the source's keys."""
        return set(np.unique(self.key.read(table).length).tolist())

    def lists_any(self, table: RawTable, batch: RawTable) -> bool:
        """Whether it has any of these rows' keys, at whatever site. The rows are from `batch`."""
        return self._lookup.of(batch).spellings.lists_any(self.key.read(table))

    def join(self, table: RawTable) -> JoinedTable:
        """The same rows. Those that match none have empty cells."""
        keys, other = self.key.read(table), self._lookup.of(table)
        site = self.site if self.site and held(table, [self.site]) else None
        other.refuse_conflicts(index := other.sited if site else other.keys, self.on[0])
        written = other.spellings.resolve(table, self.key, keys)
        sited = at_site(written, table, site, self.key.main)
        found = index.get_indexer(sited)
        if site and other.keys.is_unique:  # Where either row names no site, there is still only one match.
            unsited = _siteless(written, sited) | pd.Index(written).isin(
                other.keys[_siteless(other.keys.to_numpy(), index.to_numpy())]
            )
            found = np.where(unsited, other.keys.get_indexer(written), found)
        positions = np.append(other.rows, -1)[np.where(keys.named, found, -1)]
        in_source = held(table, [name for name in self.columns if name not in self._preferred])
        joined, at = [name for name in self.columns if name not in in_source], pa.array(positions, mask=positions < 0)
        columns = dict(zip(table.data.column_names, table.data.columns, strict=True))
        data = pa.table(columns | {name: other.table.data[name].take(at) for name in joined})
        raw = {field.name: getattr(table, field.name) for field in fields(RawTable)} | {"data": data}
        return JoinedTable(**raw, other=other.table, joined=joined, positions=positions)
