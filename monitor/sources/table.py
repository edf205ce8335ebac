"""A source's columns as they were stored, with the place that each row came from."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from detectors.core.arrays import Array, Floats, Ints
from monitor.core.errors import InputError, suggestion

_POWERS = np.array([float(10**power) for power in range(60)])
MAX_COLUMNS = 10_000
# "NA" and "None" can be real levels, so they are missing only where a number, a time or a label belongs.
BLANKS = frozenset({"", "null", "(null)", "n/a", "#n/a", "nan", "<na>", "\\n"})
NOT_A_VALUE = BLANKS | {"na", "none", "nat", "-", "--", ".", "?", "\u2013", "\u2014"}
# Such as #REF!, in any language; a cell too narrow for its number; and LibreOffice's own. #N/A is a missing value.
SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[A-ZÀ-Ý/0_]{3,14}[!?]|#{5,255}|#GETTING_DATA|Err:5\d\d", re.IGNORECASE)
# The only words that a message quotes from a cell. Any other may be a name, however many rows hold it.
_COMMON_WORDS = frozenset({
    "pending", "unknown", "missing", "other", "total", "error", "invalid", "cancelled", "canceled", "refused",
    "declined", "unk", "tbd", "not done", "not recorded", "not applicable", "yes", "no", "true", "false", "maybe",
    "positive", "negative", "indeterminate", "high", "medium", "low", "normal", "abnormal", "alive", "dead", "died",
    "deceased", "expired", "survived", "discharged", "transferred", "censored", "never", "hemolyzed", "haemolysed",
})  # fmt: skip


def widened(narrow: Array) -> Floats:
    """Each float32 as the shortest decimal that it stands for: 0.9, and not 0.89999998. Text would do it slower."""
    wide = narrow.astype(float)
    left = np.flatnonzero(np.isfinite(narrow) & (narrow != 0))
    exponents = np.floor(np.log10(np.abs(wide[left]))).astype(np.intp)
    for digits in range(6, 10):
        places = digits - 1 - exponents
        up, down = _POWERS.take(places, mode="clip"), _POWERS.take(-places, mode="clip")
        rounded = np.rint(wide[left] * up / down) / up * down
        with np.errstate(over="ignore"):
            fits = rounded.astype(np.float32) == narrow[left]
        wide[left[fits]] = rounded[fits]
        left, exponents = left[~fits], exponents[~fits]
    return wide


def as_text(values: pa.Array) -> pa.Array:
    """Values as text. A whole number is plain digits in any type, unless its float is too short to hold them all."""
    texts = values.cast(pa.large_string())
    if pa.types.is_decimal(values.type):
        return pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$|^(0)E-\d+$", r"\1\2")
    if not pa.types.is_floating(values.type):
        return texts
    numbers = values.cast(pa.float64())
    held = pc.less(pc.abs(numbers), 2.0 ** (24 if pa.types.is_float32(values.type) else 53))
    whole = pc.and_(held, pc.equal(pc.floor(numbers), numbers))
    digits = pc.if_else(whole, numbers, 0.0).cast(pa.int64()).cast(pa.large_string())
    return pc.if_else(whole, digits, pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1e+0"))


@dataclass(frozen=True)
class Request:
    """What to read. Without columns, all of them."""

    columns: Sequence[str] = ()
    optional: Sequence[str] = ()
    sheet: str | None = None


def header_key(name: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


def match_columns(header: Sequence[str], request: Request, origin: str) -> dict[str, int]:
    """The position of each wanted column that the header has, whatever its case and spacing."""
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{origin} has more than {MAX_COLUMNS:,} columns. Export only those that the model uses.")
    positions: dict[str, list[int]] = {}
    for index, name in enumerate(header):
        positions.setdefault(header_key(name), []).append(index)
    found = {}
    for wanted in request.columns or [name.strip() for name in header if name.strip()]:
        matches = positions.get(header_key(wanted), [])
        matches = [index for index in matches if header[index].strip() == wanted] or matches
        if len(matches) > 1:
            raise InputError(f"{origin} has {len(matches)} columns named '{wanted}'. Rename all but one.")
        if matches:
            found[wanted] = matches[0]
    return found


@dataclass(frozen=True)
class RawTable:
    data: pa.Table
    origins: list[str]
    origin: Ints
    row: Ints
    """As a spreadsheet would number it."""
    header: list[str]
    notes: set[str] = field(default_factory=set)
    """What was read in a way that the user should know of."""
    whole: bool = False
    """It is all of a source, and not a batch."""

    @classmethod
    def of(cls, data: pa.Table, origin: str, header: Sequence[str], first_row: int = 1) -> "RawTable":
        size = data.num_rows
        return cls(data, [origin], np.zeros(size, np.int32), np.arange(size) + first_row, list(header))

    def __len__(self) -> int:
        return len(self.row)

    def where(self, keep: pa.ChunkedArray) -> "RawTable":
        mask = keep.to_numpy(zero_copy_only=False)
        return RawTable(
            self.data.filter(keep), self.origins, self.origin[mask], self.row[mask], self.header, self.notes
        )

    def take(self, rows: Ints) -> "RawTable":
        """The rows at these positions, which rise."""
        adjacent = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
        data = self.data.slice(rows[0], len(rows)) if adjacent else self.data.take(rows)
        return RawTable(data, self.origins, self.origin[rows], self.row[rows], self.header, self.notes)

    def select(self, columns: Sequence[str]) -> "RawTable":
        return replace(self, data=self.data.select(list(columns)))

    def error(self, column: str, index: int, problem: str) -> InputError:
        return InputError(f"{self.origins[self.origin[index]]}, row {self.row[index]}, column '{column}': {problem}")

    def encoded(self, column: str) -> tuple[Ints, pa.Array]:
        """Each row's position among the column's distinct values, as trimmed text. The last is "", for null."""
        values = self.data[column]
        if pa.types.is_nested(values.type):
            raise InputError(f"{self.origins[0]}: '{column}' holds lists or records, not single values.")
        if not len(values):
            return np.zeros(0, np.intp), pa.array([""], pa.large_string())
        # Such as UUIDs.
        if isinstance(values.type, pa.BaseExtensionType) or pa.types.is_fixed_size_binary(values.type):
            values = pa.chunked_array(
                [[None if cell is None else str(cell) for cell in values.to_pylist()]], pa.string()
            )
        if not pa.types.is_dictionary(values.type):
            values = pc.dictionary_encode(values.cast(pa.string()) if pa.types.is_null(values.type) else values)
        stored = values.unify_dictionaries().combine_chunks()
        size = len(stored.dictionary)
        codes = stored.indices.cast(pa.int64()).fill_null(size).to_numpy()
        used = np.bincount(codes, minlength=size + 1)[:size] > 0  # A file may list categories that no row has.
        try:
            texts = pc.utf8_trim_whitespace(as_text(stored.dictionary.filter(used))).fill_null("")
        except pa.ArrowException:
            raise self.error(column, 0, f"holds {self.data[column].type}, not single values.") from None
        codes = codes if used.all() else np.cumsum(np.append(0, used)).take(codes)
        return codes, pa.concat_arrays([texts, pa.array([""], texts.type)])

    def distinct(self, column: str) -> tuple[Ints, list[str]]:
        """As `encoded`, with the texts in a Python list."""
        codes, texts = self.encoded(column)
        return codes, texts.to_pylist()

    def error_at(self, column: str, codes: Ints, code: int, text: str, problem: str) -> InputError:
        """A value may identify someone, so its shape is given, unless it is a common word or a spreadsheet's error."""
        rows = np.flatnonzero(codes == code)
        if SPREADSHEET_ERROR.fullmatch(text):
            shown, problem = f"'{text[:20]}'", "is a spreadsheet's error, and the value is lost. Fix the cell."
            if text == "#NULL!":
                problem += ' SPSS writes it for a missing value: if so, set missing = ["#NULL!"].'
        elif text.casefold() in _COMMON_WORDS:
            shown = f"'{text}'"
        else:
            shape = re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", text[:20]))
            shown = f"a value shaped like '{shape}'"
        return self.error(column, int(rows[0]), f"{shown} {problem}")

    def refuse_errors(self, column: str, codes: Ints, texts: pa.Array, missing: Sequence[str] = ()) -> None:
        """Raise at a spreadsheet's error that `missing` does not list."""
        for code in pc.indices_nonzero(pc.or_(pc.starts_with(texts, "#"), pc.starts_with(texts, "Err:"))).to_pylist():
            if SPREADSHEET_ERROR.fullmatch(text := texts[code].as_py()) and text not in missing:
                raise self.error_at(column, codes, code, text, "")

    def undamaged(self, column: str, missing: Sequence[str] = ()) -> tuple[Ints, list[str]]:
        """As `distinct`, for a column in which any text is a value, except a spreadsheet's error."""
        codes, texts = self.encoded(column)
        self.refuse_errors(column, codes, texts, missing)
        return codes, texts.to_pylist()


