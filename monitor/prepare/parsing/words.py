"""Columns of words: levels, yes-or-no outcomes and notes."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Floats
from monitor.core.levels import level_key
from monitor.sources.table import BLANKS, NOT_A_VALUE, SPREADSHEET_ERROR, RawTable

_YES = frozenset({"1", "true", "yes", "y", "t"})
_NO = frozenset({"0", "false", "no", "n", "f"})
_HEADING = r"(?:^[ \t]*[A-Z][A-Za-z ]{2,30}|\b[A-Z][A-Z ]{3,30}):"


def is_yes_or_no(texts: Sequence[str]) -> bool:
    return all(level_key(text) in _YES | _NO | NOT_A_VALUE for text in texts)


def read_levels(table: RawTable, column: str, missing: Sequence[str]) -> pd.Categorical:
    """Each value as it is spelt."""
    codes, texts = table.undamaged(column, missing)
    blanks = BLANKS | {level_key(text) for text in missing}
    present = [code for code in np.flatnonzero(np.bincount(codes)).tolist() if level_key(texts[code]) not in blanks]
    levels = {name: position for position, name in enumerate(sorted({texts[code] for code in present}))}
    if len(set(map(level_key, levels))) < len(levels):
        table.notes.add(
            f"'{column}' spells some levels in more than one way, such as by case: read as one, unless the model "
            "tells them apart."
        )
    positions = np.full(len(texts), -1, np.int32)
    positions[present] = [levels[texts[code]] for code in present]
    return pd.Categorical.from_codes(positions[codes], pd.Index(list(levels), dtype="str"), validate=False)


def with_synonyms(words: Sequence[str]) -> set[str]:
    keys = {level_key(word) for word in words}
    return keys.union(*(family for family in (_YES, _NO) if keys & family))


def count_values(table: RawTable, column: str) -> Counter[str]:
    """The rows that have each value, by its key."""
    codes, texts = table.distinct(column)
    counts = Counter[str]()
    for text, count in zip(texts, np.bincount(codes).tolist(), strict=False):
        counts[level_key(text)] += count
    return +counts


def negative_among(counts: Counter[str], positive: Sequence[str], missing: Sequence[str]) -> list[str]:
    """The value that means no event, where only the event's is named: the commonest other one, if there is any."""
    taken = with_synonyms(positive) | NOT_A_VALUE | set(map(level_key, missing))
    taken |= set(filter(SPREADSHEET_ERROR.fullmatch, counts))
    return sorted(counts.keys() - taken, key=lambda key: (-counts[key], key))[:1] if positive else []


def read_yes_no(
    table: RawTable,
    column: str,
    positive: Sequence[str] = (),
    negative: Sequence[str] = (),
    missing: Sequence[str] = (),
    blank: float = np.nan,
) -> Floats:
    """1, 0 or NaN. Any other value, such as "pending", might be either, and is refused."""
    yes = with_synonyms(positive) or set(_YES)
    no, unknown = (with_synonyms(negative) or set(_NO)) - yes, set(map(level_key, missing))
    codes, texts = table.distinct(column)
    counts = np.bincount(codes, minlength=len(texts))
    values = np.full(len(texts), np.nan)
    for code in sorted(np.flatnonzero(counts).tolist(), key=lambda code: (-counts[code], texts[code])):
        if (key := level_key(texts[code])) in unknown:
            continue
        if key in yes | no:
            values[code] = key in yes
        elif key in NOT_A_VALUE:
            values[code] = blank
        else:
            problem = (
                "is a third kind of value. List it under positive, negative or missing."
                if positive or no & set(map(level_key, texts))
                else 'is not 0/1, true/false or yes/no. Name the event\'s value: positive = "...".'
            )
            raise table.error_at(column, codes, code, texts[code], problem)
    return values[codes]


def read_notes(table: RawTable, column: str, section: str | None) -> Array:
    """Text, empty where missing. A note without the section's heading is used whole."""
    codes, texts = table.undamaged(column)
    notes = ["" if text.casefold() in BLANKS else text.replace("\r\n", "\n") for text in texts]
    if section:
        heading = rf"(?i:\b{re.escape(section)}s?[ \t]*:|^[ \t]*{re.escape(section)}s?[ \t]*$)"
        pattern = re.compile(rf"{heading}\s*(.*?)(?={_HEADING}|\Z)", re.DOTALL | re.MULTILINE)
        matches = [pattern.search(note) for note in notes]
        if any(note and not match for note, match in zip(notes, matches, strict=True)):
            table.notes.add(f"Some values of '{column}' have no {section} section: they are used whole.")
        notes = [match[1].strip() if match else note for note, match in zip(notes, matches, strict=True)]
    return np.asarray(np.array(notes, object)[codes])
