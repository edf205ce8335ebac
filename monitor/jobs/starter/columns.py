"""What each column of an unknown export seems to hold."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from detectors.core.arrays import Floats
from detectors.core.segment import level_key
from monitor.core.errors import InputError
from monitor.prepare.parsing.numbers import NumberStyle, read_numbers
from monitor.sources.files.gathering import plain_numbers
from monitor.sources.table import NOT_A_VALUE, RawTable
from monitor.sources.times import AmbiguousDates, read_times

PERSON = {"mrn", "patient", "pat", "pt", "subject", "participant", "person", "member", "patientid", "pid", "nhs"}
_COUNTING = {"no", "nr", "nbr", "num", "number"}
NUMBERING = {*_COUNTING, "id", "key", "hash", "identifier"}
_IDENTIFYING = {
    *("mrn", "csn", "ssn", "nhs", "uuid", "guid", "accession", "participant", "dob", "birth", "birthdate"),
    *("surname", "phone", "email", "address", "zip", "zipcode", "postcode", "postal", "unnamed"),
}
STAY = {"encounter", "visit", "stay", "admission", "episode"}
_RECORD = {*STAY, "case", "account", "record", "row", "index"}
# Numbers that stand for a place, a person or a class, and have no order.
_CODED = {
    *("surgeon", "hospital", "site", "ward", "unit", "clinic", "centre", "center", "department", "code", "race"),
    *("type", "category"),
}
_CLASSIFYING = {*_CODED, "country", "state", "region", "diagnosis", "icd", "drg", "specialty", "service", "language"}
_QUANTITY = {
    *("ml", "dl", "ul", "mg", "mcg", "ng", "pg", "g", "kg", "grams", "mmol", "umol", "iu", "cm", "mm", "mmhg", "kcal"),
    *("seconds", "minutes", "hours", "days", "weeks", "count", "copies", "load", "volume", "weight", "dose", "age"),
    *("cost", "costs", "charges", "amount", "income", "calls"),
}
_PREPOSITIONS = {"in", "of", "at", "on", "to", "from", "since", "per", "before", "after"}
# A column with more might be surnames, in any language. Only a name that says otherwise allows the larger number.
_MAX_LEVELS, _MAX_CODES = 25, 600
_ROWS_A_LEVEL = 5
Kind = Literal["empty", "time", "identifier", "number", "levels", "text"]

_TIMED = {"date", "time", "at", "on", "timestamp", "datetime", "ts", "epoch"}
# 1990 and 2100, in seconds since 1970.
_EPOCH_RANGE = 6.3e8, 4.1e9
_WORDS_IN_A_NOTE, _FEW, _MANY = 4, 30, 1000


def words_in(name: str, *, digits: bool = False) -> list[str]:
    return re.findall(r"[a-z]+|\d+" if digits else "[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _head_noun(words: Sequence[str]) -> str:
    """What the name is about: "time" in time_in_hospital, "moves" in ward_moves, and "ward" in ward_id."""
    end = next((index for index, word in enumerate(words) if index and word in _PREPOSITIONS), len(words))
    return next((word for word in reversed(words[:end]) if word not in NUMBERING), "")


def is_personal(words: Collection[str]) -> bool:
    """Whether a name alone says that its column identifies someone."""
    a_name = any(word.endswith("name") or word == "nm" for word in words)
    return bool(_IDENTIFYING.intersection(words)) or (a_name and not _CODED.intersection(words))


def _named_as_key(words: Sequence[str]) -> bool:
    """The word "number" makes a key at the end of a name, and a count at its start."""
    return bool(words) and (words[-1] in NUMBERING or bool((NUMBERING - _COUNTING).intersection(words)))


def _seem_issued(numbers: Floats, levels: Sequence[str]) -> bool:
    """Whether whole numbers seem to have been handed out, and not measured. A wide range alone does not say so."""
    distinct = np.unique(numbers)
    if len(distinct) <= _MAX_LEVELS or distinct[0] < 0:
        return False
    if distinct[-1] > 2**53 or any(re.match(r"0\d", level) for level in levels):
        return True
    # In units of the precision: 250,000 platelets are counted in thousands.
    steps = distinct / np.gcd.reduce(distinct.astype(np.int64))
    one_width = steps[0] >= 1e4 and len(f"{steps[0]:.0f}") == len(f"{steps[-1]:.0f}")
    too_precise = np.median(steps) >= 1e5
    # Measurements repeat by chance, at least as often as uniform draws from their range would.
    span, repeats = steps[-1] - steps[0] + 1, len(numbers) - len(distinct)
    by_chance = len(numbers) + span * np.expm1(-len(numbers) / span)
    in_order = bool((np.diff(numbers) >= 0).all()) and repeats < len(distinct)
    return bool(one_width or too_precise or in_order or repeats < by_chance / 4 - 2)


def kind_of_words(name: str, levels: int, filled: int) -> Literal["identifier", "levels"]:
    """What a column of short texts holds."""
    words = words_in(name)
    keyed = _named_as_key(words)
    classes = words[-1] not in _COUNTING and _head_noun(words) in _CLASSIFYING if keyed else _CLASSIFYING & set(words)
    most = min(_MAX_CODES if classes else _MAX_LEVELS, filled / _ROWS_A_LEVEL)
    person = PERSON.intersection(words) and set(words) <= {*PERSON, *NUMBERING, "code"} and levels > 2
    return "identifier" if is_personal(words) or person or levels > most else "levels"


def kind_of_numbers(name: str, numbers: Floats, levels: Sequence[str]) -> Literal["identifier", "levels", "number"]:
    """What a column of numbers holds. `levels` are its distinct values, as written."""
    words, numbers = words_in(name), numbers[np.isfinite(numbers)]
    head, keyed = _head_noun(words), _named_as_key(words)
    if not (numbers % 1).any() and (keyed or not _QUANTITY.intersection(words)):
        if keyed or head in _CODED:
            return kind_of_words(name, len(levels), len(numbers))
        # Alone, PT is as often a prothrombin time, which has few whole values.
        numbered = words == [head] and head in PERSON | _RECORD and len(levels) > (100 if head == "pt" else 2)
        if is_personal(words) or numbered or _seem_issued(numbers, levels):
            return "identifier"
    return "levels" if len(levels) <= 2 else "number"


def _since_1970(numbers: Floats) -> bool:
    """Whether they may be recent times, in seconds or a finer unit."""
    middle = np.nanmedian(numbers) if np.isfinite(numbers).any() else 0
    return any(_EPOCH_RANGE[0] < middle / 1000**power < _EPOCH_RANGE[1] for power in range(4))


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
        # A nested field's parents, as in request.patient_id, say only where it is kept.
        parts = self.name.split(".")
        endings = [set(words_in(" ".join(parts[start:]))) for start in range(len(parts))]
        named = any(words & PERSON and words <= {*PERSON, *NUMBERING, "reference"} for words in endings)
        translated = re.fullmatch(r"(patient|pa[cz]ient)\w{0,2}[ _-]?(n[ruoú°]|id).*", self.name, re.I)
        return self.kind == "identifier" and (named or bool(translated))

    @property
    def counts_from_1970(self) -> bool:
        return self.numeric and bool(self.words & _TIMED) and _since_1970(self.values)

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
    may_be_time = (
        numbers is None
        or (words & _TIMED and (time_format != "unix" or _since_1970(numbers)))
        or pa.types.is_temporal(table.data[name].type)
    )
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
