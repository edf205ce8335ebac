"""The keys by which tables are joined, and how a key finds its match after an export has respelt it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Bools, Ints
from detectors.core.segment import level_key
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError
from monitor.core.rows import hash_texts, mix
from monitor.prepare.parsing.words import Identifiers, read_identifiers, read_levels
from monitor.sources.joined import Key
from monitor.sources.table import RawTable, held
from monitor.sources.times import read_times

_UUID = r"(?:urn:uuid:)?\{?[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}\}?"
_GROUPED = r"\d{1,3}(?:[, ]\d{3})+"


@dataclass(frozen=True)
class Keys:
    """Hashes of each row's key."""

    exact: Array
    loose: Array
    """Without what exports damage: leading zeros and letter case."""
    named: Bools
    """All of the key is there."""
    uniform: bool
    """These keys are written in one way, so that zeros or case cannot be what tells two of them apart."""
    length: Ints
    """The characters in the loose form. A key that was cut short, prefixed or hashed has another number."""


def _spellings(names: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Identifiers as they are compared exactly, and loosely.

    A UUID is the same however it is written (RFC 9562), and so is a number in full-width digits or in thousands.
    """
    if names.str.contains(r"[^0-9A-Za-z_-]", na=False).any():
        names = names.str.normalize("NFKC")
        names = names.mask(names.str.fullmatch(_GROUPED), names.str.replace(r"[, ]", "", regex=True))
    lower = names.str.lower()
    if (uuids := lower.str.fullmatch(_UUID)).any():
        lower = lower.mask(uuids, lower.str.replace(r"urn:uuid:|[-{}]", "", regex=True))
        names = names.mask(uuids, lower)
    return names, lower.str.replace(r"^0+(\d+)$", r"\1", regex=True)


def _uniform(names: pd.Series) -> bool:
    numbers = names[names.str.fullmatch(r"\d+")]
    one_width = numbers.str.len().nunique() <= 1 or not numbers.str.match(r"0\d").any()
    return bool(one_width and (names.equals(names.str.lower()) or names.equals(names.str.upper())))


@dataclass(frozen=True)
class KeyColumns:
    """The columns that make a key."""

    names: Sequence[str]
    main: SourceSettings

    def read(self, table: RawTable) -> Keys:
        exact = loose = np.zeros(len(table), np.uint64)
        named, uniform, length = np.ones(len(table), bool), True, np.zeros(len(table), np.int64)
        for name in self.names:
            if name == self.main.time:  # Two tables seldom write a time alike.
                times = read_times(table, name, self.main.timezone, self.main.time_format, missing=self.main.missing)
                exact, loose = (mix(hashes, hash_texts(times)) for hashes in (exact, loose))
                named &= ~np.isnat(times)
            else:
                identifiers = read_identifiers(table, name)
                written, plain = _spellings(identifiers.names)
                exact = mix(exact, Identifiers(identifiers.codes, written).hashes)
                loose = mix(loose, Identifiers(identifiers.codes, plain).hashes)
                named &= ~identifiers.absent
                length += plain.str.len().fillna(0).to_numpy(np.int64)[identifiers.codes]
                uniform &= _uniform(written.iloc[pd.unique(identifiers.codes)].dropna())
        return Keys(exact, loose, named, uniform, length)

    def _loose(self, table: RawTable) -> tuple[Array, Bools]:
        keys = self.read(table)
        return keys.loose, keys.named

    @property
    def candidates(self) -> Key:
        """It brings together all rows that may match, for `Spellings` to decide."""
        return Key(self.names, self._loose)


def pairs(exact: Array, loose: Array) -> pd.Series:
    """The looser form of each distinct key, indexed by its exact one."""
    first = ~pd.Index(exact).duplicated()
    return pd.Series(loose[first], exact[first])


@dataclass(frozen=True)
class Spellings:
    """The ways in which a joined table writes its keys."""

    table: str
    loose: pd.Series
    """As `pairs` gives them."""

    def lists_any(self, keys: Keys) -> bool:
        return bool(self.loose.isin(keys.loose[keys.named]).any())

    def nearest(self, keys: Keys) -> Array:
        """The keys as the table writes them, with no doubts raised: for counting matches, and not for making them."""
        near = self.loose[self.loose.isin(keys.loose)]
        first = near.drop_duplicates()
        found = pd.Index(first).get_indexer(keys.loose)
        as_written = (found < 0) | pd.Index(keys.exact).isin(near.index)
        return np.where(as_written, keys.exact, np.append(first.index.to_numpy(), np.uint64(0))[found])

    def resolve(self, rows: RawTable, columns: KeyColumns, keys: Keys, *, strict: bool = False) -> Array:
        """The rows' keys as the table writes them.

        It raises where two keys may or may not be one patient's; if `strict`, wherever the table respells a key.
        """
        near = self.loose[self.loose.isin(keys.loose[keys.named])]
        foreign = near[~near.index.isin(keys.exact[keys.named])]
        if foreign.empty:
            return keys.exact
        respelt = pd.Index(keys.loose).isin(foreign) & keys.named
        # A table that has both 0002 and 2 tells them apart.
        if (apart := respelt & pd.Index(keys.exact).isin(near.index)).any():
            rows.notes.add(f"The {self.table} table has keys that differ only in leading zeros or case: kept apart.")
        if not (respelt := respelt & ~apart).any():
            return keys.exact
        doubtful = respelt & (pd.Index(keys.loose).isin(near[near.duplicated()]) | (strict or not keys.uniform))
        if doubtful.any():
            problem = (
                f"the {self.table} table has this key with other leading zeros or letter case, or in another form, "
                "so it "
                "may be another patient's. Write the keys alike in both."
            )
            raise rows.error(columns.names[0], int(doubtful.argmax()), problem)
        rows.notes.add(f"The {self.table} table writes some keys with other leading zeros or letter case: matched.")
        foreign = foreign.drop_duplicates()
        return np.where(respelt, foreign.index.to_numpy()[pd.Index(foreign).get_indexer(keys.loose)], keys.exact)


@dataclass(frozen=True)
class SiteColumn:
    """The site's column in the source, and the name that a joined table's settings give it, if they do."""

    in_source: str | None
    named: str | None

    @classmethod
    def of(cls, table: str, in_source: str | None, named: str | None) -> "SiteColumn":
        if named and not in_source:
            raise InputError(f'{table}.site needs the source\'s column too: add site = "..." to the model.')
        return cls(in_source, named)

    @property
    def wanted(self) -> list[str]:
        return [name for name in [self.named or self.in_source] if name]

    @property
    def optional(self) -> list[str]:
        return [] if self.named else self.wanted

    def held_by(self, table: RawTable) -> str | None:
        return next(iter(held(table, self.wanted)), None)


def hash_sites(sites: pd.Categorical) -> Array:
    """Spellings of a site hash alike, and so does a number that has lost its leading zeros."""
    keys = [re.sub(r"^0+(?=\d+$)", "", level_key(name)) for name in sites.categories]
    return np.asarray(hash_texts(np.array([*keys, ""], object))[sites.codes])


def site_hashes(table: RawTable, site: str, main: SourceSettings) -> tuple[Array, Bools]:
    """Each row's site, and whether it has one."""
    levels = read_levels(table, site, main.missing)
    return hash_sites(levels), levels.codes >= 0


def at_site(keys: Array, table: RawTable, site: str | None, main: SourceSettings, needed: Bools | None = None) -> Array:
    """The keys, made distinct for each site. The `needed` rows must name theirs."""
    if site is None:
        return keys
    sites, placed = site_hashes(table, site, main)
    if needed is not None and (blank := needed & ~placed).any():
        problem = (
            "the site is empty, and it is part of the key. Fill it in, or leave the column out of the joined table."
        )
        raise table.error(site, int(blank.argmax()), problem)
    return mix(keys, sites)
