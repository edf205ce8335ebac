"""Whether an identifier that is found at several sites is one patient's, or each site numbers its own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import bdtr

from detectors.core.arrays import Array, Bools
from detectors.core.disclosure import enough
from monitor.core.rows import hash_texts, mix
from monitor.prepare.joins.keys import KeyColumns, site_hashes
from monitor.prepare.parsing.words import read_identifiers
from monitor.sources.table import RawTable

# Enough to measure a share of 1% at a site with a fiftieth of the patients.
_SAMPLE = 50_000
# As for damaged keys, a smaller share moves no figure materially.
_STRAY = 0.01
# Under separate numbering the ratio is 1. The margin is for numbers that are issued unevenly.
_LIKE_CHANCE, _BY_CHANCE = 0.8, 1e-3
# A stay may be scored only on arrival at each site. Few last a month, so a longer pause is seldom a transfer.
_TRANSFER = np.timedelta64(30, "D")
_NUMBERED = r"^(?P<prefix>\D*)(?P<number>\d{1,15})\D?$"


def _merged(sightings: pd.DataFrame) -> pd.DataFrame:
    """One row for each key and site, of a sample that is the same in any batches and keeps neighbours together."""
    groups = sightings.groupby(["block", "rest", "name", "site"], as_index=False, sort=False)
    return groups.agg(first=("first", "min"), last=("last", "max")).nsmallest(_SAMPLE, "block", keep="all")


def sightings_in(table: RawTable, times: Array, key: KeyColumns, site: str) -> pd.DataFrame:
    """When each key is first and last seen at each site. `name` is its first column; `rest` hashes the others."""
    column = next((name for name in key.names if name != key.main.time), key.names[0])
    names, (sites, placed) = read_identifiers(table, column), site_hashes(table, site, key.main)
    rest = replace(key, names=[name for name in key.names if name != column]).read(table)
    blocks = hash_texts(names.names.str[:-3].to_numpy(object, na_value=""))[names.codes]
    columns = {"block": blocks, "rest": rest.exact, "name": names.texts, "site": sites, "first": times, "last": times}
    return _merged(pd.DataFrame(columns)[rest.named & placed & ~names.absent])


def _elsewhere(keys: Array, wanted: Array, sites: Array) -> Bools:
    """For each row, whether another site than its own has the `wanted` key."""
    seen = pd.Series(keys).value_counts().reindex(wanted, fill_value=0).to_numpy()
    return np.asarray(seen > pd.Index(mix(wanted, sites)).isin(mix(keys, sites)))


def _shared_by_chance(seen: pd.DataFrame, parts: pd.DataFrame) -> bool:
    """Whether some site's numbers are at another site about as often as the next numbers are, by a sign test."""
    numbers, sites = parts["number"].astype(np.int64).to_numpy(), seen["site"].to_numpy()
    distinct = np.unique(numbers)
    step = np.gcd.reduce(np.diff(distinct)) or 1
    if step == 1 and len(np.unique(distinct // 10)) == len(distinct):  # The last may be a check digit.
        numbers = numbers // 10
    series = mix(seen["rest"].to_numpy(), hash_texts(parts["prefix"].to_numpy(object)))
    keys = mix(series, numbers)
    # One spelling of a number is enough.
    once = ~pd.Index(mix(keys, sites)).duplicated()
    shared, beside = (_elsewhere(keys[once], mix(series, numbers + n)[once], sites[once]) for n in (0, step))
    for site in np.unique(sites):
        here = sites[once] == site
        fewer, more = sorted([shared[here].sum(), beside[here].sum()])
        differing = (shared != beside)[here].sum()
        unlike = fewer < _LIKE_CHANCE * more and bdtr((differing - more + fewer) // 2, differing, 0.5) < _BY_CHANCE
        if _material(shared[here]) and not unlike:
            return True
    return False


def _material(holds: Bools | pd.Series) -> bool:
    return enough(int(holds.sum())) and bool(holds.mean() > _STRAY)


def collisions(batches: Sequence[pd.DataFrame], *, stays: bool) -> str | None:
    """The sign, if there is one, that a key at two sites may be of two patients."""
    seen = _merged(pd.concat(batches, ignore_index=True))
    by_key = seen.groupby(["rest", "name"], sort=False)
    shared = by_key["site"].transform("size") > 1
    if not enough(int(shared.sum())):
        return None
    apart = by_key["first"].transform("max") - by_key["last"].transform("min") > _TRANSFER
    if stays and any(_material(of_site) for _, of_site in apart.groupby(seen["site"])):
        return "many stays are at two sites, over 30 days apart"
    parts = seen["name"].str.extract(_NUMBERED)
    numbered = parts["number"].notna()
    if numbered.any() and _shared_by_chance(seen[numbered], parts[numbered]):
        return "sites share its values about as often as they would if each numbered its own patients"
    # Hashes hide a numbering, so only the share is left to go by.
    of_sites = shared[~numbered].groupby(seen["site"][~numbered])
    if any(_material(of_site) and of_site.mean() > 0.5 for _, of_site in of_sites):
        return "most of one site's values are at another site too"
    return None
