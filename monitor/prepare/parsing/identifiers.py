"""Columns that identify a patient, a stay or a row."""

from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Bools, Ints
from monitor.core.rows import hash_texts
from monitor.prepare.parsing.numbers import is_text
from monitor.sources.table import BLANKS, RawTable

_SCIENTIFIC = r"\d+(?:[.,]\d+)?[eE]\+\d{1,3}|\d[.,]\d+[eE]\d\d?"
_SPREADSHEET_DIGITS = 15
# So many final zeros, with no other digit among them, come by chance once in a billion times.
_TELLING_ZEROS = 9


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
