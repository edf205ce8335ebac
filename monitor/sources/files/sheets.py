"""What a workbook's XML says that calamine does not: how far a sheet reaches, and which formulas have no value."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

_PIECE_BYTES = 2**22
# A cell that has only a format closes its own tag.
_FILLED = re.compile(rb"""c (?:[^>]*? )??r=["']([A-Z]+)(\d+)[^>]*(?<!/)>""")
# A formula whose saved value is empty text has the type "str".
_UNSAVED = re.compile(
    rb'<c (?=[^>]*\br="([A-Z]+)(\d+)")(?:(?![^>]*t="str")[^>]*>\s*<f\b[^<]*(?:</f>)?\s*(?:<v ?/>|<v></v>)?'
    rb"|[^>]*>\s*<f\b[^<]*(?:</f>)?)\s*</c>"
)
_ODS_TAG = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(?=[\s/>])([^>]*)>")
_ODS_REPEATS = re.compile(rb"""-repeated=["'](\d{1,18})""")
_ODS_NAME = re.compile(rb'table:name="([^"]*)"')


@dataclass
class Extent:
    """The last row and column of a sheet that hold a value, and how many cells the file spells out."""

    sheet: str
    rows: int = 0
    columns: int = 0
    cells: int = 0

    def reach(self, row: int, column: int, cells: int) -> None:
        self.rows, self.columns, self.cells = max(self.rows, row), max(self.columns, column), self.cells + cells


def column_letters(number: int) -> str:
    return column_letters((number - 1) // 26) + chr(65 + (number - 1) % 26) if number else ""


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))


def _pieces(book: ZipFile, part: str) -> Iterator[bytes]:
    """A part's XML, cut before a cell where there is one, and otherwise before a tag."""
    with book.open(part) as file:
        rest = b""
        while piece := file.read(_PIECE_BYTES):
            cut = max(piece.rfind(b"<c " if b"<c " in piece else b"<"), 0)
            yield rest + piece[:cut]
            rest = piece[cut:]
        yield rest


def _xlsx_parts(book: ZipFile) -> dict[str, str]:
    """The part that holds each sheet. Other formats have none."""
    parts = ["xl/workbook.xml", "xl/_rels/workbook.xml.rels"]
    if not set(parts) <= set(book.namelist()):
        return {}
    sheets, links = (ElementTree.fromstring(book.read(part)) for part in parts)
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    stored = {name.lower(): name for name in book.namelist()}
    found = {}
    for sheet in sheets.iterfind(".//{*}sheet"):
        target = targets.get(next((value for key, value in sheet.items() if key.endswith("}id")), None), "")
        if part := stored.get((target[1:] if target.startswith("/") else f"xl/{target}").lower()):
            found[sheet.get("name", "")] = part
    return found


def _xlsx_extent(book: ZipFile, sheet: str, part: str) -> Extent:
    extent = Extent(sheet)
    for piece in _pieces(book, part):
        if cells := _FILLED.findall(piece):
            rows, columns = {row for _, row in cells}, {letters for letters, _ in cells}
            extent.reach(max(map(int, rows)), max(map(_column_number, columns)), len(cells))
    return extent


def _ods_extents(book: ZipFile) -> list[Extent]:
    found, row, column = [Extent("")], 0, 0
    for piece in _pieces(book, "content.xml"):
        for tag, attributes in _ODS_TAG.findall(piece):
            times = int(repeats[1]) if (repeats := _ODS_REPEATS.search(attributes)) else 1
            if tag == b"table":
                found.append(Extent(name[1].decode() if (name := _ODS_NAME.search(attributes)) else ""))
                row = 0
            elif tag == b"table-row":
                row, column = row + times, 0
            else:
                column += times
                if b"value" in attributes or b"formula" in attributes:
                    found[-1].reach(row, column, 1)
    return found


def extents(path: Path, sheet: str | None) -> list[Extent]:
    """Of the sheets that calamine will load, in .xlsx, .xlsm and .ods. The size that a sheet declares may be false."""
    if not is_zipfile(path):
        return []
    with ZipFile(path) as book:
        if "content.xml" in book.namelist():
            return _ods_extents(book)
        return [_xlsx_extent(book, name, part) for name, part in _xlsx_parts(book).items() if sheet in (None, name)]


def unsaved_formulas(path: Path, sheet: str) -> Iterator[tuple[int, int]]:
    """The row number and the column's position of each formula with no value, which calamine gives as empty."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as book:
        part = _xlsx_parts(book).get(sheet)
        for piece in _pieces(book, part) if part else ():
            for match in _UNSAVED.finditer(piece) if b"<f" in piece else ():
                yield int(match[2]), _column_number(match[1]) - 1
