"""What executors send back: pickled values, each under a number, or else the error that one of them met."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle

from monitor.core.errors import EngineError, InputError, describe

BLOBS = "number long, blob binary"
FAILED = -1
Entries = Sequence[tuple[int, object]]


@contextmanager
def spark_errors() -> Iterator[None]:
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


def blobs(entries: Entries) -> pa.Table:
    numbers, values = [number for number, _ in entries], [cloudpickle.dumps(value) for _, value in entries]
    return pa.table({"number": pa.array(numbers, pa.int64()), "blob": pa.array(values, pa.binary())})


def failure(error: Exception) -> pa.Table:
    return blobs([(FAILED, error if isinstance(error, InputError) else EngineError(describe(error)))])


def guarded(work: Callable[[Iterator[pa.RecordBatch]], Iterable[Entries]]) -> Callable[[Any], Any]:
    """`work` as a function for mapInArrow."""

    def run(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            for entries in work(batches):
                yield from blobs(entries).to_batches()
        except Exception as error:
            yield from failure(error).to_batches()

    return run


def for_groups(work: Callable[[pa.Table], Entries]) -> Callable[[Any], Any]:
    """`work` as a function for applyInArrow."""

    def run(group):  # type: ignore[no-untyped-def]  # Spark would read annotations as a choice of protocol.
        try:
            return blobs(work(group))
        except Exception as error:
            return failure(error)

    return run


def collected(frame: Any) -> list[tuple[int, Any]]:
    """What the executors sent; or the error that one of them met."""
    with spark_errors():
        table = frame.toArrow()
    entries = list(zip(table["number"].to_pylist(), map(pickle.loads, table["blob"].to_pylist()), strict=True))
    for index, value in entries:
        if index == FAILED:
            raise value
    return entries
