"""A source on Spark. Executors type, sample, score and summarise the rows; the driver gets only what they return.

Every partition is thinned before the shuffle, so no executor holds more of a window than max_window_rows allows.
"""

import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from detectors.core.arrays import Array
from monitor.config.source import Query, SourceSettings, Table
from monitor.core.errors import EngineError, InputError, describe
from monitor.core.periods import Span
from monitor.sources.days import Days
from monitor.sources.delta import DELTA_LOG
from monitor.sources.extract import Extract, halvings
from monitor.sources.files import find_files
from monitor.sources.folders import partition_folders
from monitor.sources.source import Made, Parse, Source, Use
from monitor.sources.table import RawTable, Request, join_tables, match_columns
from monitor.sources.times import row_times

try:
    from pyspark import SparkConf, cloudpickle
    from pyspark.errors import AnalysisException
    from pyspark.sql import SparkSession, functions
except ImportError:
    raise InputError('engine = "spark" needs PySpark: install driftrounds with its spark extra.') from None

ORIGIN = "A Spark partition"
_BLOBS = "span int, blob binary"
_BATCH_CELLS = 3_000_000
# Windows for one job. Their summaries, with labels and scores but no features, wait on the driver.
_ROWS_A_JOB = 5_000_000
_FAILED = -1
Timed = tuple[RawTable, Array]
Entries = Sequence[tuple[int, object]]


@contextmanager
def _spark_errors() -> Iterator[None]:
    """Spark's messages can quote rows, so only the kind of failure is passed on."""
    try:
        yield
    except Exception as error:
        if not type(error).__module__.startswith(("pyspark", "py4j")):
            raise
        condition = getattr(error, "getCondition", lambda: None)() or type(error).__name__
        if "DATA_SOURCE_NOT_FOUND" in str(error):
            raise InputError("Spark has no reader for this table's format. For Delta, add delta-spark to it.") from None
        kind = InputError if type(error).__name__ == "AnalysisException" else EngineError
        raise kind(f"Spark failed with {condition}. Its own logs have the details.") from None


def _blobs(entries: Entries) -> pa.Table:
    spans, blobs = [span for span, _ in entries], [cloudpickle.dumps(value) for _, value in entries]
    return pa.table({"span": pa.array(spans, pa.int32()), "blob": pa.array(blobs, pa.binary())})


def _failure(error: Exception) -> pa.Table:
    return _blobs([(_FAILED, error if isinstance(error, InputError) else EngineError(describe(error)))])


def _joined(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) * batch.num_columns >= _BATCH_CELLS:
            yield pa.Table.from_batches(waiting)
            waiting = []
    if waiting:
        yield pa.Table.from_batches(waiting)


def _tables(settings: SourceSettings, request: Request, batches: Iterator[pa.RecordBatch]) -> Iterator[Timed]:
    first = 1
    for data in _joined(batches):
        table = join_tables([RawTable.of(data, ORIGIN, data.column_names, first)], request)
        yield table, row_times(table, settings)
        first += len(table)


def _extracts(parse: Parse, plan: list[tuple[Span, int]], table: RawTable, times: Array) -> Entries:
    """Each span's part of a table, halved as often as is already known to be needed."""
    rows = parse(table, times)
    parts = [(index, rows[span.holds(rows.time)], halved) for index, (span, halved) in enumerate(plan)]
    return [(index, (Extract.of(part, halved), table.notes)) for index, part, halved in parts if len(part)]


def _finisher(spans: Sequence[Span], limit: int, use: Callable[[Span, Extract], Any]) -> Callable[[Any], Any]:
    def finish(group):  # type: ignore[no-untyped-def]  # Spark would read annotations as a choice of protocol.
        index = group["span"][0].as_py()
        if index == _FAILED:
            return group.slice(0, 1)
        try:
            parts = [pickle.loads(blob.as_py()) for blob in group["blob"]]
            made = use(spans[index], Extract.gather((extract for extract, _ in parts), limit))
            return _blobs([(index, (made, set().union(*(notes for _, notes in parts))))])
        except Exception as error:
            return _failure(error)

    return finish


