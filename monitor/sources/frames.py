"""Python values, from a data frame or a database driver, to a table."""

from typing import Any

import pandas as pd
import pyarrow as pa

from monitor.sources.table import RawTable, Request, join_tables, match_columns


def to_arrow(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed types, as SQLite and object columns allow.
        return pa.array([None if pd.isna(value) else str(value) for value in values], pa.large_string())


def _plain(column: pd.Series) -> pd.Series:
    """Periods become their first moment, and the bands of pandas.cut their names."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    return column.astype("str") if isinstance(getattr(column.dtype, "categories", None), pd.IntervalIndex) else column


def read_frame(frame: pd.DataFrame, request: Request) -> RawTable:
    header = [str(name) for name in frame.columns]
    found = match_columns(header, request, "The data frame")
    data = pa.table({name: to_arrow(_plain(frame.iloc[:, index])) for name, index in found.items()})
    return join_tables([RawTable.of(data, "The data frame", header)], request)
