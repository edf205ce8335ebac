"""Bytes on disk to text."""

import gzip
import zlib
from pathlib import Path

import charset_normalizer

from monitor.core.errors import InputError

# A text file is held whole while it is read. Parquet and SQL are read a window at a time, and have no such limit.
MAX_TEXT_BYTES = 2 * 1024**3
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive. Unzip it or, if it is a workbook, name it .xlsx",
    b"\xd0\xcf\x11\xe0": "a workbook. Name it .xls",
    b"\x1f\x8b": "packed with gzip. End its name in .gz",
    b"PAR1\x15": "Parquet. Name it .parquet",
}


def read_text(path: Path) -> str:
    too_large = InputError(
        f"{path.name} holds more than {MAX_TEXT_BYTES // 1024**3} GiB of text. Split it by period, or use Parquet."
    )
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise too_large
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as packed:
                # Measured first, so that an oversized file is refused without being held.
                if packed.seek(MAX_TEXT_BYTES + 1) > MAX_TEXT_BYTES:
                    raise too_large
                packed.seek(0)
                data = packed.read()
        else:
            data = path.read_bytes()
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "it is not a whole gzip file"
        raise InputError(f"{path} cannot be read: {cause}.") from None
    for signature, kind in _NOT_TEXT.items():
        if data.startswith(signature):
            raise InputError(f"{path.name} is not text, but {kind}.")
    match = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if match is None:
        raise InputError(f"{path.name} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)
