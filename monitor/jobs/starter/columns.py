"""What each column of an unknown export seems to hold."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from detectors.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.core.levels import level_key
from monitor.jobs.starter.identifiers import (
    NUMBERING,
    PERSON,
    STAY,
    is_personal,
    kind_of_numbers,
    kind_of_words,
    words_in,
)
from monitor.prepare.parsing.numbers import NumberStyle, read_numbers
from monitor.sources.files.gathering import plain_numbers
from monitor.sources.table import NOT_A_VALUE, RawTable
from monitor.sources.times import AmbiguousDates, read_times

Kind = Literal["empty", "time", "identifier", "number", "levels", "text"]

_TIMED = {"date", "time", "at", "on", "timestamp", "datetime"}
_WORDS_IN_A_NOTE, _FEW, _MANY = 4, 30, 1000


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    values: Floats
    """The number, or else a code for the level. NaN where empty."""
    levels: list[str]
    numeric: bool
    doubt: InputError | None = None
    """Why it cannot be read without a setting."""

    @property
    def words(self) -> set[str]:
        return set(words_in(self.name))

    @property
    def names_patient(self) -> bool:
        named = bool(self.words & PERSON) and self.words <= PERSON | NUMBERING
        translated = re.fullmatch(r"(patient|pa[cz]ient)\w{0,2}[ _-]?(n[ruoú°]|id).*", self.name, re.I)
        return self.kind == "identifier" and (named or bool(translated))

    @property
    def names_stay(self) -> bool:
        return self.kind == "identifier" and bool(self.words & {*STAY, "csn", "hadm"})

    @property
    def is_key(self) -> bool:
        """Whether its name says that it numbers something, as a surname or an address does not."""
        return self.names_stay or self.names_patient or bool(self.words & {*NUMBERING, "row", "accession", "case"})


def _holds_times(table: RawTable, name: str, form: str | None, levels: list[str]) -> bool:
    """Dates with a fault count, so that the fault is what gets reported."""
    try:
        read_times(table, name, "UTC", form)
    except AmbiguousDates:
        return True
    except InputError:
        return bool(np.mean([bool(re.match(r"\d{1,4}[-/.]\w{1,9}[-/.]\d{2,4}\b", level)) for level in levels]) > 0.8)
    return True


def _keys(texts: pa.Array) -> pd.Series:
    """What each of a column's distinct values stands for, and null for none. Fractions stand for themselves."""
    if len(texts) > _MANY and (numbers := plain_numbers(pa.chunked_array([texts]))) is not None:
        keys = pd.Series(numbers.to_numpy())
        if (keys > keys.round()).any():
            return keys
    return pd.Series([None if t.casefold() in NOT_A_VALUE else level_key(t) for t in texts.to_pylist()], dtype=object)


def profile(table: RawTable, name: str, style: NumberStyle, time_format: str | None) -> Column:
    try:
        codes, texts = table.encoded(name)
    except InputError as error:
        return Column(name, "empty", np.full(len(table), np.nan), [], False, error)
    keys = _keys(texts)
    positions = pd.factorize(keys)[0]
    levels = texts.take(keys.dropna().drop_duplicates().index.to_numpy()).to_pylist()
    coded, words = np.where(positions[codes] < 0, np.nan, positions[codes]), set(words_in(name))
    filled = int(np.isfinite(coded).sum())
    if not levels:
        return Column(name, "empty", coded, levels, numeric=False)
    try:
        numbers, doubt = read_numbers(table, name, style), None
    except InputError as error:
        # Many values such as "250 ml" are measurements; a few such as "5 West" are levels.
        form = r"[-+<>\d.,% ]+" + (r"( [^\W\d]\S*)?" if len(levels) > _FEW else "")
        mostly_numbers = np.mean([bool(re.fullmatch(form, level)) for level in levels]) > 0.8
        numbers, doubt = None, error if mostly_numbers else None
    # A plain number is a time only if its name says so.
    may_be_time = numbers is None or words & _TIMED or pa.types.is_temporal(table.data[name].type)
    if may_be_time and _holds_times(table, name, time_format, levels):
        return Column(name, "time", coded, levels, numeric=False)
    kind: Kind
    if len(levels) == 1 and filled == len(table):
        kind = "empty"
    elif numbers is not None:
        kind = kind_of_numbers(name, numbers, levels)
    elif doubt or is_personal(words):
        kind = "identifier"
    elif np.mean([len(level.split()) for level in levels]) >= _WORDS_IN_A_NOTE and len(levels) > _FEW:
        kind = "text"
    else:
        kind = kind_of_words(name, len(levels), filled)
    return Column(name, kind, coded if numbers is None else numbers, levels, numbers is not None, doubt)
