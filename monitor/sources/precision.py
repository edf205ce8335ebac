"""Typed numbers as they were recorded, whatever the type that stores them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.core.arrays import Array, Floats

_POWERS = np.array([float(10**power) for power in range(60)])


def widened(narrow: Array) -> Floats:
    """Each float32 as the shortest decimal that it stands for: 0.9, and not 0.89999998. Text would do it slower."""
    wide = narrow.astype(float)
    left = np.flatnonzero(np.isfinite(narrow) & (narrow != 0))
    exponents = np.floor(np.log10(np.abs(wide[left]))).astype(np.intp)
    for digits in range(6, 10):
        places = digits - 1 - exponents
        up, down = _POWERS.take(places, mode="clip"), _POWERS.take(-places, mode="clip")
        rounded = np.rint(wide[left] * up / down) / up * down
        with np.errstate(over="ignore"):
            fits = rounded.astype(np.float32) == narrow[left]
        wide[left[fits]] = rounded[fits]
        left, exponents = left[~fits], exponents[~fits]
    return wide


def as_text(values: pa.Array) -> pa.Array:
    """Values as text. A whole number is plain digits in any type, unless its float is too short to hold them all."""
    texts = values.cast(pa.large_string())
    if pa.types.is_decimal(values.type):
        return pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$|^(0)E-\d+$", r"\1\2")
    if not pa.types.is_floating(values.type):
        return texts
    numbers = values.cast(pa.float64())
    held = pc.less(pc.abs(numbers), 2.0 ** (24 if pa.types.is_float32(values.type) else 53))
    whole = pc.and_(held, pc.equal(pc.floor(numbers), numbers))
    digits = pc.if_else(whole, numbers, 0.0).cast(pa.int64()).cast(pa.large_string())
    return pc.if_else(whole, digits, pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1e+0"))
