"""Bytes on disk to text."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO

import charset_normalizer

from monitor.core.errors import InputError

# A text file is read again at each audit. Parquet and SQL are read a window at a time, and have no such limit.
MAX_TEXT_BYTES = 2 * 1024**3
_BLOCK_BYTES = 2**22
_ENCODINGS = "UTF-8, UTF-16 or Windows-1252"
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive. Unzip it or, if it is a workbook, name it .xlsx",
    b"\xd0\xcf\x11\xe0": "a workbook. Name it .xls",
    b"\x1f\x8b": "packed with gzip. End its name in .gz",
    b"PAR1\x15": "Parquet. Name it .parquet",
}


def _sample(file: IO[bytes]) -> bytes:
    """The first block that is not plain ASCII, wherever it lies. It ends between two characters."""
    while (block := file.read(_BLOCK_BYTES)) and block.isascii():
        pass
    ending = [block]
    while not ending[-1][-2:].isascii() and len(ending) < _BLOCK_BYTES:
        ending.append(file.read(2))
    return b"".join(ending)


def _encoding(sample: bytes, name: str) -> str:
    """Valid UTF-8 is UTF-8. A guess by language can prefer Windows-1252 for it."""
    with suppress(UnicodeDecodeError):
        sample.decode()
        return "utf_8_sig"
    if (match := charset_normalizer.from_bytes(sample, cp_isolation=["utf_16", "cp1252"], threshold=1).best()) is None:
        raise InputError(f"{name} is not text in {_ENCODINGS}. Save it as UTF-8.")
    return match.encoding


@contextmanager
def open_text(path: Path) -> Iterator[tuple[TextIO, int]]:
    """A file's text, to be read piece by piece with its line ends as they are; and its size in bytes, unpacked."""
    packed = path.suffix.lower() == ".gz"
    opener: Any = gzip.open if packed else open
    try:
        with opener(path, "rb") as file:
            if (size := file.seek(MAX_TEXT_BYTES + 1) if packed else path.stat().st_size) > MAX_TEXT_BYTES:
                limit = f"{MAX_TEXT_BYTES // 1024**3} GiB"
                raise InputError(f"{path.name} holds more than {limit} of text. Split it by period, or use Parquet.")
            file.seek(0)
            for signature, kind in _NOT_TEXT.items():
                if file.peek(len(signature)).startswith(signature):
                    raise InputError(f"{path.name} is not text, but {kind}.")
            encoding = _encoding(_sample(file), path.name)
            file.seek(0)
            yield io.TextIOWrapper(file, encoding, newline=""), size
    except UnicodeError:
        raise InputError(f"{path.name} is not text in one of {_ENCODINGS} throughout. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or "it is not a whole gzip file"
        raise InputError(f"{path} cannot be read: {cause}.") from None


def read_text(path: Path) -> str:
    with open_text(path) as (text, _):
        return text.read()
