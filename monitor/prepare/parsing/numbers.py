"""Numbers as people write them: decimal commas, thousands marks, percentages and detection limits."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.core.arrays import Array, Bools, Floats
from detectors.core.disclosure import FEW, enough
from monitor.sources.files.gathering import plain_numbers, proves
from monitor.sources.table import NOT_A_VALUE, SPREADSHEET_ERROR, RawTable, widened

_NUMBER = re.compile(
    r"(?P<limit>[<>]=?|[≤≥])?(?P<sign>[-+]?)(?P<digits>[\d.,]*\d[.,]?)(?P<power>e[-+]?\d+)?(?P<percent>%)?"
)
_SPACING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}\b)|(?<=[<>=≤≥+-])\s+|\s+(?=%)")
# Full-width forms, and the typographic minus. NFKC would also turn a superscript power into a digit.
_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0x2212: ord("-")}
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# What Epic's Clarity writes in ORD_NUM_VALUE for a result that is not a number.
_CLARITY_NO_NUMBER = 9999999
_FORMS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?"),
}


@dataclass(frozen=True)
class NumberStyle:
    """`columns` are all that hold numbers: together they show which decimal mark a file uses."""

    columns: Sequence[str]
    decimal: str | None = None
    percent: str | None = "fraction"
    missing: Sequence[str] = ()
    usual_decimal: str | None = None
    """The mark to assume where the table does not show one."""


def is_text(values: pa.ChunkedArray) -> bool:
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def _texts(table: RawTable, columns: Sequence[str]) -> Iterator[pa.ChunkedArray]:
    return (table.data[name].cast(pa.large_string()) for name in columns if is_text(table.data[name]))


def marks_used(table: RawTable, columns: Sequence[str], origin: int | None = None) -> set[str]:
    """The decimal marks that these columns prove, in one file or in all."""
    in_file = None if origin is None or len(table.origins) == 1 else pa.array(table.origin == origin)
    return {
        mark
        for mark in _FORMS
        if any(proves(mark, texts if in_file is None else texts.filter(in_file)) for texts in _texts(table, columns))
    }


def _has(texts: pa.ChunkedArray, mark: str) -> bool:
    return bool(pc.any(pc.match_substring(texts, mark)).as_py())


def _plain_text(table: RawTable, column: str, style: NumberStyle) -> pa.ChunkedArray | None:
    """Numbers as a program writes them, with a decimal mark that is in no doubt."""
    texts = table.data[column].cast(pa.large_string())
    mark = "," if _has(texts, ",") else "."
    # A value that `missing` lists as it is written, such as 999,9, must be seen in that form.
    if mark == "," and (_has(texts, ".") or any("," in text for text in style.missing)):
        return None
    if (numbers := plain_numbers(pc.replace_substring(texts, ",", ".") if mark == "," else texts)) is None:
        return None
    if style.decimal == mark or (not style.decimal and len(table.origins) == 1 and proves(mark, texts)):
        return numbers
    if not pc.any(pc.match_substring_regex(texts, rf"^[-+]?{_AMBIGUOUS.pattern}$")).as_py():
        return numbers
    # 1.234 is taken as it seems only where there is no sign of a comma. 1,234 never is.
    if "," in (mark, style.decimal, style.usual_decimal) or any(
        _has(other, ",") for other in _texts(table, style.columns)
    ):
        return None
    return numbers


def _plain(table: RawTable, column: str, style: NumberStyle) -> Floats | None:
    """The fast path: the column is typed, or is plain text."""
    values = table.data[column]
    if is_text(values):
        if (values := _plain_text(table, column, style)) is None:
            return None
    elif pa.types.is_float32(values.type):
        return widened(values.to_numpy())
    elif pa.types.is_decimal(values.type):
        values = values.cast(pa.string())  # Through text, so that it rounds as the same number in a CSV does.
    try:
        return np.asarray(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), float)
    except pa.ArrowException:
        return None


def read_numbers(table: RawTable, column: str, style: NumberStyle) -> Floats:
    numbers = _plain(table, column, style)
    if numbers is None:
        numbers = _written(table, column, style)
    if np.isinf(numbers).any():
        table.notes.add(f"'{column}' has infinite values: read as missing.")
        numbers = np.where(np.isinf(numbers), np.nan, numbers)
    codes = [float(text) for text in style.missing if re.fullmatch(r"-?\d+(\.\d+)?", text)]
    return np.where(listed, np.nan, numbers) if codes and (listed := np.isin(numbers, codes)).any() else numbers


def read_results(table: RawTable, column: str, style: NumberStyle) -> tuple[Floats, Bools]:
    """Lab results, and which rows have words or Clarity's 9999999 in place of one. Those are missing.

    Text with a digit, such as "5 mg", may hold a result, and is still refused.
    """
    worded = np.zeros(len(table), bool)
    if is_text(table.data[column]) and _plain_text(table, column, style) is None:
        codes, texts = table.distinct(column)
        blanks = NOT_A_VALUE | {text.casefold() for text in style.missing}
        words = {
            code: text
            for code, text in enumerate(texts)
            if not (re.search(r"\d", text) or text.casefold() in blanks or SPREADSHEET_ERROR.fullmatch(text))
        }
        worded, style = np.isin(codes, list(words)), replace(style, missing=[*style.missing, *words.values()])
    numbers = read_numbers(table, column, style)
    unread = worded | (numbers == _CLARITY_NO_NUMBER)
    return np.where(unread, np.nan, numbers), unread


def unread_notes(column: str, stays: Array) -> set[str]:
    """The note that counts the results that are no numbers, given the stay of each."""
    count = f"{len(stays):,} results" if enough(len(np.unique(stays))) else f"the results of {FEW} stays"
    return {f"'{column}' has words or 9999999 for {count}: read as missing."} if len(stays) else set()


def _written(table: RawTable, column: str, style: NumberStyle) -> Floats:
    codes, texts = table.distinct(column)
    blanks = NOT_A_VALUE | {text.casefold() for text in style.missing}
    readings = {mark: np.full(len(texts), np.nan) for mark in _FORMS}
    percents = np.zeros(len(texts), bool)
    for code, text in enumerate(texts):
        if text.casefold() in blanks:
            continue
        if text.lower().lstrip("+-") in {"inf", "infinity"}:
            readings["."][code] = np.inf
            continue
        match = _NUMBER.fullmatch(_SPACING.sub("", text.translate(_ASCII).lower()))
        marks = [mark for mark, form in _FORMS.items() if match and form.fullmatch(match["digits"])]
        if not match or not marks:
            problem = 'is not a number. If it stands for a missing value, list it: missing = ["..."].'
            raise table.error_at(column, codes, code, text, problem)
        if match["limit"]:
            table.notes.add(f"'{column}' has values such as <x or >x: read as x.")
        percents[code] = bool(match["percent"])
        power = int((match["power"] or "e0")[1:]) - (2 if percents[code] and style.percent != "number" else 0)
        for mark in marks:
            digits = match["digits"].replace("," if mark == "." else ".", "").replace(",", ".")
            if not match["power"] or mark in match["digits"] or digits == match["digits"]:
                readings[mark][code] = float(f"{match['sign']}{digits}e{power}")
    with_point, with_comma = readings["."][codes], readings[","][codes]
    numbers = np.where(np.isnan(with_point), with_comma, with_point)
    doubtful = np.abs(with_point - with_comma) > 0 if not np.isinf(with_comma).any() else np.zeros(len(codes), bool)
    for origin in np.unique(table.origin[doubtful]):
        rows = doubtful & (table.origin == origin)
        of_column = marks_used(table, [column], origin)
        used = {style.decimal} if style.decimal else of_column or marks_used(table, style.columns, origin)
        used = used or set(filter(None, [style.usual_decimal]))
        if used == {","}:
            numbers[rows] = with_comma[rows]
        elif used != {"."} and (used or any("," in texts[code] for code in np.unique(codes[rows]))):
            problem = 'has a mark that may divide decimals or thousands. Set decimal = "." or decimal = ",".'
            raise table.error(column, int(rows.argmax()), f"the value {problem}")
    if percents.any():
        _check_percentages(table, column, style, percents[codes], numbers)
    return numbers


def _check_percentages(table: RawTable, column: str, style: NumberStyle, percents: Floats, numbers: Floats) -> None:
    setting = 'Set percent = "fraction" to read 5% as 0.05, or percent = "number" to read it as 5.'
    if style.percent is None:
        raise table.error(column, int(percents.argmax()), f"the model's input is a percentage. {setting}")
    bare = np.logical_not(percents) & (np.abs(numbers) > 1)
    if style.percent == "fraction" and bare.any():
        problem = 'the value has no % sign, but others do. If all are percentages, set percent = "number".'
        raise table.error(column, int(bare.argmax()), problem)
    table.notes.add(f"'{column}' has percentages: 5% is read as {5 if style.percent == 'number' else 0.05}.")