class SparkSource(Source):
    def __init__(self, settings: SourceSettings, request: Request, now: datetime, frame: Any) -> None:
        super().__init__(settings, request)
        with _spark_errors():
            found = match_columns(frame.columns, request, "The Spark table")
            # By position, so that no name is parsed as an expression.
            plain = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
            self._frame, self._names = plain.select(*(f"c{index}" for index in found.values())), list(found)
            empty = self._frame.limit(0).toArrow().rename_columns(self._names)
            self._no_rows = join_tables([RawTable.of(empty, "The Spark table", frame.columns)], request)
            self._time, kind = self._frame[0], self._frame.dtypes[0][1]
            if kind not in ("date", "timestamp", "timestamp_ntz"):
                raise InputError(f"On Spark, '{settings.time}' must be a date or a timestamp, and it is {kind}.")
            local = self._time.cast("timestamp_ntz")
            if kind == "timestamp":
                local = functions.convert_timezone(None, functions.lit(settings.timezone), local)
            # Null is given a hash of its own: otherwise a value that moved to the next column would go unseen.
            cells = [part for name in self._frame.columns for part in (plain[name], plain[name].isNull())]
            hashes = functions.sum(functions.xxhash64(*cells).cast("decimal(38,0)"))
            by_day = self._frame.groupBy(local.cast("date")).agg(functions.count("*"), hashes)
            self._days = Days(map(tuple, by_day.collect()), settings.time)
        self.last_day, self.has_later = self._days.last_before(now), self._days.reach(now)
        self.notes |= self._days.notes(settings.time, now)

    def mark(self, span: Span) -> str:
        return repr(self._days.within(span))

    def _on_executors(self, spans: Sequence[Span], work: Callable[[RawTable, Array], Entries]) -> Any:
        """A frame of what `work` makes of each batch of the rows near these spans."""
        names, tables = self._names, partial(_tables, self.settings, self.request)

        def run(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            try:
                for table, times in tables(batch.rename_columns(names) for batch in batches):
                    yield from _blobs(work(table, times)).to_batches()
            except Exception as error:
                yield from _failure(error).to_batches()

        # Two days' slack covers any pair of time zones; the executors cut exactly.
        near = [
            self._time.between(
                functions.date_sub(functions.lit(s.start), 2), functions.date_add(functions.lit(s.end), 3)
            )
            for s in spans
        ]
        return self._frame.where(reduce(lambda a, b: a | b, near)).mapInArrow(run, _BLOBS)

    def survey(self, span: Span, look: Callable[[RawTable], Made]) -> list[Made]:
        def work(table: RawTable, times: Array) -> Entries:
            return [(0, look(table.take(np.flatnonzero(span.holds(times)))))]

        return [made for _, made in _collected(self._on_executors([span], work))]

    def _job(self, spans: Sequence[Span], parse: Parse, use: Use[Made]) -> Iterator[Made]:
        limit, finished = self.settings.max_window_rows, {}
        if filled := [span for span in spans if self._days.rows(span)]:
            # A tenth's slack keeps a miscount at a change of clocks from thinning more than a local run would.
            plan = [(span, halvings(0.9 * self._days.rows(span), limit)) for span in spans]
            parts = self._on_executors(filled, partial(_extracts, parse, plan))
            # A fixed count keeps Spark from merging the windows into one task, which looks small to it.
            groups = parts.repartitionById(len(spans) + 1, functions.col("span") + 1).groupBy("span")
            finished = dict(_collected(groups.applyInArrow(_finisher(spans, limit, use), _BLOBS)))
        nothing = Extract.of(parse(self._no_rows, row_times(self._no_rows, self.settings)))
        for index, span in enumerate(spans):
            made, notes = finished.get(index) or (use(span, nothing), ())
            self.notes.update(notes)
            yield made

    def map(self, spans: Sequence[Span], parse: Parse, use: Use[Made], *, threads: bool = True) -> Iterator[Made]:
        waiting: list[Span] = []
        for span in spans:
            waiting.append(span)
            size = sum(min(self._days.rows(span), self.settings.max_window_rows) for span in waiting)
            if size >= _ROWS_A_JOB or len(waiting) >= 100 or span is spans[-1]:
                yield from self._job(waiting, parse, use)
                waiting = []


def _collected(frame: Any) -> list[tuple[int, Any]]:
    """What the executors sent; or the error that one of them met."""
    with _spark_errors():
        table = frame.toArrow()
    entries = list(zip(table["span"].to_pylist(), map(pickle.loads, table["blob"].to_pylist()), strict=True))
    for index, value in entries:
        if index == _FAILED:
            raise value
    return entries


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


def _is_delta(url: str) -> bool:
    try:
        _session().read.text(f"{url.rstrip('/')}/{DELTA_LOG}/*.json").columns  # noqa: B018  # Spark Connect is lazy.
    except AnalysisException:
        return False
    return True


def _with_accents(frame: Any, keys: list[str]) -> Any:
    """The frame with its partitions' text decoded as UTF-8. Spark takes each escaped byte for a character."""

    def decoded(text: Any) -> Any:
        return functions.try_url_decode(functions.replace(text, functions.lit("+"), functions.lit("%2B")))

    path, columns = decoded(frame.metadataColumn("_metadata")["file_path"]), {}
    for key in [key for key in keys if (key, "string") in frame.dtypes]:
        own, text = frame[f"`{key}`"], decoded(functions.regexp_extract(path, f".*/{re.escape(key)}=([^/]*)/", 1))
        columns[key] = functions.when(own.isNotNull(), functions.coalesce(text, own))
    return frame.withColumns(columns) if columns else frame


def read_on_spark(settings: SourceSettings) -> Any:
    if isinstance(settings.source, Query):
        raise InputError('engine = "spark" reads Parquet paths or a catalog table: source = { table = "db.scores" }.')
    with _spark_errors():
        reader = _session().read
        if isinstance(settings.source, Table):
            return reader.table(settings.source.table)
        reader = reader.option("mergeSchema", "true")
        if "://" in settings.source or settings.source.startswith("dbfs:"):
            return reader.load(settings.source, "delta" if _is_delta(settings.source) else "parquet")
        files = find_files(settings.source, settings.folder)
        if partitions := partition_folders(files[0]):
            reader = reader.option("basePath", f"file://{partitions[-1].parent}")
        frame = reader.parquet(*(f"file://{path}" for path in files))
        return _with_accents(frame, [folder.name.partition("=")[0] for folder in partitions])
