"""What the joins of outcomes, events and measurements share."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from detectors.core.arrays import Array, Bools, Ints
from monitor.prepare.parsing.identifiers import read_identifiers
from monitor.sources.joined import Key
from monitor.sources.table import RawTable, Request, match_columns


def held(table: RawTable, columns: Sequence[str]) -> list[str]:
    """Those of the columns that the table really has. An optional one that it lacks is read as empty."""
    return list(match_columns(table.header, Request(columns), table.origins[0])) if columns else []


def identifier_key(column: str) -> Key:
    """Matches rows by one column of identifiers."""

    def read(table: RawTable) -> tuple[Array, Bools]:
        identifiers = read_identifiers(table, column)
        return identifiers.hashes, ~identifiers.absent

    return Key([column], read)


def count_texts(codes: Ints, texts: Sequence[str]) -> Counter[str]:
    """The rows of each text. Texts that differed only in their padding come more than once."""
    counts = Counter[str]()
    for text, count in zip(texts, np.bincount(codes).tolist(), strict=False):
        counts[text] += count
    return counts


def common(counts: Counter[str]) -> list[str]:
    """The texts that a message may suggest. A rare one may identify someone."""
    return [text for text, count in counts.items() if count > 100]
