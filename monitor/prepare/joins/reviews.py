"""Join the labels of filled-in worksheets to a source's rows."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from detectors.core.arrays import Array, Ints
from monitor.config import Version
from monitor.core.errors import InputError
from monitor.core.rows import WORKSHEET, Rows, hash_texts, mix
from monitor.prepare.parsing.codebook import Cells, Codebook, learn_codebook, survey
from monitor.prepare.parsing.numbers import NumberStyle, read_numbers
from monitor.prepare.parsing.words import read_identifiers
from monitor.prepare.protocols import Coding
from monitor.sources.files.formats import matching_files, read_file
from monitor.sources.table import RawTable, Request, held, join_tables

# A spreadsheet turns the identifier 0002 into 2. It leaves a key made of letters alone.
KEY, WEIGHT = "review_key", "review_weight"


def review_keys(identifiers: Array) -> list[str]:
    return [f"k{number:016x}" for number in hash_texts(identifiers)]


def _keys(table: RawTable, column: str) -> tuple[Array, Ints]:
    """Each row's review key; and the length of the identifier that it was made from, or 0 if the row had a key.

    The identifier, which a spreadsheet may have damaged, is read only where there is no key.
    """
    keys, lengths = read_identifiers(table, KEY).texts, np.zeros(len(table), np.int64)
    if len(rows := np.flatnonzero(pd.isna(keys))):
        identifiers = read_identifiers(table.take(rows), column).texts
        keys[rows] = np.where(pd.isna(identifiers), identifiers, np.array(review_keys(identifiers), object))
        lengths[rows] = [len(identifier or "") for identifier in identifiers]
    return keys, lengths


class Reviews:
    def __init__(self, version: Version, coding: Coding, codebook: Codebook) -> None:
        assert version.outcome.reviews and version.source.id
        self.column, self.keys = version.source.id, pd.Index([], dtype=object)
        self.digest, self.lengths = 0, Counter[int]()
        """Of the identifiers that have no review key, how many have each length."""
        files = matching_files(version.outcome.reviews, version.source.folder)
        if not files:  # The first worksheet has yet to be drawn.
            return
        request = Request([KEY, WEIGHT, version.source.id, *version.outcome.columns], [KEY, WEIGHT, version.source.id])
        table = join_tables(parts := [read_file(path, request) for path in files], request)
        sheets = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        weighted = np.array([bool(held(part, [WEIGHT])) for part in parts])[sheets]
        learnt = learn_codebook(version, [survey(version, table)]).negatives
        negatives = {name: values or codebook.negatives.get(name, []) for name, values in learnt.items()}
        labels = coding.read_labels(Cells(table, version.source, Codebook(negatives=negatives)))
        keys, lengths = _keys(table, version.source.id)
        weights = np.where(weighted, read_numbers(table, WEIGHT, NumberStyle([WEIGHT], version.source.decimal)), 1.0)
        reviewed = np.flatnonzero(np.isfinite(labels).reshape(len(table), -1).any(axis=1)) if len(table) else table.row
        verdicts = pd.DataFrame({"key": keys, "label": mix(np.zeros(len(table), np.uint64), labels)}).iloc[reviewed]
        for column, faulty, problem in (
            (version.source.id, pd.isna(keys[reviewed]), "the row has a label but no identifier."),
            (
                WEIGHT,
                ~(np.isfinite(weights) & (weights > 0))[reviewed],
                "a weight must be a number above 0. Restore the one that was drawn.",
            ),
            (
                version.outcome.columns[0],
                (verdicts.duplicated("key") & ~verdicts.duplicated()).to_numpy(),
                "an earlier row gives this case another label. Keep the one that the reviewers agreed on.",
            ),
        ):
            if faulty.any():
                raise table.error(column, int(reviewed[faulty.argmax()]), problem)
        kept = reviewed[~verdicts.duplicated("key").to_numpy()]
        self.keys, self.labels, self.weights = pd.Index(keys[kept], dtype=object), labels[kept], weights[kept]
        self.sheets = sheets[kept]
        self.lengths.update(filter(None, lengths[kept].tolist()))
        self._numbers = pd.Index(np.array([_number(key) for key in self.keys], np.uint64))
        if not self._numbers.is_unique or 0 in self._numbers:
            raise InputError(
                f"A {KEY} in {version.outcome.reviews} has been edited. Restore it, or empty it to join by id."
            )
        self.digest = int(mix(mix(self._numbers.to_numpy(), self.labels), self.weights).sum())

    @property
    def size(self) -> int:
        """The reviewed cases."""
        return len(self.keys)

    def positions(self, identifiers: Array) -> Ints:
        """Each row's place among the reviewed cases, or -1."""
        return np.asarray(self._numbers.get_indexer(hash_texts(identifiers)))

    def join(self, rows: Rows) -> Rows:
        """A reviewer's label takes the place of the source's."""
        if self.keys.empty:
            return rows
        positions = self.positions(rows.extras[self.column])
        found, labels, weights = positions >= 0, rows.labels.copy(), rows.weights.copy()
        labels[found], weights[found] = self.labels[positions[found]], self.weights[positions[found]]
        sheets = np.where(found, self.sheets[positions], -1)
        return replace(rows, labels=labels, weights=weights, extras=rows.extras | {WORKSHEET: sheets})

    def has_unmatched(self, rows: Rows) -> bool:
        return self.size > 0 and len(set(self.positions(rows.extras[self.column]).tolist()) - {-1}) < self.size


def _number(key: str) -> int:
    try:
        return int(key[1:], 16) if len(key) == 17 else 0
    except ValueError:
        return 0
