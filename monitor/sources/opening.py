"""Choose how to read a source: by period where its format allows, and otherwise whole."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import pandas as pd

from monitor.config.source import Query, SourceSettings
from monitor.sources.files.formats import PARQUET, find_files, read_file
from monitor.sources.files.parquet import open_by_period
from monitor.sources.source import Source, WholeTable
from monitor.sources.sql.query import read_query
from monitor.sources.sql.source import open_by_day
from monitor.sources.table import Request, join_tables, read_frame


def open_source(
    settings: SourceSettings,
    request: Request,
    now: datetime,
    date_order: str | None = None,
    frame: Any = None,
    since: date | None = None,
    numbers: Sequence[str] = (),
) -> Source:
    """The configured source, or a frame from pandas or Spark. An interim check cares only for changes `since` a day.

    `numbers` are the columns that will be read as numbers and as nothing else.
    """
    if isinstance(frame, pd.DataFrame):
        table = read_frame(frame, request)
    elif frame is not None or settings.engine == "spark":
        from monitor.sources.spark import SparkSource, read_on_spark

        return SparkSource(settings, request, now, read_on_spark(settings) if frame is None else frame)
    elif isinstance(settings.source, Query):
        if by_day := open_by_day(settings, request, settings.source, now, since):
            return by_day
        table = read_query(settings.source, settings.folder, request)
    else:
        files = find_files(str(settings.source), settings.folder)
        parquet = all(path.suffix.lower() in PARQUET for path in files)
        if parquet and (by_period := open_by_period(settings, request, now, files)):
            return by_period
        numbers = () if settings.decimal == "," else numbers  # 1.234 is then not what it seems.
        table = join_tables([read_file(path, request, numbers) for path in files], request)
    return WholeTable(settings, request, now, table, date_order)
