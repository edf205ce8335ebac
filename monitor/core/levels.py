"""Levels of a categorical column: which spellings are one level, and what each is called."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import pandas as pd

# Single letters and digits are often levels of their own: F for female, N for none, stage 1.
_SYNONYMS = {"true": "yes", "false": "no"}
LevelNames = Mapping[str, str]
"""The name of each level, by its key."""


def _without_decimals(text: str) -> str:
    """The text of a whole number, which a column with gaps often has as 1.0, or from NumPy as 1.0e+00."""
    return re.sub(r"^(-?\d+)([.,]0+)?([eE]\+00)?$", r"\1", text)


@lru_cache(maxsize=2**16)
def level_key(text: str) -> str:
    """The form that all spellings of one level share."""
    key = " ".join(_without_decimals(unicodedata.normalize("NFKC", text)).casefold().split())
    return _SYNONYMS.get(key, key)


def names_of(column: pd.Categorical) -> dict[str, str]:
    return {level_key(name): name for name in column.categories}


def merged(column: pd.Categorical, known: LevelNames) -> pd.Categorical:
    """The column with one name a level: the known one, or else its commonest spelling here."""
    spellings = column.categories.tolist()
    counts = np.bincount(column.codes[column.codes >= 0], minlength=len(spellings))
    present = sorted(np.flatnonzero(counts).tolist(), key=lambda code: (-counts[code], spellings[code]))
    names: dict[str, str] = {}
    for code in present:
        if (key := level_key(spellings[code])) not in names:
            names[key] = known.get(key) or _without_decimals(spellings[code])
    levels = {name: position for position, name in enumerate(sorted(names.values()))}
    positions = np.full(len(spellings) + 1, -1, np.int32)
    positions[present] = [levels[names[level_key(spellings[code])]] for code in present]
    return pd.Categorical.from_codes(positions[column.codes], pd.Index(list(levels), dtype="str"), validate=False)
