"""A source on Spark.

Every partition is thinned before its shuffle by window, so no executor holds more of one than max_window_rows allows.
"""

import math
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from functools import cached_property, partial, reduce
from operator import or_
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import functions

from detectors.core.arrays import Array
from monitor.config.source import SourceSettings
from monitor.core.errors import InputError
from monitor.core.periods import DAY, Span
from monitor.core.rows import Rows
from monitor.sources.extract import Copies, Extract, halvings
from monitor.sources.joined import MatchedTable
from monitor.sources.source import Days, Made, Parse, Source, Use
from monitor.sources.spark.jobs import (
    BATCH_CELLS,
    BLOBS,
    FAILED,
    Columns,
    Entries,
    collected,
    for_groups,
    guarded,
    spark_errors,
)
from monitor.sources.spark.joins import SparkTable, with_matches
from monitor.sources.table import RawTable, Request
from monitor.sources.times import row_times

# Windows for one job. Their summaries, with labels and scores but no features, wait on the driver.
_ROWS_A_JOB = 5_000_000
_Piece = Callable[[Rows], Extract | Copies]


def _pieces(parse: Parse, plan: dict[int, tuple[Span, _Piece]], table: RawTable, times: Array) -> Entries:
    """Each span's piece of a table, under the span's number."""
    rows = parse(table, times)
    parts = [(index, rows[span.holds(rows.time)], piece_of) for index, (span, piece_of) in plan.items()]
    return [(index, (piece_of(part), table.notes)) for index, part, piece_of in parts if len(part)]


def _finish(spans: Sequence[Span], limit: int, use: Use[Any], group: pa.Table) -> Entries:
    """What `use` makes of a span, and its notes; or None if its sample must be drawn again, from `Copies`."""
    index, parts = group["number"][0].as_py(), [pickle.loads(blob.as_py()) for blob in group["blob"]]
    if index == FAILED:
        raise parts[0]
    pieces, notes = zip(*parts, strict=True)
    if isinstance(pieces[0], Copies):
        extract = Copies.gather(pieces, limit)
    elif (extract := Extract.gather(pieces, limit)).mostly_copies:
        return [(index, None)]
    return [(index, (use(spans[index], extract), set().union(*notes)))]


def _unpickled(batches: Iterator[pa.RecordBatch]) -> Iterator[RawTable]:
    return (pickle.loads(blob.as_py()) for batch in batches for blob in batch["blob"])


