"""The Spark session, and the DataFrames of a source and of the tables that are joined to it."""

import os
import re
import sys
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

from pyspark import SparkConf
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession, functions

from monitor.config.source import Location, Query, SourceSettings, Table
from monitor.core.errors import InputError
from monitor.sources.files.formats import PARQUET, find_files
from monitor.sources.files.locations import (
    DELTA_LOG,
    ICEBERG_METADATA,
    iceberg_error,
    partition_folders,
    possible_tables,
)
from monitor.sources.joined import JoinedSource, JoinedSources
from monitor.sources.source import Source
from monitor.sources.spark.jobs import spark_errors
from monitor.sources.spark.joins import SparkTable
from monitor.sources.spark.source import SparkSource
from monitor.sources.table import Request


def _session() -> Any:
    if active := SparkSession.getActiveSession():
        return active
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if not {"SPARK_HOME", "SPARK_CONF_DIR", "SPARK_REMOTE", "PYSPARK_SUBMIT_ARGS", "PYSPARK_GATEWAY_PORT"} & set(
        os.environ
    ):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")  # No cluster is set up, so nothing need listen outside.
    quiet = SparkConf(loadDefaults=False).setAll(
        [("spark.ui.enabled", "false"), ("spark.ui.showConsoleProgress", "false")]
    )
    return SparkSession.builder.appName("driftrounds").config(conf=quiet).getOrCreate()


def _exists(session: Any, pattern: str) -> bool:
    try:
        session.read.text(pattern).columns  # noqa: B018  # Spark Connect is lazy.
    except AnalysisException:
        return False
    return True


def _format_at(session: Any, url: str) -> str:
    """Delta or Parquet. Part of a Delta table, or any of an Iceberg table, is refused: it holds replaced rows too."""
    store = "".join(url.partition("://")[:2]) if "://" in url else "dbfs:"
    path = PurePosixPath(url.removeprefix(store))
    fixed = PurePosixPath(*takewhile(lambda name: not re.search(r"[*?\[{]", name), path.parts))
    folders = {fixed, fixed.parent} if fixed.suffix.lower() in PARQUET and fixed.parent.name else {fixed}
    roots = sorted({root for folder in folders for root in possible_tables(folder)}, reverse=True)
    for root in dict.fromkeys([path, *roots]):
        if _exists(session, f"{store}{root}/{DELTA_LOG}/*.json"):
            if root != path:
                raise InputError(
                    f"The source lies inside the Delta table {root.name}, whose folders also hold the rows that were "
                    "replaced or deleted. Name the table's own folder, and choose rows with `where`."
                )
            return "delta"
        if _exists(session, f"{store}{root}/{{{','.join(ICEBERG_METADATA)}}}"):
            raise iceberg_error(root.name)
    return "parquet"


def _with_accents(frame: Any, keys: list[str]) -> Any:
    """The frame with its partitions' text decoded as UTF-8. Spark takes each escaped byte for a character."""

    def decoded(text: Any) -> Any:
        return functions.try_url_decode(functions.replace(text, functions.lit("+"), functions.lit("%2B")))

    path, columns = decoded(frame.metadataColumn("_metadata")["file_path"]), {}
    for key in [key for key in keys if (key, "string") in frame.dtypes]:
        column, text = frame[f"`{key}`"], decoded(functions.regexp_extract(path, f".*/{re.escape(key)}=([^/]*)/", 1))
        columns[key] = functions.when(column.isNotNull(), functions.coalesce(text, column))
    return frame.withColumns(columns) if columns else frame


def is_url(location: str) -> bool:
    return "://" in location or location.startswith("dbfs:")


def read_at(location: str | Table, folder: Path, session: Any = None) -> Any:
    """A catalog table, or Parquet or Delta at a path or a URL."""
    with spark_errors():
        session = session or _session()
        if isinstance(location, Table):
            return session.read.table(location.table)
        reader = session.read.option("mergeSchema", "true")
        if is_url(location):
            return reader.load(location, _format_at(session, location))
        files = find_files(location, folder)
        if partitions := partition_folders(files[0]):
            reader = reader.option("basePath", f"file://{partitions[-1].parent}")
        frame = reader.parquet(*(f"file://{path}" for path in files))
        return _with_accents(frame, [folder.name.partition("=")[0] for folder in partitions])


def read_on_spark(settings: SourceSettings) -> Any:
    if isinstance(settings.source, Query):
        raise InputError('engine = "spark" reads Parquet paths or a catalog table: source = { table = "db.scores" }.')
    return read_at(settings.source, settings.folder)


class SparkJoins(JoinedSources):
    """Opens on Spark the joined tables that it can read. Any other is held whole, and sent to each executor."""

    def __init__(self, main: SourceSettings, frame: Any) -> None:
        super().__init__(main)
        self._session, self._tables = None if frame is None else frame.sparkSession, list[SparkTable]()

    def _is_parquet(self, location: str) -> bool:
        return is_url(location) or all(
            path.suffix.lower() in PARQUET for path in find_files(location, self.main.folder)
        )

    def open(self, location: Location, request: Request, time: str | None = None) -> JoinedSource:
        if isinstance(location, Query) or (isinstance(location, str) and not self._is_parquet(location)):
            return super().open(location, request, time)
        name = location.table if isinstance(location, Table) else PurePosixPath(location).name
        self._tables.append(SparkTable(read_at(location, self.main.folder, self._session), request, name))
        return self._tables[-1]

    def bring_to(self, source: Source) -> None:
        assert isinstance(source, SparkSource)
        source.joined = self._tables
