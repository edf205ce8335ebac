"""Choose how to read a source: by period where its format allows, and otherwise whole."""

from datetime import datetime

from monitor.config import Version
from monitor.config.source import Query
from monitor.prepare.parser import request_for
from monitor.sources.files import PARQUET, find_files, read_files
from monitor.sources.parquet_source import ParquetSource, is_dated
from monitor.sources.source import Source, WholeTable
from monitor.sources.sql import read_query
from monitor.sources.sql_source import open_by_day


def open_source(spec: Version, now: datetime) -> Source:
    if spec.source.engine == "spark":
        from monitor.sources.spark import open_on_spark

        return open_on_spark(spec, now)
    if isinstance(spec.source.source, Query):
        by_day = open_by_day(spec, spec.source.source, now)
        return by_day or WholeTable(spec, now, read_query(spec.source.source, spec.source.folder, request_for(spec)))
    files = find_files(str(spec.source.source), spec.source.folder)
    if all(path.suffix.lower() in PARQUET and is_dated(path, spec.source.time) for path in files):
        return ParquetSource(spec, now, files)
    return WholeTable(spec, now, read_files(str(spec.source.source), spec.source.folder, request_for(spec)))
