"""A source gives the typed rows of any span of days, and says cheaply whether they have changed."""

from abc import ABC, abstractmethod
from datetime import datetime

import numpy as np

from monitor.config.schema import ModelSpec, Query
from monitor.periods import Span
from monitor.rows import Rows, mix, scramble
from monitor.sources.files import read_files
from monitor.sources.sql import read_query
from monitor.sources.table import RawTable
from monitor.sources.typed import Typer, request_for


class Source(ABC):
    notes: set[str]

    @abstractmethod
    def read(self, span: Span) -> Rows:
        """In any order."""

    @abstractmethod
    def last_time(self, before: datetime) -> datetime | None: ...

    def stamp(self, span: Span) -> str:
        """Differs whenever the span's rows do. It may also differ when they do not."""
        rows = self.read(span)
        return f"{len(rows)}:{scramble(mix(rows.content, rows.labels)).sum()}:{rows.void.sum()}"


class WholeTable(Source):
    """Held in memory, for formats that cannot be read by period."""

    def __init__(self, spec: ModelSpec, table: RawTable) -> None:
        rows = Typer(spec).rows(table)
        self._rows, self.notes = rows[np.argsort(rows.time, kind="stable")], table.notes

    def _position(self, moment: datetime) -> int:
        return int(self._rows.time.searchsorted(np.datetime64(moment, "us")))

    def read(self, span: Span) -> Rows:
        return self._rows[self._position(span.opens) : self._position(span.closes)]

    def last_time(self, before: datetime) -> datetime | None:
        position = self._position(before)
        return self._rows.time[position - 1].item() if position else None


def open_source(spec: ModelSpec) -> Source:
    if isinstance(spec.source, Query):
        return WholeTable(spec, read_query(spec.source, spec.folder, request_for(spec)))
    return WholeTable(spec, read_files(spec.source, spec.folder, request_for(spec)))
