"""A raw table's columns, read by the settings and the codebook."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detectors.core.arrays import Array, Floats
from monitor.config.source import SourceSettings
from monitor.prepare.parsing.codebook import Codebook
from monitor.prepare.parsing.numbers import NumberStyle, read_numbers
from monitor.prepare.parsing.words import read_yes_no
from monitor.sources.table import RawTable
from monitor.sources.times import event_times


@dataclass(frozen=True)
class Cells:
    table: RawTable
    settings: SourceSettings
    codebook: Codebook
    number_columns: Sequence[str] = ()

    def numbers(self, column: str, percent: str | None = "fraction") -> Floats:
        """`percent` says how 5% is read; None refuses it."""
        settings, columns = self.settings, self.number_columns
        style = NumberStyle(columns, settings.decimal, percent, settings.missing, self.codebook.decimal)
        return read_numbers(self.table, column, style)

    def yes_no(
        self, column: str, positive: Sequence[str] = (), negative: Sequence[str] = (), blank: float = np.nan
    ) -> Floats:
        negative = negative or (self.codebook.negatives.get(column, []) if positive else [])
        return read_yes_no(self.table, column, positive, negative, self.settings.missing, blank)

    def times(self, column: str | None) -> Array:
        if column is None:
            return np.full(len(self.table), np.datetime64("NaT", "us"))
        return event_times(self.table, column, self.settings, self.codebook.date_orders.get(column))
