"""Array types, and comparisons of floats that do not depend on their last bits.

pydantic stores `Floats` and `Ints` exactly, as a shape and values.

Figures that are equal in theory, such as the changes in a share and in its complement, round differently on different
processors. Whatever ranks computed figures, or holds one against a limit that it can equal, uses the functions here.
"""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, GetCoreSchemaHandler, SkipValidation
from pydantic_core import CoreSchema, core_schema

# A running sum of a million weights is off by about 1e-11 of itself, and a difference of shares by about 1e-15. No
# sample is large enough to tell apart figures that are within these.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-9, 1e-12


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
    """Months since January 1970."""
    return times.astype("datetime64[M]").astype(np.int64)


def dense_ranks(values: Array) -> Ints:
    """Each value's place among the distinct ones, from 0. None may be NaN."""
    return np.unique(values, return_inverse=True)[1]


def at_least(values: Any, limit: Any) -> Bools:
    """`values >= limit`, where a value that falls short only by rounding counts as equal.

    >>> 0.6 - 0.5 >= 0.1, bool(at_least(0.6 - 0.5, 0.1))
    (False, True)
    """
    return np.asarray((values >= limit) | np.isclose(values, limit, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE))


def tied_ranks(values: Any) -> Ints:
    """As `dense_ranks`, but values that differ only by rounding share a rank."""
    distinct, position = np.unique(values, return_inverse=True)
    return np.append(0, np.cumsum(~at_least(distinct[:-1], distinct[1:])))[position]


def ascending(values: Any) -> Ints:
    """The indices that sort the values. Those that differ only by rounding keep their order."""
    return np.argsort(tied_ranks(values), kind="stable")


def first_largest(values: Any) -> int:
    """The flat index of the first value that is the largest, but for rounding."""
    return int(at_least(np.asarray(values), np.max(values)).argmax())
