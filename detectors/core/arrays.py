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


def dense_ranks(values: Array) -> Ints:
    """Each value's place among the distinct ones, from 0. None may be NaN."""
    return np.unique(values, return_inverse=True)[1]
