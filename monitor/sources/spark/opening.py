"""Choose how to read each table that is joined to a source on Spark."""

from pathlib import PurePosixPath
from typing import Any

from monitor.config.source import Location, Query, SourceSettings, Table
from monitor.sources.files.formats import PARQUET, find_files
from monitor.sources.joined import JoinedSource, JoinedSources
from monitor.sources.source import Source
from monitor.sources.spark.joins import SparkTable
from monitor.sources.spark.reading import is_url, read_at
from monitor.sources.spark.source import SparkSource
from monitor.sources.table import Request


class SparkJoins(JoinedSources):
    """Opens on Spark the joined tables that it can read. Any other is held whole, and sent to each executor."""

    def __init__(self, main: SourceSettings, frame: Any) -> None:
        super().__init__(main)
        self._session, self._tables = None if frame is None else frame.sparkSession, list[SparkTable]()

    def _is_parquet(self, location: str) -> bool:
        return is_url(location) or all(own.suffix.lower() in PARQUET for own in find_files(location, self.main.folder))

    def open(self, location: Location, request: Request, time: str | None = None) -> JoinedSource:
        if isinstance(location, Query) or (isinstance(location, str) and not self._is_parquet(location)):
            return super().open(location, request, time)
        name = location.table if isinstance(location, Table) else PurePosixPath(location).name
        self._tables.append(SparkTable(read_at(location, self.main.folder, self._session), request, name))
        return self._tables[-1]

    def bring_to(self, source: Source) -> None:
        assert isinstance(source, SparkSource)
        source.joined = self._tables
