"""Levels of a categorical column: which spellings are one level, and what each is called."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from detectors.core.arrays import Floats
from detectors.core.segment import level_key, without_decimals

LevelNames = Mapping[str, str]
"""The name of each level, by its key."""


def names_of(column: pd.Categorical) -> dict[str, str]:
    return {level_key(name): name for name in column.categories}


def as_numbers(column: pd.Categorical) -> Floats:
    """Levels that are numbers or truth values, as numbers; NaN for any other."""
    names = pd.Series(column.categories, dtype=object)
    numbers = pd.to_numeric(names, errors="coerce").fillna(names.map(level_key).map({"yes": 1.0, "no": 0.0}))
    return np.asarray(np.append(numbers.to_numpy(float), np.nan)[column.codes])


def shared_keys(spellings: Iterable[str]) -> dict[str, list[str]]:
    """The keys that several of these spellings have, each with its spellings."""
    by_key: dict[str, list[str]] = {}
    for spelling in dict.fromkeys(spellings):
        by_key.setdefault(level_key(spelling), []).append(spelling)
    return {key: variants for key, variants in by_key.items() if len(variants) > 1}


def _commonest_first(column: pd.Categorical) -> dict[int, str]:
    spellings = column.categories.tolist()
    counts = np.bincount(column.codes[column.codes >= 0], minlength=len(spellings))
    present = sorted(np.flatnonzero(counts).tolist(), key=lambda code: (-counts[code], spellings[code]))
    return {code: spellings[code] for code in present}


def as_spelt(column: pd.Categorical) -> dict[str, str]:
    """Each level's commonest spelling. Among codes, 250.0 is a code; among whole numbers, it is only 250."""
    spellings = list(_commonest_first(column).values())
    if all(re.fullmatch(r"-?\d+", level_key(spelling)) for spelling in spellings):
        return {}
    return {level_key(spelling): spelling for spelling in reversed(spellings)}


def merged(column: pd.Categorical, known: LevelNames, apart: Collection[str] = ()) -> pd.Categorical:
    """The column with one name a level: the known one, or else its commonest spelling here.

    Under the keys in `apart`, each spelling is a level of its own.
    """
    by_key: dict[str, str] = {}
    names = {}
    for code, spelling in _commonest_first(column).items():
        if (key := level_key(spelling)) not in by_key:
            by_key[key] = known.get(key) or without_decimals(spelling)
        names[code] = spelling if key in apart else by_key[key]
    levels = {name: position for position, name in enumerate(sorted(set(names.values())))}
    positions = np.full(len(column.categories) + 1, -1, np.int32)
    positions[list(names)] = [levels[name] for name in names.values()]
    return pd.Categorical.from_codes(positions[column.codes], pd.Index(list(levels), dtype="str"), validate=False)
