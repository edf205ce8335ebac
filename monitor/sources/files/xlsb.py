"""The positions of an .xlsb workbook's cells, read without the rectangle around them that calamine allocates.

The layout is that of Microsoft's [MS-XLSB].
"""

import io
import re
from collections.abc import Iterator
from typing import IO
from zipfile import ZipFile

_ROW = 0
# From BrtCellRk to BrtFmlaError. Each begins with its column.
_VALUES = range(2, 12)


def _number(file: IO[bytes], most_bytes: int) -> int | None:
    """Seven bits a byte, the lowest first. None at the end of the file."""
    number = 0
    for place in range(most_bytes):
        if not (byte := file.read(1)):
            return None
        number |= (byte[0] & 0x7F) << 7 * place
        if byte[0] < 0x80:
            break
    return number


def xlsb_cells(book: ZipFile) -> Iterator[tuple[int, int, int, int]]:
    """For each row with values: its sheet, number and last column, each from 1, and its cells."""
    for sheet in filter(None, (re.fullmatch(r"xl/worksheets/sheet(\d+)\.bin", name) for name in book.namelist())):
        row = last = cells = 0
        with book.open(sheet[0]) as part, io.BufferedReader(part) as file:  # type: ignore[type-var]
            while (kind := _number(file, 2)) is not None:
                place = int.from_bytes(file.read(_number(file, 4) or 0)[:4], "little") + 1
                if kind in _VALUES:
                    last, cells = max(last, place), cells + 1
                elif kind == _ROW:
                    if cells:
                        yield int(sheet[1]), row, last, cells
                    row, last, cells = place, 0, 0
        if cells:
            yield int(sheet[1]), row, last, cells