def join_tables(parts: list[RawTable], request: Request) -> RawTable:
    """Stack files. A column that only some of them have is empty in the others, where an audit will report it."""
    if len(parts) == 1 and parts[0].data.column_names == list(request.columns):
        return parts[0]
    notes: set[str] = set()
    names = request.columns or list(dict.fromkeys(name for part in parts for name in part.data.column_names))
    columns = {}
    for name in names:
        lacking = [part for part in parts if name not in part.data.column_names]
        if len(lacking) == len(parts) and name not in request.optional:
            hint = suggestion(name, [known.strip() for known in parts[0].header])
            raise InputError(f"{parts[0].origins[0]} has no column '{name}'.{hint}")
        if lacking and name not in request.optional:
            notes.add(
                f"'{name}' is absent from {len(lacking)} file(s), such as {lacking[0].origins[0]}: read as empty."
            )
        pieces = [part.data[name] for part in parts if name in part.data.column_names]
        types = {piece.type for piece in pieces if not pa.types.is_null(piece.type)}
        common = next(iter(types)) if len(types) == 1 else pa.large_string()
        if len(parts) > 1 and pa.types.is_dictionary(common):  # Together they may have more levels than any one.
            common = pa.dictionary(pa.int32(), common.value_type)
        chunks = [
            as_text(chunk) if common == pa.large_string() else chunk.cast(common)
            for part in parts
            for chunk in (part.data[name].chunks if name in part.data.column_names else [pa.nulls(len(part))])
        ]
        columns[name] = pa.chunked_array(chunks, common)
    return RawTable(
        pa.table(columns),
        [part.origins[0] for part in parts],
        np.repeat(np.arange(len(parts), dtype=np.int32), [len(part) for part in parts]),
        np.concatenate([part.row for part in parts]),
        parts[0].header,
        notes,
    )


def without_empty_rows(table: RawTable) -> RawTable:
    """For tables of text."""
    filled = pa.chunked_array([np.zeros(len(table), bool)])
    for column in table.data.columns:
        filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(column), ""))
        if pc.all(filled).as_py():
            return table
    return table.where(filled) if table.data.num_columns else table


def held(table: RawTable, columns: Sequence[str]) -> list[str]:
    """Those of the columns that the table really has. An optional one that it lacks is read as empty."""
    return list(match_columns(table.header, Request(columns), table.origins[0])) if columns else []


def to_arrow(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed types, as SQLite and object columns allow.
        return pa.array([None if pd.isna(value) else str(value) for value in values], pa.large_string())


def _plain(column: pd.Series) -> pd.Series:
    """Periods become their first moment, and the bands of pandas.cut their names."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    return column.astype("str") if isinstance(getattr(column.dtype, "categories", None), pd.IntervalIndex) else column


def read_frame(frame: pd.DataFrame, request: Request) -> RawTable:
    header = [str(name) for name in frame.columns]
    found = match_columns(header, request, "The data frame")
    data = pa.table({name: to_arrow(_plain(frame.iloc[:, index])) for name, index in found.items()})
    return join_tables([RawTable.of(data, "The data frame", header)], request)
