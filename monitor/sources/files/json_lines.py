"""JSON Lines: a record on each line. Nested fields are dotted columns, such as code.coding.0.code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from monitor.core.decoding import open_text
from monitor.core.errors import InputError
from monitor.sources.files.gathering import gather
from monitor.sources.table import RawTable, Request, as_text, header_key, match_columns

_BLOCK_CHARACTERS = 2**22  # As for CSV.
# Of a list whose items are not asked for by position. An embedding would otherwise give thousands of columns.
_ITEMS_LISTED = 20
# Python writes these, though JSON has none of them and Arrow refuses them.
_CONSTANTS = {"NaN": "null", "Infinity": '"inf"', "-Infinity": '"-inf"'}
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*+"?|NaN|-?Infinity')


def named_json_lines(path: PurePath) -> bool:
    """Whether the name leaves no doubt. In a folder, a .json file may be a manifest."""
    return path.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))


def is_json_lines(path: Path) -> bool:
    """Whether a file is named so or, as a server's log may, just begins with a record."""
    if named_json_lines(path) or path.name.lower().endswith((".json", ".json.gz")):
        return True
    try:
        with path.open("rb") as file:
            return bool(re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', file.read(100)))
    except OSError:  # The text reader names the cause.
        return False


def _untimed(kind: pa.DataType) -> pa.DataType:
    """The type, with text for its timestamps."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_untimed(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_untimed(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _standard(line: str) -> str:
    """The line in standard JSON."""
    if "NaN" not in line and "Infinity" not in line:
        return line
    return _STRING_OR_CONSTANT.sub(lambda match: _CONSTANTS.get(match[0], match[0]), line)


def _parse(lines: Sequence[str]) -> pa.Table | None:
    """None unless each line is one record, and each field keeps to one type."""
    if not all(line.lstrip().startswith("{") for line in lines):
        return None
    block = pa.py_buffer("".join(lines).encode())
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
    try:
        data = pyarrow.json.read_json(block, options)
        # Arrow turns what looks like a time into one, and so loses its offset, and whether it was a date alone.
        if (schema := pa.schema(_untimed(pa.struct(data.schema)))) != data.schema:
            data = pyarrow.json.read_json(block, options, pyarrow.json.ParseOptions(explicit_schema=schema))
        data.validate()
    except pa.ArrowException:  # Its text can quote a value.
        return None
    return data if data.num_rows == len(lines) else None


def _runs(lines: Sequence[str], numbers: Sequence[int], name: str) -> Iterator[tuple[pa.Table, Sequence[int]]]:
    """Runs of lines that parse together. Halving parts a field's changes of type, and finds a damaged line."""
    if (data := _parse(lines)) is not None:
        yield data, numbers
    elif half := len(lines) // 2:
        yield from _runs(lines[:half], numbers[:half], name)
        yield from _runs(lines[half:], numbers[half:], name)
    else:
        raise InputError(
            f"{name}, row {numbers[0]}: the line is not one JSON record. Look for a cut-off line, a record of several "
            "lines, an array around the records, a key that repeats, or a list of mixed types."
        )


def _fields(name: str, values: pa.Array, wanted: Sequence[str]) -> Iterator[tuple[str, pa.Array]]:
    """The columns of single values in a field. `wanted` are header keys, and are empty if all columns are."""
    if pa.types.is_nested(values.type) and header_key(name) in wanted:
        yield name, values
    if pa.types.is_struct(values.type):
        for field, child in zip(values.type, values.flatten(), strict=True):
            yield from _fields(f"{name}.{field.name}", child, wanted)
    elif pa.types.is_list(values.type):
        lengths, starts = pc.list_value_length(values).fill_null(0).to_numpy(), values.offsets.to_numpy()[:-1]
        asked = (re.match(rf"{re.escape(header_key(name))}\.(\d+)", key) for key in wanted)
        for position in sorted({int(match[1]) for match in asked if match}) if wanted else range(_ITEMS_LISTED):
            if position < int(lengths.max()):
                items = values.values.take(pa.array(starts + position, mask=lengths <= position))
                yield from _fields(f"{name}.{position}", items, wanted)
    elif wanted or not pa.types.is_null(values.type):  # Other lines may have a record there.
        yield name, values


def _blocks(path: Path, request: Request) -> Iterator[tuple[list[tuple[str, pa.Array]], Sequence[int], float]]:
    """The columns of each run of lines, the lines' numbers, and the share of the file that has been read."""
    wanted, first = [header_key(name) for name in request.columns], 1
    with open_text(path) as (text, size):
        while lines := text.readlines(_BLOCK_CHARACTERS):
            numbers = [number for number, line in enumerate(lines, first) if not line.isspace()]
            filled, first = [_standard(lines[number - first]) for number in numbers], first + len(lines)
            for data, rows in _runs(filled, numbers, path.name) if filled else ():
                tops = zip(data.column_names, data.columns, strict=True)
                fields = [field for name, top in tops for field in _fields(name, top.combine_chunks(), wanted)]
                yield fields, rows, text.buffer.tell() / size


def read_json_lines(path: Path, request: Request, numbers: Sequence[str] = ()) -> RawTable:
    """A field that a record lacks is empty there. Rows are numbered by their lines."""
    header: dict[str, None] = {}
    if not request.columns:
        header = {name: None for fields, _, _ in _blocks(path, request) for name, _ in fields}
        request = replace(request, columns=list(match_columns(list(header), request, path.name)))
    present = set[str]()

    def batches() -> Iterator[tuple[RawTable, float]]:
        rows: Sequence[int] = ()
        for fields, rows, share in _blocks(path, request):
            names = [name for name, _ in fields]
            header.update(dict.fromkeys(names))
            columns = dict.fromkeys(request.columns, pa.repeat(pa.scalar("", pa.large_string()), len(rows)))
            for name, index in match_columns(names, request, path.name).items():
                if pa.types.is_nested((values := fields[index][1]).type):
                    raise InputError(
                        f"{path.name}: '{name}' holds lists or records, not single values. "
                        f"Name one, as in '{name}.0' or '{name}.field'."
                    )
                columns[name] = as_text(values).fill_null("")
                present.add(name)
            yield replace(RawTable.of(pa.table(columns), path.name, ()), row=np.array(rows)), share
        if not rows:
            raise InputError(f"{path.name} is empty.")

    table = gather(batches, request, numbers)
    return replace(table, header=list(header)).select([name for name in request.columns if name in present])
