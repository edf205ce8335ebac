"""The positions of an .xls workbook's cells, read without the rectangle around them that calamine allocates.

The layouts are those of Microsoft's [MS-CFB], the container, and [MS-XLS], the records in it.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from detectors.core.arrays import Array

_SIGNATURE = bytes.fromhex("d0cf11e0a1b11ae1")
_MINI_SECTOR, _MINI_STREAM_BELOW, _ENTRY_BYTES = 64, 4096, 128
_BOF, _MULRK = 0x809, 0xBD
# Formula, LabelSst, Number, Label, BoolErr, RK and RString. Each begins with its row and column.
_VALUES = frozenset({0x06, 0xFD, 0x203, 0x204, 0x205, 0x27E, 0xD6})


def _chain(sectors: bytes, size: int, table: Array, sector: int) -> bytes:
    """The sectors that an allocation table links. It ends at the first repeat, so a damaged table cannot loop."""
    parts: dict[int, bytes] = {}
    while sector < len(table) and sector not in parts:
        parts[sector], sector = sectors[sector * size : (sector + 1) * size], int(table[sector])
    return b"".join(parts.values())


def _numbers(data: bytes) -> Array:
    return np.frombuffer(data, "<u4", len(data) // 4)


def _workbook_streams(file: bytes) -> Iterator[bytes]:
    shift, first_entry, first_mini, more = struct.unpack_from("<30xH16xI8xI4xI", file)
    size = 1 << shift
    sectors, listed, seen = file[size:], _numbers(file[76:512]).tolist(), set()
    while (more + 1) * size <= len(sectors) and more not in seen:
        seen.add(more)
        *following, more = _numbers(sectors[more * size : (more + 1) * size]).tolist()
        listed += following
    table = _numbers(b"".join(sectors[at * size : (at + 1) * size] for at in dict.fromkeys(listed)))
    directory = _chain(sectors, size, table, first_entry)
    entries = [struct.unpack_from("<64s52xII", directory, at) for at in range(0, len(directory), _ENTRY_BYTES)]
    found = {name.decode("utf-16-le", "replace").partition("\0")[0]: place for name, *place in entries[::-1]}
    for start, length in (found[name] for name in ("Workbook", "Book") if name in found):
        if length >= _MINI_STREAM_BELOW:
            yield _chain(sectors, size, table, start)[:length]
        else:
            mini_table = _numbers(_chain(sectors, size, table, first_mini))
            yield _chain(_chain(sectors, size, table, entries[0][1]), _MINI_SECTOR, mini_table, start)[:length]


def xls_cells(path: Path) -> Iterator[tuple[int, int, int, int]]:
    """For each run of values: its sheet, row and last column, each from 1, and its cells. Other formats have none.

    Raises struct.error if the file is cut short.
    """
    with path.open("rb") as file:
        if file.read(len(_SIGNATURE)) != _SIGNATURE:
            return
    for stream in _workbook_streams(path.read_bytes()):
        at, sheet = 0, -1  # The workbook's settings come before the first sheet.
        while at + 8 <= len(stream):
            kind, length, row, column = struct.unpack_from("<4H", stream, at)
            sheet += kind == _BOF
            if kind in _VALUES or kind == _MULRK:
                cells = max(length // 6 - 1, 1) if kind == _MULRK else 1
                yield sheet, row + 1, column + cells, cells
            at += 4 + length
