"""Columns of text: levels, yes-or-no outcomes, notes and identifiers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Bools, Floats, Ints
from detectors.core.segment import level_key
from monitor.core.rows import hash_texts
from monitor.prepare.parsing.numbers import is_text
from monitor.sources.joined import Key
from monitor.sources.table import BLANKS, NOT_A_VALUE, SPREADSHEET_ERROR, RawTable

_YES = frozenset({"1", "true", "yes", "y", "t"})
_NO = frozenset({"0", "false", "no", "n", "f"})
_HEADING = r"(?:^[ \t]*[A-Z][A-Za-z ]{2,30}|\b[A-Z][A-Z ]{3,30}):"
_SCIENTIFIC = r"\d+(?:[.,]\d+)?[eE]\+\d{1,3}|\d[.,]\d+[eE]\d\d?"
_SPREADSHEET_DIGITS = 15
# So many final zeros, with no other digit among them, come by chance once in a billion times.
_TELLING_ZEROS = 9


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


@dataclass(frozen=True)
class Identifiers:
    """A column's identifiers. Each is text, so that 0002 is not 2, and is hashed once however many rows it has."""

    codes: Ints
    names: pd.Series

    @property
    def absent(self) -> Bools:
        return np.asarray(self.names.isna().to_numpy().take(self.codes))

    @property
    def texts(self) -> Array:
        """None where there is none."""
        return np.asarray(self.names.to_numpy(object, na_value=None).take(self.codes))

    @property
    def hashes(self) -> Array:
        return np.asarray(hash_texts(self.names.to_numpy(object, na_value="")).take(self.codes))


def _in_full(text: str) -> str | None:
    """The digits of a number in scientific notation, if none is lost. R writes 100000 as 1e+05."""
    mantissa, _, power = text.lower().replace(",", ".").partition("e")
    whole, _, fraction = mantissa.partition(".")
    complete = len(fraction) >= int(power) or (not fraction and "e" in text and int(power) < 10)
    number = Decimal(f"{mantissa}e{power}")
    exact = complete and len(whole) == 1 and int(power) < _SPREADSHEET_DIGITS and number == int(number)
    return str(int(number)) if exact else None


def _refuse_rounded(table: RawTable, column: str, codes: Ints, names: pd.Series) -> None:
    """Refuse a file whose long identifiers all end in the zeros that a spreadsheet puts after the 15th digit."""
    long = names.str.fullmatch(rf"[1-9]\d{{{_SPREADSHEET_DIGITS},}}").to_numpy()[codes]
    for origin in np.unique(table.origin[long]):
        rows = long & (table.origin == origin)
        ends = names.iloc[np.unique(codes[rows])].str[_SPREADSHEET_DIGITS:]
        if ends.str.fullmatch("0+").all() and ends.str.len().sum() >= _TELLING_ZEROS:
            problem = "the identifiers have only zeros after the 15th digit, as a spreadsheet leaves them."
            raise table.error(column, int(rows.argmax()), f"{problem} Export the column again, as text.")


def read_identifiers(table: RawTable, column: str) -> Identifiers:
    codes, texts = table.encoded(column)
    table.refuse_errors(column, codes, texts)
    names = pd.Series(texts, dtype="str")
    # Only what a spreadsheet or a float can have touched needs the slower searches.
    if names.str.fullmatch(r"\d[\d.,]*[.eE].*").any():
        names = names.str.replace(r"^(\d+)\.0+$", r"\1", regex=True)
        if (scientific := names.str.fullmatch(_SCIENTIFIC).to_numpy()).any():
            names[scientific] = [_in_full(text) for text in names[scientific]]
        if (lost := Identifiers(codes, names).absent).any():
            problem = "the identifier has lost digits, as 1.00005E+11 has, in a spreadsheet or a floating-point column."
            raise table.error(column, int(lost.argmax()), f"{problem} Export the column again, as text.")
    if is_text(table.data[column]) and names.str.len().max() > _SPREADSHEET_DIGITS:
        _refuse_rounded(table, column, codes, names)
    return Identifiers(codes, names.mask(names.str.lower().isin(BLANKS)))


def identifier_key(column: str) -> Key:
    """Matches rows by one column of identifiers."""

    def read(table: RawTable) -> tuple[Array, Bools]:
        identifiers = read_identifiers(table, column)
        return identifiers.hashes, ~identifiers.absent

    return Key([column], read)


def count_texts(codes: Ints, texts: Sequence[str]) -> Counter[str]:
    """The rows of each text. Texts that differed only in their padding come more than once."""
    counts = Counter[str]()
    for text, count in zip(texts, np.bincount(codes).tolist(), strict=False):
        counts[text] += count
    return counts


def common(counts: Counter[str]) -> list[str]:
    """The texts that a message may suggest. A rare one may identify someone."""
    return [text for text, count in counts.items() if count > 100]
