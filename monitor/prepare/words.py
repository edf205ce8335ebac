"""Columns of words: levels, yes-or-no outcomes, identifiers and notes."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Floats
from monitor.sources.table import BLANKS, NOT_A_VALUE, RawTable

_YES = frozenset({"1", "true", "yes", "y", "t"})
_NO = frozenset({"0", "false", "no", "n", "f"})
# Single letters and digits are often levels of their own: F for female, N for none, stage 1.
_SYNONYMS = {"true": "yes", "false": "no"}
_HEADING = r"(?:^[ \t]*[A-Z][A-Za-z ]{2,30}|\b[A-Z][A-Z ]{3,30}):"


def _without_decimals(text: str) -> str:
    """A column of whole numbers with gaps is often saved as 1.0, 2.0, or by NumPy as 1.0e+00."""
    return re.sub(r"^(-?\d+)([.,]0+)?([eE]\+00)?$", r"\1", text)


def level_key(text: str) -> str:
    """Spellings with one key are one level."""
    key = " ".join(_without_decimals(unicodedata.normalize("NFKC", text)).casefold().split())
    return _SYNONYMS.get(key, key)


def is_yes_or_no(texts: Sequence[str]) -> bool:
    return all(level_key(text) in _YES | _NO | NOT_A_VALUE for text in texts)


def read_levels(table: RawTable, column: str, missing: Sequence[str], spellings: dict[str, str]) -> pd.Categorical:
    """`spellings` remembers how each level was first named, so that it keeps its name in later windows."""
    codes, texts = table.distinct(column)
    blanks = BLANKS | {level_key(text) for text in missing}
    counts = np.bincount(codes, minlength=len(texts))
    names: dict[int, str] = {}
    for code in sorted(np.flatnonzero(counts).tolist(), key=lambda code: (-counts[code], texts[code])):
        if (key := level_key(texts[code])) not in blanks:
            names[code] = spellings.setdefault(key, _without_decimals(texts[code]))
            if names[code] != _without_decimals(texts[code]):
                table.notes.add(f"'{column}' spells some levels in more than one way, such as by case: read as one.")
    levels = {name: position for position, name in enumerate(sorted(set(names.values())))}
    positions = np.full(len(texts), -1, np.int32)
    positions[list(names)] = [levels[name] for name in names.values()]
    return pd.Categorical.from_codes(positions[codes], pd.Index(list(levels), dtype="str"), validate=False)


def read_yes_no(
    table: RawTable,
    column: str,
    positive: Sequence[str] = (),
    negative: Sequence[str] = (),
    missing: Sequence[str] = (),
    blank: float = np.nan,
) -> Floats:
    """1, 0 or NaN. Only one value may go unnamed: a second, such as "pending", might be either."""

    def with_synonyms(words: Sequence[str]) -> set[str]:
        keys = {level_key(word) for word in words}
        return keys.union(*(family for family in (_YES, _NO) if keys & family))

    yes, no = with_synonyms(positive) or set(_YES), with_synonyms(negative)
    unknown = {level_key(word) for word in missing}
    codes, texts = table.distinct(column)
    counts = np.bincount(codes, minlength=len(texts))
    values = np.full(len(texts), np.nan)
    for code in sorted(np.flatnonzero(counts).tolist(), key=lambda code: (-counts[code], texts[code])):
        key = level_key(texts[code])
        if key in unknown:
            continue
        if key not in yes | no and key in NOT_A_VALUE:
            values[code] = blank
            continue
        if key not in yes and not no and (positive or key in _NO):
            no = with_synonyms([key]) - yes
        if key not in yes | no:
            problem = (
                "is a third kind of value. List it under positive, negative or missing."
                if positive or no
                else 'is not 0/1, true/false or yes/no. Name the event\'s value: positive = "...".'
            )
            raise table.error_at(column, codes, int(code), texts[code], problem)
        values[code] = key in yes
    return values[codes]


def read_identifiers(table: RawTable, column: str) -> Array:
    """Text, so that 0002 is not 2; None where there is none."""
    codes, texts = table.distinct(column)
    names = pd.Series(texts, dtype="str").str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    return np.asarray(np.where(names.str.lower().isin(BLANKS), None, names.to_numpy(object))[codes])


def read_notes(table: RawTable, column: str, section: str | None) -> Array:
    """Text, empty where missing. A note without the section's heading is used whole."""
    codes, texts = table.distinct(column)
    notes = ["" if text.casefold() in BLANKS else text.replace("\r\n", "\n") for text in texts]
    if section:
        heading = rf"(?i:\b{re.escape(section)}s?[ \t]*:|^[ \t]*{re.escape(section)}s?[ \t]*$)"
        pattern = re.compile(rf"{heading}\s*(.*?)(?={_HEADING}|\Z)", re.DOTALL | re.MULTILINE)
        matches = [pattern.search(note) for note in notes]
        if any(note and not match for note, match in zip(notes, matches, strict=True)):
            table.notes.add(f"Some values of '{column}' have no {section} section: they are used whole.")
        notes = [match[1].strip() if match else note for note, match in zip(notes, matches, strict=True)]
    return np.asarray(np.array(notes, object)[codes])
