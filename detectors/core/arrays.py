"""The array types used throughout. pydantic stores `Floats` and `Ints` exactly, as a shape and values."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, GetCoreSchemaHandler, SkipValidation
from pydantic_core import CoreSchema, core_schema


class _Stored:
    """The pydantic schema of an array.

    Arrays load in C order. A fitted object keeps its own in C order too, or its products would round differently.
    """

    def __init__(self, item: type) -> None:
        self.item = item

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        parts = {"shape": handler.generate_schema(int), "values": handler.generate_schema(self.item)}
        stored = core_schema.typed_dict_schema(
            {name: core_schema.typed_dict_field(core_schema.list_schema(item)) for name, item in parts.items()}
        )
        return core_schema.no_info_wrap_validator_function(
            self._load,
            stored,
            serialization=core_schema.plain_serializer_function_ser_schema(self._dump, return_schema=stored),
        )

    def _load(self, value: Any, validate: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value
        stored = validate(value)
        return np.array(stored["values"], self.item).reshape(stored["shape"])

    def _dump(self, array: Any) -> dict[str, Any]:
        return {"shape": list(array.shape), "values": array.astype(self.item).ravel().tolist()}


Array = NDArray[Any]
Floats = Annotated[NDArray[np.floating[Any]], _Stored(float)]
Ints = Annotated[NDArray[np.integer[Any]], _Stored(int)]
Bools = NDArray[np.bool_]
# Rows of a reference, which a fitted object may hold in memory. They are never stored, and load as None.
Sample = Annotated[Any, SkipValidation, Field(exclude=True)]


def month_numbers(times: Array) -> Ints:
    """Months since January 1970. Working one out is slow, so each day's is worked out once."""
    days = times.astype("datetime64[D]").view(np.int64)
    first, last = (days.min(), days.max()) if len(days) else (0, 0)
    months = np.arange(first, last + 1).view("datetime64[D]").astype("datetime64[M]")
    return np.asarray(months.view(np.int64).take(days - first))


def sorted_with_order(values: Array) -> tuple[Ints, Array]:
    """An argsort of numbers without NaN, and the numbers in that order.

    NumPy sorts values three times as fast as positions, so each position rides in its value's last bits. That leaves
    near ties out of order, and a merge sort puts so few right at little cost.
    """
    wide = values if values.dtype == np.uint64 else np.asarray(values, float)
    last_bits = np.uint64(2 ** len(values).bit_length() - 1)
    keys = wide.view(np.uint64) & ~last_bits
    keys |= np.arange(len(values), dtype=np.uint64)
    keys.view(wide.dtype if wide.dtype == np.uint64 or np.isfinite(wide).all() else np.uint64).sort()
    order = np.bitwise_and(keys, last_bits, out=keys).view(np.int64)
    if ((ordered := values.take(order))[1:] < ordered[:-1]).any():
        order = order.take(np.argsort(ordered, kind="stable"))
        ordered = values.take(order)
    return order, ordered


def dense_ranks(values: Array) -> Ints:
    """Each value's place among the distinct ones, from 0. None may be NaN."""
    (order, ordered), ranks = sorted_with_order(values), np.zeros(len(values), np.intp)
    ranks[order[1:]] = np.cumsum(ordered[1:] != ordered[:-1])
    return ranks