class SparkSource(Source):
    remote = True

    joined: Sequence[SparkTable] = ()
    """The tables whose matching rows come with each batch."""

    def __init__(self, settings: SourceSettings, request: Request, now: datetime, frame: Any) -> None:
        super().__init__(settings, request)
        with spark_errors():
            self._columns, self._frame = Columns.select(frame, request, "The Spark table", "A Spark partition")
            self._time = self._frame[name := self._columns.stored[settings.time]]
            if (kind := dict(self._frame.dtypes)[name]) not in ("date", "timestamp", "timestamp_ntz"):
                raise InputError(f"On Spark, '{settings.time}' must be a date or a timestamp, and it is {kind}.")
            local = self._time.cast("timestamp_ntz")
            if kind == "timestamp":
                local = functions.convert_timezone(None, functions.lit(settings.timezone), local)
            self._day = local.cast("date")
            # Null is given a hash of its own: otherwise a value that moved to the next column would go unseen.
            cells = ", ".join(f"{name}, isnull({name})" for name in self._frame.columns)
            hashes = functions.expr(f"sum(cast(xxhash64({cells}) as decimal(38,0)))")
            by_day = self._frame.groupBy(self._day).agg(functions.count("*"), hashes)
            self._days = Days(map(tuple, by_day.collect()), settings.time)
        self.last_day, self.has_later = self._days.last_before(now), self._days.reach(now)
        self.notes |= self._days.notes(settings.time, now)

    def fingerprint(self, span: Span) -> str:
        return repr(self._days.within(span))

    def batches(self, span: Span, columns: Sequence[str]) -> Iterator[RawTable]:
        """They are brought to the driver, which no audit needs."""
        yield self._columns.no_rows.select(columns)
        yield from self.survey(span, lambda table: table.select(columns))

    @cached_property
    def _matched(self) -> tuple[Any, Callable[[date], range]]:
        """The numbered batches with their matches, and the numbers that may hold a day's rows.

        A batch is a run of days, so that a job reads only its own, and a stay's measurements go to few.
        """
        days = {
            day.toordinal(): size for day, (size, _) in self._days.within(Span(start=date.min, end=date.max)).items()
        }
        cells = sum(days.values()) * len(self._columns.stored) + sum(table.cells for table in self.joined)
        batch_rows = BATCH_CELLS * sum(days.values()) / cells
        length = max(1, BATCH_CELLS * len(days) // cells // 2)
        runs = Counter[int]()
        for day, size in days.items():
            runs[day // length] += size
        # Busy days are divided further, by the keys.
        shares = math.ceil(max(runs.values()) / batch_rows)
        keys = {name for table in self.joined for name in table.join.key_in_source.columns}
        stored = [alias for name, alias in self._columns.stored.items() if name in keys] or self._frame.columns
        run = functions.floor((functions.unix_date(self._day) + date(1970, 1, 1).toordinal()) / length)
        number = run * shares + functions.pmod(functions.xxhash64(*stored), functions.lit(shares))
        with spark_errors():
            batches = with_matches(self._frame.withColumn("number", number), self._columns, self.joined)
        return batches, lambda day: range(first := day.toordinal() // length * shares, first + shares)

    def _on_executors(self, spans: Sequence[Span], work: Callable[[RawTable, Array], Entries]) -> Any:
        """A frame of what `work` makes of each batch of the rows near these spans."""
        settings, tables = self.settings, _unpickled if self.joined else self._columns.tables
        run = guarded(lambda batches: (work(table, row_times(table, settings)) for table in tables(batches)))
        # Two days' slack covers any pair of time zones; the executors cut exactly.
        ranges = [(span.start - 2 * DAY, span.end + 3 * DAY) for span in spans]
        if self.joined:
            frame, numbers = self._matched
            near = [frame["number"].between(numbers(start)[0], numbers(end)[-1]) for start, end in ranges]
        else:
            frame, near = self._frame, [self._time.between(start, end) for start, end in ranges]
        return frame.where(reduce(or_, near)).mapInArrow(run, BLOBS)

    def survey(self, span: Span, inspect: Callable[[RawTable], Made]) -> list[Made]:
        return self.survey_dated(span, self.request.columns, lambda table, _: inspect(table))

    def survey_dated(
        self, span: Span, columns: Sequence[str], inspect: Callable[[RawTable, Array], Made]
    ) -> list[Made]:
        def work(table: RawTable, times: Array) -> Entries:
            rows = np.flatnonzero(span.holds(times))
            return [(0, inspect(table.take(rows), times[rows]))]

        return [made for _, made in collected(self._on_executors([span], work))] if self._days.rows(span) else []

    def _finished(
        self, spans: Sequence[Span], pieces: dict[int, _Piece], parse: Parse, use: Use[Any]
    ) -> dict[int, Any]:
        """What `_finish` gives for the spans whose numbers are in `pieces`."""
        if not (plan := {index: (spans[index], piece_of) for index, piece_of in pieces.items()}):
            return {}
        parts = self._on_executors([span for span, _ in plan.values()], partial(_pieces, parse, plan))
        # A fixed count keeps Spark from merging the windows into one task, which looks small to it.
        groups = parts.repartitionById(len(spans) + 1, (functions.col("number") + 1).cast("int")).groupBy("number")
        finish = for_groups(partial(_finish, spans, self.settings.max_window_rows, use))
        return dict(collected(groups.applyInArrow(finish, BLOBS)))

    def _job(self, spans: Sequence[Span], parse: Parse, use: Use[Made]) -> Iterator[Made]:
        # A tenth's slack keeps a miscount at a change of clocks from thinning more than a local run would.
        thinned: dict[int, _Piece] = {
            index: partial(Extract.of, halved=halvings(0.9 * size, self.settings.max_window_rows))
            for index, size in enumerate(map(self._days.rows, spans))
            if size
        }
        finished = self._finished(spans, thinned, parse, use)
        again: dict[int, _Piece] = {index: Copies.of for index, made in finished.items() if made is None}
        finished |= self._finished(spans, again, parse, use)
        matches = {table.join.name: table.no_rows for table in self.joined}
        no_rows = MatchedTable(**vars(self._columns.no_rows), matches=matches)
        nothing = Extract.of(parse(no_rows, row_times(no_rows, self.settings)))
        for index, span in enumerate(spans):
            made, notes = finished.get(index) or (use(span, nothing), ())
            self.notes.update(notes)
            yield made

    def map(self, spans: Sequence[Span], parse: Parse, use: Use[Made]) -> Iterator[Made]:
        waiting: list[Span] = []
        for span in spans:
            waiting.append(span)
            size = sum(min(self._days.rows(span), self.settings.max_window_rows) for span in waiting)
            if size >= _ROWS_A_JOB or len(waiting) >= 100 or span is spans[-1]:
                yield from self._job(waiting, parse, use)
                waiting = []
